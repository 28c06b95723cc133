"""Models as ONNX Runtime's quantiser writes them."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

import mlc
from support.onnx_kit import assert_same, exported, floats, model_of, onnxruntime

NETWORK = """(float[1, 3, 12, 12] x) => (float[1, 5] y, float[1, 5] logits) {
    a = Conv<pads = [1, 1, 1, 1]>(x, w, b)  c = LeakyRelu<alpha = 0.2>(a)  d = Sigmoid(a)
    e = Mul(c, d)  f = Add(e, a)  g = Concat<axis = 1>(f, d)
    h = AveragePool<kernel_shape = [3, 3], strides = [2, 2]>(g)
    i = MaxPool<kernel_shape = [2, 2]>(h)  j = GlobalAveragePool(i)  k = Flatten(j)
    logits = Gemm<transB = 1>(k, v, u)  y = Softmax(logits) }"""


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self.feeds = ({"x": floats(1, 3, 12, 12, seed=seed)} for seed in range(8))

    def get_next(self):
        return next(self.feeds, None)


@pytest.fixture(scope="module", params=["QDQ", "QOperator"])
def quantised(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("quantised")
    weights = {"w": floats(4, 3, 3, 3) / 4, "b": floats(4), "v": floats(5, 8), "u": floats(5)}
    onnx.save(model_of(NETWORK, 17, **weights), folder / "float.onnx")
    quantization.quantize_static(
        folder / "float.onnx",
        folder / "model.onnx",
        Samples(),
        quant_format=quantization.QuantFormat[request.param],
        activation_type=quantization.QuantType.QUInt8,
        per_channel=True,
        reduce_range=True,
    )
    domains = {node.domain for node in onnx.load(folder / "model.onnx").graph.node}
    assert ("com.microsoft" in domains) == (request.param == "QOperator")
    return folder / "model.onnx"


def test_agrees_with_onnxruntime(quantised, backend):
    model = mlc.compile(quantised, backend)
    for feed in Samples().feeds:
        assert_same(model.run(feed), onnxruntime(quantised, feed))


def test_survives_export(quantised, tmp_path):
    feed = {"x": floats(1, 3, 12, 12) * np.float32(0.7)}
    assert_same(onnxruntime(exported(quantised, tmp_path), feed), onnxruntime(quantised, feed))
