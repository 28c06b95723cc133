import json
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import mlc

pytestmark = pytest.mark.filterwarnings("ignore")
X = np.random.default_rng(0).standard_normal((2, 6, 3)).astype(np.float32)
X[0, 4:] = 0


def sequential(*stack):
    keras.utils.set_random_seed(0)
    return keras.Sequential([keras.Input((None, 3), name="x"), *stack])


def assert_matches(source, model, backend="native"):
    compiled = mlc.compile(source, backend)
    (got,) = compiled.run({"x": X}).values()
    np.testing.assert_allclose(got, model(X), rtol=1e-4, atol=1e-5)
    return compiled.plan({"x": X}).steps


@pytest.mark.parametrize("suffix", [".keras", ".h5", ""])
def test_files_under_any_name(tmp_path, suffix):
    model = sequential(layers.Conv1D(4, 3), layers.BatchNormalization(), layers.Dense(2, "gelu"))
    path = tmp_path / f"model{suffix}"
    model.save(path) if suffix else model.export(path, verbose=False)
    assert_matches(path.rename(tmp_path / "MODEL.BIN"), model)


def test_a_model_saved_inside_a_module(tmp_path):
    module = tf.Module()
    module.model = model = sequential(layers.Dense(2))
    serve = tf.function(lambda x: model(x), [tf.TensorSpec(X.shape)], autograph=False)
    tf.saved_model.save(module, str(tmp_path), serve)
    assert_matches(tmp_path, model)


def test_gelu_is_one_op():
    assert "gelu" in [node.op.name for node in mlc.load(sequential(layers.Dense(2, "gelu")))]


@pytest.mark.parametrize("name", ["model.h5", "model.keras"])
def test_keras_2(name):
    folder = Path(__file__).parent / "keras2"
    values = np.load(folder / "values.npz")
    got = mlc.compile(folder / name).run({"x": values["x"]})["y"]
    np.testing.assert_allclose(got, values["y"], rtol=1e-4, atol=1e-6)


RECURRENT = {
    "lstm": lambda: [layers.Bidirectional(layers.LSTM(4, return_sequences=True))],
    "activations": lambda: [layers.LSTM(4, "softsign", "hard_sigmoid", dropout=0.5)],
    "gru": lambda: [layers.GRU(4, return_sequences=True), layers.GRU(5, reset_after=False)],
    "backwards": lambda: [layers.SimpleRNN(4, go_backwards=True)],
    "masked": lambda: [layers.Masking(), layers.LSTM(4, return_sequences=True)],
}


@pytest.mark.parametrize("name", RECURRENT)
def test_recurrent_layers_are_compiled(name):
    graph = mlc.load(model := sequential(*RECURRENT[name]()))
    assert name != "lstm" or "lstm" in [node.op.name for node in graph]
    for backend in ("native", "numpy"):
        steps = assert_matches(graph, model, backend)
        assert not [step.ops for step in steps if step.method == "interpreter"]


@pytest.mark.parametrize("name", RECURRENT)
def test_one_plan_serves_any_number_of_steps(name):
    source = keras.Sequential([keras.Input((None, 3), name="x"), *RECURRENT[name]()])
    model, programs = mlc.compile(source), set()
    for batch, steps in [(2, 5), (1, 9), (3, 2)]:
        x = np.random.default_rng(steps).standard_normal((batch, steps, 3), np.float32)
        np.testing.assert_allclose(*model.run({"x": x}).values(), source(x), atol=1e-5)
        programs.update(each.program for each in model.plan({"x": x})._plan.executables)
    assert len(programs) == 1


def test_names_and_order_are_the_models():
    a, b = keras.Input((3,), name="b"), keras.Input((3,), name="a")
    model = keras.Model([a, b], {"z": a - b, "m": a * b})
    results = mlc.compile(model).run({"b": X[1], "a": X[0]})
    assert list(results) == ["z", "m"]
    np.testing.assert_array_equal(results["z"], X[1] - X[0])


def test_a_subclassed_model_takes_its_shapes_from_the_first_run():
    class Doubler(keras.Model):
        def call(self, x):
            return x * 2

    assert_matches(Doubler(), Doubler())


def test_stateful_layers_are_refused(tmp_path):
    stack = [keras.Input(batch_shape=X.shape), layers.LSTM(2, stateful=True, name="memory")]
    (model := keras.Sequential(stack)).export(tmp_path, verbose=False)
    for source in (model, tmp_path):
        with pytest.raises(mlc.MlcError, match=r"stateful.*memory|memory.*stateful"):
            mlc.load(source)


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_lambda_layers_never_run(tmp_path, suffix):
    touched = tmp_path / "touched"
    layer = layers.Lambda(lambda x, path: (open(path, "w").close(), x)[1], name="custom")
    layer.arguments = {"path": str(touched)}
    sequential(layer).save(path := tmp_path / f"model{suffix}")
    touched.unlink()
    with pytest.raises(mlc.MlcError, match=r"'custom' .* could run code"):
        mlc.load(path)
    assert not touched.exists()


@pytest.mark.parametrize(("text", "cause"), [(None, "is missing"), ("{}", "lacks .*keras_version")])
def test_a_damaged_file(tmp_path, text, cause):
    sequential(layers.Dense(2)).save(tmp_path, zipped=False)
    (tmp_path / "metadata.json").write_text(text) if text else (tmp_path / "metadata.json").unlink()
    with pytest.raises(mlc.MlcError, match=cause):
        mlc.load(tmp_path)


def test_weights_alone(tmp_path):
    sequential(layers.Dense(2)).save_weights(path := tmp_path / "model.weights.h5")
    with pytest.raises(mlc.MlcError, match="no graph"):
        mlc.load(path)


@pytest.mark.parametrize(
    ("module", "name"), [("keras.utils", "get_file"), ("keras", "utils.get_file")]
)
def test_a_file_cannot_name_keras_utilities(tmp_path, module, name):
    sequential(layers.Dense(2)).save(tmp_path, zipped=False)
    config = json.loads((tmp_path / "config.json").read_text())
    function = {"class_name": "function", "module": module, "config": name}
    config["config"]["layers"][1]["config"]["activation"] = function
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(mlc.MlcError, match="could run code"):
        mlc.load(tmp_path)


def test_a_registered_layer(tmp_path):
    @keras.saving.register_keras_serializable("tests")
    class Negated(keras.Layer):
        def call(self, x):
            return -x

    (model := sequential(Negated())).save(tmp_path / "model.keras")
    assert_matches(tmp_path / "model.keras", model)
