"""Gathers the report's facts, and puts them into one page with its style and script."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Sequence
from importlib.resources import files
from string import Template
from typing import Any

import mlc
from mlc_ir import MOVED, VIEW, specialize

from .picture import Picture
from .reals import real_values

Facts = dict[str, Any]


def render(facts: Facts) -> str:
    """Names reach the page only as JSON, in which no tag can start."""
    folder = files(__package__)
    html, css, js = (folder.joinpath(f"page.{x}").read_text("utf-8") for x in ("html", "css", "js"))
    data = json.dumps(facts, allow_nan=False).replace("<", "\\u003c")
    return Template(html).substitute(style=css, script=js, facts=data)


def kernels(graph: mlc.Graph, steps: Sequence[mlc.Step], times: Sequence[float]) -> Facts:
    """Many kernels share one text of code, so each text is stored once."""
    source_ops = {node.label: node.op.name for node in graph.all_nodes()}
    numbers = {code: index for index, code in enumerate(dict.fromkeys(s.code for s in steps))}
    reals = real_values(graph)
    described = [
        vars(step)
        | {
            "seconds": seconds,
            "code": numbers[step.code],
            "sources": [[name, source_ops.get(name, "")] for name in step.sources],
            "reals": [[n, reals[n]] for o in step.outputs if (n := o.removesuffix(MOVED)) in reals],
        }
        for step, seconds in zip(steps, times, strict=True)
    ]
    return {"kernels": described, "code": list(numbers), "nodes": len(source_ops)}


def picture(
    model: mlc.Model, context: mlc.Context, steps: Sequence[mlc.Step], times: Sequence[float]
) -> Facts:
    """The lowered graph as SVG, and the kernels of each box. A plan keeps no graph of its own."""
    graph, sizes = model.graph(portable=True), model.input_shapes
    kept = [v for v in graph.inputs if v.name in sizes or v.name not in graph.defaults]
    bound = {v: mlc.Type(v.type.dtype, sizes[v.name]) if v.name in sizes else v.type for v in kept}
    inputs = [bound.get(v) or graph.constant(graph.defaults[v.name]) for v in graph.inputs]
    context.lower(graph := specialize(graph, inputs))
    seconds: dict[mlc.Node, float] = defaultdict(float)
    kernels: dict[mlc.Node, list[int]] = defaultdict(list)
    for index, nodes in enumerate(_nodes_of(steps, graph)):
        for node in nodes:
            seconds[node] += times[index] / len(nodes)
            kernels[node].append(index)
    drawn = Picture(graph, [*model.remarks, *context.remarks], dict(seconds))
    try:
        svg = drawn.svg(captioned=False)
    except mlc.MlcError as error:
        return {"svg": "", "note": str(error), "boxes": {}}
    boxes = {
        name: sorted({k for node in box.stands_for for k in kernels[node]}, key=lambda k: -times[k])
        for name, box in drawn.boxes.items()
    }
    return {"svg": svg, "note": " ".join(drawn.caption()), "boxes": boxes}


def _nodes_of(steps: Sequence[mlc.Step], graph: mlc.Graph) -> list[list[mlc.Node]]:
    """A step is a node's own, or else joins several nodes, or is part of a loop's body."""

    def key(step: mlc.Step) -> object:
        return step.ops, step.sources, step.outputs, step.shape

    own, by_source, keys = defaultdict(list), defaultdict(list), set(map(key, steps))
    for node in graph:
        own[found := key(mlc.Step.of(node))].append(node)
        for name in node.sources if found not in keys and VIEW not in node.op.traits else ():
            by_source[name].append(node)
    return [
        own[key(step)] or list({node: None for name in step.sources for node in by_source[name]})
        for step in steps
    ]


def stops(remarks: Sequence[mlc.Remark], steps: Sequence[mlc.Step]) -> list[Facts]:
    """Each tensor that ends a region or is an output stop, by the bytes that storing it costs."""
    computing = {name: index for index, step in enumerate(steps) for name in step.sources}
    storing = {
        n.removesuffix(MOVED): i for i, s in reversed([*enumerate(steps)]) for n in s.outputs
    }
    forks = {remark.facts["output"]: remark.node for remark in remarks if remark.kind == "stop"}
    found: dict[str, Facts] = {}

    def add(tensor: str, kernel: int | None, size: int, reason: str, why: str) -> None:
        stop = {"tensor": tensor, "kernel": kernel, "bytes": size, "fork": tensor in forks}
        found.setdefault(tensor, stop | {"edges": []})["edges"].append([reason, why])

    for remark in (each for each in remarks if each.kind == "boundary"):
        name, kernel = remark.facts["tensor"].removesuffix(MOVED), computing.get(remark.node)
        edge = remark.facts["bytes"], remark.facts["reason"], remark.message
        if not name:
            add(f"{edge[0]:,} bytes inside {remark.node}", kernel, *edge)
        elif name in storing or kernel is None or "scan" in steps[kernel].ops:
            add(name, storing.get(name, kernel), *edge)
        else:
            add(name, kernel, 0, "fused", "the backend joins its region to the next")
    regions = (each.facts["inside"] for each in remarks if each.kind == "region")
    inside = {name.removesuffix(MOVED) for names in regions for name in names}
    for name, node in forks.items():
        if name in inside and name not in found and node in computing:
            add(name, computing[node], 0, "fused", "all its consumers are in its kernel")
    return sorted(found.values(), key=lambda stop: -stop["bytes"])
