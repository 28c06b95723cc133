"""For each op in the TensorFlow table, how to draw operands and free attributes that fit together.

A recipe gives the operands in order, and may end in a dict of attributes. Images are channels-last.
"""

import numpy as np

RECIPES = {}


def recipe(names, function=None):
    def add(function):
        RECIPES.update(dict.fromkeys(names.split(), function))
        return function

    return add(function) if function else add


def unary(d):
    return [d.data(d.shape())]


def binary(d):
    shape = d.shape()
    return [d.data(d.part_of(shape)), d.data(d.part_of(shape))]


def divisor(d):
    x, y = binary(d)
    return [x, y if d.is_float else np.where(y == 0, 3, y)]


recipe(
    """Sqrt Exp Expm1 Log Log1p Sigmoid Erf Erfc Floor Ceil Rint Round Sin Cos Tan Asin Acos Atan
    Sinh Cosh Tanh Asinh Acosh Atanh Elu Selu Softplus Softsign IsNan IsInf IsFinite Reciprocal Inv
    Abs Sign Relu Relu6 LogicalNot Invert Neg Rsqrt Square Cast L2Loss Snapshot StopGradient
    PreventGradient Shape Size Rank ZerosLike OnesLike Where Real Imag Angle ComplexAbs Conj""",
    unary,
)
recipe(
    """Atan2 Maximum Minimum Less LessEqual Greater GreaterEqual LogicalAnd LogicalOr BitwiseAnd
    BitwiseOr BitwiseXor LeftShift RightShift Add AddV2 Sub Mul SquaredDifference DivNoNan MulNoNan
    Xdivy Xlogy Xlog1py Complex""",
    binary,
)
recipe("Div RealDiv FloorDiv TruncateDiv FloorMod Mod TruncateMod", divisor)
recipe(
    "Pow", lambda d: binary(d) if d.is_float else [d.ints(s := d.shape(), -3, 4), d.ints(s, 0, 4)]
)
recipe("Equal NotEqual", lambda d: binary(d) if d.chance(0.8) else unary(d) + unary(d))
recipe("ApproximateEqual", lambda d: [d.data(s := d.shape()), d.data(s), {"tolerance": 1.25}])
recipe("LeakyRelu", lambda d: [*unary(d), {"alpha": d.pick([0.25, 0.0, 2.0, -0.5])}])
recipe("AddN", lambda d: [d.several(d.shape())])
recipe("AccumulateNV2", lambda d: [d.several(s := d.shape()), {"shape": s}])
recipe("ShapeN", lambda d: [unary(d) + unary(d)])
recipe("BiasAdd", lambda d: [d.image(s := d.shape(2)), d.data(s[-1:])])
recipe("BiasAddV1", lambda d: [d.data(s := d.shape(2)), d.data(s[-1:])])
recipe("ClipByValue", lambda d: [d.data(s := d.shape()), d.data(t := d.pick([s, []])), d.data(t)])
recipe("Bucketize", lambda d: [*unary(d), {"boundaries": [-1, 0, 0.5, 2][: d.int(0, 5)]}])
recipe("Cross", lambda d: [d.data(s := [*d.shape(0, 2), 3]), d.data(s)])
recipe("CheckNumerics", lambda d: [*unary(d), {"message": ""}])
recipe("EnsureShape", lambda d: [d.data(s := d.shape()), {"shape": s}])
recipe("Select", lambda d: [d.ints((s := d.shape())[: d.pick([0, 1, 9])], 0, 2), *d.several(s, 2)])
recipe("SelectV2", lambda d: [d.ints(d.part_of(s := d.shape()), 0, 2), *d.several(d.part_of(s), 2)])

recipe(
    "Sum Prod Max Min Any All Mean EuclideanNorm ReverseV2",
    lambda d: [x := unary(d)[0], d.axes(x.ndim)],
)
recipe("ArgMax ArgMin Cumsum Cumprod", lambda d: [d.data(s := d.shape(1)), d.axis(len(s))])
recipe("TopKV2", lambda d: [d.data(s := d.shape(1)), d.int(0, s[-1] + 1)])
recipe("Unique UniqueWithCounts", lambda d: [d.data([d.int(0, 12)])])
recipe("ListDiff", lambda d: [d.data([d.int(0, 9)]), d.data([d.int(0, 9)])])
recipe("Softmax LogSoftmax", lambda d: [d.data(d.shape(1)) * d.pick([1, 40])])
recipe(
    "SoftmaxCrossEntropyWithLogits",
    lambda d: [d.data(s := d.shape(2, 2)) * d.pick([1, 40]), d.unit(s)],
)
recipe(
    "SparseSoftmaxCrossEntropyWithLogits",
    lambda d: [d.data(s := d.shape(2, 2)) * d.pick([1, 40]), d.ints(s[:1], 0, s[1])],
)

recipe("BroadcastArgs", lambda d: [d.part_of(s := d.shape()), d.part_of(s)])
recipe("ExpandDims", lambda d: [x := unary(d)[0], d.axis(x.ndim + 1)])
recipe("Transpose", lambda d: [x := unary(d)[0], d.rng.permutation(x.ndim)])
recipe("BroadcastTo", lambda d: [d.data(d.part_of(s := d.shape())), s])
recipe("Fill", lambda d: [d.shape(), d.data([])])
recipe("Tile", lambda d: [x := unary(d)[0], d.ints([x.ndim], 0, 4)])
recipe("Pack", lambda d: [d.several(s := d.shape()), {"axis": d.axis(len(s) + 1)}])
recipe("Unpack", lambda d: [d.data(s := d.shape(1)), {"axis": (a := d.axis(len(s))), "num": s[a]}])
recipe("Pad", lambda d: [x := unary(d)[0], d.ints([x.ndim, 2], 0, 3)])
recipe("PadV2", lambda d: [*RECIPES["Pad"](d), d.data([])])
recipe("MirrorPad", RECIPES["Pad"])
recipe(
    "Roll", lambda d: [d.data(s := d.shape(1)), d.ints([2], -7, 8), d.ints([2], -len(s), len(s))]
)
recipe("Concat", lambda d: RECIPES["ConcatV2"](d)[::-1])
recipe("InvertPermutation", lambda d: [d.rng.permutation(d.size())])
recipe(
    "DepthToSpace",
    lambda d: [d.image([*d.shape(3, 3), (b := d.int(2, 4)) * b * 2]), {"block_size": b}],
)
recipe(
    "SpaceToDepth",
    lambda d: [d.image([d.size(), b := d.int(2, 4), b * d.size(), 2]), {"block_size": b}],
)


@recipe("Range")
def _(d):
    start, step = d.int(-5, 6), d.pick([1, 2, -3]) * (d.pick([0.1, 0.3, 1]) if d.is_float else 1)
    return [start, start + step * d.int(0, 12) + np.sign(step) * d.int(0, 2), step]


@recipe("Reshape")
def _(d):
    x = d.data(d.shape())
    shape = [*d.rng.permutation(x.shape), 1]
    shape[d.axis(len(shape))] *= 1 if d.chance(0.5) else -9
    return [x, np.maximum(shape, -1)]


@recipe("Squeeze")
def _(d):
    x = d.data(d.part_of(d.shape()))
    ones = [axis - d.pick([0, x.ndim]) for axis in range(x.ndim) if x.shape[axis] == 1]
    return [x, {"squeeze_dims": ones[: d.int(0, 3)]}]


@recipe("ConcatV2")
def _(d):
    axis = d.axis(len(shape := d.shape(1)))
    return [[d.data(with_size(shape, axis, d.size())) for _ in range(d.int(2, 4))], axis]


def with_size(shape, axis, size):
    return [size if i == axis % len(shape) else n for i, n in enumerate(shape)]


@recipe("Split")
def _(d):
    axis, count = d.axis(len(shape := d.shape(1))), d.int(1, 4)
    return [axis, d.data(with_size(shape, axis, count * d.size())), {"num_split": count}]


@recipe("SplitV")
def _(d):
    axis, sizes = d.axis(len(shape := d.shape(1))), d.shape(1)
    x = d.data(with_size(shape, axis, sum(sizes)))
    sizes = with_size(sizes, d.axis(len(sizes)), -1) if d.chance(0.5) else sizes
    return [x, sizes, axis, {"num_split": len(sizes)}]


@recipe("ReverseSequence")
def _(d):
    time, batch, *_ = d.rng.permutation(len(s := d.shape(2))).tolist()
    return [d.data(s), d.ints([s[batch]], 0, s[time] + 1), {"seq_dim": time, "batch_dim": batch}]


@recipe("OneHot")
def _(d):
    at = d.ints(d.shape(0, 3), -2, 6)
    return [at, d.size(), d.data([]), d.data([]), {"axis": d.int(-1, at.ndim + 1)}]


@recipe("SpaceToBatchND")
def _(d):
    block, pads = d.ints([n := d.int(1, 3)], 1, 4), d.ints([n, 2], 0, 2)
    sizes = block * d.ints([n], 2, 4) - pads.sum(1)
    return [d.data([d.size(), *sizes, *d.shape(0, 1)]), block, pads]


@recipe("BatchToSpaceND")
def _(d):
    block = d.ints([n := d.int(1, 3)], 1, 4)
    return [d.data([d.size() * block.prod(), *d.shape(n, n + 1)]), block, d.ints([n, 2], 0, 2)]


@recipe("Slice")
def _(d):
    s = d.shape(1)
    begin = [d.int(0, size + 1) for size in s]
    return [d.data(s), begin, [d.int(-1, n - b + 1) for n, b in zip(s, begin, strict=True)]]


@recipe("StridedSlice")
def _(d):
    n = d.int(1, len(shape := d.shape(1)) + 2)
    masks = {f"{k}_mask": d.int(0, 2**n) for k in ("begin", "end")}
    masks |= {f"{k}_mask": d.int(0, 2**n) & d.int(0, 2**n) for k in ("new_axis", "shrink_axis")}
    masks["ellipsis_mask"] = d.int(0, 2) << d.int(0, n)
    steps = [d.pick([1, 1, 1, 2, -1, -2]) for _ in range(n)]
    return [
        d.data(shape),
        d.ints([n], *d.pick([(-2, 2), (-7, 7)])),
        d.ints([n], -7, 7),
        steps,
        masks,
    ]


recipe("Gather", lambda d: [d.data(s := d.shape(1)), d.ints(d.shape(0, 2), 0, s[0])])


@recipe("GatherV2")
def _(d):
    axis = d.int(0, len(shape := d.shape(1)))
    picks = d.shape(0, 2) if shape[axis] else [0]  # an empty axis has no valid index
    at = d.ints(shape[: (batch := d.int(0, axis + 1))] + picks, 0, shape[axis])
    batch -= at.ndim if batch < at.ndim and d.chance(0.3) else 0
    return [d.data(shape), at, axis - d.pick([0, len(shape)]), {"batch_dims": batch}]


def coordinates(d, shape, batch, least=1):
    depth = d.int(least, len(shape) + 1)
    return d.ints([*batch, depth], 0, np.array(shape[:depth], int))


recipe("GatherNd", lambda d: [d.data(s := d.shape(1)), coordinates(d, s, d.shape(0, 2), 0)])
recipe("ScatterNd", lambda d: [*(drawn := RECIPES["TensorScatterAdd"](d))[1:], drawn[0].shape])


@recipe("TensorScatterAdd TensorScatterSub TensorScatterMax TensorScatterMin TensorScatterUpdate")
def _(d):
    at = coordinates(d, shape := d.shape(1), batch := d.shape(1, 2))
    return [d.data(shape), at, d.data(batch + shape[at.shape[-1] :])]


@recipe("DynamicPartition")
def _(d):
    shape, count = d.shape(), d.int(1, 4)
    return [d.data(shape), d.ints(shape[: d.int(0, 3)], 0, count), {"num_partitions": count}]


@recipe("DynamicStitch ParallelDynamicStitch")
def _(d):
    parts, row = np.split(d.rng.permutation(d.size() + 2), [d.int(0, 3)]), d.shape(0, 2)
    return [parts, [d.data([len(part), *row]) for part in parts]]


@recipe("UnsortedSegmentSum UnsortedSegmentProd UnsortedSegmentMax UnsortedSegmentMin")
def _(d):
    shape, count = d.shape(1), d.size()
    return [d.data(shape), d.ints(shape[: d.int(0, 3)], -2, count), count]


recipe(
    "SegmentSum SegmentProd SegmentMax SegmentMin SegmentMean",
    lambda d: [d.data(s := d.shape(1)), np.sort(d.ints(s[:1], 0, 4))],
)
for kind in ("Sum", "Mean", "SqrtN"):
    recipe(
        f"SparseSegment{kind}",
        lambda d: [
            d.data(s := d.shape(1)),
            d.ints(n := [d.size()], 0, s[0]),
            np.sort(d.ints(n, 0, 4)),
        ],
    )
    recipe(f"SparseSegment{kind}WithNumSegments", lambda d: [*RECIPES["SparseSegmentSum"](d), 5])
recipe(
    "Bincount DenseBincount",
    lambda d: [d.ints(s := d.shape(1, 2), 0, 6), d.size(), d.data(d.pick([s, [0]]))],
)


@recipe("MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3")
def product(d):
    (m, k, n), batch = d.shape(3, 3), d.shape(0, 2) if d.op.startswith("Batch") else []
    keys = ("transpose_a", "adj_x"), ("transpose_b", "adj_y")
    a, b = (-1 if any(map(d.attrs.get, pair)) else 1 for pair in keys)
    return [d.data(batch + [m, k][::a]), d.data(d.part_of(batch) + [k, n][::b])]


@recipe("Einsum")
def _(d):
    equations = (
        "nN,Nk->nk bij,bjk->bki ...ij,...jk->...ik ii->i ij->j a,A->Aa iij,j-> a...,a...->..."
    )
    equation, sizes = d.pick(equations.split()), {letter: d.size() for letter in "nNkbijaA."}
    terms = equation.split("->")[0].replace("...", "..").split(",")
    return [[d.data([sizes[letter] for letter in term]) for term in terms], {"equation": equation}]


recipe("MatrixDeterminant", lambda d: [d.unit([*d.shape(0, 2), n := d.size(), n]) + np.eye(n)])
recipe("Diag", lambda d: [d.data(d.shape(1, 2))])
recipe("DiagPart", lambda d: [d.data(d.shape(1, 2) * 2)])
recipe("MatrixBandPart", lambda d: [d.data(d.shape(2)), d.int(-1, 3), d.int(-1, 3)])
recipe("MatrixDiag", lambda d: [d.data(d.shape(1, 3))])
recipe("MatrixDiagPart", lambda d: [d.data(d.shape(2))])
recipe("MatrixSetDiag", lambda d: [d.data(s := d.shape(2)), d.data([*s[:-2], min(s[-2:])])])


@recipe(" ".join(f"Matrix{k}V{v}" for k in ("Diag", "DiagPart", "SetDiag") for v in (2, 3)))
def _(d):
    *batch, rows, columns = shape = d.shape(2)
    low, high = sorted(d.ints([2], 1 - rows, columns))
    longest = max(min(rows + min(high, 0), columns - max(low, 0)), 0)
    packed = d.data(batch + [high - low + 1] * int(low < high) + [longest])
    k = [low, high] if low < high else d.pick([low, [low], [low, low]])
    if "Part" in d.op:
        return [d.data(shape), k, d.data([])]
    if "Set" in d.op:
        return [d.data(shape), packed, k]
    return [packed, k, d.pick([rows, -1]), d.pick([columns, -1]), d.data([])]


def window(d):
    """The input's shape, the kernel, and the attributes."""
    n = 3 if "3D" in d.op else 2
    kernel, strides = d.ints([n], 1, 4).tolist(), d.ints([n], 1, 4).tolist()
    strides = strides[:1] * n if "Depthwise" in d.op else strides
    if d.op == "MaxPool3D" and d.attrs["padding"] == "SAME":
        # With a longer stride, TensorFlow's Eigen kernel departs from its documented padding.
        strides = np.minimum(strides, kernel).tolist()
    attrs = {"strides": d.per_axis([1, *strides, 1])}
    if "Conv" in d.op and d.chance(0.4):
        attrs["dilations"] = d.per_axis([1, *d.ints([n], 1, 3).tolist(), 1])
    if d.attrs["padding"] == "EXPLICIT":
        pads = [[d.int(0, size), d.int(0, size)] for size in kernel]
        attrs["explicit_paddings"] = d.per_axis([[0, 0], *pads, [0, 0]])
    return [min(d.size(), 2), *d.ints([n], 2, 9).tolist(), d.int(1, 4)], kernel, attrs


@recipe("Conv2D Conv3D DepthwiseConv2dNative")
def convolution(d):
    shape, kernel, attrs = window(d)
    groups = d.pick([1, 1, 2]) if d.op == "Conv2D" else 1
    w = d.data([*kernel, shape[-1], groups * d.int(1, 4)])
    return [d.image([*shape[:-1], shape[-1] * groups]), w, attrs]


@recipe("Conv2DBackpropInput Conv3DBackpropInputV2")
def _(d):
    shape, kernel, attrs = window(d)
    sizes, strides, filters = np.array(shape[1:-1]), attrs["strides"][1:-1], d.int(1, 4)
    if d.attrs["padding"] != "SAME":
        sizes += np.sum(attrs.get("explicit_paddings", [[0]] * len(shape)), 1)[1:-1]
        sizes -= (np.array(kernel) - 1) * attrs.get("dilations", [1] * len(shape))[1:-1]
    x = d.image([shape[0], *np.maximum(-(-sizes // strides), 1), filters])
    given = shape[1:3] if len(shape) == 4 and d.chance(0.2) else d.per_axis(shape)
    return [given, d.data([*kernel, shape[-1], filters]), x, attrs]


@recipe("MaxPool MaxPool3D MaxPoolV2 MaxPoolWithArgmax AvgPool AvgPool3D")
def _(d):
    shape, kernel, attrs = window(d)
    ksize = d.per_axis([1, *kernel, 1])
    if d.op in ("MaxPool", "MaxPoolV2") and d.attrs["padding"] != "EXPLICIT" and d.chance(0.2):
        shape[-1] *= 2
        ksize = attrs["strides"] = d.per_axis([1, 1, 1, 2])
    x = d.image(shape)
    return [x, ksize, attrs["strides"]] if d.op == "MaxPoolV2" else [x, attrs | {"ksize": ksize}]


@recipe("ExtractImagePatches")
def _(d):
    shape, kernel, attrs = window(d)
    return [d.data(shape), attrs | {"ksizes": [1, *kernel, 1], "rates": [1, d.int(1, 3), 2, 1]}]


@recipe("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3")
def _(d):
    shape = d.ints([len(d.attrs["data_format"])], 1, 4).tolist()
    attrs = {"epsilon": d.pick([1e-3, 0.5]), "exponential_avg_factor": d.pick([1.0, 0.25])}
    return [d.image(shape), *d.several(shape[-1:], 3), d.unit(shape[-1:]), attrs]


@recipe("LRN")
def _(d):
    attrs = {
        "depth_radius": d.int(0, 4),
        "bias": 2.0,
        "alpha": 0.3,
        "beta": d.pick([0.5, 0.75, 1.0]),
    }
    return [d.data([*d.shape(3, 3), d.int(1, 9)]), attrs]


@recipe("LSTMBlockCell")
def _(d):
    batch, width, n = d.ints([3], 1, 4).tolist()
    shapes = [batch, width], [batch, n], [batch, n], [width + n, 4 * n], [n], [n], [n], [4 * n]
    return [*map(d.data, shapes), {"forget_bias": 0.5, "cell_clip": d.pick([-1.0, 0.5])}]


@recipe("GRUBlockCell")
def _(d):
    batch, width, n = d.ints([3], 1, 4).tolist()
    shapes = [batch, width], [batch, n], [width + n, 2 * n], [width + n, n], [2 * n], [n]
    return list(map(d.data, shapes))


@recipe("ResizeBilinear ResizeBicubic ResizeArea ResizeNearestNeighbor")
def _(d):
    most = d.pick([6, 70])
    return [d.data([d.size(), *d.ints([2], 1, most), d.int(1, 4)]), d.ints([2], 1, most)]


@recipe("CropAndResize")
def _(d):
    x, count = d.data(d.ints([4], 1, 7)), d.size()
    boxes = d.ints([count, 4], -1, 12) / 10 if d.chance(0.5) else d.unit([count, 4])
    return [x, boxes, d.ints([count], 0, len(x)), d.ints([2], 1, 8), {"extrapolation_value": -2.0}]


recipe("AdjustContrastv2", lambda d: [d.data(d.shape(3)), d.pick([0.0, 0.5, -2.0])])
recipe("AdjustSaturation", lambda d: [d.data([*d.shape(2, 3), 3]), d.pick([0.0, 0.5, 3.0])])
recipe("AdjustHue", lambda d: [d.data([*d.shape(2, 3), 3]), d.pick([0.0, 0.3, -0.8, 1.0])])


@recipe(" ".join(f"NonMaxSuppressionV{version}" for version in range(2, 6)))
def _(d):
    count, version = d.int(0, 12), int(d.op[-1])
    limits = [d.pick([0.0, 0.25, 0.5, 1.0]), d.pick([-np.inf, 0.0, 0.5]), d.pick([0.0, 0.3, 2.0])]
    operands = [d.ints([count, 4], 0, 5), d.data([count]), d.int(0, 9)]
    return operands + limits[: {2: 1, 5: 3}.get(version, 2)]


@recipe("CombinedNonMaxSuppression")
def _(d):
    images, count, classes = d.int(1, 3), d.int(0, 9), d.int(1, 4)
    boxes = d.unit([images, count, d.pick([1, classes]), 4]) * 1.5 - 0.2
    scores, limits = d.unit([images, count, classes]), [d.pick([0.1, 0.5]), d.pick([-np.inf, 0.4])]
    return [boxes, scores, d.int(1, 5), d.int(1, 9), *limits]


@recipe("FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel")
def _(d):
    x, attrs = d.data(d.shape(1)), {"num_bits": d.int(2, 17)}
    low = d.unit(x.shape[-1:] if "Channel" in d.op else []) * 4 - 3
    high = low + d.unit(low.shape) * 5
    if "Args" in d.op:
        return [x, attrs | {"min": float(low), "max": float(high)}]
    return [x, low, high, attrs]


@recipe("QuantizeAndDequantizeV2 QuantizeAndDequantizeV3 QuantizeAndDequantizeV4")
def _(d):
    axis, bits = d.int(-1, len(shape := d.shape(1))), d.int(2, 12)
    bounds = [] if axis < 0 else [shape[axis]]
    operands = [d.data(shape), d.unit(bounds) * d.pick([0, -3]), d.unit(bounds) * 3]
    return operands + (
        [bits, {"axis": axis}] if "V3" in d.op else [{"axis": axis, "num_bits": bits}]
    )


recipe("FFT IFFT", lambda d: [d.data([*d.shape(0, 2), d.int(1, 10)])])
recipe("RFFT", lambda d: [d.data([*d.shape(0, 2), n := d.int(1, 10)]), [d.int(1, n + 1)]])
recipe("RFFT2D", lambda d: [d.data([*d.shape(0, 2), 5, 6]), d.ints([2], 1, 6)])
recipe("IRFFT", lambda d: [d.data([*d.shape(0, 2), n := d.int(2, 7)]), [d.int(1, 2 * n)]])


def sparse_indices(d, shape):
    return np.argwhere(d.unit(shape) < 0.4)


@recipe("SparseToDense")
def _(d):
    at = sparse_indices(d, shape := d.shape(1))
    at = at[:, 0] if len(shape) == 1 and d.chance(0.5) else at
    return [at, shape, d.data(d.pick([[len(at)], []])), d.data([])]


recipe(
    "SparseReshape",
    lambda d: [sparse_indices(d, s := d.shape(1)), s, d.pick([[-1, s[0]], s[::-1]])],
)
recipe(
    "SparseFillEmptyRows",
    lambda d: [i := sparse_indices(d, s := d.shape(1)), d.data([len(i)]), s, d.data([])],
)
recipe(
    "DenseToDenseSetOperation", lambda d: [d.data(s := d.shape(2, 3)), d.data([*s[:-1], d.size()])]
)


@recipe("CTCGreedyDecoder")
def _(d):
    time, batch, classes = d.int(1, 9), d.int(1, 4), d.int(2, 5)
    attrs = {"blank_index": d.int(-1, classes)}
    return [d.data([time, batch, classes]), d.ints([batch], 0, time + 1), attrs]


def ragged(d):
    """The nested splits and the values."""
    nested, count = [], d.size()
    for _ in range(d.int(1, 3)):
        nested.append(np.append(0, np.cumsum(d.ints([count], 0, 4))))
        count = nested[-1][-1]
    return nested, d.data([count, *d.shape(0, 1)])


recipe(
    "RaggedRange",
    lambda d: [d.ints(d.pick([[], s := [d.size()]]), -4, 4), d.data(s), d.pick([1, -2])],
)
recipe("RaggedTensorToSparse", lambda d: list(ragged(d)))


@recipe("RaggedGather")
def _(d):
    nested, values = ragged(d)
    at = d.ints(d.shape(0, 2), 0, len(nested[0]) - 1)
    return [nested, values, at, {"OUTPUT_RAGGED_RANK": len(nested) + at.ndim - 1}]


@recipe("RaggedTensorToTensor")
def _(d):
    (nested, values), kinds = ragged(d), ["ROW_SPLITS"] * 2
    shape = d.ints([len(nested) + values.ndim], -1, 4) if d.chance(0.7) else -1
    if d.chance(0.5):
        rows = [np.repeat(np.arange(len(splits) - 1), np.diff(splits)) for splits in nested]
        nested, kinds = (
            [np.array(len(nested[0]) - 1), *rows],
            ["FIRST_DIM_SIZE", *["VALUE_ROWIDS"] * 2],
        )
    return [shape, values, d.data([]), nested, {"row_partition_types": kinds[: len(nested)]}]
