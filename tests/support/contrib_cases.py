"""Nodes of ONNX Runtime's own operators, over their optional inputs and attributes."""

import ml_dtypes
import numpy as np

from support.onnx_kit import floats
from support.onnx_nodes import Fixed, case, weights, whole

I32, I8, U8, F32 = np.int32, np.int8, np.uint8, np.float32
X, SKIP, IMAGE = floats(2, 5, 16), floats(2, 5, 16, seed=1), floats(1, 4, 6, 6)
GAMMA, BETA, BIAS = (weights(16, seed=seed) for seed in (1, 2, 3))
IDS = whole(2, 5, dtype=I32, high=9)
KEPT = I32([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]])
TABLES = weights(9, 16), weights(7, 16), weights(2, 16)
COS, SIN = (Fixed(f(floats(12, 8))) for f in (np.cos, np.sin))
SHORT = [Fixed(table.array[:, :4]) for table in (COS, SIN)]
PLACES = whole(2, 5, dtype=np.int64, high=12)


def conv(activation, *params, extra=()):
    attrs = {"activation_params": params} if params else {}
    operands = IMAGE, weights(6, 2, 3, 3), *extra
    return case("ms.FusedConv", *operands, group=2, pads=[1] * 4, activation=activation, **attrs)


def gemm(activation, **attrs):
    operands = X[0], weights(3, 16), weights(3)
    return case("ms.FusedGemm", *operands, transB=1, alpha=0.5, activation=activation, **attrs)


FUSED = {
    "gelu": case("ms.Gelu", X),
    "fast gelu": case("ms.FastGelu", X),
    "fast gelu, bias": case("ms.FastGelu", X, BIAS),
    "bias gelu": case("ms.BiasGelu", X, BIAS),
    "quick gelu": case("ms.QuickGelu", X),
    "quick gelu, alpha 1": case("ms.QuickGelu", X, alpha=1.0),
    "layer norm of opset 11": case("LayerNormalization", X, GAMMA, BETA, opset=11),
    "its statistics": case(
        "LayerNormalization", X, weights(5, 16), opset=12, axis=1, outputs="y m d"
    ),
    "simplified": case("SimplifiedLayerNormalization", X, GAMMA, opset=14, epsilon=0.1),
    "simplified, two axes": case(
        "SimplifiedLayerNormalization", X, weights(5, 16), axis=1, stash_type=1, outputs="y d"
    ),
    "skip": case("ms.SkipLayerNormalization", X, SKIP, GAMMA),
    "skip, all": case(
        "ms.SkipLayerNormalization", X, SKIP[:1], GAMMA, BETA, BIAS, outputs="y _ _ s"
    ),
    "skip, rank 2": case("ms.SkipLayerNormalization", X, SKIP[0], GAMMA, None, BIAS, epsilon=0.5),
    "skip simplified": case(
        "ms.SkipSimplifiedLayerNormalization", X, SKIP, GAMMA, BIAS, outputs="y _ _ s"
    ),
    "embed": case(
        "ms.EmbedLayerNormalization", IDS, IDS % 2, *TABLES, GAMMA, BETA, KEPT, outputs="y n s"
    ),
    "embed, positions": case(
        "ms.EmbedLayerNormalization",
        *(IDS, None, *TABLES[:2], None, GAMMA, BETA, None, IDS[:1] % 7),
        outputs="y n",
    ),
    "matmul": case("ms.FusedMatMul", X, SKIP, transB=1, alpha=0.25),
    "matmul, transA": case("ms.TransposeMatMul", X, weights(5, 3), transA=1),
    "matmul, vector": case("ms.FusedMatMul", X[0, 0], SKIP, transA=1, transB=1),
    "matmul, batches": case(
        "ms.FusedMatMul",
        floats(3, 2, 4, 5),
        floats(6, 2, 4, 5),
        transBatchA=1,
        transBatchB=1,
        transB=1,
    ),
    "conv, residual": conv("Relu", extra=[weights(6), floats(1, 6, 6, 6)]),
    **{f"conv, {kind}": conv(kind) for kind in ("Tanh", "Sigmoid")},
    "conv, Clip": conv("Clip", -0.5, 0.25),
    "conv, LeakyRelu": conv("LeakyRelu", 0.3),
    "conv, HardSigmoid": conv("HardSigmoid", 0.3, 0.4),
    **{f"gemm, {kind}": gemm(kind) for kind in ("Relu", "Softsign", "Softplus")},
    "gemm, Elu": gemm("Elu", activation_alpha=0.4),
    "gemm, Selu": gemm("Selu", activation_alpha=0.4, activation_gamma=2.0),
    "gemm, ScaledTanh": gemm("ScaledTanh", activation_alpha=0.4, activation_beta=2.0),
    "rotary": case("ms.RotaryEmbedding", floats(2, 5, 32), PLACES, COS, SIN),
    "rotary, start": case("ms.RotaryEmbedding", floats(2, 3, 5, 16), [4], COS, SIN, interleaved=1),
    "rotary, prefix": case(
        "ms.RotaryEmbedding", floats(2, 5, 36), PLACES, *SHORT, num_heads=3, rotary_embedding_dim=8
    ),
    "grid sample": case("ms.GridSample", IMAGE, floats(1, 3, 3, 2), mode="bicubic"),
    "trilu": case("ms.Trilu", X, upper=0),
    "gather nd": case("ms.GatherND", X, I32([[1, 2], [0, 4]])),
    "expand dims": case("ms.ExpandDims", X, Fixed(-1, I32)),
    "range": case("ms.Range", I32(2), I32(6)),
    "affine": case("Affine", X, alpha=2.0, beta=1.0, opset=8),
    "crop": case("Crop", IMAGE, border=[1, 2, 0, 1], opset=8),
    "crop, size": case("Crop", IMAGE, border=[1, 2, 0, 0], scale=[3, 2], opset=8),
    "image scaler": case("ImageScaler", IMAGE, scale=0.5, bias=[1.0, 2.0, 3.0, 4.0], opset=8),
    "dynamic slice": case("DynamicSlice", X, [1], [4], [2], opset=9),
    "softplus": case("ParametricSoftplus", X, alpha=2.0, beta=0.5, opset=8),
    "thresholded": case("ThresholdedRelu", X, alpha=0.5, opset=8),
    "standardise": case("MeanVarianceNormalization", IMAGE, across_channels=1, opset=8),
}


def attention(*rest, width=48, **attrs):
    return case("ms.Attention", X, weights(16, width), weights(width), *rest, num_heads=2, **attrs)


def multi_head(*rest, keys=5, **attrs):
    k, v = floats(2, keys, 16, seed=2), floats(2, keys, 16, seed=3)
    return case("ms.MultiHeadAttention", X, k, v, *rest, num_heads=2, **attrs)


def grouped(steps, past, last, total, *rest, packed=False, outputs="y k v", **attrs):
    """Four query heads and two key heads, of size 16."""
    batch = len(last)
    qkv = [floats(batch, steps, 16 * heads, seed=i) for i, heads in enumerate((4, 2, 2))]
    qkv = [np.concatenate(qkv, -1), None, None] if packed else qkv
    pasts = [None if past is None else floats(batch, 2, past, 16, seed=seed) for seed in (4, 5)]
    inputs = *qkv, *pasts, I32(last), total if isinstance(total, I32) else Fixed(total, I32), *rest
    heads = {"num_heads": 4, "kv_num_heads": 2}
    return case("ms.GroupQueryAttention", *inputs, outputs=outputs, **heads, **attrs)


PAST, LOWEST = floats(2, 2, 2, 3, 8), float(np.finfo(F32).min)
ATTENTION = {
    "plain": attention(scale=0.3),
    "lengths": attention(I32([3, 5])),
    "no key kept": attention(I32([0, 5]), mask_filter_value=-3.4e38),
    "ends and starts": attention(I32([4, 5, 1, 2])),
    "key mask": attention(KEPT, mask_filter_value=-2.0),
    "dummy mask": attention(I32([[0], [0]])),
    "full mask": attention(whole(2, 5, 5, dtype=I32, high=2) | np.eye(5, dtype=I32)),
    "causal": attention(KEPT, unidirectional=1, outputs="y present"),
    "past": attention(np.ones((2, 8), I32), PAST, unidirectional=1, outputs="y present"),
    "score bias": attention(None, None, floats(1, 2, 5, 5)),
    "wider values": attention(width=56, qkv_hidden_sizes=[16, 16, 24]),
    "multi-head": multi_head(keys=7),
    "multi-head, bias": multi_head(weights(48), KEPT, floats(2, 1, 5, 5), scale=0.2),
    "multi-head, lengths": multi_head(None, I32([2, 7]), keys=7),
    "multi-head, causal": multi_head(unidirectional=1),
    "multi-head, past": multi_head(
        weights(48), None, None, *PAST, unidirectional=1, outputs="y k v scores"
    ),
    "multi-head, in heads": case("ms.MultiHeadAttention", X, *PAST, weights(48), num_heads=2),
    "multi-head, buffer": multi_head(
        None, None, None, *floats(2, 2, 2, 9, 8), I32(3), unidirectional=1, outputs="y k v"
    ),
    "padded on the left": attention(KEPT[:, ::-1], unidirectional=1, mask_filter_value=LOWEST),
    "padded prompt": grouped(5, 0, [2, 4], 5, COS, SIN, do_rotary=1),
    "padded prompt, window": grouped(5, 0, [1, 4], 5, local_window_size=2),
    "padded chunk": grouped(3, 4, [6], 7, *[None] * 9, I32([3])),
    "prompt": grouped(5, 0, [4, 4], 5),
    "prompt, no past": grouped(5, None, [4], 5, packed=True, scale=0.1),
    "prompt, into a buffer": grouped(3, 8, [2, 2], 3, COS, SIN, do_rotary=1),
    "token": grouped(1, 6, [6, 6], 7, COS, SIN, packed=True, do_rotary=1),
    "token, uneven batch": grouped(1, 6, [3, 6], 7, COS, SIN, do_rotary=1, rotary_interleaved=1),
    "token, into a buffer": grouped(1, 9, [2, 4], 5),
    "token, total is fed": grouped(1, 6, [6], I32(7)),
    "token, buffer, total is fed": grouped(1, 9, [4], I32(5)),
    "later prompt": grouped(3, 4, [6], 7, COS, SIN, do_rotary=1),
    "window": grouped(6, 0, [5], 6, local_window_size=3),
    "window, token": grouped(1, 6, [6], 7, local_window_size=2),
    "positions": grouped(1, 6, [6, 6], 7, COS, SIN, PLACES[:, :1], do_rotary=1),
    "positions, prompt": grouped(5, 0, [4, 4], 5, COS, SIN, PLACES, do_rotary=1),
    "bias": grouped(3, 4, [6], 7, None, None, None, floats(1, 4, 3, 7)),
    "bias, softcap": grouped(3, 0, [2, 2], 3, None, None, None, floats(2, 1, 3, 3), softcap=1.5),
    "sinks": grouped(3, 4, [6], 7, None, None, None, None, weights(4)),
    "smooth": grouped(3, 0, [2], 3, smooth_softmax=1),
    "both ways": grouped(4, 0, [3], 4, causal=0),
    "scores": grouped(3, 4, [6], 7, qk_output=1, outputs="y k v scores"),
    "weights": grouped(3, 4, [6], 7, qk_output=2, outputs="y k v scores"),
}


def nbits(bits, zeros=None, *rest, depth=40, flat=False):
    blocks = -(-depth // 16)
    scales = weights(6 * blocks) if flat else weights(6, blocks)
    zeros = Fixed(whole(6, -(-blocks * bits // 8))) if zeros == "packed" else zeros
    operands = floats(2, 3, depth), Fixed(whole(6, blocks, 2 * bits)), scales, zeros, *rest
    return case("ms.MatMulNBits", *operands, K=depth, N=6, bits=bits, block_size=16)


def gathered(dtype, zeros, rows=(3, -1, 0), **attrs):
    data, scales = whole(4, 40, high=8).astype(dtype), weights(4, 3)
    zeros = Fixed(whole(4, 3, high=8), dtype) if zeros else None
    operands = Fixed(data), I32([rows]), scales, zeros
    return case("ms.GatherBlockQuantized", *operands, block_size=16, **attrs)


def gathered_bytes(bits, zeros):
    operands = Fixed(whole(4, 6 * bits)), [2, 0], weights(4, 3)
    zeros = Fixed(whole(4, -(-3 * bits // 8))) if zeros else None
    return case("ms.GatherBlockQuantized", *operands, zeros, block_size=16, bits=bits)


def bnb4(kind):
    operands = X, Fixed(whole(24)), weights(3)
    return case("ms.MatMulBnb4", *operands, K=16, N=3, block_size=16, quant_type=kind)


def factors(scale, zero, dtype=U8):
    return Fixed(scale, F32), None if zero is None else Fixed(zero, dtype)


def quantised(*shape, zero=120, dtype=U8, seed=0):
    return whole(*shape, dtype=dtype, seed=seed), *factors(0.02, zero, dtype)


# Seven bits, so that ONNX Runtime's sums of pairs do not saturate.
W7, COLUMNS = Fixed(whole(16, 48, dtype=I8, low=-64, high=64)), Fixed(abs(floats(48)) / 200)
W7_ZEROS = Fixed(whole(48, dtype=I8, low=-3, high=3))
OUT = factors(0.03, 100)
BYTES = [Fixed(whole(*shape)) for shape in ((9, 16), (7, 16), (2, 16), (16,), (16,))]
QUANTISED = {
    **{f"{bits} bits": nbits(bits) for bits in (2, 4, 8)},
    **{f"{bits} bits, zeros": nbits(bits, "packed", flat=True) for bits in (2, 4, 8)},
    "float zeros, bias": nbits(4, weights(6, 3), None, weights(6)),
    "reordered": nbits(4, weights(6, 3), Fixed(whole(48, dtype=I32, high=3)), depth=48),
    "fp4": bnb4(0),
    "nf4": bnb4(1),
    "gather int4": gathered(ml_dtypes.int4, False),
    "gather uint4": gathered(ml_dtypes.uint4, True),
    "gather, out of range": gathered(ml_dtypes.uint4, False, rows=(4, 1, -5)),
    "gather within blocks": gathered(ml_dtypes.int4, True, rows=(39, 3, 17), gather_axis=1),
    **{f"gather {n} bits, {z}": gathered_bytes(n, z) for n in (2, 4, 8) for z in (False, True)},
    "dynamic": case("ms.DynamicQuantizeMatMul", X, W7, COLUMNS, W7_ZEROS, weights(48)),
    "dynamic, zeros": case("ms.DynamicQuantizeMatMul", 0 * X, W7, Fixed(0.1, F32)),
    "dynamic range of zeros": case("DynamicQuantizeLinear", 0 * X, outputs="y scale zero"),
    "to float": case(
        "ms.MatMulIntegerToFloat",
        whole(2, 5, 16),
        W7,
        F32([0.1]),
        COLUMNS,
        U8([9]),
        W7_ZEROS,
        weights(48),
    ),
    "to float, plain": case("ms.MatMulIntegerToFloat", whole(16), W7, F32(0.1), F32(0.2)),
    "attention": case(
        "ms.QAttention",
        *(whole(2, 5, 16), W7, weights(48), F32(0.01), COLUMNS, np.ones((2, 8), I32)),
        *(U8(128), W7_ZEROS, PAST),
        num_heads=2,
        unidirectional=1,
        outputs="y present",
    ),
    "embed": case(
        "ms.QEmbedLayerNormalization",
        *(IDS, IDS % 2, *BYTES, KEPT, *[Fixed(0.01, F32)] * 5, *[Fixed(128, U8)] * 5),
        outputs="y n",
    ),
    "gemm to float": case(
        "ms.QGemm",
        *quantised(16, 5),
        W7,
        COLUMNS,
        W7_ZEROS,
        Fixed(whole(48), I32),
        transA=1,
        alpha=0.5,
    ),
    "gemm": case("ms.QGemm", *quantised(5, 48), W7, *factors(0.002, 0, I8), None, *OUT, transB=1),
    "add": case("ms.QLinearAdd", *quantised(2, 5), *quantised(5, seed=1), *OUT),
    "mul": case(
        "ms.QLinearMul",
        *quantised(9, zero=-9, dtype=I8),
        *quantised(9, zero=3, dtype=I8, seed=1),
        *factors(0.03, 0, I8),
    ),
    "sigmoid": case("ms.QLinearSigmoid", *quantised(9, zero=None), *factors(1 / 256, None)),
    "leaky": case("ms.QLinearLeakyRelu", *quantised(9), *OUT, alpha=0.3),
    "where": case("ms.QLinearWhere", X[0, 0] > 0, *quantised(16), *quantised(2, 16), *OUT),
    "concat": case("ms.QLinearConcat", *OUT, *quantised(2, 3), *quantised(2, 4, zero=9), axis=-1),
    **{
        f"softmax {opset} {axis}": case(
            "ms.QLinearSoftmax", *quantised(2, 3, 4), *factors(1 / 256, 0), opset_=opset, **axis
        )
        for opset in (11, 13)
        for axis in ({}, {"axis": 1})
    },
    **{
        f"pool {last}": case(
            "ms.QLinearAveragePool",
            *(*quantised(1, 4, 5, 6), *OUT),
            kernel_shape=[2, 3],
            pads=[1, 0, 0, 1],
            channels_last=last,
        )
        for last in (0, 1)
    },
    "pool, overhang": case(
        "ms.QLinearAveragePool",
        *(*quantised(1, 2, 6, 6), *OUT),
        kernel_shape=[3, 3],
        strides=[2, 2],
        ceil_mode=1,
        count_include_pad=1,
    ),
    "global pool": case(
        "ms.QLinearGlobalAveragePool", *quantised(1, 4, 5, 6), *OUT, channels_last=1
    ),
    "max pool": case("ms.NhwcMaxPool", whole(1, 5, 6, 3), kernel_shape=[2, 2], strides=[2, 1]),
    "conv": case(
        "ms.QLinearConv",
        *(*quantised(1, 5, 6, 4), Fixed(whole(3, 4, 2, 2)), *factors(0.002, 128), *OUT),
        channels_last=1,
    ),
    "quantize": case("ms.QuantizeLinear", X, *factors([1e-4] * 5, [7] * 5, np.int16)),
    "dequantize": case("ms.DequantizeLinear", *quantised(4, dtype=np.uint16)),
}
CASES = {
    f"{group}: {name}": each
    for group, cases in {"fused": FUSED, "attention": ATTENTION, "quantised": QUANTISED}.items()
    for name, each in cases.items()
}
