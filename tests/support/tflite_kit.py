"""Writes small TFLite files, and runs them in LiteRT."""

from dataclasses import dataclass, field

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

BITS = {"INT4": 4, "INT2": 2}


@dataclass(eq=False)
class Tensor:
    """`role` is "input", "constant", "variable" or "result". `data` gives dtype and shape."""

    data: np.ndarray
    role: str = "input"
    scale: object = None
    zero: object = 0
    axis: int = 0
    name: str = ""
    type: str = ""  # where NumPy has no dtype for it
    fields: dict = field(default_factory=dict)  # further ones of the schema's Tensor


def constant(data, dtype=None, **settings):
    return Tensor(np.asarray(data, dtype), "constant", **settings)


def result(dtype="float32", shape=(), **settings):
    return Tensor(np.zeros(shape, dtype), "result", **settings)


def like(tensor):
    """A result with this tensor's dtype and quantisation."""
    return result(tensor.data.dtype, scale=tensor.scale, zero=tensor.zero)


@dataclass
class Operator:
    kind: str
    inputs: list
    outputs: list
    options: object = None  # made by `options`, or a custom operator's bytes
    intermediates: list = ()


@dataclass
class Subgraph:
    operators: list
    inputs: list | None = None  # by default, the tensors whose role it is
    outputs: list | None = None  # by default, the last operator's
    extra: list = ()  # tensors that come first, though no operator lists them

    def __post_init__(self):
        listed = [t for o in self.operators for t in (*o.inputs, *o.outputs, *o.intermediates) if t]
        self.tensors = [*self.extra, *(self.inputs or ()), *listed, *(self.outputs or ())]
        self.tensors = list(dict.fromkeys(self.tensors))
        for index, tensor in enumerate(self.tensors):
            tensor.name = tensor.name or f"t{index}"
        if self.inputs is None:
            self.inputs = [tensor for tensor in self.tensors if tensor.role == "input"]
        if self.outputs is None:
            self.outputs = self.operators[-1].outputs

    @property
    def feed(self):
        return {tensor.name: tensor.data for tensor in self.inputs}


def options(table, /, **values):
    return getattr(schema, f"{table}OptionsT")(**values)


def _bytes(tensor):
    if bits := BITS.get(tensor.type):
        pieces = np.unpackbits(tensor.data.astype("u1").reshape(-1, 1), 1, bits, "little")
        return np.packbits(pieces, bitorder="little")
    return np.frombuffer(tensor.data.tobytes(), np.uint8)


def _tensor(tensor, model):
    stored = schema.TensorT(shape=list(tensor.data.shape), name=tensor.name)
    stored.type = getattr(schema.TensorType, tensor.type or tensor.data.dtype.name.upper())
    stored.isVariable = tensor.role == "variable"
    if tensor.role == "constant":
        stored.buffer = len(model.buffers)
        model.buffers.append(schema.BufferT(data=_bytes(tensor)))
    if tensor.scale is not None:
        scale = np.atleast_1d(np.float32(tensor.scale))
        zero = np.broadcast_to(tensor.zero, scale.shape).astype(np.int64)
        stored.quantization = schema.QuantizationParametersT(
            scale=scale, zeroPoint=zero, quantizedDimension=tensor.axis
        )
    vars(stored).update(tensor.fields)
    return stored


def _operator(operator, tensors, model):
    def numbers(listed):
        return [tensors.index(tensor) if tensor else -1 for tensor in listed]

    stored = schema.OperatorT(opcodeIndex=len(model.operatorCodes))
    stored.inputs, stored.outputs = numbers(operator.inputs), numbers(operator.outputs)
    stored.intermediates = numbers(operator.intermediates) or None
    number = getattr(schema.BuiltinOperator, operator.kind, schema.BuiltinOperator.CUSTOM)
    code = schema.OperatorCodeT(deprecatedBuiltinCode=min(number, 127), builtinCode=number)
    code.version = 2 if operator.kind == "BROADCAST_TO" else 1
    if number == schema.BuiltinOperator.CUSTOM:
        code.customCode, stored.customOptions = operator.kind, list(operator.options or b"")
    elif hasattr(schema.BuiltinOptions, name := type(operator.options).__name__[:-1]):
        stored.builtinOptionsType = getattr(schema.BuiltinOptions, name)
        stored.builtinOptions = operator.options
    elif operator.options:
        stored.builtinOptions2Type = getattr(schema.BuiltinOptions2, name)
        stored.builtinOptions2 = operator.options
    model.operatorCodes.append(code)
    return stored


def serialised(*subgraphs, signatures=None):
    """`signatures` gives the number of a subgraph for each key."""
    model = schema.ModelT(version=3, operatorCodes=[], subgraphs=[], buffers=[schema.BufferT()])
    for each in subgraphs:
        stored = schema.SubGraphT(tensors=[_tensor(tensor, model) for tensor in each.tensors])
        stored.operators = [_operator(o, each.tensors, model) for o in each.operators]
        stored.inputs = [each.tensors.index(tensor) for tensor in each.inputs]
        stored.outputs = [each.tensors.index(tensor) for tensor in each.outputs]
        model.subgraphs.append(stored)
    model.signatureDefs = [
        schema.SignatureDefT(inputs=[], outputs=[], signatureKey=key, subgraphIndex=index)
        for key, index in (signatures or {}).items()
    ]
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


class LiteRT:
    """The reference kernels, or the plain ones for an operator that has none. It keeps state."""

    def __init__(self, data, is_reference=True):
        plain = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        resolver = OpResolverType.BUILTIN_REF if is_reference else plain
        try:
            self.engine = Interpreter(model_content=data, experimental_op_resolver_type=resolver)
        except ValueError:
            self.engine = Interpreter(model_content=data, experimental_op_resolver_type=plain)
        self.engine.allocate_tensors()

    def run(self, feed):
        for each in self.engine.get_input_details():
            self.engine.set_tensor(each["index"], feed[each["name"]])
        self.engine.invoke()
        outputs = self.engine.get_output_details()
        return {each["name"]: self._read(each) for each in outputs}

    def _read(self, tensor):
        if 0 in tensor["shape"]:
            return np.zeros(tensor["shape"], tensor["dtype"])
        return self.engine.get_tensor(tensor["index"])


def assert_agree(got, expected, steps=0, share=1e-5):
    """Integers may differ by `steps`, and floats by a `share` of the largest, or of 1."""
    for name, wanted in expected.items():
        types = [(array.dtype, array.shape) for array in (got[name], wanted)]
        assert types[0] == types[1], f"{name}: {types}"
        if wanted.dtype.kind in "fc":
            bound = share * np.abs(wanted[np.abs(wanted) < 1e38]).max(initial=1)
            np.testing.assert_allclose(got[name], wanted, 0, bound, err_msg=name)
        else:
            gap = np.abs(got[name].astype(np.int64) - wanted.astype(np.int64)).max(initial=0)
            assert gap <= steps, f"{name} is {gap} steps off:\n{got[name]}\n{wanted}"
