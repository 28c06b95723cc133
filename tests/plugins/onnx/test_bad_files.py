"""A bad file gets an MlcError that names the cause."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto

import mlc
from support.onnx_kit import floats, model_of

ADD = "(float[3] x) => (float[3] y) { y = Add(x, w) }"


def saved(folder, dims=(3,), **where):
    model = model_of(ADD)
    w = model.graph.initializer.add(name="w", dims=dims, data_type=TensorProto.FLOAT)
    w.data_location = TensorProto.EXTERNAL
    for key, value in where.items():
        w.external_data.add(key=key, value=str(value))
    folder.mkdir(exist_ok=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def test_external_data_is_read_and_read_again_when_it_changes(tmp_path):
    path = saved(tmp_path, location="sub/data", offset=8, length=12)
    (tmp_path / "sub").mkdir()
    for seed in (0, 1):
        floats(6, seed=seed).tofile(tmp_path / "sub/data")
        y = mlc.compile(path).run({"x": np.zeros(3, np.float32)})["y"]
        np.testing.assert_array_equal(y, floats(6, seed=seed)[2:5])


@pytest.mark.parametrize("location", ["../other", "sub/../../other", "link", "{tmp_path}/other"])
def test_external_data_stays_in_the_folder(tmp_path, location):
    floats(3).tofile(tmp_path / "other")
    path = saved(tmp_path / "home", location=location.format(tmp_path=tmp_path))
    (path.parent / "link").symlink_to(tmp_path / "other")
    with pytest.raises(mlc.MlcError, match="outside the model's folder"):
        mlc.load(path)


def test_a_linked_model_may_have_linked_data(tmp_path):
    real = saved(tmp_path / "blobs", location="data")
    floats(3).tofile(real.parent / "0123")
    (tmp_path / "view").mkdir()
    (tmp_path / "view/model.onnx").symlink_to(real)
    (tmp_path / "view/data").symlink_to(real.parent / "0123")
    w = mlc.load(tmp_path / "view/model.onnx").nodes[0].inputs[1]
    np.testing.assert_array_equal(w.const, floats(3))


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"location": "absent"}, "'absent' is missing.*copy it to"),
        ({"location": "data", "offset": 4}, "truncated"),
        ({"location": "data", "offset": -4}, "truncated"),
        ({"location": "data", "length": 8}, "said to be 8 bytes"),
        ({"location": "data", "dims": [2**40]}, "truncated"),
    ],
)
def test_bad_external_data(tmp_path, where, message):
    floats(3).tofile(tmp_path / "data")
    with pytest.raises(mlc.MlcError, match=message):
        mlc.load(saved(tmp_path, **where))


def test_a_model_in_memory_reads_no_file(tmp_path, monkeypatch):
    floats(3).tofile(tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(mlc.MlcError, match="give mlc the model's path"):
        mlc.load(onnx.load(saved(tmp_path, location="data"), load_external_data=False))


@pytest.mark.parametrize("data", [{"raw_data": bytes(12)}, {"float_data": [1, 2, 3]}])
@pytest.mark.parametrize("dims", [[4], [-3], [2**31, 2**31]])
def test_a_tensor_must_hold_what_its_shape_says(data, dims):
    model = model_of(ADD)
    model.graph.initializer.add(name="w", dims=dims, data_type=TensorProto.FLOAT, **data)
    with pytest.raises(mlc.MlcError, match="tensor 'w'"):
        mlc.load(model)


def test_a_file_cut_anywhere_is_refused(tmp_path):
    model = model_of(ADD, w=floats(3))
    del model.opset_import[1]
    whole = model.SerializeToString()
    for length in range(len(whole)):
        (tmp_path / "model.onnx").write_bytes(whole[:length])
        with pytest.raises(mlc.MlcError, match=r"model\.onnx"):
            mlc.load(tmp_path / "model.onnx")


def test_the_suffix_does_not_matter(tmp_path):
    (tmp_path / "MODEL.PB").write_bytes(model_of(ADD, w=floats(3)).SerializeToString())
    assert [node.op.name for node in mlc.load(tmp_path / "MODEL.PB")] == ["add"]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Add(x, later)", "'later' is read, but never defined"),
        ("y = Add(x, later) later = Neg(y)", "'y' depends on itself"),
        ("y = Neg(x) y = Abs(x)", "defined twice"),
        ("y = Add(x)", "cannot take 1 inputs"),
        ("y = Relu<alpha = 1.0>(x)", "no attribute 'alpha'"),
        ("y = Softmax<axis = 1.5>(x)", "must be INT"),
        ("y = Softmax<axis = 4>(x)", "out of range"),
        ("y = Add(x, at)", "differ in dtype"),
        ("y = Conv<strides = [0, 1]>(x, x)", "must be positive"),
        ("y = Conv<group = 2>(x, x)", "does not fit"),
        ("y = Conv<kernel_shape = [2, 2]>(x, x)", "kernel_shape"),
        ("y = Gather(x, at)", "out of"),
        ("y = GatherElements(x, grid)", "out of"),
        ("y = ScatterElements(x, grid, x)", "out of"),
        ("y = ScatterND(x, at, x)", "ScatterND_0"),
        ("y = ReverseSequence(x, at)", "one length"),
        ("y = Expand(x, huge)", "limit"),
        ("y = Tile(x, huge)", "limit"),
        ("y = Resize(x, , , huge)", "Resize_0"),
        ("y = AveragePool<kernel_shape = [1, 1], pads = [0, 0, 0, 99999999999]>(x)", "limit"),
        ("y = Cast<to = 8>(x)", "strings"),
    ],
)
def test_a_bad_node(body, message, backend):
    constants = {"at": [9], "grid": np.full((1, 1, 3, 3), 9), "huge": [99999, 99999, 3, 3]}
    model = model_of(f"(float[1, 1, 3, 3] x) => (float y) {{ {body} }}", **constants)
    with pytest.raises(mlc.MlcError, match=message):
        mlc.compile(model, backend).run({"x": floats(1, 1, 3, 3)})


@pytest.mark.parametrize(("callee", "message"), [("F{i}", "deep"), ("F{next}", "nodes")])
def test_functions_cannot_expand_without_end(callee, message):
    header = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    body = f"{header} F{{i}} (p) => (q) {{{{ r = local.{callee}(p) q = local.{callee}(r) }}}}"
    functions = " ".join(body.format(i=i, next=i + 1) for i in range(30))
    with pytest.raises(mlc.MlcError, match=message):
        mlc.load(model_of(f"(float[3] x) => (float y) {{ y = local.F0(x) }} {functions}"))


NESTINGS = {
    "loop": "t{i} = Loop(n, go, s{i}) <body = g (int64 i{i}, bool c{i}, float[] r{i}) => "
    "(bool go, float[] t{j}) {{ s{j} = Concat<axis = 0>(x, x) {inner} }}>",
    "if": "t{i} = If(go) <else_branch = g () => (float[] e{i}) {{ e{i} = Neg(x) }}, "
    "then_branch = g () => (float[] t{j}) {{ s{j} = Concat<axis = 0>(x, x) {inner} }}>",
}


@pytest.mark.parametrize("kind", NESTINGS)
def test_deep_subgraphs_do_not_take_exponential_time(kind):
    """If they did, this would not end."""
    inner = "t22 = Abs(s22)"
    for i in reversed(range(22)):
        inner = NESTINGS[kind].format(i=i, j=i + 1, inner=inner)
    model = model_of(f"(float[3] x) => (float[] t0) {{ s0 = Neg(x) {inner} }}", n=1, go=True)
    y = mlc.compile(model, "numpy").run({"x": floats(3)})["t0"]
    np.testing.assert_array_equal(y, np.tile(abs(floats(3)), 2))
