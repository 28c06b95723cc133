"""The inputs that --verify makes up."""

import numpy as np
import pytest

import mlc
from mlc.testing import check_model, check_pass

MASKED = """graph(%ids: i64[b,n], %mask: i64[b,n], %table: f32[500]) {
  %x = gather(%table, %ids, axis=0)
  %keep = cast(%mask, to=f32)
  %y = mul(%x, %keep)
  return %y
}"""
INTEGERS = "graph(%a: i32[16], %b: i32[16]) {{ %y = {}(%a, %b) return %y }}"


def rewriting(pattern, replacement):
    return mlc.rule(pattern)(replacement)


@pytest.mark.parametrize(
    ("model", "rule"),
    [
        (MASKED, rewriting(lambda op, x, m: x * op.cast(m, to=np.float32), lambda op, x: x)),
        (
            MASKED,
            rewriting(
                lambda op, t, i: op.gather(t, i, axis=0),
                lambda op, t, i: op.gather(t, op.minimum(i, 9), axis=0),
            ),
        ),
        (
            INTEGERS.format("mul"),
            rewriting(lambda op, a, b: a * b, lambda op, a, b: op.minimum(a, b)),
        ),
        (
            INTEGERS.format("mod"),
            rewriting(lambda op, a, b: op.mod(a, b), lambda op, a, b: op.fmod(a, b)),
        ),
        (
            "graph(%x: u8[64]) { %y = neg(%x) return %y }",
            rewriting(lambda op, x: -x, lambda op, x: -op.minimum(x, 127)),
        ),
        (
            "graph(%x: f32[9]) { %y = abs(%x) %z = log(%x) %s = reduce_sum(%z) return %s }",
            rewriting(lambda op, x: op.log(x), lambda op, x: op.sqrt(x)),
        ),
    ],
    ids=["mask", "indices", "product", "signs", "pixels", "hidden by NaN"],
)
def test_a_pass_that_is_right_only_on_dull_inputs_is_caught(model, rule):
    with pytest.raises(mlc.CheckFailed, match="changes the results"):
        check_pass(rule, model)


def test_inputs_that_must_be_valid_are(backend):
    check_model(MASKED, backend=backend, input_shapes={"ids": (2, 5), "mask": (2, 5)})
    sizes = "graph(%x: f32[1,1], %n: i64[2]) { %y = reshape_to(%x, %n) return %y }"
    check_model(sizes, backend=backend)
