"""`mlc ops`, which also writes docs/ops.md."""

from __future__ import annotations

import textwrap
from collections import defaultdict
from typing import Any

import click

from mlc_ir import Op

from ...errors import unknown
from ...extend.registry import Registry

INTRODUCTION = """\
# Ops

Look up an op's operands, attributes and meaning, to match it in a [rule](plugins.md) or to add it
with a [builder](ir.md#editing-a-graph). `mlc ops` prints the same, with your plugins' ops:

```console
$ mlc ops leaky_relu
leaky_relu(x, *, alpha: float = 0.01)
```

An op is called as it is shown: `op.leaky_relu(x, alpha=0.2)`, or `op.if_(...)` for a word of
Python's. Operands come first, and are values, arrays or numbers. One that defaults to `None` may be
absent, and `*rest` takes any number. Attributes follow the `*`, and are fixed in the node.

Operands of arithmetic share a dtype, and broadcast as in NumPy. Negative axes count from the end.
Where an entry names an ONNX operator, the details are that operator's. A window's `kernel`,
`strides` and `dilations` have an entry for each spatial axis, and its `pads` a pair
(before, after). [The IR](ir.md#ops) explains the kinds and the traits.

`mlc ops --markdown > docs/ops.md` writes this page."""


@click.command()
@click.argument("name", required=False)
@click.option("--markdown", is_flag=True, help="Print every op in full, as a page.")
@click.pass_obj
def ops(options: dict[str, Any], name: str | None, markdown: bool) -> None:
    """Show each op's signature and meaning, or one op in full."""
    registry = Registry(options["plugins"])
    if name is not None:
        if name.rstrip("_") not in registry.ops:
            raise unknown("op", name, registry.ops)
        op = registry.ops[name.rstrip("_")]
        owner = registry.owner("mlc_ops", op.name)
        print(op.signature, *_indented(op.doc, f"{_kind(op)}; from plugin {owner}"), sep="\n")
        return
    by_owner = defaultdict(list)
    for _, op in sorted(registry.ops.items()):
        by_owner[registry.owner("mlc_ops", op.name)].append(op)
    parts = [INTRODUCTION] if markdown else []
    for owner in sorted(by_owner, key=lambda owner: (owner != "host", owner)):
        title = "Core ops" if owner == "host" else f"From the plugin {owner}"
        entries = map(_row if markdown else _entry, by_owner[owner])
        head = f"## {title}\n\n| op | meaning | kind |\n|---|---|---|" if markdown else f"{title}:"
        parts.append("\n".join([head, *entries]))
    print("\n\n".join(parts))


def _kind(op: Op) -> str:
    onnx = [f"reads ONNX's {op.onnx}"] if op.onnx else []
    return ", ".join(["composite" if op.decompose else "primitive", *sorted(op.traits), *onnx])


def _indented(*paragraphs: str) -> list[str]:
    return [textwrap.indent(text, "    ") for text in paragraphs if text]


def _entry(op: Op) -> str:
    return "\n".join([op.signature, *_indented(op.doc.partition("\n\n")[0])])


def _row(op: Op) -> str:
    cells = (f"`{op.signature}`", " ".join(op.doc.split()), _kind(op))
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"
