"""What --verify does: it runs the interpreter after each pass, and beside the compiled model."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from mlc_ir import Graph, MlcError, Node, Type, interpret

from ..compiler.feeds import arguments, check_shapes
from ..compiler.pipeline import check_structure, chosen_passes
from ..errors import CheckFailed
from ..extend.context import Context, Remark
from ..extend.passes import LOWERING
from .accuracy import errors, rounding_tolerance
from .samples import sample

Run = Callable[[Mapping[str, Any]], dict[str, Any]]

TRIAL_SIZES = (3, 32, 64, 224)  # for unknown sizes other than the batch, until one works


class Checker:
    """Holds a graph to what it computed at the last check."""

    def __init__(self, graph: Graph, context: Context) -> None:
        self.graph, self.context = graph, context
        check_structure(graph, "the graph is malformed before any pass")
        self.before, self.state = graph.copy(), _state(graph)
        self.inputs: list[Any] = []
        self.outputs: dict[str, Any] | None = None
        reason = _unrepeatable(graph)
        for inputs in () if reason else self._candidates():
            try:
                self.inputs, self.outputs = inputs, _run(graph, inputs)
                return
            except MlcError as error:
                reason = f"the interpreter stops on its inputs ({error}); see --inputs"
        reason = reason or "no inputs can be made up; see --inputs"
        context.remark("unchecked", None, f"only structure is checked, since {reason}")

    def _candidates(self) -> Iterator[list[Any]]:
        graph, options = self.graph, self.context.options
        types = {value.name: value.type for value in graph.inputs}
        # What was given may not fit: this could be the body of a loop.
        with contextlib.suppress(MlcError):
            if isinstance(options.verify, Mapping):
                yield arguments(graph, options.verify)
                return
            types |= check_shapes(options.input_shapes, types)
        for size in TRIAL_SIZES:
            sized = [_sized(types[v.name] if v.name else v.type, size) for v in graph.inputs]
            if all(type.is_static for type in sized):
                pairs = enumerate(zip(graph.inputs, sized, strict=True))
                yield [graph.defaults.get(v.name, sample(type, seed)) for seed, (v, type) in pairs]

    def check(self, who: str, max_error: float) -> None:
        graph, before = self.graph, self.before
        check_structure(graph, f"{who} broke the graph")
        if [value.name for value in graph.inputs] != [value.name for value in before.inputs]:
            raise CheckFailed(f"{who} changed the graph's inputs")
        if lost := before.outputs.keys() - graph.outputs.keys():
            raise CheckFailed(f"{who} dropped the output {min(lost)!r}")
        if (state := _state(graph)) == self.state:
            return
        if self.outputs is not None and (reason := _unrepeatable(graph)):
            self.outputs = None
            self.context.remark("unchecked", None, f"after {who}, values are not checked: {reason}")
        if self.outputs is not None:
            self.context.progress(f"checking {who}")
            self.outputs = self._compare(who, self.outputs, max_error)
        self.before, self.state = graph.copy(), state

    def _compare(self, who: str, expected: dict[str, Any], max_error: float) -> dict[str, Any]:
        try:
            outputs = _run(self.graph, self.inputs)
        except MlcError as error:
            raise CheckFailed(f"{who} made a graph that does not run: {error}") from error
        tolerance = rounding_tolerance(self.before)
        error_seen, finding = _worst(expected, outputs, tolerance)
        if finding and error_seen < max_error:
            message = f"{who} approximates, within its max_error of {max_error:g}: {finding}"
            self.context.remark("approximation", None, message, error=error_seen)
        elif finding:
            lines = [f"{who} changes the results: {finding}", *self._first_difference(tolerance)]
            if error_seen < 1:
                stated = f"it states max_error={max_error:g}" if max_error else "it states none"
                lines.append(f"A pass that approximates on purpose needs a max_error; {stated}.")
            raise CheckFailed("\n  ".join(lines))
        return outputs

    def _first_difference(self, tolerance: float) -> list[str]:
        old, new = (_tensors(graph, self.inputs) for graph in (self.before, self.graph))
        for name, (node, data) in new.items():
            # A tensor of another type may be the same one in another layout.
            is_twin = name in old and Type.of(old[name][1]) == Type.of(data)
            if is_twin and (how := _difference(old[name][1], data, tolerance)[1]):
                made = f"from node {node.label!r} ({node.op.name})"
                return [f"The first differing tensor is {name!r}, {made}: it {how}."]
        return []


def check_compiled(graph: Graph, run: Run, feed: Mapping[str, Any], context: Context) -> str:
    """Compare a compiled model with the interpreter on its portable graph, and say how it went."""
    name = context.backend.name
    if reason := _unrepeatable(graph):
        return f"structure only, since {reason}"
    context.progress("comparing with the interpreter")
    expected, outputs = interpreted(graph, feed), run(feed)
    error, finding = _worst(expected, outputs, rounding_tolerance(graph))
    lowering = chosen_passes(LOWERING, context)
    if finding and error >= sum(each.max_error for each in lowering):
        raise CheckFailed(
            f"backend {name} of plugin {context.registry.owner('mlc_backends', name)} disagrees "
            f"with the interpreter: {finding}\n"
            "  `mlc debug --compare interpreter` finds the first kernel that does."
        )
    return f"within {error:.1e} of the interpreter, relative to the largest output"


def interpreted(graph: Graph, feed: Mapping[str, Any]) -> dict[str, Any]:
    return _run(graph, arguments(graph, feed))


def caveats(remarks: Iterable[Remark]) -> list[str]:
    """What the checks found short of a failure."""
    found = (each.message for each in remarks if each.kind in ("approximation", "unchecked"))
    return list(dict.fromkeys(found))


def _unrepeatable(graph: Graph) -> str:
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


def _run(graph: Graph, inputs: list[Any]) -> dict[str, Any]:
    return dict(zip(graph.outputs, interpret(graph, inputs), strict=True))


def _tensors(graph: Graph, inputs: list[Any]) -> dict[str, tuple[Node, Any]]:
    """Every named result, in the order of computing."""
    found = {}

    def keep(node: Node, _: list[Any], results: list[Any]) -> None:
        for value, data in zip(node.outputs, results, strict=True):
            if value.name and node.graph is graph:
                found[value.name] = node, data

    interpret(graph, inputs, keep)
    return found


def _worst(expected: dict[str, Any], found: dict[str, Any], tolerance: float) -> tuple[float, str]:
    """The largest error among the outputs and, if one is beyond rounding, words for it."""
    measured = {name: _difference(data, found[name], tolerance) for name, data in expected.items()}
    beyond = [(error, f"output {name!r} {how}") for name, (error, how) in measured.items() if how]
    return max(beyond or [(error, "") for error, _ in measured.values()], default=(0.0, ""))


def _difference(expected: Any, found: Any, tolerance: float) -> tuple[float, str]:
    if Type.of(expected) != Type.of(found):
        return math.inf, f"is {Type.of(found)} instead of {Type.of(expected)}"
    if isinstance(expected, list):
        if len(expected) != len(found):
            return math.inf, f"has {len(found)} elements instead of {len(expected)}"
        parts = [_difference(a, b, tolerance) for a, b in zip(expected, found, strict=True)]
        return max(parts, default=(0.0, ""))
    if expected is None or np.array_equal(expected, found):
        return 0.0, ""
    if expected.dtype.kind == "O":
        return math.inf, "holds other strings"
    gap, error = errors(found, expected)
    if gap == math.inf:
        return math.inf, "differs in where it is NaN or infinite"
    if error <= tolerance and ("float" in expected.dtype.name or expected.dtype.kind == "c"):
        return error, ""
    return error, f"is off by {gap:.3g}, which is {error:.2g} of its largest element"
