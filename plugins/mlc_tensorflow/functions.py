"""tf.functions and Keras models that live in the caller's process."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from mlc import Context, Graph, MlcError, ShapesNeeded

from .frozen import import_graph_def


def load(source: Any, context: Context) -> Graph:
    if isinstance(source, tf.types.experimental.ConcreteFunction):
        return _import(source, context)
    if isinstance(source, tf.types.experimental.PolymorphicFunction):
        return _import(_trace_function(source, context), context)
    return import_keras(source, context)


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


def import_keras(model: Any, context: Context) -> Graph:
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
    return _import(function, context, names, getattr(model, "output_names", None))


def _keys(structure: Any) -> list[str]:
    """The keys of a flat dict, in the order in which TensorFlow flattens it; otherwise none."""
    is_flat = isinstance(structure, Mapping) and not any(map(tf.nest.is_nested, structure.values()))
    return sorted(structure) if is_flat else []


def _import(
    function: Any,
    context: Context,
    input_names: list[str] | None = None,
    output_names: list[str] | None = None,
) -> Graph:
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
    placeholders = (tensor.op.name for tensor in function.inputs[len(fed) :])
    captured = dict(zip(placeholders, function.captured_inputs, strict=True))
    variables = {id(variable.handle): variable for variable in function.graph.variables}

    def stored(node: Any) -> Any:
        if node.name not in captured:
            return None
        tensor = captured[node.name]
        return np.asarray(variables.get(id(tensor), tensor))

    return import_graph_def(function.graph.as_graph_def(), inputs, outputs, context, stored)


def _distinct(names: list[str] | None, count: int) -> list[str]:
    """The names, if there is one of its own for each of `count` tensors."""
    return list(names) if names and all(names) and len(names) == len(set(names)) == count else []
