"""Gathers the report's facts, and puts them into one page with its style and script."""

from __future__ import annotations

import json
from collections.abc import Sequence
from importlib.resources import files
from string import Template
from typing import Any

import mlc

MOVED = "'"  # ends the name of a stored tensor whose layout was changed
Facts = dict[str, Any]


def render(facts: Facts) -> str:
    """Names reach the page only as JSON, in which no tag can start."""
    folder = files(__package__)
    html, css, js = (folder.joinpath(f"page.{x}").read_text("utf-8") for x in ("html", "css", "js"))
    data = json.dumps(facts, allow_nan=False).replace("<", "\\u003c")
    return Template(html).substitute(style=css, script=js, facts=data)


def kernels(graph: mlc.Graph, steps: Sequence[mlc.Step], times: Sequence[float]) -> Facts:
    """Many kernels share one text of code, so each text is stored once."""
    source_ops = {node.label: node.op.name for each in graph.graphs() for node in each}
    numbers = {code: index for index, code in enumerate(dict.fromkeys(s.code for s in steps))}
    described = [
        vars(step)
        | {
            "seconds": seconds,
            "kind": _kind(graph, step),
            "code": numbers[step.code],
            "sources": [[name, source_ops.get(name, "")] for name in step.sources],
        }
        for step, seconds in zip(steps, times, strict=True)
    ]
    return {"kernels": described, "code": list(numbers), "nodes": len(source_ops)}


def _kind(graph: mlc.Graph, step: mlc.Step) -> str:
    if step.method == "interpreter":
        return "interpreter"
    plain = {name for name, op in graph.ops.items() if mlc.ELEMENTWISE in op.traits}
    return next((name for name in step.ops if name not in plain), "elementwise")


def stops(remarks: Sequence[mlc.Remark], steps: Sequence[mlc.Step]) -> list[Facts]:
    """Each tensor at which fusion stopped, the largest first, then the output stops it passed."""
    storing = {name: index for index, step in enumerate(steps) for name in step.outputs if name}
    computing = {name: index for index, step in enumerate(steps) for name in step.sources}
    forks = {r.facts["output"]: r.node for r in remarks if r.kind == "stop"}
    found: dict[Any, Facts] = {}
    for remark in (each for each in remarks if each.kind == "boundary"):
        stored, size = remark.facts["tensor"], remark.facts["bytes"]
        name = stored.removesuffix(MOVED)
        kernel = storing.get(stored, computing.get(remark.node))
        stop = {"tensor": name or f"inside {remark.node}", "bytes": size, "kernel": kernel}
        stop |= {"fork": name in forks, "edges": []}
        edge = [remark.facts["reason"], remark.message]
        found.setdefault(name or (remark.node, size), stop)["edges"].append(edge)
    stored_names = {name.removesuffix(MOVED) for name in storing}
    for name, node in forks.items():
        if name not in found and name not in stored_names and node in computing:
            stop = {"tensor": name, "bytes": 0, "kernel": computing[node], "fork": True}
            found[name] = stop | {"edges": [["fused", "all its consumers are in its kernel"]]}
    return sorted(found.values(), key=lambda stop: -stop["bytes"])
