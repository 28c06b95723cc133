"""`verify` compares each format with TensorFlow itself."""

import keras
import pytest
import tensorflow as tf

import mlc
from mlc_tensorflow.ops import table

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    model = keras.Sequential([keras.Input((3,), batch_size=2), keras.layers.Dense(2, "tanh")])
    model.save(folder / "model.keras")
    model.export(folder / "saved", verbose=False)
    with tf.Graph().as_default() as graph:
        tf.tanh(tf.compat.v1.placeholder(tf.float32, (2, 3)))
    return [graph.as_graph_def(), model, folder / "model.keras", folder / "saved"]


@pytest.mark.parametrize("index", range(4))
def test_a_wrong_rule_is_found(sources, index, monkeypatch):
    remarks = mlc.compile(sources[index], "numpy", verify=True).remarks
    assert any(r.kind == "reference" and "of TensorFlow" in str(r) for r in remarks), remarks
    monkeypatch.setitem(table.TABLE, "Tanh", table.TABLE["Sigmoid"])
    with pytest.raises(mlc.CheckFailed, match="TensorFlow"):
        mlc.compile(sources[index], "numpy", verify=True)


def test_messages_are_not_written(tmp_path):
    @tf.function(input_signature=[tf.TensorSpec((2,))], autograph=False)
    def inner(x):
        tf.print(x, output_stream=f"file://{tmp_path}/touched")
        return x + 1

    outer = tf.function(lambda x: inner(x), inner.input_signature, autograph=False)
    assert any("of TensorFlow" in str(r) for r in mlc.compile(outer, verify=True).remarks)
    assert not list(tmp_path.iterdir())
