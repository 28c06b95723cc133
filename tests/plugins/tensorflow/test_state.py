"""Random numbers, variables, lookup tables and strings."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import mlc
from support.tensorflow_cases import assert_same, v1

IDS = np.array([[7, -3, 2**40], [0, 8, 7]], np.int64)
LOGITS = np.log(np.float32([[0.25, 0.75]]))
# How to draw `n` numbers, and their mean and deviation.
DRAWS = {
    "uniform": (lambda n, **seed: tf.random.uniform([n], 1, 3, **seed), 2, 3**-0.5),
    "halves": (lambda n, **seed: tf.random.uniform([n], dtype=tf.half, **seed) // 1, 0, 0),
    "normal": (lambda n, **seed: tf.random.normal([n], 1, 2, **seed), 1, 2),
    "integers": (lambda n, **seed: tf.random.uniform([n], -1, 1, tf.int32, **seed), -0.5, 0.5),
    "shuffle": (lambda n, **seed: tf.random.shuffle(tf.range(n) % 2, **seed), 0.5, 0.5),
    "categorical": (lambda n, **seed: tf.random.categorical(LOGITS, n, **seed), 0.75, 0.1875**0.5),
}


def traced(function, *specs):
    return tf.function(function, specs, autograph=False)


@pytest.mark.parametrize("name", DRAWS)
def test_random_numbers(name):
    tf.random.set_seed(None)  # a global seed would seed every op
    draw, mean, deviation = DRAWS[name]
    function = traced(lambda n: (draw(n), draw(n), draw(n, seed=1)), tf.TensorSpec((), tf.int32))
    model = mlc.compile(function, "numpy")
    (a, b, seeded), (c, _, again) = (model.run({"n": np.int32(20_000)}).values() for _ in "12")
    assert (a.dtype, a.shape) == ((want := function(20_000)[0].numpy()).dtype, want.shape)
    np.testing.assert_allclose([seeded.mean(), seeded.std()], [mean, deviation], 0.05)
    np.testing.assert_array_equal(seeded, again)
    assert not deviation or ((a != b).any() and (a != c).any())


def test_each_step_of_a_loop_draws_anew(backend):
    noisy = traced(
        lambda x: tf.map_fn(lambda row: row + tf.random.normal([2], seed=1), x),
        tf.TensorSpec((9, 2)),
    )
    (y,) = mlc.compile(noisy, backend).run({"x": np.zeros((9, 2), np.float32)}).values()
    assert len(np.unique(y, axis=0)) == 9


def check(module, function, x, tmp_path):
    """As a live function, and as a SavedModel."""
    function = traced(function, tf.TensorSpec([None] * x.ndim, x.dtype, "x"))
    tf.saved_model.save(module, str(tmp_path), function)
    for source, backend in ((function, "numpy"), (tmp_path, "native")):
        results = mlc.compile(source, backend).run({"x": x})
        for got, want in zip(results.values(), tf.nest.flatten(function(x)), strict=True):
            assert_same(got, want.numpy())


def test_variables_are_read_in_place_and_in_loops(tmp_path):
    module = tf.Module()
    module.w = w = tf.Variable(np.arange(8, dtype=np.float32).reshape(4, 2))

    def function(x):
        rows = tf.map_fn(w.sparse_read, x, fn_output_signature=w.dtype)
        return rows, w.gather_nd(x[:, :1]), tf.raw_ops.VariableShape(input=w.handle)

    check(module, function, IDS % 4, tmp_path)


def static_table(values):
    return tf.lookup.StaticHashTable(
        tf.lookup.KeyValueTensorInitializer([2**40, -3, 7], values), -1
    )


@pytest.mark.parametrize("values", [[1, 2, 3], [0.5, -np.inf, 3.0]])
def test_lookup_tables(values, tmp_path):
    module = tf.Module()
    module.fixed = static_table(values)
    module.filled = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, 0)
    module.filled.insert(IDS[1, :2], IDS[0, 1:])
    check(
        module,
        lambda x: (module.fixed[x], module.filled.lookup(x), module.fixed.size()),
        IDS,
        tmp_path,
    )


def test_a_table_in_a_graph_def():
    with tf.Graph().as_default() as graph:
        tf.identity(
            static_table(tf.range(3) * 2).lookup(v1.placeholder(tf.int64, (2, 3), "x")), "y"
        )
    results = mlc.compile(graph.as_graph_def()).run({"x": IDS})
    assert {name: y.tolist() for name, y in results.items()} == {"y:0": [[4, 2, 0], [-1, -1, 4]]}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("is_adapted", [False, True])
def test_keras_integer_lookup(is_adapted, tmp_path):
    layer = keras.layers.IntegerLookup(vocabulary=None if is_adapted else [8, 7])
    layer.adapt(IDS[1]) if is_adapted else None
    model = keras.Sequential([keras.Input((3,), dtype="int64", name="x"), layer])
    model.save(tmp_path / "model.keras")
    model.export(tmp_path / "saved", verbose=False)
    for source in (model, tmp_path / "model.keras", tmp_path / "saved"):
        assert_same(*mlc.compile(source, "numpy").run({"x": IDS}).values(), model(IDS).numpy())


def test_a_vocabulary_file_is_never_opened(tmp_path):
    layer = keras.layers.IntegerLookup(vocabulary=[7])
    keras.Sequential([keras.Input((3,), dtype="int64"), layer]).save(tmp_path, zipped=False)
    config = tmp_path / "config.json"
    config.write_text(config.read_text().replace('"vocabulary": [7]', '"vocabulary": "words.txt"'))
    with pytest.raises(mlc.MlcError, match="could run code"):
        mlc.load(tmp_path)


def test_strings_name_the_tensors_to_cut_at(tmp_path):
    def function(text):
        ids = tf.strings.to_hash_bucket_fast(tf.strings.lower(text), 9, name="ids")
        return tf.strings.as_string(tf.multiply(ids, 2, name="doubled"))

    tf.saved_model.save(
        tf.Module(), str(tmp_path), traced(function, tf.TensorSpec([None], tf.string))
    )
    ids, doubled = (f"PartitionedCall/PartitionedCall/{name}:0" for name in ("ids", "doubled"))
    with pytest.raises(mlc.MlcError, match=f"(?s)needs strings.*at '{ids}'.*at '{doubled}'"):
        mlc.load(tmp_path)
    model = mlc.compile(tmp_path, input_shapes={ids: (3,)}, outputs=[doubled])
    assert_same(model.run({ids: IDS[0]})[doubled], IDS[0] * 2)
