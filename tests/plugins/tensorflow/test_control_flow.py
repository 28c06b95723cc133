"""Branches, loops and lists, as functions (TensorFlow 2) and as Switch and Merge (TensorFlow 1)."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
from tensorflow.python.ops import list_ops

import mlc
from support.tensorflow_cases import check_graph, v1

X = np.random.default_rng(0).standard_normal((5, 3)).astype(np.float32)
FEEDS = [(X, np.array(n, np.int32)) for n in (3, 0, 5)]


@pytest.fixture(params=[1, 2], ids=["switches", "functions"])
def version(request):
    v1.disable_control_flow_v2() if request.param == 1 else None
    yield
    v1.enable_control_flow_v2()


def filled(x, n, place, size=6, **options):
    def body(i, rows):
        return i + 1, rows.write(place(i), x[i] * 2)

    rows = tf.TensorArray(x.dtype, size, **options)
    return tf.while_loop(lambda i, _: i < n, body, (0, rows))[1].stack()


def reads_its_own_list(x, n):
    def body(i, rows):
        return i + 1, rows.write(i + 1, rows.read(i) + x[i])

    rows = tf.TensorArray(x.dtype, 6, clear_after_read=False).write(0, x[0])
    rows = tf.while_loop(lambda i, _: i < n, body, (0, rows))[1]
    return rows.read(n), rows.size(), rows.gather([0, n])


def growing_state(x, n):
    def body(i, rows, sizes):
        return i + 1, tf.concat([rows, rows[-1:] * 2], 0), sizes + tf.shape(rows)[0]

    loose = tf.TensorShape([]), tf.TensorShape([None, 2]), tf.TensorShape([])
    return tf.while_loop(lambda i, *_: i < n, body, (0, tf.ones((1, 2)), 0), loose)


def nested(x, n):
    def body(i, x):
        twice = lambda: tf.while_loop(lambda j, x: j < i, lambda j, x: (j + 1, x * 2), (0, x))[1]  # noqa: E731
        return i + 1, tf.cond(i % 2 > 0, twice, lambda: x + 1)

    return tf.while_loop(lambda i, x: i < n, body, (0, x))


def one_test_again(x, n):
    test = n > 2
    y, z = tf.cond(test, lambda: (tf.cond(test, lambda: -x, lambda: x), 1), lambda: (x * 3, 2))
    return tf.cond(test, lambda: y + 1, lambda: y[:1]), z


def choice(x, n):
    return tf.switch_case(n - 2, [lambda: x, lambda: x * 2, lambda: x + 1])


PROGRAMS = {
    "stops_early": lambda x, n: filled(x, n, lambda i: i, element_shape=[3]),
    "writes_backwards": lambda x, n: filled(x, n, lambda i: 4 - i, element_shape=[3]),
    "item_shape_unknown": lambda x, n: filled(x, n + 1 - n // 5, lambda i: 5 - i),
    "list_grows": lambda x, n: filled(x, n, lambda i: i, 0, dynamic_size=True, element_shape=[3]),
    "scan": lambda x, n: tf.scan(lambda total, row: total * 0.5 + row, x),
    "scan_backwards": lambda x, n: tf.scan(tf.add, x, tf.ones_like(x[0]), reverse=True),
    "map": lambda x, n: tf.map_fn(tf.argmax, x, fn_output_signature=tf.int64),
    "fold": lambda x, n: tf.foldr(tf.subtract, x),
    **{f.__name__: f for f in (reads_its_own_list, growing_state, nested, one_test_again, choice)},
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_agrees_with_tensorflow(name, version):
    check_graph(PROGRAMS[name], *FEEDS, backends=["numpy"])
    check_graph(PROGRAMS[name], *FEEDS, backends=["native"], hide_sizes=False)


@pytest.mark.parametrize("name", ["choice", "nested", "scan"])
def test_functions_that_freezing_lowered(name):
    function = tf.function(PROGRAMS[name], autograph=False)
    frozen = convert_variables_to_constants_v2(
        function.get_concrete_function(*map(tf.constant, FEEDS[0]))
    )
    assert "Merge" in {operation.type for operation in frozen.graph.get_operations()}
    model = mlc.compile(frozen.graph.as_graph_def(), "numpy", outputs=[frozen.outputs[-1].name])
    for x, n in FEEDS:
        feed = {name: {"x:0": x, "n:0": n}[name] for name in model.inputs}
        np.testing.assert_allclose(
            *model.run(feed).values(), tf.nest.flatten(function(x, n))[-1], 1e-6
        )


def test_lists_outside_loops():
    def build(x, n):
        rows = list_ops.tensor_list_from_tensor(x, [3])
        longer = tf.raw_ops.TensorListResize(input_handle=rows, size=n + 3)
        placed = list_ops.tensor_list_scatter(x[:2], [2, 0], input_handle=longer)
        stacked = list_ops.tensor_list_stack(placed, x.dtype, element_shape=[3])
        return stacked, list_ops.tensor_list_length(longer)

    check_graph(build, *FEEDS)


def test_a_map_over_ragged_rows():
    def build(x, n):
        rows = tf.RaggedTensor.from_row_lengths(tf.reshape(x, [-1]), [n, 1, 14 - n])
        groups = tf.RaggedTensor.from_row_lengths(rows, [2, 1])
        totals = tf.map_fn(tf.reduce_sum, rows, fn_output_signature=x.dtype)
        return totals, *(tf.map_fn(lambda row: row * 2, r).to_tensor() for r in (rows, groups))

    check_graph(build, *FEEDS)


def test_a_scan_is_compiled():
    graph = check_graph(PROGRAMS["scan"], FEEDS[0], backends=[])
    steps = mlc.compile(graph).plan({"Placeholder:0": X}).steps
    assert not [step.ops for step in steps if step.method == "interpreter"]


W = np.random.default_rng(1).standard_normal((5, 8)).astype(np.float32)
CELLS = {  # from the gates and the old cell to h and c; only the first two are LSTMs
    "plain": lambda i, f, g, o, c: (o * tf.tanh(c := f * c + i * g), c),
    "gates_in_another_order": lambda i, f, g, o, c: (i * tf.tanh(c := o * c + f * g), c),
    "shows_the_old_cell": lambda i, f, g, o, c: (o * tf.tanh(c), f * c + i * g),
    "subtracts": lambda i, f, g, o, c: (o * tf.tanh(c := f * c - i * g), c),
}


@pytest.mark.parametrize("name", CELLS)
def test_only_an_lstm_is_taken_for_one(name):
    def build(x, n):
        rows = tf.TensorArray(x.dtype, 5, element_shape=[1, 3]).unstack(x[:, None])

        def body(t, h, c):
            i, f, g, o = tf.split(rows.read(t) @ W[:3] + h @ W[3:], 4, 1)
            return t + 1, *CELLS[name](tf.sigmoid(i), tf.sigmoid(f), tf.tanh(g), tf.sigmoid(o), c)

        return tf.while_loop(lambda t, *_: t < n, body, (0, tf.ones((1, 2)), tf.ones((1, 2))))

    graph = check_graph(build, *FEEDS, backends=["numpy"], hide_sizes=False)
    assert ("lstm" in {node.op.name for node in graph}) == (name in list(CELLS)[:2])
