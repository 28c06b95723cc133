"""What --verify does: it runs the interpreter after each pass, and beside the compiled model."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from mlc_ir import Graph, MlcError, Node, Type, interpret

from ..compiler.feeds import arguments, check_shapes
from ..compiler.pipeline import check_structure, chosen_passes
from ..errors import CheckFailed
from ..extend.context import Context, Remark
from ..extend.passes import LOWERING
from .accuracy import rounding_tolerance
from .judging import difference, judge
from .trials import Trial, made_up_trials, run_trial

Run = Callable[[Mapping[str, Any]], dict[str, Any]]

TRIAL_SIZES = (3, 32, 64, 224, 1)  # for unknown sizes other than the batch, until one works


class Checker:
    """Holds a graph to what it computed at the last check."""

    def __init__(self, graph: Graph, context: Context) -> None:
        self.graph, self.context = graph, context
        check_structure(graph, "the graph is malformed before any pass")
        self.before, self.state = graph.copy(), _state(graph)
        self.trials: list[Trial] = []
        if not (reason := unrepeatable(graph)):
            try:
                self.trials = _trials(self.before, context)
            except MlcError as error:
                reason = f"the interpreter stops on its inputs ({error}); see --inputs"
        if reason:
            context.remark("unchecked", None, f"only structure is checked, since {reason}")

    def check(self, who: str, max_error: float) -> None:
        graph, before = self.graph, self.before
        check_structure(graph, f"{who} broke the graph")
        if [value.name for value in graph.inputs] != [value.name for value in before.inputs]:
            raise CheckFailed(f"{who} changed the graph's inputs")
        if lost := before.outputs.keys() - graph.outputs.keys():
            raise CheckFailed(f"{who} dropped the output {min(lost)!r}")
        if (state := _state(graph)) == self.state:
            return
        if self.trials and (reason := unrepeatable(graph)):
            self.trials = []
            self.context.remark("unchecked", None, f"after {who}, values are not checked: {reason}")
        self.context.progress(f"checking {who}")
        self.before, self.state = graph.copy(), state
        self.trials = [self._compare(who, trial, max_error) for trial in self.trials]

    def _compare(self, who: str, trial: Trial, max_error: float) -> Trial:
        try:
            now = run_trial(self.before, trial.inputs)
        except MlcError as error:
            raise CheckFailed(f"{who} made a graph that does not run: {error}") from error
        verdict = judge(trial, {name: now.outputs[name] for name in trial.outputs})
        if verdict.finding and verdict.error < max_error:
            message = (
                f"{who} approximates, within its max_error of {max_error:g}: {verdict.finding}"
            )
            self.context.remark("approximation", None, message, error=verdict.error)
        elif verdict.finding:
            lines = [
                f"{who} changes the results: {verdict.finding}",
                *self._first_difference(trial),
            ]
            if verdict.error < 1:
                stated = f"it states max_error={max_error:g}" if max_error else "it states none"
                lines.append(f"A pass that approximates on purpose needs a max_error; {stated}.")
            raise CheckFailed("\n  ".join(lines))
        return now

    def _first_difference(self, trial: Trial) -> list[str]:
        old, new = (_tensors(graph, trial.inputs) for graph in (trial.graph, self.graph))
        tolerance = rounding_tolerance(trial.graph)
        for name, (node, data) in new.items():
            # A tensor of another type may be the same one in another layout.
            is_twin = name in old and Type.of(old[name][1]) == Type.of(data)
            if is_twin and (how := difference(old[name][1], data, tolerance)[1]):
                made = f"from node {node.label!r} ({node.op.name})"
                return [f"The first differing tensor is {name!r}, {made}: it {how}."]
        return []


def _trials(graph: Graph, context: Context) -> list[Trial]:
    """On the inputs that were given, or else on made-up ones."""
    types, given = {value.name: value.type for value in graph.inputs}, context.options.verify
    inputs, shaped = None, {}
    with contextlib.suppress(MlcError):  # they may not fit: this could be the body of a loop
        inputs = arguments(graph, given) if isinstance(given, Mapping) else None
        shaped = check_shapes(context.options.input_shapes, types)
    if inputs is not None:
        return [run_trial(graph, inputs)]
    fed = [shaped.get(v.name, None if v.name in graph.defaults else v.type) for v in graph.inputs]
    failure = MlcError("no inputs can be made up")
    for sized in dict.fromkeys(tuple(t and _sized(t, size) for t in fed) for size in TRIAL_SIZES):
        if all(type.is_static for type in sized if type):
            try:
                return made_up_trials(graph, sized)
            except MlcError as error:
                failure = error
    raise failure


def check_compiled(graph: Graph, run: Run, context: Context) -> str:
    """Compare a compiled model with the interpreter on its portable graph, and say how it went."""
    if reason := unrepeatable(graph):
        return f"structure only, since {reason}"
    context.progress("comparing with the interpreter")
    verdicts, name = [], context.backend.name
    for trial in _trials(graph, context):
        verdicts.append(judge(trial, run(trial.feed)))
    worst = max(verdicts, key=lambda verdict: (bool(verdict.finding), verdict.error))
    if worst.finding and worst.error >= sum(p.max_error for p in chosen_passes(LOWERING, context)):
        raise CheckFailed(
            f"backend {name} of plugin {context.registry.owner('mlc_backends', name)} disagrees "
            f"with the interpreter: {worst.finding}\n"
            "  `mlc debug --compare interpreter` finds the first kernel that does."
        )
    agreement = f"within {worst.error:.1e} of the interpreter, relative to the largest output"
    return f"{agreement}: {worst.doubt}" if worst.doubt else agreement


def caveats(remarks: Sequence[Remark]) -> list[str]:
    """What the checks found short of a failure, and why a plugin's rules did not fire."""
    # A rule may fire in a graph and not in the body of its loop, which is lowered by itself.
    fired = {(each.by, each.facts.get("rule")) for each in remarks if each.kind == "rewrite"}
    found = (
        each.message
        for each in remarks
        if each.kind in ("approximation", "unchecked")
        or (each.kind == "unmatched" and (each.by, each.facts["rule"]) not in fired)
    )
    return list(dict.fromkeys(found))


def unrepeatable(graph: Graph) -> str:
    for node in graph.all_nodes():
        if not (node.op.evaluate or node.op.decompose):
            return f"mlc cannot run {node.label!r}"
        if not node.subgraphs and not node.is_pure:
            return f"{node.label!r} is random or has an effect"
    return ""


def _state(graph: Graph) -> list[Any]:
    """Equal only if nothing was edited. The copy made beside it keeps each id in use."""
    state: list[Any] = []
    for each in graph.graphs():
        state += [(node.op, node.inputs, *map(id, node.attrs.values())) for node in each]
        state += [*each.outputs.items(), *[(value, id(value.const)) for value in each.values()]]
    return state


def _sized(type: Type, size: int) -> Type:
    dims = (None, None) if type.shape is None else type.shape
    shape = [d if isinstance(d, int) else size if axis else 1 for axis, d in enumerate(dims)]
    return Type(type.dtype, shape, type.container)


def _tensors(graph: Graph, inputs: list[Any]) -> dict[str, tuple[Node, Any]]:
    """Every named result, in the order of computing."""
    found = {}

    def keep(node: Node, _: list[Any], results: list[Any]) -> None:
        for value, data in zip(node.outputs, results, strict=True):
            if value.name and node.graph is graph:
                found[value.name] = node, data

    interpret(graph, inputs, keep)
    return found
