"""ONNX Runtime's own operators give the values that it gives."""

import numpy as np
import pytest

import mlc
from support.contrib_cases import (
    CASES,
    COS,
    GAMMA,
    I8,
    I32,
    PLACES,
    SIN,
    U8,
    X,
    attention,
    conv,
    grouped,
    nbits,
)
from support.onnx_kit import assert_same, exported, floats, model_of, onnxruntime
from support.onnx_nodes import Fixed, case, node_model, weights, whole


def assert_agrees(found, wanted):
    """Requantising may land one step away."""
    for name, expected in wanted.items():
        if expected.dtype in (U8, I8) and found[name].dtype == expected.dtype:
            assert np.abs(found.pop(name).astype(int) - expected).max() <= 1
        else:
            assert_same({name: found.pop(name)}, {name: expected})
    assert not found


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_onnxruntime(name, backend):
    """One backend is told the sizes, and the other finds them out from the feed."""
    arguments, settings = CASES[name]
    model, feed = node_model(*arguments, free=backend == "numpy", **settings)
    assert len(mlc.load(model).nodes) == 1
    assert_agrees(mlc.compile(model, backend).run(feed), onnxruntime(model, feed))


EXPORTED = [name for name in CASES if name.startswith(("fused: rotary", "fused: skip,"))] + [
    "fused: conv, residual",
    "attention: past",
    "attention: token",
    "quantised: 4 bits, zeros",
    "quantised: gather uint4",
    "quantised: dynamic",
]


@pytest.mark.parametrize("free", [False, True])
@pytest.mark.parametrize("name", EXPORTED)
def test_survives_export_and_artifacts(name, free, tmp_path):
    arguments, settings = CASES[name]
    model, feed = node_model(*arguments, free=free, **settings)
    wanted, path = onnxruntime(model, feed), exported(model, tmp_path)
    assert_agrees(onnxruntime(path, feed), wanted)
    assert mlc.load(path).inputs[0].type.is_static != free
    mlc.compile(model).save(tmp_path / "model.mlc")
    assert_agrees(mlc.compile(tmp_path / "model.mlc").run(feed), wanted)


@pytest.mark.parametrize("direction", ["forward", "bidirectional"])
@pytest.mark.parametrize("per_column", [False, True])
def test_a_quantised_lstm_is_within_the_rounding_of_its_state(direction, per_column, backend):
    count = 1 + (direction == "bidirectional")
    shape = (count, 12) if per_column else (count,)
    w, r = (Fixed(whole(count, rows, 12, dtype=I8, low=-64, high=64)) for rows in (16, 3))
    scale, zero = Fixed(0.004 + abs(floats(*shape)) / 1000), Fixed(np.zeros(shape, I8))
    inputs = X, w, r, weights(count, 24), I32([2, 1, 2, 2, 1]), floats(count, 5, 3), None, None
    model, feed = node_model(
        "ms.DynamicQuantizeLSTM",
        *(*inputs, scale, zero, scale, zero),
        outputs="y h c",
        hidden_size=3,
        direction=direction,
    )
    assert_same(mlc.compile(model, backend).run(feed), onnxruntime(model, feed), atol=5e-3)


# ONNX Runtime runs these only on a GPU, so it is given what they stand for.
GPU_ONLY = {
    "GemmFastGelu(x, w, b)": 'p = MatMul(x, w) s = Add(p, b) y = Gelu<approximate = "tanh">(s)',
    "BiasAdd(x, b, x)": "s = Add(x, b) y = Add(s, x)",
    "BiasSplitGelu(x, b)": """s = Add(x, b)  l, r = Split<axis = -1, num_outputs = 2>(s)
        g = Gelu(r)  y = Mul(l, g)""",
    "GroupNorm<groups = 2, activation = 1>(x, b, b)": """t = Transpose<perm = [0, 3, 1, 2]>(x)
        n = GroupNormalization<num_groups = 2>(t, b, b)  s = Sigmoid(n)  m = Mul(n, s)
        y = Transpose<perm = [0, 2, 3, 1]>(m)""",
    "NhwcConv<pads = [0, 1, 0, 1]>(x, x)": """t = Transpose<perm = [0, 3, 1, 2]>(x)
        c = Conv<pads = [0, 1, 0, 1]>(t, t)  y = Transpose<perm = [0, 2, 3, 1]>(c)""",
}


@pytest.mark.parametrize("node", GPU_ONLY)
def test_agrees_with_what_it_fuses(node):
    head, feed = "(float[2, 3, 5, 4] x) => (float[] y)", {"x": floats(2, 3, 5, 4)}
    fused, spelled = (
        model_of(f"{head} {{ {body} }}", w=floats(4, 4), b=floats(4))
        for body in (f"y = com.microsoft.{node}", GPU_ONLY[node])
    )
    assert_same(mlc.compile(fused).run(feed), onnxruntime(spelled, feed))


@pytest.mark.parametrize(
    "node, message",
    [
        (grouped(1, 6, [6], 7, sliding_window_cache=1), "not support its sliding_window_cache"),
        (attention(do_rotary=1), "not support its do_rotary"),
        (case("ms.FastGelu", X, speed=2), "speed"),
        (case("ms.SkipLayerNormalization", X, None, GAMMA), "input skip is missing"),
        (conv("Exp"), "no activation 'Exp'"),
        (nbits(3), "2, 4 or 8 bits"),
    ],
)
def test_what_is_not_handled_is_refused_by_name(node, message):
    model, feed = node_model(*node[0], **node[1])
    with pytest.raises(mlc.MlcError, match=message):
        mlc.compile(model).run(feed)


def test_a_plugin_may_define_one_of_them():
    @mlc.composite(onnx="com.microsoft.RotaryEmbedding")
    def unturned(op, x, positions, cos, sin):
        return -x

    class Plugin:
        @mlc.hookimpl
        def mlc_ops(self):
            return [unturned]

    model, feed = node_model("ms.RotaryEmbedding", X, PLACES, COS, SIN)
    assert_same(mlc.compile(model, plugins=[Plugin()]).run(feed), {"y": -X})
