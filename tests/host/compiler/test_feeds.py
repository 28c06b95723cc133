import numpy as np
import pytest

import mlc
from mlc_ir import from_text
from support.deploying import assert_dense, dense, rows


def compiled(text, backend="auto", **options):
    return mlc.compile(from_text(text), backend, **options)


def negate(dtype):
    return compiled(f"graph(%x: {dtype}[n]) {{ %y = neg(%x) return %y }}")


def test_arrays_are_converted_even_after_a_run_of_the_same_shape(backend):
    model, x = mlc.compile(dense(), backend), rows()
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    strided = np.repeat(x, 2, axis=1)[:, ::2]
    for given in (x, x.astype(float), np.asfortranarray(x), strided, unaligned, x.astype(">f4")):
        y = model.run({"x": given})["y"]
        assert y.dtype == np.float32
        assert_dense(y, x)


@pytest.mark.parametrize(
    ("dtype", "given"),
    [("i32", np.array([5, -7])), ("i64", np.uint8([200])), ("f32", [1, 2]), ("i32", [])],
)
def test_lossless_conversions(dtype, given):
    assert negate(dtype).run({"x": given})["y"].tolist() == [-int(item) for item in given]


@pytest.mark.parametrize(
    ("dtype", "given", "message"),
    [
        ("i32", np.array([1, 2**31]), "holds 2147483648"),
        ("i64", np.uint64([2**63]), "does not fit"),
        ("f32", np.array([1e300]), "does not fit"),
        ("i64", np.array([1.5]), "dtype float64, but the model takes int64"),
        ("i64", [1.5], "dtype float64"),
        ("f32", np.array([1]), "dtype int64, but the model takes float32"),
        ("f32", np.array(["1"]), "dtype <U1"),
        ("f32", None, "dtype object"),
        ("f32", [[1], [1, 2]], "not an array"),
        ("f32", np.zeros((1, 2)), r"shape \[1, 2\], but the model takes f32\[n\]"),
    ],
)
def test_bad_data_is_refused(dtype, given, message):
    with pytest.raises(mlc.MlcError, match=f"input 'x'.*{message}"):
        negate(dtype).run({"x": given})


def test_names():
    model = compiled('graph(%"in:0": f32[1]) { %y = neg(%"in:0") return %y }')
    x = np.ones(1, np.float32)
    assert model.run({"in": x}) == model.run({"in:0": x}) == {"y": -1}
    for feed, message in [
        ({"on": x}, "no input named 'on'; its inputs are: 'in:0'"),
        ({"in:0": x, "more": x}, "no input named 'more'"),
        ({"in:0": x, "in": x}, "twice"),
        ({}, "missing input: 'in:0'"),
        ([x], "dict"),
    ]:
        with pytest.raises(mlc.MlcError, match=message):
            model.run(feed)


def test_a_default_holds_until_it_is_fed(backend):
    text = "graph(%x: f32[1], %b: f32[1] = f32[1] [10]) { %y = add(%x, %b) return %y }"
    model, one = compiled(text, backend), np.ones(1, np.float32)
    feeds = [{"x": one}, {"b": one * 2, "x": one}, {"x": one}]
    assert [model.run(feed)["y"] for feed in feeds] == [11, 3, 11]
    assert model.defaults == {"b"}


def test_sequences_and_optionals():
    model = compiled("graph(%s: sequence<f32[*]>, %o: optional<f32[1]>) { return %s, %o }")
    outputs = model.run({"s": [np.ones(1), np.ones(2)]})
    assert outputs["o"] is None
    assert [(a.dtype, a.size) for a in outputs["s"]] == [(np.float32, 1), (np.float32, 2)]
    assert model.run({"s": [], "o": [3.0]}) == {"s": [], "o": 3}
    with pytest.raises(mlc.MlcError, match="list of arrays"):
        model.run({"s": np.ones(2)})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_shapes": {"x": (1, 7)}}, r"shape \[1, 7\]"),
        ({"input_shapes": {"z": (1, 160)}}, "no input named 'z'"),
        ({"input_shapes": {"x": (-1, 160)}}, "input shapes are like"),
        ({"input_shapes": (1, 160)}, "input shapes are like"),
        ({"outputs": ["produce"]}, "did you mean 'product'"),
        ({"threads": 0}, "threads"),
        ({"backend": "gpu"}, "no backend 'gpu'"),
        ({"skip_passes": ["nothing"]}, "no pass"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(mlc.MlcError, match=message):
        mlc.compile(dense(), **options)


def test_an_import_can_wait_for_the_first_run():
    def load(source, context):
        if not context.options.input_shapes:
            raise mlc.ShapesNeeded("the rank of x is unknown")
        dims = ",".join("?" * len(context.options.input_shapes["x"]))
        return from_text(f"graph(%x: f32[{dims}]) {{ %y = neg(%x) return %y }}")

    class Plugin:
        @mlc.hookimpl
        def mlc_importers(self):
            return [mlc.Importer("waiting", lambda source: source is ..., load)]

    model = mlc.compile(..., plugins=[Plugin()])
    with pytest.raises(mlc.MlcError, match="rank of x"):
        model.plan()
    assert model.run({"x": np.ones((1, 1))}) == {"y": -1}
    assert str(model.inputs["x"]) == "f32[?,?]"
