"""TFLite files."""

from __future__ import annotations

import struct
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from tensorflow.lite.python import schema_py_generated as schema
from tf2onnx import tflite_utils
from tf2onnx.graph import Graph as ConverterGraph
from tf2onnx.tflite.BuiltinOptions import BuiltinOptions
from tf2onnx.tflite.Model import Model

from mlc import Context, Graph, MlcError

from .convert import convert
from .tflite_lstm import LSTM_OPS, NEXT

OP_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
# tf2onnx's copy of the schema is older than TensorFlow's.
KNOWN_OPTIONS = {code for code in vars(BuiltinOptions).values() if isinstance(code, int)}


def load(source: Path, context: Context) -> Graph:
    data = source.read_bytes()
    try:
        model = schema.ModelT.InitFromPackedBuf(data, 0)
    except (struct.error, TypeError, ValueError):
        raise MlcError("this TFLite file is truncated or damaged; fetch it again") from None
    for buffer in model.buffers:
        if buffer.offset > 1:  # stored behind the flatbuffer
            buffer.data = np.frombuffer(data, np.uint8, buffer.size, buffer.offset)
    ops = dict(enumerate(map(_op_name, model.operatorCodes)))
    for index, subgraph in enumerate(model.subgraphs):
        subgraph.name = f"subgraph{index}".encode()
        _name_tensors(subgraph)
        for operator in subgraph.operators or ():
            if operator.builtinOptionsType not in KNOWN_OPTIONS:
                operator.builtinOptionsType, operator.builtinOptions = 0, None
    states = _expose_states(model, ops)
    graph = convert(lambda: _parsed(model, ops), context, is_tflite=True)
    graph.defaults |= states
    return graph


def _op_name(code: Any) -> str:
    name = OP_NAMES[max(code.builtinCode, code.deprecatedBuiltinCode)]
    return code.customCode.decode() if name == "CUSTOM" else name


def _name_tensors(subgraph: Any) -> None:
    """TFLite tells tensors apart by number, and tf2onnx by name. Inputs and outputs keep theirs."""
    taken = set()
    for index in dict.fromkeys(
        [*subgraph.inputs, *subgraph.outputs, *range(len(subgraph.tensors))]
    ):
        tensor = subgraph.tensors[index]
        while not tensor.name or tensor.name in taken:
            tensor.name = b"%b_%d" % (tensor.name or b"tensor", index)
        taken.add(tensor.name)


def _expose_states(model: Any, ops: dict[int, str]) -> dict[str, Any]:
    """Make each variable an input, and a further result of its LSTM. Returns their first values."""
    main, zeros = model.subgraphs[0], {}
    for operator in main.operators or ():
        for index in [i for i in operator.inputs if i >= 0 and main.tensors[i].isVariable]:
            tensor = main.tensors[index]
            name = tensor.name.decode()
            if name in zeros or tensor.type != schema.TensorType.FLOAT32:
                raise MlcError(f"the state {name!r} is quantised, or shared by several operators")
            zeros[name], tensor.buffer = np.zeros(tensor.shape, np.float32), 0
            main.inputs = list(dict.fromkeys([*main.inputs, index]))
            if f"TFL_{ops[operator.opcodeIndex]}" in LSTM_OPS:
                result = schema.TensorT()
                result.name, result.shape = (name + NEXT).encode(), tensor.shape
                operator.outputs = [*operator.outputs, len(main.tensors)]
                main.tensors.append(result)
    return zeros


def _parsed(model: Any, ops: dict[int, str]) -> tuple[Any, list[Any]]:
    """As tf2onnx's own reader, which also gives the file to the TFLite interpreter."""
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder))
    packed = Model.GetRootAsModel(builder.Output(), 0)
    *others, main = tflite_utils.get_model_subgraphs(packed)
    if main.Name() != model.subgraphs[0].name:
        raise MlcError("its first subgraph is not the main one")

    def parse(subgraph: Any) -> Any:
        prefix = "" if subgraph is main else f"{subgraph.Name().decode()}_"
        nodes, _, _, shapes, dtypes, inputs, outputs, name = tflite_utils.parse_tflite_graph(
            subgraph, ops, packed, prefix
        )
        _restore_absent_operands(nodes, subgraph, ops)
        return ConverterGraph(
            nodes,
            shapes,
            dtypes,
            input_names=inputs,
            output_names=outputs,
            is_subgraph=subgraph is not main,
            graph_name=name,
        )

    return parse(main), [parse(subgraph) for subgraph in others]


def _restore_absent_operands(nodes: list[Any], subgraph: Any, ops: dict[int, str]) -> None:
    """tf2onnx closes the gaps, but an LSTM's operands are known by their positions."""
    operators = map(subgraph.Operators, range(subgraph.OperatorsLength()))
    lstms = (each for each in operators if f"TFL_{ops[each.OpcodeIndex()]}" in LSTM_OPS)
    for node, operator in zip((n for n in nodes if n.op_type in LSTM_OPS), lstms, strict=True):
        present = iter(list(node.input))
        node.input[:] = [next(present) if index >= 0 else "" for index in operator.InputsAsNumpy()]
