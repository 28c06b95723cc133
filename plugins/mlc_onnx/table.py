"""The one table of operators, which import and export both read."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from mlc_ir import Builder, Value

from . import read_as, write_as
from .source import Source, move_to_inputs

Adapter = Callable[[Builder, Source], Any]


@dataclass(frozen=True)
class Form:
    """An ONNX operator, and an op that takes the same inputs and attributes.

    Import takes the first form of an operator, and export the first form of an op. The adapters
    handle whatever does not map so plainly.
    """

    kind: str
    op: str
    read: Adapter | None = None
    write: Adapter | None = None
    renamed: Mapping[str, str] = field(default_factory=dict)  # ONNX's attribute -> ours, or ""
    # Where its operands allow, import puts the op's decomposition in its place: a core op.
    settles: bool = False

    def emit(self, op: Builder, node: Source) -> Any:
        """The node's results, or NotImplemented if it takes ONNX's own definition."""
        move_to_inputs(node, op.const)
        if self.read and (results := self.read(op, node)) is not None:
            return results
        target, attrs = op.lookup(node.op), {}
        for key, value in node.attrs.items():
            if name := self.renamed.get(key, key):
                attrs[name] = bool(value) if isinstance(target.attrs.get(name), bool) else value
        if self.settles and target.decompose:
            attrs = target.bind(len(node.inputs), attrs)
            if results := op.expand(target, node.inputs, attrs):
                return op.identity(*results) if results[0] is node.inputs[0] else results
        return op.emit(target, node.inputs, attrs)


def _forms(names: str, *adapters: Any, **fields: Any) -> list[Form]:
    """Forms given as `Kind=op`, or as `Kind` where the op's name is the same in snake case."""
    pairs = (entry.partition("=")[::2] for entry in names.split())
    named = ((k, op or re.sub(r"(?<=.)(?=[A-Z])", "_", k).lower()) for k, op in pairs)
    return [Form(kind, op, *adapters, **fields) for kind, op in named]


POOL = {"kernel_shape": "kernel"}
GROUPS = {"group": "groups", "kernel_shape": ""}
CONV = read_as.conv, write_as.window, GROUPS
STASH = {"stash_type": ""}  # narrow floats are always summed in float32
REDUCTIONS = "Sum Mean Max Min Prod L1 L2 SumSquare LogSum LogSumExp"

FORMS = [
    # Elementwise
    *_forms("Add Sub Mul Div Pow Neg Abs Sign Floor Ceil Round Reciprocal Sqrt Exp Log Erf"),
    *_forms("Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh"),
    *_forms("Equal Less Greater LessOrEqual=less_equal GreaterOrEqual=greater_equal Where"),
    *_forms("And=logical_and Or=logical_or Xor=logical_xor Not=logical_not IsNaN=is_nan IsInf"),
    *_forms("BitwiseAnd BitwiseOr BitwiseXor BitwiseNot BitCast Identity"),
    *_forms("Relu LeakyRelu PRelu=prelu Sigmoid HardSigmoid HardSwish Softplus Softsign"),
    *_forms("Mish Gelu Elu Selu Celu ThresholdedRelu Shrink"),
    *_forms("Sum=sum_of Mean=mean_of Max=max_of Min=min_of", read_as.variadic),
    *_forms("Max=maximum Min=minimum"),
    *_forms("Cast CastLike Cast=cast_float8", read_as.cast),
    *_forms("BitShift=shift_left BitShift=shift_right", read_as.bit_shift, write_as.shift),
    Form("Clip", "clip", read_as.clip),
    Form("Mod", "mod", read_as.mod, write_as.mod),
    Form("Mod", "fmod", write=lambda op, node: node.attrs.update(fmod=1)),
    Form("Swish", "swish", read_as.swish, write_as.decomposed),
    Form("Expm1", "expm1", write=write_as.expm1),
    Form("Log1p", "log1p", write=write_as.log1p),
    # Shapes
    Form("Constant", "", read_as.constant),
    Form("Shape", "shape", read_as.shape),
    *_forms("Transpose Transpose=reverse_axes", read_as.transpose, settles=True),
    *_forms("Reshape=reshape_to Expand=expand_to Slice=slice_by Pad=pad_by", settles=True),
    *_forms("Squeeze=squeeze_by Unsqueeze=unsqueeze_by", settles=True),
    Form("Split", "split_by", read_as.split, write_as.split, settles=True),
    Form("Reshape", "reshape", write=write_as.reshape),
    Form("Slice", "slice", write=write_as.slice_),
    Form("Pad", "pad", write=write_as.pad),
    Form("Split", "split", renamed={"split": "sizes"}),
    *_forms("Squeeze Unsqueeze", write=write_as.squeeze),
    *_forms("Expand=broadcast Concat Flatten Size Tile ConstantOfShape DepthToSpace SpaceToDepth"),
    Form("Range", "arange", renamed=STASH),
    # Indexing
    *_forms("Gather GatherElements GatherND=gather_nd TensorScatter ReverseSequence"),
    *_forms(
        "ScatterElements Scatter=scatter_elements ScatterND=scatter_nd", write=write_as.scatter
    ),
    *_forms("NonZero Compress Unique Trilu EyeLike OneHot"),
    Form("TopK", "top_k", renamed={"sorted": ""}),
    # Reductions and products
    *_forms(
        " ".join(f"Reduce{kind}" for kind in REDUCTIONS.split()),
        read_as.reduction,
        write_as.reduction,
        settles=True,
    ),
    *_forms("ArgMax ArgMin CumSum CumProd Det Einsum MatMul=matmul"),
    Form("Gemm", "gemm", renamed={"transA": "trans_a", "transB": "trans_b"}),
    # Layers
    *_forms("Conv DeformConv ConvInteger QLinearConv=qlinear_conv", *CONV),
    Form("ConvTranspose", "conv_transpose_to", *CONV, settles=True),
    Form("ConvTranspose", "conv_transpose", None, write_as.conv_transpose, GROUPS),
    *_forms("MaxPool MaxPool=max_pool_with_indices", read_as.max_pool, write_as.window, POOL),
    *_forms("AveragePool LpPool MaxUnpool Col2Im=col2im", read_as.window, write_as.window, POOL),
    *_forms(
        "GlobalAveragePool=global_pool GlobalMaxPool=global_pool",
        read_as.global_pool,
        write_as.global_pool,
        settles=True,
    ),
    *_forms("Softmax LogSoftmax Hardmax", read_as.softmax),
    *_forms("GlobalLpPool LpNormalization InstanceNormalization=instance_norm LRN=lrn"),
    Form("LayerNormalization", "layer_norm", read_as.layer_norm, write_as.layer_norm, STASH),
    Form("RMSNormalization", "rms_norm", None, write_as.decomposed, STASH),
    Form("RotaryEmbedding", "rotary_embedding", write=write_as.rotary_embedding),
    Form("GroupNormalization", "group_norm", None, write_as.group_norm, STASH),
    Form("BatchNormalization", "batch_norm", read_as.batch_norm),
    Form("BatchNormalization", "batch_norm_training"),
    *_forms("LSTM=lstm GRU=gru RNN=rnn", write=write_as.recurrent),
    # Images and signals
    *_forms("Resize Upsample=resize", read_as.resize, write_as.resize),
    Form("GridSample", "grid_sample", read_as.grid_sample),
    Form("RoiAlign", "roi_align", read_as.roi_align),
    *_forms("NonMaxSuppression DFT=dft MelWeightMatrix"),
    Form("STFT", "stft", write=write_as.stft),
    # Quantisation
    *_forms("QuantizeLinear DequantizeLinear DynamicQuantizeLinear"),
    *_forms("MatMulInteger=matmul_integer QLinearMatMul=qlinear_matmul"),
    # Randomness
    *_forms("RandomUniformLike RandomNormalLike Multinomial"),
    *_forms("RandomUniform=random_uniform_like RandomNormal=random_normal_like", read_as.random),
    Form("Dropout", "dropout", read_as.dropout),
    # Sequences and optionals
    *_forms("SequenceEmpty SequenceConstruct SequenceInsert SequenceErase SequenceAt"),
    *_forms("SequenceLength ConcatFromSequence SplitToSequence"),
    *_forms("OptionalHasElement OptionalGetElement"),
    Form("Optional", "optional", read_as.optional, write_as.optional),
    # Control flow, whose subgraphs the reader and the writer handle
    *_forms("If Loop Scan"),
    # Ops that are written as others
    Form("", "reduce_by", write=write_as.reduce_by),
    Form("", "silu", write=write_as.silu),
    Form("", "atan2", write=write_as.atan2),
    Form("", "resample", write=write_as.resample),
    Form("", "fused", write=write_as.fused),
    *_forms("=convolve =pool", write=write_as.channels_last),
]
BY_KIND = {form.kind: form for form in reversed(FORMS) if form.kind}
BY_OP = {form.op: form for form in reversed(FORMS)}


def standard(op: Builder, kind: str, *inputs: Value | None, opset: int = 21, **attrs: Any) -> Value:
    """The first result of a standard operator, given as a file would give it."""
    results = BY_KIND[kind].emit(op, Source(kind, BY_KIND[kind].op, opset, [*inputs], attrs, ["y"]))
    return results if isinstance(results, Value) else results[0]
