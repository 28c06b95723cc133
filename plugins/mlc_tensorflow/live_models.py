"""tf.functions and Keras models that live in the caller's process."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from mlc import Context, MlcError, ShapesNeeded
from mlc_ir import Array

from .importing import Source
from .nodes import read_nodes
from .ops import lookup
from .ops.table import INDICES, REAL


def read(source: Any, context: Context) -> Source:
    if isinstance(source, tf.types.experimental.ConcreteFunction):
        return _read_function(source)
    if isinstance(source, tf.types.experimental.PolymorphicFunction):
        return _read_function(_trace_function(source, context))
    return read_keras(source, context)


def _given_specs(context: Context, free_batch: bool) -> dict[str, Any]:
    """Without a signature, the inputs are float32 and have the shapes that the caller gives."""
    if not (shapes := context.options.input_shapes):
        raise ShapesNeeded("the model has no input signature")
    return {
        name: tf.TensorSpec((None, *shape[1:]) if free_batch else shape, name=name)
        for name, shape in shapes.items()
    }


def _trace_function(function: Any, context: Context) -> Any:
    if function.input_signature is not None or not inspect.signature(function).parameters:
        return function.get_concrete_function()
    return function.get_concrete_function(**_given_specs(context, free_batch=False))


def stateful_error(layer: str) -> MlcError:
    return MlcError(
        f"the layer {layer!r} is stateful, and mlc keeps no state between runs. "
        "Use initial_state and return_state=True instead"
    )


def read_keras(model: Any, context: Context) -> Source:
    for layer in model._flatten_layers():
        if getattr(layer, "stateful", False):
            raise stateful_error(layer.name)
    if inputs := getattr(model, "inputs", None):
        layout = getattr(model, "_inputs_struct", inputs)
        names = _keys(layout) or [tensor.name for tensor in inputs]
        specs = [tf.TensorSpec(t.shape, t.dtype) for t in tf.nest.flatten(layout)]
    else:
        given = _given_specs(context, free_batch=True)
        layout, names, specs = list(given), list(given), list(given.values())

    def call(*tensors: Any) -> Any:
        packed = tf.nest.pack_sequence_as(layout, tensors)
        is_single = len(tensors) == 1 and not isinstance(layout, Mapping)
        return model(tensors[0] if is_single else packed, training=False)

    function = tf.function(call).get_concrete_function(*specs)
    return _read_function(function, names, getattr(model, "output_names", None))


def _keys(structure: Any) -> list[str]:
    """The keys of a flat dict, in the order in which TensorFlow flattens it; otherwise none."""
    is_flat = isinstance(structure, Mapping) and not any(map(tf.nest.is_nested, structure.values()))
    return sorted(structure) if is_flat else []


def _read_function(
    function: Any,
    input_names: list[str] | None = None,
    output_names: list[str] | None = None,
) -> Source:
    count = len(function.inputs) - len(function.captured_inputs)
    fed, results = function.inputs[:count], function.structured_outputs
    specs = tf.nest.flatten(function.structured_input_signature)
    names = [spec.name for spec in specs if isinstance(spec, tf.TensorSpec)]
    input_names = input_names or _distinct(names, count) or [tensor.op.name for tensor in fed]
    count = len(function.outputs)
    output_names = _distinct(_keys(results) or output_names, count)
    output_names = output_names or [f"output_{index}" for index in range(count)]
    inputs = {name: tensor.name for name, tensor in zip(input_names, fed, strict=True)}
    outputs = {name: t.name for name, t in zip(output_names, function.outputs, strict=True)}
    if _keys(results) == output_names:
        outputs = {name: outputs[name] for name in results}
    variables = {id(variable.handle): variable for variable in function.graph.variables}
    stored = {
        placeholder.name: functools.partial(_contents, variables.get(id(tensor), tensor))
        for placeholder, tensor in zip(
            function.inputs[len(fed) :], function.captured_inputs, strict=True
        )
    }
    graph_def = function.graph.as_graph_def()
    return Source(graph_def, read_nodes(graph_def), inputs, outputs, stored)


def _contents(captured: Any) -> Array:
    """Of a tensor, a variable or a lookup table. A table's handle does not tell its dtypes."""
    if captured.dtype != tf.resource:
        return np.asarray(captured)
    for keys, values in itertools.product(INDICES, REAL):
        with contextlib.suppress(tf.errors.OpError):
            # A search checks the dtypes. An export with wrong ones would end the process.
            probe = {"keys": tf.zeros([0], keys), "default_value": tf.zeros([], values)}
            tf.raw_ops.LookupTableFindV2(table_handle=captured, **probe)
            columns = tf.raw_ops.LookupTableExportV2(
                table_handle=captured, Tkeys=keys, Tvalues=values
            )
            return lookup.encode(*map(np.asarray, columns))
    raise MlcError("it uses a resource that is neither a variable nor a table with integer keys")


def _distinct(names: list[str] | None, count: int) -> list[str]:
    """The names, if there is one of its own for each of `count` tensors."""
    return list(names) if names and all(names) and len(names) == len(set(names)) == count else []
