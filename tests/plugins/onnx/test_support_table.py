"""The table in docs/onnx.md is the one that the code gives. Run this file to write it afresh."""

from onnx import defs

from mlc_onnx import contrib, mlc_ops
from mlc_onnx.table import BY_KIND, FORMS
from support.paths import ROOT

PAGE = ROOT / "docs" / "onnx.md"
MARK = "<!-- generated -->\n"


def extra(domain):
    composites = [op.onnx.rpartition(".")[::2] for op in mlc_ops() if op.onnx]
    keys = [*contrib.SPELLINGS, *contrib.ADOPTED, *composites]
    return ", ".join(sorted(kind for owner, kind in keys if owner == domain))


def table():
    schemas = {s.name: s for s in defs.get_all_schemas() if s.domain in ("", "ai.onnx.preview")}
    others = sorted(schemas.keys() - BY_KIND.keys())
    has_body = {k: s.has_function or s.has_context_dependent_function for k, s in schemas.items()}
    cells = []
    for kind in sorted(BY_KIND):
        ops = dict.fromkeys(f"`{form.op}`" for form in FORMS if form.kind == kind and form.op)
        cells.append(f"{kind} | {', '.join(ops) or 'a constant'}")
    half = -(-len(cells) // 2)
    rows = [f"| {a} | {b} |" for a, b in zip(cells[:half], [*cells[half:], " | "], strict=False)]
    lines = [
        "| Support | Operators |",
        "|---|---|",
        f"| By ONNX's function body, as `call` | {', '.join(k for k in others if has_body[k])} |",
        f"| From `{contrib.DOMAIN}` | {extra(contrib.DOMAIN)} |",
        f"| ONNX Runtime's, in the default domain | {extra('')} |",
        f"| Refused | {', '.join(k for k in others if not has_body[k])} |",
        "",
        "| Operator | Ops | Operator | Ops |",
        "|---|---|---|---|",
    ]
    return "\n".join([*lines, *rows, ""])


def test_the_table_is_current():
    assert PAGE.read_text().partition(MARK)[2] == table()


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text().partition(MARK)[0] + MARK + table())
