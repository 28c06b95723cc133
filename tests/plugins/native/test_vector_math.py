import runpy

import numpy as np
import pytest

import mlc
from mlc_ir import from_text
from support.paths import ROOT

TOOL = runpy.run_path(str(ROOT / "tools/measure_math.py"))
SPECIAL = np.array([np.nan, np.inf, -np.inf, 0, -0.0, 1e-40, 88.72, 88.73, -1, 3e38], np.float32)


@pytest.mark.parametrize("name", TOOL["EXACT"])
def test_error_over_the_whole_range(name):
    assert TOOL["largest_error"](name, stride=20011)[0] < 4


@pytest.mark.parametrize("name", TOOL["EXACT"])
def test_special_values(name):
    model = mlc.compile(from_text(f"graph(%x: f32[n]) {{ %y = {name}(%x) return %y }}"), "native")
    with np.errstate(all="ignore"):
        expected = TOOL["EXACT"][name](SPECIAL.astype(float)).astype(np.float32)
    np.testing.assert_allclose(model.run({"x": SPECIAL})["y"], expected, rtol=1e-6, atol=3e-45)


GELUS = {
    "none": lambda x: x * 0.5 * (1 + TOOL["EXACT"]["erf"](x / np.sqrt(2))),
    "tanh": lambda x: x * 0.5 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))),
}


@pytest.mark.parametrize("kind", GELUS)
def test_gelu_is_as_close_as_its_formula_in_float32(kind):
    text = f'graph(%x: f32[n]) {{ %y = gelu(%x, approximate="{kind}") return %y }}'
    x = np.concatenate([np.linspace(-12, 12, 200_001), SPECIAL, -SPECIAL], dtype=np.float32)
    found = mlc.compile(from_text(text), "native").run({"x": x})["y"]
    with np.errstate(all="ignore"):
        expected = GELUS[kind](x.astype(float))
        is_close = np.abs(found - expected) <= 2e-7 * np.abs(x) + 2e-45
    np.testing.assert_array_equal(found[~is_close], expected[~is_close])
    assert kind == "tanh" or not found[(x < -5.6) & (x > -np.inf)].any()


def test_an_infinity_stays_in_its_group():
    graph, x = mlc.Graph(), np.ones((1, 8, 33), np.float32)
    x[0, 0, 5] = np.inf
    image = graph.add_input("x", mlc.Type.of(x))
    graph.set_outputs({"y": graph.builder().conv(image, np.ones((4, 4, 1), np.float32), groups=2)})
    assert (
        mlc.compile(graph, "native").run({"x": x})["y"][0, :, 5].tolist() == [np.inf] * 2 + [4] * 2
    )
