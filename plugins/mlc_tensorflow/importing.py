"""The way that every TensorFlow graph takes: cut, screen, bind its stored values, translate."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow as tf

import mlc
from mlc import Builder, Context, Graph, MlcError, ShapesNeeded, Type, Value
from mlc_ir import Array, apply_rules

from . import dataflow, screen
from .dilations import join_dilations
from .nodes import Function, Nodes, tensor_name
from .ops import lookup
from .ops.table import ALL
from .translate import Translator

Stored = Mapping[str, Callable[[], Array]]  # how to get the value of a variable or a table


@dataclass
class Source:
    """What each format is read into. `inputs` and `outputs` map the model's names to tensors."""

    graph_def: Any
    nodes: Nodes
    inputs: Mapping[str, str]
    outputs: Mapping[str, str]
    stored: Stored = field(default_factory=dict)


def import_source(source: Source, context: Context) -> Graph:
    shapes = {tensor_name(name): shape for name, shape in context.options.input_shapes.items()}
    nodes, (inputs, outputs) = source.nodes, cut(source, context)
    fed, results = set(inputs.values()), list(outputs.values())
    screen.refuse_strings(nodes, results, fed)
    screen.refuse_effects(Function(nodes, list(fed), results))
    context.progress("translating the graph")
    graph, given = Graph(ops=context.ops), dict[str, Value]()
    for name, tensor in inputs.items():
        type = _input_type(nodes, name, tensor, shapes.get(tensor_name(name)))
        given.setdefault(tensor, graph.add_input(name, type))
    join_dilations(nodes, results, fed)
    dataflow.structure(nodes, results, fed)
    stored = {**source.stored, **_tables(nodes, source.stored, context)}
    graph.set_outputs(
        dict(zip(outputs, _translate(graph, nodes, given, results, stored), strict=True))
    )
    graph.prune()
    apply_rules(graph, [gelu])
    return graph


def cut(source: Source, context: Context) -> tuple[Mapping[str, str], Mapping[str, str]]:
    """An inner tensor that is given a shape is an input. Only what is asked for is an output."""
    nodes, inputs, outputs = source.nodes, source.inputs, source.outputs

    def inner(names: Sequence[str], own: Mapping[str, str]) -> dict[str, str]:
        tensors = [tensor_name(name) for name in names if name not in own]
        return {tensor: tensor for tensor in tensors if nodes.has(tensor) and tensor not in own}

    asked = context.options.outputs or ()
    known = {**outputs, **inner(asked, outputs)}
    chosen = [name if name in known else tensor_name(name) for name in asked]
    if chosen and all(name in known for name in chosen):
        known = {name: known[name] for name in chosen}
    cuts = inner(list(context.options.input_shapes), inputs)
    needed = set(nodes.needed(known.values(), cuts))
    kept = {
        name: tensor
        for name, tensor in inputs.items()
        if tensor in needed or not (cuts or nodes.dtype(tensor) == "string")
    }
    return kept | cuts, known


def _input_type(nodes: Nodes, name: str, tensor: str, given: Sequence[int] | None) -> Type:
    node, dtype = nodes.of(tensor), nodes.dtype(tensor)
    if dtype not in ALL:
        raise MlcError(f"the input {name!r} has the dtype {dtype}, which mlc does not handle")
    dims = node["shape"] if node.op.startswith("Placeholder") else None
    if dims is None or (given and not dims):  # TensorFlow once wrote an unknown rank as a scalar
        if given is None:
            raise ShapesNeeded(f"the input {name!r} has an unknown rank")
        dims = [-1] * len(given)
    return Type(tf.as_dtype(dtype).as_numpy_dtype, [None if dim < 0 else dim for dim in dims])


def _translate(
    graph: Graph, nodes: Nodes, given: Mapping[str, Value], results: list[str], stored: Stored
) -> list[Value]:
    needed = nodes.needed(results, {*given, *stored})
    held = {t: graph.constant(stored[t](), t) for t in needed if t in stored and t not in given}
    function = Function(nodes, [*given, *held], results)
    return Translator(graph.builder(fold=True)).call(function, [*given.values(), *held.values()])


def _tables(nodes: Nodes, stored: Stored, context: Context) -> Stored:
    """Each lookup table holds what its initialiser, or the restoring code, would put in it."""

    def contents(tensors: list[str]) -> Array:
        screen.refuse_effects(Function(nodes, list(stored), tensors))
        columns = _translate(Graph(ops=context.ops), nodes, {}, tensors, stored)
        if any(value.const is None for value in columns):
            raise MlcError(f"a lookup table's contents, {tensors[0]!r}, are not constant")
        return lookup.encode(*(np.atleast_1d(value.array) for value in columns))

    fills = [node for node in nodes.values() if node.op in screen.TABLE_FILLS]
    return {nodes.origin(n.inputs[0]): functools.partial(contents, n.inputs[1:]) for n in fills}


@mlc.rule(
    lambda op, x: x * 0.5 * op.tf_erfc(-x * math.sqrt(0.5)),
    lambda op, x: x * 0.5 * op.tf_erfc(x * -math.sqrt(0.5)),
    tolerance=2e-6,
)
def gelu(op: Builder, x: Value) -> Value:
    """As Keras spells it."""
    return op.gelu(x)
