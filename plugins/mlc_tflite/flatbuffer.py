"""Parses a file through the schema's generated classes."""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Sequence
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
import tflite
from flatbuffers.number_types import Int32Flags

from mlc_ir import Array, MlcError

from . import constants
from .model import Model, Operator, Quantisation, Subgraph, Tensor

# By TensorType. The last four are newer than the `tflite` package.
DTYPES = """float32 float16 int32 uint8 int64 object bool int16 complex64 int8 float64 complex128
    uint64 resource variant uint32 uint16 int4 bfloat16 int2 uint4 float8_e4m3fn float8_e5m2"""
# The options that are read as the name of an enum's member.
ENUMS = {
    "fused_activation_function": tflite.ActivationFunctionType,
    "kernel_type": tflite.LSTMKernelType,
    "mode": tflite.MirrorPadMode,
    "padding": tflite.Padding,
    "weights_format": tflite.FullyConnectedOptionsWeightsFormat,
}
BLOCKWISE = 2  # among the kinds of QuantizationDetails
QUANT_SPEC = 14  # the slot of an option that is newer than the `tflite` package


def parse(data: bytes) -> Model:
    try:
        return _model(tflite.Model.GetRootAs(data), np.frombuffer(data, np.uint8))
    except (struct.error, ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as e:
        raise MlcError("the file is truncated or damaged; fetch it again") from e


@cache
def _names(enum: type) -> dict[int, str]:
    return {code: name for name, code in vars(enum).items() if not name.startswith("_")}


def _tables(table: Any, field: str) -> list[Any]:
    return [getattr(table, field)(i) for i in range(getattr(table, f"{field}Length")())]


def _vector(table: Any, field: str) -> Array:
    is_empty = not getattr(table, f"{field}Length")()
    return np.zeros(0, np.uint8) if is_empty else getattr(table, f"{field}AsNumpy")()


def _text(data: bytes | None) -> str:
    return (data or b"").decode(errors="backslashreplace")


def _at(items: Sequence[Any], index: int) -> Any:
    if index < 0:
        raise IndexError(index)
    return items[index]


def _behind(file: Array, offset: int, size: int) -> Array:
    """A file of over 2 GB keeps its data behind the flatbuffer."""
    return np.frombuffer(file.data, np.uint8, size, offset)


def _model(root: Any, file: Array) -> Model:
    buffers = [
        _behind(file, each.Offset(), each.Size()) if each.Offset() > 1 else _vector(each, "Data")
        for each in _tables(root, "Buffers")
    ]
    kinds = [_kind(code) for code in _tables(root, "OperatorCodes")]
    subgraphs = [_subgraph(each, buffers, kinds, file) for each in _tables(root, "Subgraphs")]
    if not subgraphs:
        raise MlcError("it holds no graph")
    signatures = _tables(root, "SignatureDefs")
    return Model(
        subgraphs, {_text(s.SignatureKey()): subgraphs[s.SubgraphIndex()] for s in signatures}
    )


def _kind(code: Any) -> str:
    number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
    name = _names(tflite.BuiltinOperator).get(number, f"BUILTIN_{number}")
    return _text(code.CustomCode()) if name == "CUSTOM" else name


def _subgraph(table: Any, buffers: list[Array], kinds: list[str], file: Array) -> Subgraph:
    tables = _tables(table, "Tensors")
    knows_ranks = any(each.HasRank() for each in tables)
    tensors = [_tensor(each, buffers, knows_ranks) for each in tables]
    for tensor, each in zip(tensors, tables, strict=True):
        tensor.quantisation = _quantisation(each.Quantization(), tensor, tensors)

    def listed(table: Any, field: str) -> list[Tensor]:
        return [_at(tensors, index) for index in _vector(table, field)]

    def operator(table: Any) -> Operator:
        inputs = [None if i == -1 else _at(tensors, i) for i in _vector(table, "Inputs")]
        custom = _vector(table, "CustomOptions")
        if table.LargeCustomOptionsOffset() > 1:
            custom = _behind(file, table.LargeCustomOptionsOffset(), table.LargeCustomOptionsSize())
        kind, options = kinds[table.OpcodeIndex()], _options(table)
        results = listed(table, "Outputs"), listed(table, "Intermediates")
        return Operator(kind, inputs, *results, options, custom.tobytes())

    operators = [operator(each) for each in _tables(table, "Operators")]
    return Subgraph(listed(table, "Inputs"), listed(table, "Outputs"), operators, tensors)


def _tensor(table: Any, buffers: list[Array], knows_ranks: bool) -> Tensor:
    name, shape = _text(table.Name()), tuple(_vector(table, "Shape").tolist())
    if not 0 <= table.Type() < len(DTYPES.split()):
        raise MlcError(f"the tensor {name!r} has the unknown type {table.Type()}")
    word = DTYPES.split()[table.Type()]
    dtype = None if word in ("resource", "variant") else np.dtype(getattr(ml_dtypes, word, word))
    dims = tuple(None if n < 0 else n for n in _vector(table, "ShapeSignature").tolist() or shape)
    is_ranked = dims or table.HasRank() or not knows_ranks
    tensor = Tensor(name, dtype, shape, dims if is_ranked else None)
    tensor.is_variable = table.IsVariable()
    data = buffers[table.Buffer()] if table.Buffer() else np.zeros(0, np.uint8)
    if dtype is None or tensor.is_variable:
        return tensor
    if sparsity := table.Sparsity():
        order, blocked = (_vector(sparsity, f).tolist() for f in ("TraversalOrder", "BlockMap"))
        levels = [_level(each) for each in _tables(sparsity, "DimMetadata")]
        values = constants.elements(data, dtype)
        tensor.data = constants.densified(values, shape, order, blocked, levels)
    elif len(data):
        tensor.data = constants.elements(data, dtype)[: math.prod(shape)].reshape(shape)
    return tensor


def _level(table: Any) -> constants.Level:
    def indices(field: str) -> Array:
        name = _names(tflite.SparseIndexVector)[getattr(table, f"{field}Type")()]
        return _vector(_member(name, getattr(table, field)()), "Values")

    is_dense = table.Format() == tflite.DimensionType.DENSE
    return table.DenseSize() if is_dense else (indices("ArraySegments"), indices("ArrayIndices"))


def _member(name: str, union: Any) -> Any:
    table = getattr(tflite, name)()
    table.Init(union.Bytes, union.Pos)
    return table


def _quantisation(table: Any, tensor: Tensor, tensors: list[Tensor]) -> Quantisation | None:
    if not table:
        return None
    if table.DetailsType() == BLOCKWISE:
        return _blockwise(table.Details(), tensor, tensors)
    if table.DetailsType():
        raise MlcError(f"the tensor {tensor.name!r} has a custom kind of quantisation")
    scale, zero = _vector(table, "Scale"), _vector(table, "ZeroPoint")
    if not scale.any():
        return None
    zero = np.broadcast_to(zero if len(zero) else 0, scale.shape)
    if len(scale) == 1:
        return Quantisation(scale.reshape(()), zero.reshape(()))
    # Old converters gave a depthwise bias the axis of its weights.
    axis = table.QuantizedDimension() if len(tensor.shape) > 1 else 0
    return Quantisation(np.array(scale), zero, axis)


def _blockwise(table: Any, tensor: Tensor, tensors: list[Tensor]) -> Quantisation:
    """The `tflite` package lacks this table: scales, zero points, block size and block shape."""
    scales, zeros, size = (table.GetSlot(slot, 0, Int32Flags) for slot in (4, 6, 8))
    if table.Offset(10) and table.VectorLen(table.Offset(10)):
        *others, size = table.GetVectorAsNumpy(Int32Flags, table.Offset(10)).tolist()
        if set(others) - {1}:
            raise MlcError(f"the tensor {tensor.name!r} has blocks along several axes")
    shape = (*tensor.shape[:-1], -(-tensor.shape[-1] // size))
    scale = _at(tensors, scales).data.astype(np.float32).reshape(shape)
    zero = np.zeros(shape, np.int8) if zeros < 0 else _at(tensors, zeros).data.reshape(shape)
    return Quantisation(scale, zero, len(shape) - 1, size)


@cache
def _fields(name: str) -> dict[str, str]:
    """The schema's name for each accessor of a generated class."""
    methods = [
        m
        for m in vars(getattr(tflite, name))
        if not re.search(r"^_|^Init$|^GetRootAs|HasIdentifier", m)
    ]
    derived = {f"{m}{suffix}" for m in methods for suffix in ("AsNumpy", "Length", "IsNone")}
    return {m: re.sub(r"\B([A-Z])", r"_\1", m).lower() for m in methods if m not in derived}


def _options(operator: Any) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for field in ("BuiltinOptions", "BuiltinOptions2"):
        name = _names(getattr(tflite, field)).get(getattr(operator, f"{field}Type")(), "NONE")
        if name != "NONE" and (union := getattr(operator, field)()):
            if name == "FullyConnectedOptions" and union.Offset(QUANT_SPEC):
                raise MlcError("a FULLY_CONNECTED has a quant_spec, which is not supported")
            table = _member(name, union)
            options |= {key: _option(table, m, key) for m, key in _fields(name).items()}
    return options


def _option(table: Any, method: str, key: str) -> Any:
    if hasattr(table, f"{method}AsNumpy"):
        return tuple(_vector(table, method).tolist())
    value = getattr(table, method)()
    if key in ENUMS:
        return _names(ENUMS[key])[value]
    return _text(value) if isinstance(value, bytes | None) else value
