import math

import numpy as np
import pytest

import mlc
from mlc.testing import assert_rewrites, check_pass
from mlc_ir import from_text

ONE_OP = "graph(%x: f32[n,512]) { %y = gelu(%x) return %y }"
SPELT_OUT = """graph(%x: f32[n,512]) {
  %a = div(%x, 1.4142135) %b = erf(%a) %c = add(%b, 1) %d = mul(%x, %c) %y = mul(%d, 0.5)
  return %y }"""
FAST = "graph(%x: f32[n,512]) { %a = mul(1.702, %x) %b = sigmoid(%a) %y = mul(%x, %b) return %y }"
X = np.linspace(-6, 6, 256 * 512, dtype=np.float32).reshape(256, 512)


@pytest.mark.parametrize("text", [ONE_OP, SPELT_OUT])
def test_each_spelling_is_rewritten(text):
    assert_rewrites("fast_gelu", text, FAST)
    check_pass("fast_gelu", text, {"x": X})


def test_the_tanh_form_is_left_alone():
    text = ONE_OP.replace("gelu(%x)", 'gelu(%x, approximate="tanh")')
    assert_rewrites("fast_gelu", text, text)


def test_the_error_is_as_stated():
    found = mlc.compile(from_text(ONE_OP), passes=["fast_gelu"]).run({"x": X})["y"]
    exact = X * (1 + np.vectorize(math.erf)(X / 2**0.5)) / 2
    assert 0.02 < np.abs(found - exact).max() < 0.021


@pytest.mark.parametrize("mlc_engine", ["native", "native-baseline"])
def test_speed(mlc_benchmark):
    mlc_benchmark(from_text(SPELT_OUT), {"x": X}, passes=["fast_gelu"])
