"""tf.functions, and through them the operators that mlc supplies or corrects."""

import logging
import os

import numpy as np
import pytest
import tensorflow as tf

import mlc

X = np.array([[-2.5, -1e-6, 0], [0.7, 1.6, 8]], np.float32)
SMALL = np.array([[-7, 7, -1], [0, 2, -6]], np.int32)
LARGE = SMALL + 2**30


def scaled_rows(x, start, step):
    def body(index, rows):
        return index + step, rows.write(index, x[index] * 2)

    rows = tf.TensorArray(x.dtype, 2)
    return tf.while_loop(lambda i, _: (i >= 0) & (i < 2), body, (start, rows))[1].stack()


FLOAT_OPS = {
    "Bucketize": lambda x: tf.raw_ops.Bucketize(input=x, boundaries=[-1, 0, 1]),
    "Cross": lambda x: tf.linalg.cross(x, x * x),
    "Diag": lambda x: tf.linalg.tensor_diag(x),
    "DiagPart": lambda x: tf.linalg.tensor_diag_part(x @ tf.transpose(x)),
    "Erfc": tf.math.erfc,
    "Erfc64": lambda x: tf.math.erfc(tf.cast(x, tf.float64)),
    "EuclideanNorm": lambda x: tf.math.reduce_euclidean_norm(x, 1),
    "Expm1": tf.math.expm1,
    "FakeQuant": lambda x: tf.quantization.fake_quant_with_min_max_args(x, -1, 1),
    "FloorDiv": lambda x: x // 0.75,
    "L2Loss": tf.nn.l2_loss,
    "Log1p": tf.math.log1p,
    "MulNoNan": lambda x: tf.math.multiply_no_nan(1 / x, x),
    "ReverseV2": lambda x: tf.reverse(x, [0, -1]),
    "ScatterNd": lambda x: tf.scatter_nd([[1], [1]], x, [3, 3]),
    "Select": lambda x: tf.compat.v1.where(x[:, 0] > 0, x, -x),
    "SelectV2": lambda x: tf.where(x > 0, tf.math.log(x), 0),
    "While": lambda x: scaled_rows(x, 0, 1),
    "Xdivy": lambda x: tf.math.xdivy(x, x * 2),
    "Xlog1py": lambda x: tf.math.xlog1py(x, x - 1),
    "Xlogy": lambda x: tf.math.xlogy(x, x),
}
INTEGER_OPS = {
    "FloorDiv": lambda x: x // 2,
    "FloorMod": lambda x: x % -4,
    "Greater": lambda x: x + 2**30 > LARGE[::-1],
    "Less": lambda x: x + 2**30 < LARGE[::-1],
    "Maximum": lambda x: tf.maximum(x + 2**30, LARGE[::-1]),
    "Mod": lambda x: tf.raw_ops.Mod(x=x, y=4),
    "OneHot": lambda x: tf.one_hot(x, 3, axis=1),
    "TopK": lambda x: tf.math.top_k(x + 2**30, 2).values,
    "TopKIndices": lambda x: tf.math.top_k(x + 2**30, 2).indices,
}


@pytest.mark.parametrize(("x", "ops"), [(X, FLOAT_OPS), (SMALL, INTEGER_OPS)], ids=["float", "int"])
def test_supplied_ops(x, ops, backend):
    @tf.function(input_signature=[tf.TensorSpec((None, 3), x.dtype)], autograph=False)
    def function(x):
        return {name: op(x) for name, op in ops.items()}

    results = mlc.compile(function, backend).run({"x": x})
    assert list(results) == list(ops)
    for name, want in function(x).items():
        rtol = {tf.float32: 1e-5, tf.float64: 1e-12}.get(want.dtype, 0)
        np.testing.assert_allclose(results[name], want.numpy(), rtol, err_msg=name, strict=True)


def test_a_loop_that_writes_backwards_is_refused():
    function = tf.function(lambda x: scaled_rows(x, 1, -1), autograph=False)
    with pytest.raises(mlc.MlcError, match="does not write in order"):
        mlc.load(function, input_shapes={"x": X.shape})


def test_a_loop_may_end_before_its_sequence_or_on_data(backend):
    def total(x, go):
        return tf.while_loop(go, lambda i, s: (i + 2, s + x[i]), (1, x[0]), maximum_iterations=3)

    @tf.function(input_signature=[tf.TensorSpec((8, 3))], autograph=False)
    def function(x):
        return *total(x, lambda i, s: i < 4), *total(x, lambda i, s: s[0] < 2)

    x = np.arange(24, dtype=np.float32).reshape(8, 3)
    results = mlc.compile(function, backend).run({"x": x})
    for got, want in zip(results.values(), function(x), strict=True):
        np.testing.assert_array_equal(got, want.numpy(), strict=True)


def test_captures_are_constants_and_unused_inputs_stay():
    scale, shift = tf.constant(2.0), tf.Variable(1.0)
    function = tf.function(
        lambda x, unused: (x * scale, x + shift), jit_compile=True, autograph=False
    )
    model = mlc.compile(function.get_concrete_function(tf.TensorSpec((2, 3)), tf.TensorSpec(())))
    results = model.run({"x": X, "unused": np.float32(0)})
    assert list(results) == ["output_0", "output_1"]
    np.testing.assert_array_equal(list(results.values()), [X * 2, X + 1])


def test_without_a_signature_the_first_run_gives_the_shapes():
    model = mlc.compile(tf.function(lambda a, b: {"y": a - b}, autograph=False))
    np.testing.assert_array_equal(model.run({"b": X[0], "a": X})["y"], X - X[0])


def test_the_process_is_left_as_it_was(capfd):
    class Noisy(tf.Module):
        @tf.function(autograph=False)
        def __call__(self, x):
            os.write(2, b"not TensorFlow's\n")
            return tf.cast(x, tf.float64) @ np.eye(3) + np.ones(3)

    before = list(logging.root.handlers), logging.getLogger("tensorflow").level
    mlc.load(Noisy().__call__, input_shapes={"x": X.shape})
    assert capfd.readouterr() == ("", "not TensorFlow's\n")
    assert (logging.root.handlers, logging.getLogger("tensorflow").level) == before
    assert tf.executing_eagerly()
