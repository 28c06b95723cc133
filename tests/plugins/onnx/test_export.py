"""Export of what the importer never makes: core primitives, plugins' ops and opaque nodes."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import mlc
from mlc_ir import CORE_OPS, Graph, Type, interpret, to_text
from mlc_onnx import writer
from mlc_onnx.table import BY_OP
from support.onnx_kit import assert_same, exported, floats, model_of, onnxruntime, opt

X = np.float32(floats(2, 6, 5, 4))
X[0, 0, 0] = 0, -0.0, 1e-6, -1e-9
WINDOW = {"strides": (2, 1), "pads": ((1, 0), (0, 1)), "dilations": (1, 2)}
SMALL = floats(1, 12, 4) / 4


def rows(op, x):
    return op.reshape(x, shape=(6, 10, 4))


BUILDS = {
    "activations": lambda op, x: [op.silu(x), op.expm1(x), op.log1p(op.abs(x))],
    "atan2": lambda op, x: [op.atan2(x, op.slice(x, axis=3, step=-1)), op.atan2(x, x * 0)],
    "mod": lambda op, x: op.mod(x, np.float32([0.3, -0.3, 2, -2])),
    "convolve": lambda op, x: op.convolve(x, floats(2, 2, 2, 6), groups=2, **WINDOW),
    "pool": lambda op, x: [op.pool(x, kind=k, kernel=(3, 2), **WINDOW) for k in ("max", "sum")],
    "conv_transpose": lambda op, x: op.conv_transpose(
        x, floats(6, 2, 2, 2), pads=((-1, 0), (1, -2))
    ),
    "resample": lambda op, x: op.resample(x, np.array([[0, 1], [4, 2]]), floats(2, 2), axis=-2),
    "pad": lambda op, x: op.pad(x, pads=((0, 0), (2, 0), (0, 0), (1, 3)), mode="symmetric"),
    "slice": lambda op, x: [op.slice(x, axis=1, start=s, step=-2) for s in (None, -2, -99)],
    "no axes": lambda op, x: [op.reduce_max(x, axes=()), op.squeeze(x, axes=())],
    "layer_norm": lambda op, x: op.layer_norm(x, axis=2),
    "attention": lambda op, x: op.attention(x, op.transpose(x, perm=(0, 1, 3, 2)), x, scale=0.5),
    "batch-major gru": lambda op, x: op.gru(rows(op, x), SMALL, SMALL, layout=1),
    "clipped lstm": lambda op, x: op.lstm(rows(op, x), SMALL, floats(1, 12, 3), cell_clip=0.3),
}


@pytest.mark.parametrize("name", BUILDS)
def test_ops_keep_their_meaning(name, tmp_path):
    graph = Graph()
    results = BUILDS[name](graph.builder(), graph.add_input("x", Type.of(X)))
    graph.set_outputs(results if isinstance(results, list) else [results])
    (tmp_path / "graph.mlcir").write_text(to_text(graph))
    found = onnxruntime(exported(tmp_path / "graph.mlcir", tmp_path), {"x": X})
    assert_same(found, dict(zip(graph.outputs, interpret(graph, [X]), strict=True)), atol=1e-6)


@pytest.mark.parametrize("to", [[np.float32([2, 1.5])], [None, np.array([7, 9])]])
def test_a_channels_last_resize_survives_the_optimiser_of_onnx_runtime(to, tmp_path):
    graph = Graph()
    x, op = graph.add_input("x", mlc.Type(X.dtype, ("n", *X.shape[1:]))), graph.builder()
    y = op.resize(op.transpose(x, perm=(0, 2, 3, 1)), None, *to, axes=(1, -2), mode="linear")
    graph.set_outputs([op.transpose(y, perm=(0, 3, 1, 2))])
    (tmp_path / "graph.mlcir").write_text(to_text(graph))
    (found,) = ort.InferenceSession(exported(tmp_path / "graph.mlcir", tmp_path)).run([], {"x": X})
    np.testing.assert_allclose(found, *interpret(graph, [X]), atol=1e-6)


ONLY_IN_PLANS = ("sizes", "resize_taps", "store")


def test_every_core_op_can_be_written():
    formless = {name for name, op in CORE_OPS.items() if name not in BY_OP and not op.decompose}
    assert formless == {"opaque", *ONLY_IN_PLANS}


def test_unknown_sizes_defaults_and_names_are_kept(tmp_path):
    text = "(float[N, 3] x, float[3] b) => (float[N, 3] y) { inner = Add(x, b) y = Relu(inner) }"
    path = exported(model_of(text, 9, b=floats(3)), tmp_path)
    model = onnx.load(path)
    assert [(each.domain, each.version) for each in model.opset_import] == [("", 22)]
    assert [node.output[0] for node in model.graph.node] == ["inner", "y"]
    x = floats(5, 3)
    assert_same(onnxruntime(path, {"x": x}), {"y": np.maximum(x + floats(3), 0)})


def test_an_opaque_node_is_written_as_it_was_read(tmp_path):
    node = 'local.Odd<a = 1, b = 0.1, c = "text", d = [1, 2], e = float[1] {2}, f: floats = []>'
    model = model_of(f"(float[3] x) => (float[3] y) {{ y = {node}(x) }}")
    assert mlc.load(model).nodes[0].attrs["fields"]["d"] == (1, 2)
    (written,) = onnx.load(exported(model, tmp_path)).graph.node
    before, after = ([*each.attribute] for each in (model.graph.node[0], written))
    assert onnx.numpy_helper.to_array(after.pop(4).t) == onnx.numpy_helper.to_array(before.pop(4).t)
    assert (written.domain, written.op_type, after) == ("local", "Odd", before)


PLUGIN = """
import mlc

@mlc.primitive(infer=lambda x: x.type)
def shuffle(x):
    return x[::-1]

@mlc.rule(lambda op, x: op.relu(x))
def replace(op, x):
    return op.shuffle(x)

@mlc.hookimpl
def mlc_ops():
    return [shuffle]

@mlc.hookimpl
def mlc_passes():
    return [mlc.rewrite_pass("replace", [replace])]
"""


def test_an_op_with_no_form_is_named(tmp_path, capsys):
    (tmp_path / "plugin.py").write_text(PLUGIN)
    onnx.save(model_of("(float[3] x) => (float[3] y) { y = Relu(x) }"), tmp_path / "in.onnx")
    out = tmp_path / "out.onnx"
    assert opt(tmp_path / "in.onnx", "--plugin", tmp_path / "plugin.py", "-o", out) == 1
    assert "'Relu_0': the op shuffle has no ONNX form" in capsys.readouterr().err
    assert not out.exists()


def test_large_weights_go_in_a_file_of_their_own(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "MAX_INLINE_BYTES", 2000)
    text = "(float[2, 30] x) => (float[2, 9] y) { a = MatMul(x, w) y = MatMul(a, v) }"
    model, feed = model_of(text, w=floats(30, 33), v=floats(33, 9)), {"x": floats(2, 30)}
    path = exported(model, tmp_path)
    assert path.stat().st_size < 1000
    assert_same(onnxruntime(path, feed), onnxruntime(model, feed))
    assert_same(mlc.compile(path).run(feed), onnxruntime(model, feed))
