"""Every op that imports, with its rule and the attribute values and dtypes that are handled.

Whatever a row does not list is refused by name: any other attribute must have its default, and
any other type attribute must be that of an index. The tests draw their cases from these rows.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from . import (
    arithmetic,
    boxes,
    images,
    indexing,
    layers,
    lists,
    lookup,
    matrices,
    quantise,
    ragged,
    random,
    reductions,
    segments,
    shapes,
    sparse,
    spectral,
    windows,
)
from .common import Rule, length, plain, same

ANY = ()  # every value that TensorFlow allows
FLAG = (False, True)
INDICES = ("int32", "int64")
INTEGERS = (*INDICES, "int8", "int16", "uint8", "uint16", "uint32", "uint64")
FLOATS = ("float32", "float64", "float16", "bfloat16")
NUMBERS = FLOATS + INTEGERS
COMPLEX = ("complex64", "complex128")
REAL = (*NUMBERS, "bool")
ALL = REAL + COMPLEX

# Attributes that bear on no result: hints, checks that can only fail, and counts of operands.
_NO_EFFECT = """
input_ragged_rank
use_cudnn_on_gpu grad_a grad_b grad_x grad_y sparse_gradient validate_indices message sorted
num_elements clear_after_read identical_element_shapes tensor_array_name dynamic_size N num_args
TArgs RAGGED_RANK PARAMS_RAGGED_RANK OUTPUT_RAGGED_RANK num_row_partition_tensors shape
"""
NO_EFFECT = frozenset(_NO_EFFECT.split())


@dataclass(frozen=True)
class Row:
    rule: Rule
    attrs: Mapping[str, tuple[Any, ...]]
    widens: bool = True  # whether floats of 16 bits are computed in float32

    @functools.cached_property
    def passed(self) -> list[str]:
        """The attributes that the rule gets: all but the dtypes that it does not ask for."""
        asked = inspect.signature(self.rule).parameters
        is_dtype = {key: bool(v) and v[0] in ALL for key, v in self.attrs.items()}
        return [key for key in self.attrs if key in asked or not is_dtype[key]]


TABLE: dict[str, Row] = {}


def row(names: str, rule: Rule, **attrs: tuple[Any, ...]) -> None:
    TABLE.update(dict.fromkeys(names.split(), Row(rule, attrs)))


def moves(names: str, rule: Rule, **attrs: tuple[Any, ...]) -> None:
    """Ops that do no arithmetic on their elements."""
    TABLE.update(dict.fromkeys(names.split(), Row(spectral.by_parts(rule), attrs, widens=False)))


def alike(names: str, **attrs: tuple[Any, ...]) -> None:
    """Ops that the IR has as they are: `Name`, or `Name=its_name_there`."""
    for entry in names.split():
        row(entry.split("=")[0], plain(entry.split("=")[-1].lower()), **attrs)


# Elementwise
alike("Sqrt Exp Expm1 Log Log1p Sigmoid Erf Erfc=tf_erfc Floor Ceil Rint=round", T=FLOATS)
alike("Sin Cos Tan Asin Acos Atan Atan2 Sinh Cosh Tanh Asinh Acosh Atanh", T=FLOATS)
alike("Elu Softplus Softsign IsNan=is_nan Reciprocal Inv=reciprocal", T=FLOATS)
alike("Abs Sign Relu Maximum Minimum Pow Div RealDiv=div", T=NUMBERS)
alike("FloorMod=mod Mod=fmod TruncateMod=fmod", T=NUMBERS)
alike("Less LessEqual=less_equal Greater GreaterEqual=greater_equal", T=NUMBERS)
alike("LogicalAnd=logical_and LogicalOr=logical_or LogicalNot=logical_not")
alike("BitwiseAnd=bitwise_and BitwiseOr=bitwise_or BitwiseXor=bitwise_xor", T=INTEGERS)
alike("Invert=bitwise_not", T=INTEGERS)
row("LeftShift", arithmetic.shift("shift_left"), T=INTEGERS)
row("RightShift", arithmetic.shift("shift_right"), T=INTEGERS)
row("Add AddV2", spectral.by_parts(plain("add")), T=NUMBERS + COMPLEX)
row("Sub", spectral.by_parts(plain("sub")), T=NUMBERS + COMPLEX)
row("Neg", spectral.by_parts(plain("neg")), T=NUMBERS + COMPLEX)
row("Mul", spectral.multiply, T=NUMBERS + COMPLEX)
row("AddN AccumulateNV2", arithmetic.add_all, T=NUMBERS)
row("BiasAdd", arithmetic.bias_add, T=NUMBERS, data_format=("NHWC", "NCHW"))
row("BiasAddV1", arithmetic.bias_add, T=NUMBERS)
row("Round", arithmetic.rounding("round"), T=NUMBERS)
row("Rsqrt", arithmetic.rsqrt, T=FLOATS)
row("Square", arithmetic.square, T=NUMBERS)
row("SquaredDifference", arithmetic.squared_difference, T=NUMBERS)
row("FloorDiv", arithmetic.floor_div, T=NUMBERS)
row("TruncateDiv", arithmetic.truncate_div, T=NUMBERS)
row("DivNoNan", arithmetic.zero_where_zero(1, lambda op, x, y: x / y), T=FLOATS)
row("MulNoNan", arithmetic.zero_where_zero(1, lambda op, x, y: x * y), T=FLOATS)
row("Xdivy", arithmetic.zero_where_zero(0, lambda op, x, y: x / y), T=FLOATS)
row("Xlogy", arithmetic.zero_where_zero(0, lambda op, x, y: x * op.log(y)), T=FLOATS)
row("Xlog1py", arithmetic.zero_where_zero(0, lambda op, x, y: x * op.log1p(y)), T=FLOATS)
row("ClipByValue", arithmetic.clip, T=NUMBERS)
row("Relu6", lambda op, x: op.clip(x, 0, 6), T=NUMBERS)
row("LeakyRelu", arithmetic.leaky_relu, T=FLOATS, alpha=ANY)
row("Selu", arithmetic.selu, T=FLOATS)
row("IsFinite", arithmetic.is_finite, T=FLOATS)
row("IsInf", arithmetic.is_inf, T=FLOATS)
row("Equal", arithmetic.equal, T=REAL, incompatible_shape_error=FLAG)
row("NotEqual", arithmetic.not_equal, T=REAL, incompatible_shape_error=FLAG)
row("ApproximateEqual", arithmetic.approximate_equal, T=FLOATS, tolerance=ANY)
row("Bucketize", arithmetic.bucketize, T=NUMBERS, boundaries=ANY)
row("Cross", arithmetic.cross, T=NUMBERS)
row("Cast", spectral.convert, SrcT=ALL, DstT=ALL)
moves("Select", arithmetic.select_rows, T=ALL)
moves("SelectV2", plain("where"), T=ALL)

# Reductions
row("Sum", reductions.reduce("reduce_sum"), T=NUMBERS, keep_dims=FLAG)
row("Prod", reductions.reduce("reduce_prod"), T=NUMBERS, keep_dims=FLAG)
row("Max", reductions.reduce("reduce_max"), T=NUMBERS, keep_dims=FLAG)
row("Min", reductions.reduce("reduce_min"), T=NUMBERS, keep_dims=FLAG)
row("Any", reductions.reduce_truths("reduce_max"), keep_dims=FLAG)
row("All", reductions.reduce_truths("reduce_min"), keep_dims=FLAG)
row("Mean", reductions.mean, T=NUMBERS, keep_dims=FLAG)
row("EuclideanNorm", reductions.euclidean_norm, T=FLOATS + INDICES, keep_dims=FLAG)
row("L2Loss", reductions.l2_loss, T=FLOATS)
row("ArgMax", reductions.position_of("arg_max"), T=REAL)
row("ArgMin", reductions.position_of("arg_min"), T=REAL)
row("Cumsum", reductions.running("cum_sum"), T=NUMBERS, exclusive=FLAG, reverse=FLAG)
row("Cumprod", reductions.running("cum_prod"), T=NUMBERS, exclusive=FLAG, reverse=FLAG)
row("TopKV2", reductions.top_k, T=NUMBERS)
row("Unique", reductions.unique, T=REAL)
row("UniqueWithCounts", reductions.unique_with_counts, T=REAL)
alike("Softmax LogSoftmax=log_softmax", T=FLOATS)
row("SoftmaxCrossEntropyWithLogits", reductions.cross_entropy, T=FLOATS)
row("SparseSoftmaxCrossEntropyWithLogits", reductions.sparse_cross_entropy, T=FLOATS)

# Shapes
moves("Snapshot StopGradient PreventGradient CheckNumerics EnsureShape", same, T=ALL)
moves("Shape", plain("shape"), T=(*ALL, "variant"))
moves("ShapeN", shapes.shapes, T=ALL)
moves("Size", plain("size"), T=ALL)
moves("Rank", shapes.rank, T=ALL)
moves("BroadcastArgs", shapes.broadcast_shapes, T=INDICES)
moves("Reshape", shapes.reshape, T=ALL)
moves("ExpandDims", shapes.expand_dims, T=ALL)
moves("Squeeze", shapes.squeeze, T=ALL, squeeze_dims=ANY)
moves("Transpose", shapes.transpose, T=ALL)
moves("BroadcastTo", shapes.broadcast_to, T=ALL)
moves("Fill", shapes.fill, T=ALL)
moves("ZerosLike", shapes.full_like(0), T=ALL)
moves("OnesLike", shapes.full_like(1), T=REAL)
moves("Tile", shapes.tile, T=ALL)
row("Range", shapes.arange, Tidx=("float32", "float64", *INDICES))
moves("ConcatV2", shapes.concat, T=ALL)
moves("Concat", shapes.concat_axis_first, T=ALL)
moves("Pack", shapes.pack, T=ALL, axis=ANY)
moves("Unpack", shapes.unpack, T=ALL, num=ANY, axis=ANY)
moves("Split", shapes.split, T=ALL, num_split=ANY)
moves("SplitV", shapes.split_sizes, T=ALL, num_split=ANY)
moves("Pad PadV2", shapes.pad, T=ALL)
moves("MirrorPad", shapes.pad, T=ALL, mode=("REFLECT", "SYMMETRIC"))
moves("ReverseV2", shapes.reverse, T=ALL)
moves("ReverseSequence", shapes.reverse_sequence, T=ALL, seq_dim=ANY, batch_dim=ANY)
moves("Roll", shapes.roll, T=ALL)
moves("OneHot", shapes.one_hot, T=ALL, axis=ANY)
BLOCKS = {"T": ALL, "block_size": ANY, "data_format": ("NHWC", "NCHW")}
moves("DepthToSpace", shapes.blockwise("depth_to_space"), **BLOCKS)
moves("SpaceToDepth", shapes.blockwise("space_to_depth"), **BLOCKS)
moves("SpaceToBatchND", shapes.space_to_batch, T=ALL)
moves("BatchToSpaceND", shapes.batch_to_space, T=ALL)

# Indexing
MASKS = [f"{kind}_mask" for kind in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")]
moves("Slice", indexing.slice_, T=ALL)
moves("StridedSlice", indexing.strided_slice, T=ALL, **dict.fromkeys(MASKS, ANY))
moves("Gather", indexing.gather, Tparams=ALL)
moves("GatherV2", indexing.gather, Tparams=ALL, batch_dims=ANY)
moves("GatherNd", indexing.gather_nd, Tparams=ALL)
moves("TensorScatterUpdate", indexing.scatter("none"), T=ALL)
row("TensorScatterAdd", indexing.scatter("add"), T=NUMBERS)
row("TensorScatterSub", indexing.scatter_sub, T=NUMBERS)
row("TensorScatterMax", indexing.scatter("max"), T=NUMBERS)
row("TensorScatterMin", indexing.scatter("min"), T=NUMBERS)
row("ScatterNd", indexing.scatter_into_zeros, T=REAL)
row("Where", indexing.where, T=REAL)
row("InvertPermutation", indexing.invert_permutation, T=INDICES)
row("ListDiff", indexing.list_difference, T=NUMBERS)
moves("DynamicPartition", indexing.partition, T=ALL, num_partitions=ANY)
moves("DynamicStitch ParallelDynamicStitch", indexing.stitch, T=ALL)

# Segments
for name, kind in {"Sum": "add", "Prod": "mul", "Max": "max", "Min": "min"}.items():
    row(f"UnsortedSegment{name}", segments.unsorted(kind), T=NUMBERS)
    row(f"Segment{name}", segments.sorted_(kind), T=NUMBERS)
row("SegmentMean", segments.sorted_("mean"), T=NUMBERS)
row("SparseSegmentSum SparseSegmentSumWithNumSegments", segments.sparse("add"), T=NUMBERS)
row("SparseSegmentMean SparseSegmentMeanWithNumSegments", segments.sparse("mean"), T=FLOATS)
row("SparseSegmentSqrtN SparseSegmentSqrtNWithNumSegments", segments.sparse("sqrt_n"), T=FLOATS)
row("Bincount", segments.bincount, T=NUMBERS)
row("DenseBincount", segments.dense_bincount, T=NUMBERS, binary_output=FLAG)

# Matrices
TRANSPOSES, ADJOINTS = {"transpose_a": FLAG, "transpose_b": FLAG}, {"adj_x": FLAG, "adj_y": FLAG}
ALIGNMENTS = ("LEFT_LEFT", "LEFT_RIGHT", "RIGHT_LEFT", "RIGHT_RIGHT")
row("MatMul", matrices.matmul, T=NUMBERS, **TRANSPOSES)
row("BatchMatMul BatchMatMulV2", matrices.batch_matmul, T=NUMBERS, **ADJOINTS)
row("BatchMatMulV3", matrices.batch_matmul, Ta=NUMBERS, Tb=NUMBERS, Tout=NUMBERS, **ADJOINTS)
row("Einsum", matrices.einsum, T=NUMBERS, equation=ANY)
alike("MatrixDeterminant=det", T=FLOATS)
row("Diag", matrices.tensor_diag, T=NUMBERS)
row("DiagPart", matrices.tensor_diag_part, T=NUMBERS)
moves("MatrixBandPart", matrices.band_part, T=ALL)
moves("MatrixDiag MatrixDiagV2", matrices.diag, T=ALL)
moves("MatrixDiagPart MatrixDiagPartV2", matrices.diag_part, T=ALL)
moves("MatrixSetDiag MatrixSetDiagV2", matrices.set_diag, T=ALL)
moves("MatrixDiagV3", matrices.diag, T=ALL, align=ALIGNMENTS)
moves("MatrixDiagPartV3", matrices.diag_part, T=ALL, align=ALIGNMENTS)
moves("MatrixSetDiagV3", matrices.set_diag, T=ALL, align=ALIGNMENTS)

# Windows and layers
WINDOW = {"strides": ANY, "padding": ("SAME", "VALID")}
PLANE = WINDOW | {"data_format": ("NHWC", "NCHW")}
VOLUME = WINDOW | {"data_format": ("NDHWC", "NCDHW")}
PADDED = PLANE | {"padding": ("SAME", "VALID", "EXPLICIT"), "explicit_paddings": ANY}
row("Conv2D", windows.conv, T=(*FLOATS, "int32"), dilations=ANY, **PADDED)
row("Conv3D", windows.conv, T=FLOATS, dilations=ANY, **VOLUME)
row("DepthwiseConv2dNative", windows.depthwise_conv, T=FLOATS, dilations=ANY, **PADDED)
row("Conv2DBackpropInput", windows.conv_transpose, T=FLOATS, dilations=ANY, **PADDED)
row("Conv3DBackpropInputV2", windows.conv_transpose, T=FLOATS, dilations=ANY, **VOLUME)
row("MaxPool", windows.max_pool, T=NUMBERS, ksize=ANY, **PADDED)
row("MaxPool3D", windows.pool("max_pool"), T=FLOATS, ksize=ANY, **VOLUME)
row(
    "MaxPoolV2",
    windows.max_pool,
    T=NUMBERS,
    padding=WINDOW["padding"],
    data_format=PLANE["data_format"],
)
row(
    "MaxPoolWithArgmax",
    windows.max_pool_with_argmax,
    T=NUMBERS,
    ksize=ANY,
    include_batch_in_index=FLAG,
    **WINDOW,
)
row("AvgPool", windows.pool("average_pool"), T=FLOATS, ksize=ANY, **PLANE)
row("AvgPool3D", windows.pool("average_pool"), T=FLOATS, ksize=ANY, **VOLUME)
moves("ExtractImagePatches", windows.patches, T=ALL, ksizes=ANY, rates=ANY, **WINDOW)
NORM = {"T": FLOATS, "epsilon": ANY, "exponential_avg_factor": ANY, "is_training": FLAG}
LAYOUTS = PLANE["data_format"] + VOLUME["data_format"]
row("FusedBatchNorm", layers.batch_norm, data_format=LAYOUTS[:2], **NORM)
row("FusedBatchNormV2", layers.batch_norm, U=("float32",), data_format=LAYOUTS[:2], **NORM)
row("FusedBatchNormV3", layers.batch_norm_3, U=("float32",), data_format=LAYOUTS, **NORM)
row("LRN", layers.lrn, T=FLOATS, depth_radius=ANY, bias=ANY, alpha=ANY, beta=ANY)
row("LSTMBlockCell", layers.lstm_cell, T=FLOATS, forget_bias=ANY, cell_clip=ANY, use_peephole=FLAG)
row("GRUBlockCell", layers.gru_cell, T=FLOATS)
FUSED = {"T": FLOATS, "fused_ops": ANY, "epsilon": ANY, "leakyrelu_alpha": ANY}
row("_FusedMatMul", layers.fused(matrices.matmul), **FUSED, **TRANSPOSES)
row("_FusedConv2D", layers.fused(windows.conv), dilations=ANY, **FUSED, **PADDED)
row(
    "_FusedDepthwiseConv2dNative",
    layers.fused(windows.depthwise_conv),
    dilations=ANY,
    **FUSED,
    **PLANE,
)

# Images and boxes
RESIZE = {"T": NUMBERS, "align_corners": FLAG, "half_pixel_centers": FLAG}
row("ResizeBilinear", images.resize(images.linear), **RESIZE)
row("ResizeBicubic", images.resize(images.cubic), **RESIZE)
row("ResizeArea", images.resize(images.area), T=NUMBERS, align_corners=FLAG)
moves("ResizeNearestNeighbor", images.resize_nearest, **RESIZE)
row(
    "CropAndResize",
    images.crop_and_resize,
    T=NUMBERS,
    method=("bilinear", "nearest"),
    extrapolation_value=ANY,
)
row("AdjustContrastv2", images.adjust_contrast, T=FLOATS)
row("AdjustSaturation", images.adjust_saturation, T=FLOATS)
row("AdjustHue", images.adjust_hue, T=FLOATS)
BOXES = {"T": ("float32", "float16"), "T_threshold": ("float32", "float16")}
row("NonMaxSuppressionV2 NonMaxSuppressionV3", boxes.suppress, **BOXES)
row("NonMaxSuppressionV4", boxes.suppress_and_count, pad_to_max_output_size=FLAG, **BOXES)
row("NonMaxSuppressionV5", boxes.suppress_softly, T=BOXES["T"], pad_to_max_output_size=FLAG)
row("CombinedNonMaxSuppression", boxes.suppress_by_class, pad_per_class=FLAG, clip_boxes=FLAG)

# Quantisation
LEVELS = {"num_bits": ANY, "narrow_range": FLAG}
RANGE = {
    "T": FLOATS[:2],
    "signed_input": FLAG,
    "range_given": FLAG,
    "narrow_range": FLAG,
    "axis": ANY,
}
row("FakeQuantWithMinMaxArgs", quantise.fake_quant, min=ANY, max=ANY, **LEVELS)
row("FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel", quantise.fake_quant, **LEVELS)
row("QuantizeAndDequantizeV3", quantise.quantize_and_dequantize, **RANGE)
RANGE |= {"num_bits": ANY, "round_mode": ("HALF_TO_EVEN", "HALF_UP")}
row("QuantizeAndDequantizeV2 QuantizeAndDequantizeV4", quantise.quantize_and_dequantize, **RANGE)

# Complex numbers
PARTS = {"T": COMPLEX, "Tout": FLOATS[:2]}
row("Complex", spectral.join, T=FLOATS[:2], Tout=COMPLEX)
row("Real", spectral.of_parts(lambda op, a, b: a), **PARTS)
row("Imag", spectral.of_parts(lambda op, a, b: b), **PARTS)
row("Angle", spectral.of_parts(lambda op, a, b: op.atan2(b, a)), **PARTS)
row("ComplexAbs", spectral.magnitude, **PARTS)
row("Conj", spectral.of_parts(lambda op, a, b: op.tf_complex(a, -b)), T=COMPLEX)
row("FFT", spectral.transform(inverse=False), Tcomplex=COMPLEX)
row("IFFT", spectral.transform(inverse=True), Tcomplex=COMPLEX)
row("RFFT RFFT2D", spectral.real_transform, Treal=FLOATS[:2], Tcomplex=COMPLEX)
row("IRFFT", spectral.inverse_real_transform, Treal=FLOATS[:2], Tcomplex=COMPLEX)

# Sparse and ragged tensors
moves("SparseToDense", sparse.to_dense, T=REAL)
row("SparseReshape", sparse.reshape)
row("SparseFillEmptyRows", sparse.fill_empty_rows, T=REAL)
row(
    "DenseToDenseSetOperation",
    sparse.combine_sets,
    T=INTEGERS,
    set_operation=(*sparse.SET_OPERATIONS,),
)
row("CTCGreedyDecoder", sparse.ctc_greedy_decode, T=FLOATS, merge_repeated=FLAG, blank_index=ANY)
row("RaggedRange", ragged.ranges, T=FLOATS[:2] + INDICES)
row("RaggedGather", ragged.gather, Tvalues=REAL)
row("RaggedTensorToSparse", ragged.to_sparse, T=REAL)
row("RaggedTensorToTensor", ragged.to_dense, T=REAL, row_partition_types=ANY)
row("RaggedTensorToVariant", ragged.to_variant, Tvalues=REAL, batched_input=FLAG)
row("RaggedTensorFromVariant", ragged.from_variant, Tvalues=REAL, output_ragged_rank=ANY)

# Random numbers
SEEDS = {"seed": ANY, "seed2": ANY}
row("RandomUniform", random.uniform, dtype=FLOATS, **SEEDS)
row("RandomStandardNormal", random.normal, dtype=FLOATS, **SEEDS)
row("RandomUniformInt", random.uniform_int, Tout=INDICES, **SEEDS)
moves("RandomShuffle", random.shuffle, T=REAL, **SEEDS)
row("Multinomial", random.multinomial, T=FLOATS, **SEEDS)

# Variables, tables and lists. A handle stands for what it points to.
ITEMS = {"element_dtype": (*REAL, "variant")}  # a variant is a row of a ragged tensor
moves("VariableShape", plain("shape"))
moves("ResourceGather", indexing.gather, dtype=ALL, batch_dims=ANY)
moves("ResourceGatherNd", indexing.gather_nd, dtype=ALL)
moves("LookupTableFindV2", lookup.find, Tin=INDICES, Tout=REAL)
moves("LookupTableSizeV2 TensorListLength", length)
moves("TensorListReserve", lists.reserve, **ITEMS)
moves("TensorListFromTensor", lambda op, x, shape: x, **ITEMS)
moves("TensorListStack", lists.stack, **ITEMS)
moves("TensorListGetItem TensorListGather", lists.get, **ITEMS)
moves("TensorListSetItem", lists.put, resize_if_index_out_of_bounds=FLAG, **ITEMS)
moves("TensorListScatterIntoExistingList", lists.scatter, **ITEMS)
moves("TensorListResize", lists.resize)
moves("TensorArrayV3", lists.new_array, dtype=REAL, element_shape=ANY)
moves("TensorArraySizeV3", lambda op, handle, items: length(op, items))
moves("TensorArrayReadV3", lists.read_array, dtype=REAL)
moves("TensorArrayGatherV3", lists.read_array, dtype=REAL, element_shape=ANY)
moves("TensorArrayWriteV3", lists.write_array, T=REAL)
moves(
    "TensorArrayScatterV3",
    lambda op, _, at, rows, items: lists.scatter(op, items, rows, at),
    T=REAL,
)

# These give a graph its structure, for any dtype, and need no rule.
_STRUCTURE = """
Const Placeholder PlaceholderV2 PlaceholderWithDefault Identity IdentityN NoOp PartitionedCall
StatefulPartitionedCall If StatelessIf Case StatelessCase While StatelessWhile Switch _SwitchN Merge
Enter Exit NextIteration LoopCond Variable VariableV2 VarHandleOp ReadVariableOp HashTableV2
MutableHashTableV2
"""
STRUCTURE = frozenset(_STRUCTURE.split())
