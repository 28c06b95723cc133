"""What a pass is, and the order that passes run in."""

from __future__ import annotations

import graphlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from mlc_ir import Graph, MlcError, Node, Rule, apply_rules

if TYPE_CHECKING:
    from .context import Context

PORTABLE = ("analyse", "rewrite", "simplify")  # run once
LOWERING = ("lower", "fuse")  # run per backend and input sizes
STAGES = PORTABLE + LOWERING


@dataclass(frozen=True)
class Pass:
    """`run(graph, context)` edits the graph. Its keyword-only parameters are the options."""

    name: str
    run: Callable[..., None]
    stage: str = "rewrite"
    before: Sequence[str] = ()
    after: Sequence[str] = ()
    default: bool = True  # if not, it runs only when it is named


def graph_pass(
    stage: str = "rewrite",
    *,
    before: Sequence[str] = (),
    after: Sequence[str] = (),
    default: bool = True,
) -> Callable[[Callable[..., None]], Pass]:
    """Make a pass of `function(graph, context, *, option=...)`, under the function's name."""
    return lambda run: Pass(run.__name__, run, stage, before, after, default)


def rewrite_pass(name: str, rules: Sequence[Rule], stage: str = "rewrite", **order: Any) -> Pass:
    """A pass that applies rules until none matches. `order` is as for `graph_pass`."""

    def run(graph: Graph, context: Context) -> None:
        def applied(rule: Rule, node: Node) -> None:
            context.remark("rewrite", node, f"applied {rule.name}")

        apply_rules(graph, rules, applied)

    return Pass(name, run, stage, **order)


def in_order(passes: Iterable[Pass]) -> list[Pass]:
    """By stage, then by `before` and `after`, then as registered."""
    by_name = {each.name: each for each in passes}
    needs = {name: set(each.after) & by_name.keys() for name, each in by_name.items()}
    for name, each in by_name.items():
        for later in set(each.before) & by_name.keys():
            needs[later].add(name)
    rank = {name: (STAGES.index(p.stage), i) for i, (name, p) in enumerate(by_name.items())}
    sorter = graphlib.TopologicalSorter(needs)
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        raise MlcError(
            f"these passes form an ordering cycle: {' -> '.join(error.args[1])}"
        ) from None
    ready: list[str] = []
    order = []
    while sorter.is_active():
        ready = sorted([*ready, *sorter.get_ready()], key=rank.__getitem__)
        order.append(by_name[ready[0]])
        sorter.done(ready.pop(0))
    return order
