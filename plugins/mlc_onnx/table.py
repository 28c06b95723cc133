"""The one table of operators, which import and export both read."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from mlc_ir import Builder, Value

from . import read_as
from .source import Source


@dataclass(frozen=True)
class Form:
    """An ONNX operator and the op that takes the same inputs and attributes.

    `read` handles the nodes that do not map so plainly, and returns None for those that do.
    """

    kind: str
    op: str = ""
    renamed: Mapping[str, str] = field(default_factory=dict)  # ONNX's attribute -> ours, or ""
    read: Callable[[Builder, Source], Any] | None = None
    # Once all but the first input are constant, `op` decomposes to these core ops.
    settles: bool = False

    def load(self, op: Builder, node: Source) -> list[Value] | None:
        results = self.read(op, node) if self.read else None
        if results is NotImplemented:
            return None
        if results is not None:
            return [results] if isinstance(results, Value) else list(results)
        target, attrs = op.lookup(self.op), {}
        for key, value in node.attrs.items():
            if name := self.renamed.get(key, key):
                attrs[name] = bool(value) if isinstance(target.attrs.get(name), bool) else value
        if self.settles and all(v is None or v.const is not None for v in node.inputs[1:]):
            results = op.expand(target, node.inputs, attrs)
            if results and results[0] is node.inputs[0]:
                return op.emit("identity", results)
        return results or op.emit(target, node.inputs, attrs)


def _plain(names: str, **fields: Any) -> list[Form]:
    """Forms given as `Kind=op`, or as `Kind` where the op's name is the same in snake case."""

    def snake_case(kind: str) -> str:
        return "".join(f"_{c.lower()}" if c.isupper() else c for c in kind).lstrip("_")

    pairs = (entry.partition("=")[::2] for entry in names.split())
    return [Form(kind, op or snake_case(kind), **fields) for kind, op in pairs]


POOL = {"kernel_shape": "kernel", "storage_order": ""}
CONV = {"group": "groups", "kernel_shape": ""}

FORMS = [
    # Elementwise
    *_plain("Add Sub Mul Div Pow Neg Abs Sign Floor Ceil Round Reciprocal Sqrt Exp Log Erf"),
    *_plain("Expm1 Log1p Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh"),
    *_plain("Equal Less Greater LessOrEqual=less_equal GreaterOrEqual=greater_equal Where"),
    *_plain("And=logical_and Or=logical_or Xor=logical_xor Not=logical_not IsNaN=is_nan IsInf"),
    *_plain("BitwiseAnd BitwiseOr BitwiseXor BitwiseNot Identity"),
    *_plain("Relu LeakyRelu PRelu=prelu Clip Sigmoid HardSigmoid HardSwish Softplus Softsign"),
    *_plain("Mish Gelu Elu Selu Celu ThresholdedRelu Shrink"),
    Form("Swish", "swish", read=read_as.swish),
    *_plain("Sum=sum_of Mean=mean_of Max=max_of Min=min_of", read=read_as.variadic),
    Form("Mod", read=read_as.mod),
    Form("BitShift", read=read_as.bit_shift),
    *_plain("Cast CastLike=cast", read=read_as.cast),
    # Shapes
    Form("Constant", read=read_as.constant),
    Form("Shape", "shape", {"start": ""}, read_as.shape),
    Form("Transpose", "transpose", read=read_as.transpose),
    Form("Split", "split_by", read=read_as.split, settles=True),
    *_plain("Reshape=reshape_to Expand=expand_to Slice=slice_by Pad=pad_by", settles=True),
    *_plain("Squeeze=squeeze_by Unsqueeze=unsqueeze_by", settles=True),
    *_plain("Concat Gather Flatten Size Tile ConstantOfShape Range=arange"),
    # Reductions and layers
    *_plain("ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd", read=read_as.reduction),
    *_plain("GlobalAveragePool=global_pool GlobalMaxPool=global_pool", read=read_as.global_pool),
    Form("MatMul", "matmul"),
    Form("Gemm", "gemm", {"transA": "trans_a", "transB": "trans_b"}),
    Form("Conv", "conv", CONV, read_as.window),
    Form("MaxPool", "max_pool", POOL, read_as.window),
    Form("AveragePool", "average_pool", POOL, read_as.window),
    Form("Softmax", "softmax", read=read_as.softmax),
    Form("LayerNormalization", "layer_norm", {"stash_type": ""}, read_as.layer_norm),
    Form("BatchNormalization", "batch_norm", read=read_as.batch_norm),
    *_plain("Resize Upsample=resize", read=read_as.resize),
    *_plain("LSTM=lstm GRU=gru RNN=rnn"),
]
BY_KIND = {form.kind: form for form in FORMS}
