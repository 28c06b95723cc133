import numpy as np

import mlc
from mlc_ir import from_text

TEXT = """graph(%x: f32[2,10]) {
  %a = slice(%x, axis=1, start=2, stop=5) %p = tanh(%a)
  %b = slice(%x, axis=1, stop=2) %q = tanh(%b)
  %c = slice(%x, axis=1, start=6) %r = tanh(%c)
  %d = slice(%x, axis=1, start=5, stop=6) %s = exp(%d)
  return %p, %q, %r, %s }"""


def test_only_neighbours_with_the_same_op_share_a_call():
    x, model = (
        np.linspace(-1, 1, 20, dtype="f4").reshape(2, 10),
        mlc.compile(from_text(TEXT), "numpy"),
    )
    shapes = [step.shape for step in model.plan().steps if step.ops == ("tanh",)]
    assert shapes == ["f32[2,5]", "f32[2,4]"]
    expected = [np.tanh(x[:, 2:5]), np.tanh(x[:, :2]), np.tanh(x[:, 6:]), np.exp(x[:, 5:6])]
    for found, wanted in zip(model.run({"x": x}).values(), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-6)
