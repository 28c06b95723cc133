"""What became of each output stop in a compiled model, and what would remove it."""

from __future__ import annotations

import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import mlc
from mlc import Graph, Remark, Step, Type, Value
from mlc_ir import MOVED, specialize

Stop = dict[str, Any]
MAX_GROUPS = 8  # that are printed

# What a stop may be, if it costs nothing.
FREE = {
    "inside": "never stored: all its consumers are in its kernel",
    "cached": "never stored whole: the backend runs its consumers on each part, in the cache",
    "rewritten": "rewritten: a pass put other ops in the place of its node",
    "same": "no work of its own: it is another tensor, unchanged",
    "shape": "no fork of data: all its consumers but one read only its shape",
    "constant": "computed while compiling, from sizes and constants",
    "unused": "never computed: no output needs it",
    "unnamed": "not followed: its tensor has no name",
}
# For each reason of the pass `fuse`. `op` is the consumer's.
REMEDIES = {
    "consumer": "a kernel for {op} that computes the value as it reads it",
    "reduction": "a rule that puts one kernel in the place of both this and {op}",
    "axes": "one kernel for reductions over both sets of axes",
    "layout": "a pass that moves {op} past this node or past its own consumers",
    "broadcast": "computing it again at the larger shape, from broadcast operands",
    "bytes": "a kernel for {op} that runs before the others",
    "cycle": "computing it again for {op}, or fusing the earlier reader",
    "kernel": "one kernel that computes both operands of {op}",
    "size": "a fusion policy that ends the region at a smaller tensor",
    "policy": "--skip-pass {cause}",
    "output": "leaving it out of the outputs, with --fetch",
    "unfused": "the pass fuse, or a kernel for {op} that takes an epilogue",
    "interpreter": "a kernel for {op} that takes these types and sizes",
}


def explain(stops: list[Stop], model: mlc.Model, plan: Any, context: mlc.Context) -> list[Stop]:
    """Add to each stop what became of it. Returns the other tensors at which a policy cut."""
    fates = _Fates(plan.steps, plan.remarks)
    graph = model.graph()
    graph.prune()
    wanted = {stop["output"] for stop in stops} - {""}
    values = {value.name: value for value in graph.values() if value.name in wanted}
    shape_forks = {name for name, value in values.items() if _forks_for_its_shape(value)}
    graph.set_outputs(values)
    lowered = _lowered(graph, model.input_shapes, context.fork()).outputs
    for stop in stops:
        stop |= fates.of(stop, lowered.get(stop["output"]))
        if stop["stored"] and stop["output"] in shape_forks and not _is_cut(stop):
            stop |= {"fusion": FREE["shape"], "bytes": 0}
    others = (
        {"node": remarks[0].node, "output": name, **_stored(remarks)}
        for name, remarks in fates.edges.items()
        if name in fates.storing and name not in fates.counted
    )
    return list(filter(_is_cut, others))


def _is_cut(stop: Stop) -> bool:
    return any(edge["reason"] == "policy" for edge in stop["edges"])


def _forks_for_its_shape(value: Value) -> bool:
    readers = [node for node in value.consumers if node.op.name not in ("shape", "size")]
    return len(readers) < min(2, len(value.consumers))


def _lowered(graph: Graph, sizes: Mapping[str, Any], context: mlc.Context) -> Graph:
    """A trial lowering, whose outputs show which stops become constants or other tensors."""
    context.run_stages(graph, ["rewrite", "simplify"])
    inputs = [
        graph.constant(graph.defaults[v.name])
        if v.name in graph.defaults and v.name not in sizes
        else Type(v.type.dtype, sizes.get(v.name, v.type.shape), v.type.container)
        for v in graph.inputs
    ]
    graph = specialize(graph, inputs)
    context.run_stages(graph, ["lower"])
    return graph


class _Fates:
    def __init__(self, steps: Sequence[Step], remarks: Sequence[Remark]) -> None:
        self.storing = {name.rstrip(MOVED): step for step in steps for name in step.outputs}
        self.edges: dict[str, list[Remark]] = defaultdict(list)
        self.inside: set[str] = set()
        self.counted: set[str] = set()  # two stops may have become one tensor
        for remark in remarks:
            if remark.kind == "boundary":
                # A tensor of which only a part is computed has no name. It goes by its node's.
                name = remark.facts["tensor"].rstrip(MOVED)
                if not name and "" in self.storing:
                    self.storing[name := remark.node] = self.storing[""]
                self.edges[name].append(remark)
            elif remark.kind == "region":
                self.inside.update(name.rstrip(MOVED) for name in remark.facts["inside"])

    def of(self, stop: Stop, value: Value | None) -> Stop:
        if value is None:
            return _free("unused" if stop["output"] else "unnamed")
        twin = value.name.rstrip(MOVED) or stop["output"]
        for name in (stop["output"], twin, stop["node"]):
            if name in self.counted:
                return _free("same")
            if name in self.storing and (name in self.edges or name != stop["node"]):
                self.counted.add(name)
                if name in self.edges:
                    return _stored(self.edges[name])
                return _alone(self.storing[name], value)
            if name in self.edges:
                return _free("cached")
            if name in self.inside and name == stop["output"]:
                return _free("inside")
        if value.const is not None:
            return _free("constant")
        return _free("rewritten" if twin == stop["output"] else "same")


def _free(kind: str) -> Stop:
    return {"fusion": FREE[kind], "stored": False, "bytes": 0, "edges": []}


def _stored(remarks: list[Remark]) -> Stop:
    first = remarks[0].facts
    edges = [
        {
            "why": remark.message,
            **{key: remark.facts[key] for key in ("reason", "blocker", "blocker_op", "bytes")},
            "remedy": _remedy(remark.facts["reason"], remark.facts["blocker_op"], remark.facts),
        }
        for remark in remarks
    ]
    goes_on = "and its region goes on" if first["continues"] else "where its region ends"
    fusion = f"stored ({first['bytes']:,} bytes), {goes_on}"
    return {"fusion": fusion, "stored": True, "edges": edges} | {
        key: first[key] for key in ("bytes", "type")
    }


def _alone(step: Step, value: Value) -> Stop:
    """For a tensor that is in no region."""
    reason, op = "interpreter" if step.method == "interpreter" else "unfused", step.ops[-1]
    why = "is left to the interpreter" if reason == "interpreter" else "is a kernel of its own"
    edge = {"why": f"{op} {why}", "reason": reason, "blocker": "", "blocker_op": op}
    edge |= {"remedy": _remedy(reason, op, {})}
    facts = {"stored": True, "bytes": value.type.nbytes, "type": str(value.type)}
    return {
        "fusion": f"stored: {op} {why}",
        "edges": [edge | {"bytes": value.type.nbytes}],
        **facts,
    }


def _remedy(reason: str, op: str, facts: Mapping[str, Any]) -> str:
    return REMEDIES[reason].format(op=op, cause=facts.get("cause"))


def summary(stops: list[Stop], cuts: list[Stop]) -> str:
    stored = [stop for stop in stops if stop["fusion"] not in FREE.values()]
    total = f", {_size(_bytes(stored))} in each run" if _bytes(stored) else ""
    lines = [
        f"Output stops: {len(stops)}. Stored for their consumers: {len(stored)}{total}.",
        *_ranked(stored, "stops"),
    ]
    if cuts:
        lines += [
            "",
            f"Other tensors that a fusion policy stores: {len(cuts)}.",
            *_ranked(cuts, "tensors"),
        ]
    if free := Counter(stop["fusion"] for stop in stops if stop["fusion"] in FREE.values()):
        lines += ["", "The other stops:" if stored else "The stops:"]
        lines += [f"{count:6}  {fusion}" for fusion, count in free.most_common()]
    return "\n".join(lines)


def _ranked(stops: list[Stop], noun: str) -> Iterator[str]:
    """Stops whose consumers are alike make one group. The first, and largest, stands for it."""
    alike = defaultdict(list)
    for stop in sorted(stops, key=lambda stop: -stop["bytes"]):
        alike[frozenset((edge["reason"], edge["remedy"]) for edge in stop["edges"])].append(stop)
    groups = sorted(alike.values(), key=lambda group: -_bytes(group))
    for group in groups[:MAX_GROUPS]:
        first, count = group[0], f"{len(group)} {noun}, the largest " * (len(group) > 1)
        yield f"\n{_size(_bytes(group)):>9}  {count}at {first['node']}: {first['type']}"
        edges = {edge["remedy"]: edge for edge in first["edges"]}.values()
        for edge in sorted(edges, key=lambda edge: edge["reason"] == "cycle"):  # causes first
            text = f"{edge['reason']}: {edge['why']}\n  removed by {edge['remedy']}"
            yield textwrap.indent(text, " " * 11)
    if rest := [stop for group in groups[MAX_GROUPS:] for stop in group]:
        yield f"\n{_size(_bytes(rest)):>9}  {len(rest)} smaller {noun}, which --json lists"


def _bytes(stops: list[Stop]) -> int:
    return sum(stop["bytes"] for stop in stops)


def _size(count: int) -> str:
    """A size of 0 is one that depends on the data."""
    units = [(1e6, "MB"), (1e3, "kB")]
    scaled = (f"{count / scale:,.1f} {unit}" for scale, unit in units if count >= scale)
    return next(scaled, f"{count or '?'} B")
