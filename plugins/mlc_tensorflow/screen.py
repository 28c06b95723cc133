"""Refuses a graph that reaches outside itself, keeps state, or computes on strings."""

from __future__ import annotations

import re
from collections.abc import Collection, Container, Iterator, Sequence

from mlc import MlcError

from .nodes import COPIES, Function, Node, Nodes
from .ops.table import STRUCTURE, TABLE
from .protos import definition

TABLE_FILLS = ("InitializeTableV2", "LookupTableImportV2")
HARMLESS = TABLE.keys() | STRUCTURE | {*TABLE_FILLS, "Assert", "Print", "PrintV2"}
# Ops that call Python, touch files or end the process, though they are not marked as stateful.
UNMARKED_EFFECTS = re.compile(
    r"PyFunc|File|^Debug|ImmutableConst|Abort|Reader|Dataset|VocabRemapping|codeProto|^_|^Xla"
)
WRITES = re.compile(r"Assign|^Resource(Scatter|Apply)|^(Apply|Scatter(Nd)?(Add|Sub|Update))")
OWN_STATE = re.compile(r"Random|TensorArray")  # these touch nothing but the graph's tensors


def is_safe(op: str) -> bool:
    """Whether TensorFlow may be asked about it. A plugin can define those that mlc lacks."""
    if op in HARMLESS:
        return True
    if (known := definition(op)) is None or UNMARKED_EFFECTS.search(op):
        return False
    return not known.is_stateful or bool(OWN_STATE.match(op) or WRITES.search(op))


def _running(function: Function, seen: set[int]) -> Iterator[Node]:
    """The nodes that run, those of branches and loops too."""
    fed = set(function.parameters)
    for tensor in function.nodes.needed(function.results + function.controls, fed, controls=True):
        if tensor not in fed:
            yield (node := function.nodes.of(tensor))
            for body in node.bodies:
                if id(body) not in seen:
                    seen.add(id(body))
                    yield from _running(body, seen)


def refuse_effects(main: Function) -> None:
    """A write is ignored only if the results do not read its variable, as for an unused seed."""
    running, nodes = list(_running(main, set())), main.nodes
    if refused := {node.op: node.name for node in running if not is_safe(node.op)}:
        cause = "it uses operators that mlc cannot compile (custom, or with outside effects)"
        raise MlcError("\n".join([cause, *(f"  {op}   node: {n}" for op, n in refused.items())]))
    used = set(nodes.needed(main.results, set(main.parameters)))
    for node in (node for node in running if WRITES.search(node.op) and node.inputs):
        variable = nodes.origin(node.inputs[0]) if nodes.get(node.name) is node else None
        if variable is None or variable in used or nodes.of(variable).inputs:
            raise MlcError(
                f"it is stateful: node {node.name!r} ({node.op}) writes to a variable, and mlc "
                "keeps no state between runs. Make the state an input and an output"
            )


def refuse_strings(nodes: Nodes, outputs: Sequence[str], fed: Container[str]) -> None:
    """Name the tensors at which the numeric part of the model starts and ends."""
    needed = nodes.needed(outputs, fed)
    if not (texts := {tensor for tensor in needed if nodes.dtype(tensor) == "string"}):
        return
    reads = {tensor: [] if tensor in fed else nodes.reads(tensor) for tensor in needed}
    parsed = [t for t in needed if t not in texts and not texts.isdisjoint(reads[t])]
    # What comes before the last reader of strings is left out with it.
    before = set(nodes.needed([edge for tensor in parsed for edge in reads[tensor]], fed))
    varying = _varying(nodes, reads, fed)
    ends = [t for t in outputs if t not in texts] + [
        edge for t in needed if t in texts - before for edge in reads[t] if edge not in texts
    ]
    ends = [t for t in ends if t in varying and nodes.dtype(t) != "resource"]
    starts = [t for t in nodes.needed(ends, {*parsed, *texts}) if t in parsed]
    first = nodes.of(next(tensor for tensor in needed if tensor in texts))
    lines = [f"it needs strings, which mlc does not compute on: see node {first.name!r}"]
    if starts:
        lines.append(f"Cut it at {_listed(starts)}: give --shape or input_shapes to feed it there")
    if ends and not texts.isdisjoint(outputs):
        lines.append(f"Cut it at {_listed(ends)}: give --fetch or outputs to end it there")
    raise MlcError("\n".join(lines))


def _varying(nodes: Nodes, reads: dict[str, list[str]], fed: Container[str]) -> set[str]:
    """The tensors that are more than constants."""
    found: set[str] = set()
    for tensor, edges in reads.items():
        is_source = not edges and nodes.of(tensor).op not in ("Const", "HashTableV2", *COPIES)
        if tensor in fed or is_source or not found.isdisjoint(edges):
            found.add(tensor)
    return found


def _listed(tensors: Collection[str]) -> str:
    return ", ".join(map(repr, dict.fromkeys(tensors)))
