"""What a pass is, and the order that passes run in."""

from __future__ import annotations

import graphlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from mlc_ir import Graph, MlcError, Node, Rule, apply_rules

from ..errors import unknown
from ..storage.fingerprints import built_in

PORTABLE = ("analyse", "rewrite", "simplify")  # run once
LOWERING = ("lower", "fuse")  # run per backend and input sizes
STAGES = PORTABLE + LOWERING


@dataclass(frozen=True)
class Pass:
    """One step of a compilation, made by `graph_pass`, `rewrite_pass` or `fusion_policy`.

    Attributes:
        name: a word, by which `--pass` and `--skip-pass` choose it.
        run: `run(graph, context)` edits the graph. Its keyword-only parameters are the options.
        stage: "analyse", "rewrite", "simplify", "lower" or "fuse".
        before: the names of passes that must run later.
        after: the names of passes that must run earlier.
        default: if false, it runs only when it is named.
        max_error: by how much it may change an output, as a share of its largest element.
        rules: those that it applies, which `mlc opt --explain` asks.
    """

    name: str
    run: Callable[..., object]
    stage: str = "rewrite"
    before: Sequence[str] = ()
    after: Sequence[str] = ()
    default: bool = True
    max_error: float = 0.0
    rules: Sequence[Rule] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.replace("-", "_").isidentifier():
            raise MlcError(f"a pass's name is a word, such as 'my_pass', not {self.name!r}")
        if self.stage not in STAGES:
            raise unknown("stage", str(self.stage), STAGES)
        for field in ("before", "after"):
            if isinstance(name := getattr(self, field), str):
                object.__setattr__(self, field, [name])


def graph_pass(
    stage: str = "rewrite",
    *,
    before: Sequence[str] = (),
    after: Sequence[str] = (),
    default: bool = True,
    max_error: float = 0.0,
) -> Callable[[Callable[..., None]], Pass]:
    """Make a pass of `function(graph, context, *, option=...)`, under the function's name."""
    if callable(stage):
        raise MlcError("write @mlc.graph_pass(), with parentheses")
    return lambda run: Pass(run.__name__, run, stage, before, after, default, max_error)


def rewrite_pass(name: str, rules: Sequence[Rule], stage: str = "rewrite", **others: Any) -> Pass:
    """A pass that applies rules until none matches. The `others` are as for `graph_pass`."""
    if not isinstance(rules, Sequence) or not all(isinstance(each, Rule) for each in rules):
        raise MlcError(f"pass {name} needs a list of rules, made with @mlc.rule")

    def run(graph: Graph, context: Any) -> None:
        idle = dict.fromkeys(rules)

        def applied(rule: Rule, node: Node) -> None:
            idle.pop(rule, None)
            context.remark("rewrite", node, f"applied {rule.name}", rule=rule.name)

        apply_rules(graph, rules, applied)
        is_built_in = context.registry.owner("mlc_passes", context.running) in built_in()
        for rule in () if is_built_in else idle:  # most of those do not fire on most models
            if reason := rule.explain(graph):
                message = f"rule {rule.name} did not fire: {reason}"
                context.remark("unmatched", None, message, rule=rule.name)

    return Pass(name, run, stage, rules=rules, **others)


def in_order(passes: Iterable[Pass]) -> list[Pass]:
    """By stage, then by `before` and `after`, then as registered."""
    by_name = {each.name: each for each in passes}
    rank = {name: (STAGES.index(p.stage), i) for i, (name, p) in enumerate(by_name.items())}
    sorter = graphlib.TopologicalSorter[str](dict.fromkeys(by_name, ()))
    for name, each in by_name.items():
        for other in (*each.before, *each.after):
            if other not in by_name:
                raise MlcError(f"pass {name} cannot be placed: {unknown('pass', other, by_name)}")
        for first, second in [(name, n) for n in each.before] + [(n, name) for n in each.after]:
            if rank[first][0] > rank[second][0]:
                raise MlcError(
                    f"pass {first} cannot run before {second}: its stage, "
                    f"{by_name[first].stage}, comes after {by_name[second].stage}"
                )
            sorter.add(second, first)
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        cycle = " -> ".join(error.args[1])
        raise MlcError(f"these passes form an ordering cycle: {cycle}") from None
    ready: list[str] = []
    order = []
    while sorter.is_active():
        ready = sorted([*ready, *sorter.get_ready()], key=rank.__getitem__)
        order.append(by_name[ready[0]])
        sorter.done(ready.pop(0))
    return order
