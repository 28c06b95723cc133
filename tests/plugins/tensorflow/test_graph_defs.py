import re
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import mlc

v1 = tf.compat.v1
X = np.arange(6, dtype=np.float32).reshape(2, 3)


def graph_def(build, shape=(None, 3)):
    with tf.Graph().as_default() as graph:
        build(v1.placeholder(tf.float32, shape, name="x"))
    return graph.as_graph_def()


def layers(x):
    return tf.identity(tf.multiply(x, 2.0, name="doubled") + 1, name="out")


def run_mlc(*arguments, prelude=""):
    code = f"import sys; {prelude}\nfrom mlc.cli import main; main()"
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


ENCODINGS = {
    "binary": lambda proto: proto.SerializeToString(),
    "text": lambda proto: f"# a comment\n{proto}".encode(),
    "bom and crlf": lambda proto: str(proto).replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda proto: str(proto).encode("utf-16"),
}


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_told_by_content(tmp_path, encoding):
    (path := tmp_path / "MODEL.ONNX").write_bytes(ENCODINGS[encoding](graph_def(layers)))
    results = mlc.compile(path).run({"x": X})
    assert list(results) == ["out:0"]
    np.testing.assert_array_equal(results["out:0"], X * 2 + 1)


@pytest.mark.parametrize("encoding", ["binary", "text"])
def test_truncated(tmp_path, encoding):
    data = ENCODINGS[encoding](graph_def(layers))
    (path := tmp_path / "model.pb").write_bytes(data[:40])
    with pytest.raises(mlc.MlcError, match="truncated"):
        mlc.load(path)


@pytest.mark.parametrize(("op", "attr"), [("Const", "value"), ("Mul", "T")])
def test_a_malformed_node_is_an_error(op, attr):
    proto = graph_def(layers)
    del next(node for node in proto.node if node.op == op).attr[attr]
    with pytest.raises(mlc.MlcError, match=op):
        mlc.load(proto)


def test_a_damaged_file_gives_a_message(tmp_path):
    data = graph_def(lambda x: tf.scan(tf.add, layers(x)[::2])).SerializeToString()
    rng, messages = np.random.default_rng(0), []
    for at in rng.integers(8, len(data), 60):
        (path := tmp_path / "model.pb").write_bytes(
            data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]
        )
        try:
            mlc.load(path)
        except mlc.MlcError as error:
            messages.append(str(error))
    assert messages
    assert not [text for text in messages if re.search(r"(Value|Key|Index)Error", text)]


def test_unknown_rank_comes_from_the_shapes_or_the_first_run():
    proto = graph_def(lambda x: tf.matmul(x, x, transpose_b=True, name="out"), shape=None)
    with pytest.raises(mlc.ShapesNeeded, match="x:0"):
        mlc.load(proto)
    for model in (mlc.compile(proto), mlc.compile(proto, input_shapes={"x": (5, 3)})):
        for x in (X, X.T):
            np.testing.assert_array_equal(model.run({"x": x})["out:0"], x @ x.T)


def test_a_graph_is_cut_at_the_given_tensors():
    proto = graph_def(lambda x: tf.math.bessel_i0(layers(tf.math.lgamma(x, name="start"))))
    model = mlc.compile(proto, input_shapes={"start": (2, 3)}, outputs=["doubled"])
    np.testing.assert_array_equal(model.run({"start": X})["doubled"], X * 2)


def test_names_mean_tensorflows_tensors():
    weights = np.random.default_rng(0).random((3, 3, 3, 3), np.float32)
    x = np.random.default_rng(1).random((1, 4, 4, 3), np.float32)

    def build(x):
        y = tf.nn.bias_add(tf.nn.conv2d(x, weights, 1, "SAME", name="conv"), [1.0] * 3, name="bias")
        return y, tf.nn.relu(y := tf.nn.max_pool2d(y, 2, 2, "SAME", name="pool")), y

    graph = mlc.load(proto := graph_def(build, x.shape))
    assert {source for node in graph for source in node.sources} <= {n.name for n in proto.node}
    assert "conv/filter:0" not in {value.name for value in graph.values()}
    got = mlc.compile(graph, outputs=["bias:0", "pool:0"]).run({"x": x})
    for result, want in zip(got.values(), build(x)[::2], strict=True):
        np.testing.assert_allclose(result, want, rtol=1e-5)


def test_nested_loops_convert_every_time():
    def build(x):
        def outer(i, x):
            return i + 1, v1.while_loop(lambda j, x: j < i, lambda j, x: (j + 1, x * 2), (0, x))[1]

        tf.identity(v1.while_loop(lambda i, x: i < 3, outer, (0, x))[1], name="out")

    v1.disable_control_flow_v2()
    try:
        proto = graph_def(build)
    finally:
        v1.enable_control_flow_v2()
    for _ in range(5):
        np.testing.assert_array_equal(
            mlc.compile(proto, outputs=["out"]).run({"x": X})["out"], X * 8
        )


def test_unsupported_ops_are_listed_with_their_nodes():
    proto = graph_def(lambda x: tf.linalg.inv(tf.math.lgamma(x, name="a"), name="b"))
    with pytest.raises(mlc.MlcError, match=r"(?s)Lgamma.* a\b.*MatrixInverse.* b\b"):
        mlc.compile(proto)


def test_a_graph_that_is_not_frozen():
    proto = graph_def(lambda x: x * v1.get_variable("w", ()))
    with pytest.raises(mlc.MlcError, match="'w' has no stored value"):
        mlc.load(proto, outputs=["mul"])


OUTSIDE_EFFECTS = {
    "WriteFile": lambda path: tf.io.write_file(path, "text"),
    "ReadFile": tf.io.read_file,
    "PyFuncStateless": lambda path: v1.py_func(np.size, [path], tf.int64, stateful=False),
    "DebugIdentity": lambda path: tf.raw_ops.DebugIdentity(input=1, debug_urls=[f"file://{path}"]),
    "ImmutableConst": lambda path: tf.raw_ops.ImmutableConst(
        dtype=tf.uint8, shape=[1], memory_region_name=path
    ),
}


@pytest.mark.parametrize("op", OUTSIDE_EFFECTS)
@pytest.mark.parametrize("in_function", [False, True])
def test_ops_with_outside_effects_never_run(tmp_path, op, in_function):
    def guarded(x):
        with tf.control_dependencies([OUTSIDE_EFFECTS[op](str(tmp_path / "touched"))]):
            return x + 1

    with pytest.raises(mlc.MlcError, match=f"{op} +node: "):
        mlc.load(graph_def(tf.function(guarded, autograph=False) if in_function else guarded))
    assert not list(tmp_path.iterdir())


def test_the_command_is_quiet_and_its_artifact_needs_no_tensorflow(tmp_path):
    model, artifact, feed, out = (tmp_path / n for n in ("m.pb", "m.mlc", "in.npz", "out.npz"))
    model.write_bytes(graph_def(layers).SerializeToString())
    compiled = run_mlc("compile", model, "-o", artifact)
    assert compiled.returncode == 0, compiled.stderr
    assert not any(noise in compiled.stderr for noise in ("WARNING", ".cc:", "oneDNN"))
    np.savez(feed, x=X)
    hidden = "sys.modules.update(tensorflow=None, keras=None)"
    assert run_mlc("run", artifact, "--inputs", feed, "-o", out, prelude=hidden).returncode == 0
    np.testing.assert_array_equal(np.load(out)["out:0"], X * 2 + 1)
    refused = run_mlc("opt", model, prelude=hidden)
    assert refused.returncode == 1
    assert "pip install 'mlc[tensorflow]'" in refused.stderr


def test_a_plugin_can_define_a_missing_op():
    @mlc.composite(mlc.ELEMENTWISE, onnx="tensorflow.Lgamma")
    def stand_in(op, x):
        return x + 1

    class Plugin:
        @mlc.hookimpl
        def mlc_ops(self):
            return [stand_in]

    model = mlc.compile(graph_def(lambda x: tf.math.lgamma(x, name="out")), plugins=[Plugin()])
    np.testing.assert_array_equal(model.run({"x": X})["out:0"], X + 1)
