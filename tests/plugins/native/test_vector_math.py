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


def test_an_infinity_stays_in_its_group():
    graph, x = mlc.Graph(), np.ones((1, 8, 33), np.float32)
    x[0, 0, 5] = np.inf
    image = graph.add_input("x", mlc.Type.of(x))
    graph.set_outputs({"y": graph.builder().conv(image, np.ones((4, 4, 1), np.float32), groups=2)})
    assert (
        mlc.compile(graph, "native").run({"x": x})["y"][0, :, 5].tolist() == [np.inf] * 2 + [4] * 2
    )
