"""With Winograd's method, a NaN, an infinity or a no-data value reaches only what reads it."""

from dataclasses import replace

import numpy as np
import pytest

import mlc
from mlc_native.codegen import target
from mlc_native.kernels.windows import winograd
from mlc_native.kernels.windows.toom_cook import Scheme
from support.native_cases import window
from support.own_terms import assert_within_own_terms

ODD_VALUES = [np.nan, np.inf, -np.inf, -9999, 1e20, 3e38, -3.4e38]
# The image, the weights, the scheme and the padding.
LAYERS = {
    "3x3": ((2, 21, 23, 19), (3, 3, 19, 37), Scheme(4, 3, 1), 1),
    "3x3 in twos": ((1, 15, 14, 16), (3, 3, 16, 16), Scheme(2, 3, 1), 0),
    "lazy": ((1, 7, 7, 40), (3, 3, 40, 20), Scheme(4, 3, 1, is_lazy=True), 1),
    "stride 2": ((1, 30, 27, 16), (3, 3, 16, 24), Scheme(4, 3, 2), 1),
    "5x5": ((1, 19, 20, 16), (5, 5, 16, 9), Scheme(2, 5, 1), 2),
    "groups": ((1, 18, 17, 48), (3, 3, 16, 60), Scheme(3, 3, 1), 1),
    "narrow groups": ((1, 16, 15, 32), (3, 3, 4, 32), Scheme(2, 3, 1), 1),
    "stem": ((1, 44, 40, 3), (7, 7, 3, 16), Scheme(3, 4, 1), 3),
}


def convolution(shape, weights, stride=1, pad=1):
    graph = mlc.Graph()
    x, groups = graph.add_input("x", mlc.Type(np.float32, shape)), shape[3] // weights.shape[2]
    attrs = window((stride, stride), ((pad, pad),) * 2)
    graph.set_outputs([graph.builder().convolve(x, weights, groups=groups, **attrs)])
    return graph


def uses_winograd(model):
    return any("Winograd" in step.method for step in model.plan().steps)


def spoilt_images(rng, shape):
    _, height, width, channels = shape
    for value in ODD_VALUES:
        for _ in range(3):
            x = rng.standard_normal(shape, np.float32)
            x.flat[rng.integers(x.size, size=rng.choice([1, height // 2]))] = value
            yield x
        x = rng.standard_normal(shape, np.float32)
        x[:, height // 2 :, : width // 2] = value
        x[:, 1, width - 2, channels // 2] = value
        yield x
    yield rng.standard_normal(shape, np.float32) * (rng.random((*shape[:3], 1)) < 0.03)


@pytest.mark.parametrize("lanes", [8, 16])
@pytest.mark.parametrize("name", LAYERS)
def test_odd_values_stay_in_their_windows(name, lanes, monkeypatch):
    (shape, taps, scheme, pad), rng = LAYERS[name], np.random.default_rng(0)
    shaped = replace(target.host(), lanes=lanes, registers=2 * lanes)
    monkeypatch.setattr(target, "host", lambda: shaped)
    monkeypatch.setattr(winograd, "best_scheme", lambda *_: scheme)
    monkeypatch.setattr("mlc_native.Native.cache_key", lambda _: f"always {scheme} {lanes}")
    weights = rng.standard_normal(taps, np.float32) / 20
    weights[..., ::7, :] *= rng.random(taps)[..., ::7, :] < 0.7  # pruned, in a few channels
    graph = convolution(shape, weights, 2 if name == "stem" else scheme.stride, pad)
    model = mlc.compile(graph, backend="native", threads=2)
    assert uses_winograd(model)
    for x in spoilt_images(rng, shape):
        assert assert_within_own_terms(model.run({"x": x}).values(), graph, [x]) > 0.25


def test_a_channel_in_large_units_hides_no_outlier():
    rng = np.random.default_rng(0)
    x, weights = (rng.standard_normal(s, np.float32) for s in [(1, 24, 24, 16), (3, 3, 16, 16)])
    x[..., 0] *= 1e6
    weights[:, :, 0] /= 1e6
    x[0, 9, 9, 1] = -99999
    graph = convolution(x.shape, weights)
    model = mlc.compile(graph, backend="native")
    assert uses_winograd(model)
    assert_within_own_terms(model.run({"x": x}).values(), graph, [x])


@pytest.mark.parametrize("channels", [8, 64])
def test_relu_activations_are_no_outliers(channels, monkeypatch):
    """The direct method is replaced by one that gives nothing, so it must never be needed."""
    rng, direct = np.random.default_rng(0), winograd.direct_patch
    monkeypatch.setattr(winograd, "direct_patch", lambda s, *rest: direct(replace(s, m=1), *rest))
    monkeypatch.setattr("mlc_native.Native.cache_key", lambda _: "no direct patches")
    x = np.maximum(rng.standard_normal((1, 57, 57, channels), np.float32) - 0.5, 0)
    graph = convolution(x.shape, rng.standard_normal((3, 3, channels, 32), np.float32))
    model = mlc.compile(graph, backend="native")
    assert uses_winograd(model)
    assert_within_own_terms(model.run({"x": x}).values(), graph, [x])


WEIGHTS = {
    "one sign": np.abs,
    "one sign in each filter": lambda w: np.abs(w) * np.sign(w[0, 0, 0]),
    "whole numbers": lambda w: np.rint(3 * w),
    "mostly zero": lambda w: w * (np.abs(w) > 1),
    "a masked tap": lambda w: w * np.float32([1, 1, 0])[:, None, None],
    "an infinity": lambda w: np.where(w == w.max(), np.inf, w),
    "huge": lambda w: w * 1e36,
    "denormal": lambda w: w * 1e-40,
}


@pytest.mark.parametrize("name", WEIGHTS)
def test_special_weights_are_used_directly(name):
    weights = WEIGHTS[name](np.random.default_rng(0).standard_normal((3, 3, 16, 16), np.float32))
    assert not uses_winograd(mlc.compile(convolution((1, 24, 24, 16), weights), backend="native"))


@pytest.mark.parametrize(("taps", "dilation"), [(2, 1), (3, 1), (5, 6), (7, 3), (11, 5)])
def test_odd_values_stay_in_their_windows_along_one_axis(taps, dilation):
    rng, graph, shape = np.random.default_rng(taps), mlc.Graph(), (2, 333, 40)
    x, weights = (
        graph.add_input("x", mlc.Type(np.float32, shape)),
        rng.standard_normal((taps, 40, 48)),
    )
    attrs = window((1,), ((taps * dilation - dilation, 0),), (dilation,))  # causal
    graph.set_outputs([graph.builder().convolve(x, np.float32(weights) / 20, **attrs)])
    model = mlc.compile(graph, backend="native", threads=2)
    assert uses_winograd(model)
    for value in [*ODD_VALUES, 0]:
        x = rng.standard_normal(shape, np.float32)
        x.flat[rng.integers(x.size, size=4)] = x[1, 200:260] = value
        assert assert_within_own_terms(model.run({"x": x}).values(), graph, [x]) > 0.25


@pytest.mark.parametrize("steps", [200, 5000])
def test_three_taps_on_a_short_sequence_are_direct(steps, monkeypatch):
    monkeypatch.undo()
    graph, weights = mlc.Graph(), np.random.default_rng(0).standard_normal((64, 64, 3), np.float32)
    x = graph.add_input("x", mlc.Type(np.float32, (1, 64, steps)))
    graph.set_outputs({"y": graph.builder().conv(x, weights)})
    assert uses_winograd(mlc.compile(graph)) == (steps > 4096)
