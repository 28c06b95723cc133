import shutil

import numpy as np
import pytest
import tensorflow as tf

import mlc

v1 = tf.compat.v1
X = np.arange(6, dtype=np.float32).reshape(2, 3)
SPEC = tf.TensorSpec((None, 3))


def save(path, **functions):
    module = tf.Module()
    module.w = tf.Variable([1.0, 2.0, 3.0])

    def traced(function):
        return tf.function(lambda x: function(x, module.w), input_signature=[SPEC], autograph=False)

    tf.saved_model.save(module, str(path), {name: traced(f) for name, f in functions.items()})
    return path


def test_signature_keys_are_the_names(tmp_path, backend):
    save(tmp_path, serving_default=lambda x, w: {"sum": x + w, "same": x}, other=lambda x, w: x)
    for source in (tmp_path, tmp_path / "saved_model.pb"):
        results = mlc.compile(source, backend).run({"x": X})
        assert list(results) == ["same", "sum"]
        np.testing.assert_array_equal(list(results.values()), [X, X + np.array([1, 2, 3])])


def test_several_signatures(tmp_path):
    save(tmp_path, add=lambda x, w: {"y": x + w}, scale=lambda x, w: {"y": x * w})
    for wanted in (None, "typo"):
        with pytest.raises(mlc.MlcError, match="--signature from: add, scale"):
            mlc.load(tmp_path, signature=wanted)
    y = mlc.compile(tmp_path, signature="scale").run({"x": X})["y"]
    np.testing.assert_array_equal(y, X * [1, 2, 3])


def test_only_a_signature_that_writes_state_is_refused(tmp_path):
    save(tmp_path, train=lambda x, w: w.assign_add(x[0]) + x, serve=lambda x, w: {"y": x + w})
    with pytest.raises(mlc.MlcError, match="stateful"):
        mlc.load(tmp_path, signature="train")
    assert list(mlc.load(tmp_path, signature="serve").outputs) == ["y"]


def test_missing_weights(tmp_path):
    shutil.rmtree(save(tmp_path, serve=lambda x, w: x + w) / "variables")
    with pytest.raises(mlc.MlcError, match="weights are missing"):
        mlc.load(tmp_path)


def test_version_1_with_an_initialiser_that_never_runs(tmp_path):
    weights, touched = np.arange(12, dtype=np.float32).reshape(3, 4), tmp_path / "touched"
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, (None, 3))
        parts = v1.fixed_size_partitioner(2)
        w = v1.get_variable("w", (3, 4), tf.float32, weights, partitioner=parts, use_resource=False)
        y = tf.matmul(x, w)
        session.run(v1.global_variables_initializer())
        start = tf.io.write_file(str(touched), "text")
        v1.saved_model.simple_save(session, str(tmp_path / "m"), {"in": x}, {"out": y}, start)
    np.testing.assert_array_equal(mlc.compile(tmp_path / "m").run({"in": X})["out"], X @ weights)
    assert not touched.exists()
