"""Large weights are read around protobuf, and kept on a shelf."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import mlc
from mlc.system import shelf

RNG = np.random.default_rng(0)
WEIGHTS = {
    "odd": RNG.integers(0, 9, 70_001).astype(np.uint8),  # what follows it is not aligned
    "small": RNG.normal(size=5).astype(np.float32),
    "matrix": RNG.normal(size=(300, 200)).astype(np.float32),
    "flags": RNG.random(80_000) < 0.5,
    "nibbles": RNG.integers(0, 16, 200_001).astype(
        helper.tensor_dtype_to_np_dtype(TensorProto.UINT4)
    ),
}


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(shelf, "ALLOWANCE", 0)
    tensors = [numpy_helper.from_array(array, name) for name, array in WEIGHTS.items()]
    outputs = [helper.make_empty_tensor_value_info(name) for name in WEIGHTS]
    model = helper.make_model(helper.make_graph([], "weights", [], outputs, tensors))
    onnx.save(model, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def check(graph):
    for name, array in WEIGHTS.items():
        assert graph.outputs[name].array.flags.aligned
        np.testing.assert_array_equal(graph.outputs[name].array, array, strict=True)


def test_weights_outlast_their_file_and_their_pages(path):
    graph = mlc.load(path)
    path.write_bytes(b"written over")
    shelf.put_back()
    check(graph)


def test_weights_stay_in_memory_where_the_cache_cannot_be_written(path, monkeypatch):
    monkeypatch.setenv("MLC_CACHE_DIR", str(path / "below a file"))
    check(mlc.load(path))


@pytest.mark.parametrize("size", [100, 70_100, 400_000])
def test_a_truncated_file_is_refused(path, size):
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(mlc.MlcError, match="truncated"):
        mlc.load(path)


def test_a_weight_of_the_wrong_size_is_refused(path):
    model = onnx.load(path)
    model.graph.initializer[0].dims[0] += 1
    onnx.save(model, path)
    with pytest.raises(mlc.MlcError, match=r"'odd': it holds 70001 bytes, but .* takes 70002"):
        mlc.load(path)
