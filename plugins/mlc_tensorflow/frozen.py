"""The way that every TensorFlow graph takes: screen, freeze, optimise, convert."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf
from google.protobuf import text_format
from google.protobuf.message import DecodeError
from tensorflow.python.framework import convert_to_constants as freezing
from tensorflow.python.framework import op_def_registry
from tensorflow.python.grappler import tf_optimizer
from tf2onnx import tf_loader, tf_utils, tfonnx

from mlc import Context, Graph, MlcError, ShapesNeeded, Type
from mlc_ir import Array

from . import detect
from .convert import convert
from .screen import (
    VARIABLES,
    all_nodes,
    check_list_writes,
    drop_writes,
    node_name,
    screened,
    tensor_name,
)


def read_proto(path: Path, message: Any) -> Any:
    """Fill `message` from a binary or a text file."""
    data = path.read_bytes()
    try:
        if detect.GRAPH_DEF.match(data) or detect.SAVED_MODEL.match(data):
            return message.FromString(data)
        return text_format.Parse(detect.as_text(data), message)
    except (DecodeError, text_format.ParseError) as error:
        raise MlcError(f"the file is truncated or damaged ({str(error)[:200]})") from None


def import_graph_def(
    graph_def: Any,
    inputs: Mapping[str, str],
    outputs: Mapping[str, str],
    context: Context,
    stored: Callable[[Any], Array | None] = lambda node: None,
) -> Graph:
    """`inputs` and `outputs` map the model's names to tensors. `graph_def` is used up.

    `stored(node)` gives the value of a variable, or of a placeholder that stands for one.
    """
    shapes = {tensor_name(name): shape for name, shape in context.options.input_shapes.items()}
    nodes = {node.name: node for node in graph_def.node}
    types = {
        name: _make_placeholder(nodes[node_name(tensor)], name, shapes.get(tensor_name(name)))
        for name, tensor in inputs.items()
    }
    feeds, fetches = list(dict.fromkeys(inputs.values())), list(dict.fromkeys(outputs.values()))
    graph_def = screened(graph_def, feeds + fetches)
    with tf.Graph().as_default():  # This raises on a malformed node, where Grappler would abort.
        tf.import_graph_def(graph_def, name="")
    context.progress("freezing the graph")
    graph_def = _optimised(_unlowered(graph_def), feeds + fetches, ["function"])
    drop_writes(graph_def, fetches)
    graph_def = _frozen(graph_def, stored)
    graph_def = _optimised(graph_def, feeds + fetches, ["constfold", "function", "dependency"])
    check_list_writes(graph_def)
    context.progress("converting with tf2onnx")
    graph = convert(lambda: _parsed(graph_def, feeds, fetches), context)
    found = {value.name: value for value in graph.inputs}
    graph.inputs = [found.get(t) or graph.add_input(t, types[name]) for name, t in inputs.items()]
    for value, (name, type) in zip(graph.inputs, types.items(), strict=True):
        value.name, value.type = name, type
    graph.set_outputs({name: graph.outputs[tensor] for name, tensor in outputs.items()})
    return graph


def _make_placeholder(node: Any, name: str, given: Sequence[int] | None) -> Type:
    """Make the node an input of known rank: tf2onnx takes one of unknown rank for a scalar."""
    result = op_def_registry.get(node.op).output_arg[0]
    dtype = tf.as_dtype(result.type or node.attr[result.type_attr].type)
    is_placeholder = node.op.startswith("Placeholder") and "shape" in node.attr
    shape = tf.TensorShape(node.attr["shape"].shape if is_placeholder else None)
    if shape.rank == 0 and given:  # TensorFlow once wrote an unknown rank so
        shape = tf.TensorShape(None)
    if shape.rank is None:
        if given is None:
            raise ShapesNeeded(f"the input {name!r} has an unknown rank")
        shape = tf.TensorShape([None] * len(given))
    node.op = "Placeholder"
    node.ClearField("input")
    node.ClearField("attr")
    node.attr["dtype"].type = dtype.as_datatype_enum
    node.attr["shape"].shape.CopyFrom(shape.as_proto())
    return Type(dtype.as_numpy_dtype, shape.as_list())


def _unlowered(graph_def: Any) -> Any:
    """Ready for inlining: loops stay whole, and no function waits for a GPU twin or for XLA."""
    for item in (*graph_def.library.function, *all_nodes(graph_def)):
        for key in ("_lower_using_switch_merge", "_noinline", "api_implements", "_XlaMustCompile"):
            item.attr.pop(key, None)
    for node in graph_def.node:
        if node.op == "PlaceholderWithDefault":
            node.op, node.attr["T"].type = "Identity", node.attr["dtype"].type
            del node.attr["dtype"], node.attr["shape"]
    return graph_def


def _optimised(graph_def: Any, kept: Sequence[str], optimizers: Sequence[str]) -> Any:
    config = tf.compat.v1.ConfigProto()
    options = config.graph_options.rewrite_options
    options.optimizers[:] = optimizers
    options.min_graph_nodes = -1
    options.function_optimization = options.AGGRESSIVE
    options.experimental_disable_folding_quantization_emulation = True
    meta_graph = tf.compat.v1.MetaGraphDef(graph_def=graph_def)
    meta_graph.collection_def["train_op"].node_list.value[:] = kept
    return tf_optimizer.OptimizeGraph(config, meta_graph)


def _frozen(graph_def: Any, stored: Callable[[Any], Array | None]) -> Any:
    """Variables become constants. The public ways to that all run the model's own code."""
    data = freezing._ConverterData(graph_def)
    for node in graph_def.node:
        if (array := stored(node)) is not None:
            dtype = tf.as_dtype(array.dtype).as_datatype_enum
            data.tensor_data[node.name] = freezing._TensorData(array, dtype, None)
        elif node.op in VARIABLES:
            raise MlcError(
                f"the variable {node.name!r} has no stored value: freeze the graph first"
            )
    if not data.tensor_data:
        return graph_def
    return tf_loader.fix_freezing_errors_part2(freezing._replace_variables_by_constants(data)[0])


def _parsed(graph_def: Any, feeds: list[str], fetches: list[str]) -> tuple[Any, list[Any]]:
    weights = tf_utils.compress_graph_def(graph_def)  # spares several copies of them
    with tf.Graph().as_default() as graph, tf.device("/cpu:0"):
        tf.import_graph_def(graph_def, name="")
        return tfonnx.graphs_from_tf(graph, feeds, fetches, const_node_values=weights)
