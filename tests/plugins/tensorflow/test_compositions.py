"""Graphs that look like a well-known layer and are none, and ops at the ends of their ranges."""

import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from google.protobuf import text_format

import mlc
from support.command_line import run_mlc
from support.paths import SHARED
from support.tensorflow_cases import assert_same, check_graph, v1

rng = np.random.default_rng(0)
X, W = (rng.standard_normal(shape).astype(np.float32) for shape in ((2, 7, 8, 4), (3, 3, 4, 4)))
BOXES = np.float32([[0, 0, 2, 2], [0, 1, 2, 3], [1, 1, 3, 3], [0, 0, 2, 3]])


def backwards_norm(x):
    mean, variance = tf.nn.moments(x, [-1], keepdims=True)
    return (mean - x) * tf.math.rsqrt(variance + 1e-3) * W[0, 0, 0] + W[0, 0, 1]


def enlarged(x, padding, extra):
    shape = tf.shape(x) * [1, 2, 2, 1] + [0, extra, extra, 0]
    return tf.nn.conv2d_transpose(x, W, shape, 2, padding)


def spectrum(x):
    z = tf.signal.stft(tf.reshape(x, (2, -1)), 16, 8)[:, 1:]
    return tf.math.real(z), tf.math.imag(z * tf.math.conj(z[:, :1])), tf.abs(z), z


GRAPHS = {
    "threshold_swapped": lambda x: x * tf.cast(tf.greater(0.5, x), tf.float32),
    "steep_leak": lambda x: tf.maximum(x * 2, x),
    "mean_minus_x": backwards_norm,
    "two_paddings": lambda x: tf.nn.conv2d(
        tf.pad(x, [[0, 0], [1, 2], [0, 1], [0, 0]]), W, 1, [[0, 0], [1, 0], [2, 2], [0, 0]]
    ),
    "dilated": lambda x: (
        tf.nn.atrous_conv2d(x, W, 2, "SAME") + tf.nn.atrous_conv2d(x, W, 3, "SAME")
    ),
    "dilated_1d": lambda x: tf.nn.convolution(x[0], W[0], dilations=2),
    "batched_eye": lambda x: tf.eye(tf.shape(x)[1], tf.shape(x)[2], tf.shape(x)[:1]),
    "transposed": lambda x: (enlarged(x, "SAME", 0), enlarged(x, "VALID", 2)),
    "slice_to_the_end": lambda x: tf.slice(x, tf.shape(x) // 2, [-1] * 4),
    "masked_begin": lambda x: tf.strided_slice(x, [1, 3], [2, 7], [1, 2], begin_mask=3),
    "causal_mask": lambda x: tf.linalg.band_part(x * 0 - np.inf, 0, -1),
    "bfloat16": lambda x: tf.cast(tf.cast(x * 1e30, tf.bfloat16), tf.float32),
    "resized": lambda x: tf.image.resize(tf.tile(x[:1, :6, :1], [1, 180, 1, 1]), (224, 1)),
    "nearest": lambda x: tf.image.resize(tf.tile(x[:1, :2], [1, 13, 1, 1]), (64, 8), "nearest"),
    "far_logit": lambda x: tf.nn.sparse_softmax_cross_entropy_with_logits([0] * 8, x[0, 0] * 200),
    "soft_suppression": lambda x: tf.image.non_max_suppression_with_scores(
        BOXES, tf.abs(x[0, 0, 0]), 4, soft_nms_sigma=0.3
    ),
    "pool_over_channels": lambda x: tf.nn.max_pool2d(x, [1, 1, 1, 2], [1, 1, 1, 2], "VALID"),
    "four_bits": lambda x: tf.quantization.quantize_and_dequantize_v2(x, -1, 1, num_bits=4),
    "large_integers": lambda x: tf.maximum(tf.cast(x * 3, tf.int32) + 2**30, 2**30 + 1) // 3,
    "upper_case_axes": lambda x: tf.einsum("Nn,nk->Nk", x[0, 0], W[0, 0]),
    "spectrum": spectrum,
}


@pytest.mark.parametrize("name", GRAPHS)
def test_agrees_with_tensorflow(name):
    check_graph(GRAPHS[name], (X,))


def test_a_dilated_convolution_is_one_op():
    graph = check_graph(GRAPHS["dilated"], (X,), hide_sizes=False)
    assert [n.attrs["dilations"] for n in graph if n.op.name == "conv"] == [(2, 2), (3, 3)]


WINDOW = (
    'attr {key: "strides" value {list {i: [1, 1, 1, 1]}}} attr {key: "padding" value {s: "SAME"}}'
)
FUSED = {
    "_FusedConv2D": (X, W, WINDOW, lambda x, w: tf.nn.conv2d(x, w, 1, "SAME")),
    "_FusedDepthwiseConv2dNative": (
        X, W[..., :1], WINDOW, lambda x, w: tf.nn.depthwise_conv2d(x, w, [1] * 4, "SAME")
    ),
    "_FusedMatMul": (X[0, 0], W[0, 0], "", tf.matmul),
}  # fmt: skip


@pytest.mark.parametrize("op", FUSED)
def test_what_grappler_fused(op):
    x, w, attrs, product = FUSED[op]
    with tf.Graph().as_default() as graph:
        (
            v1.placeholder(x.dtype, x.shape, "x"),
            tf.constant(w, name="w"),
            tf.constant(W[0, 0, 0], name="b"),
        )
    attrs += 'attr {key: "TArgs" value {list {type: DT_FLOAT}}}' * (op == "_FusedConv2D")
    text = f"""node {{name: "y" op: "{op}" input: ["x", "w", "b"] {attrs}
        attr {{key: "T" value {{type: DT_FLOAT}}}} attr {{key: "num_args" value {{i: 1}}}}
        attr {{key: "leakyrelu_alpha" value {{f: 0.5}}}}
        attr {{key: "fused_ops" value {{list {{s: ["BiasAdd", "LeakyRelu"]}}}}}}}}"""
    got = mlc.compile(text_format.Merge(text, graph.as_graph_def()), "numpy").run({"x": x})["y:0"]
    assert_same(got, tf.nn.leaky_relu(product(x, w) + W[0, 0, 0], 0.5).numpy())


def test_everyday_layers_export_with_a_free_batch(tmp_path):
    @tf.function(input_signature=[tf.TensorSpec((None, 7, 8, 4), name="x")], autograph=False)
    def function(x):
        y = tf.nn.max_pool2d(tf.nn.conv2d(x, W, 2, "SAME"), 2, 1, "SAME")
        y = tf.image.resize(y, tf.shape(y)[1:3] * 2)
        y = tf.nn.conv2d_transpose(y, W, [tf.shape(y)[0], 16, 16, 4], 2)
        return tf.map_fn(tf.tanh, tf.nn.softmax(tf.reshape(y, (tf.shape(y)[0], -1))[:, ::2]))

    (tmp_path / "model.pb").write_bytes(
        function.get_concrete_function().graph.as_graph_def().SerializeToString()
    )
    assert run_mlc("opt", tmp_path / "model.pb", "-o", tmp_path / "model.onnx").status == 0
    (got,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(["Identity:0"], {"x:0": X})
    assert_same(got, function(X).numpy())


@pytest.mark.parametrize("name", sorted(p.parent.name for p in SHARED.glob("reported/*/model.pb")))
def test_reported(shared, name, backend):
    folder = shared / "reported" / name
    feed, expected = (dict(np.load(folder / file)) for file in ("inputs.npz", "expected.npz"))
    results = mlc.compile(folder / "model.pb", backend, outputs=list(expected)).run(feed)
    for key, want in expected.items():
        assert_same(results[key], want)
