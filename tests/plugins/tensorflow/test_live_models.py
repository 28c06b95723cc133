"""tf.functions."""

import logging
import os

import numpy as np
import tensorflow as tf

import mlc

X = np.array([[-2.5, -1e-6, 0], [0.7, 1.6, 8]], np.float32)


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
