import numpy as np

from mlc_debug import watch
from support.command_line import run_mlc
from support.debugging import saved
from support.onnx_kit import model_of

FEED = {"x": np.float32([[1.1, -2.0]])}
MODEL = model_of(
    """(float[1, 2] x) => (uint8[1, 2] y, uint8[1, 2] d) {
        q = QuantizeLinear(x, step, zero)
        y = QLinearMatMul(q, step, zero, w, steps, zeros, step, zero)
        d, d_step, d_zero = DynamicQuantizeLinear(x)
    }""",
    step=np.float32(0.5),
    zero=np.uint8(100),
    w=np.int8([[1, 2], [3, 4]]),
    steps=np.float32([1, 2]),
    zeros=np.int8([0, 1]),
)


def test_quantised_tensors_have_real_twins():
    recording = watch(MODEL, FEED, ["*", "w:real"])
    assert recording["q"].tolist() == [[102, 96]]
    assert recording["q:real"].tolist() == [[1, -2]]
    assert recording["w:real"].tolist() == [[1, 2], [3, 6]]
    assert recording["y:real"].tolist() == [[-5, -10]]
    np.testing.assert_allclose(recording["d:real"], FEED["x"], atol=3.1 / 510)


def test_the_summary_lists_them_but_not_those_of_weights(tmp_path):
    out = run_mlc("debug", *saved(tmp_path, MODEL, FEED)).out
    assert "q:real:DebugNumericSummary  float32[1,2]  min -2  max 1 " in out
    assert "w:real" not in out
