"""MediaPipe's custom operators. LiteRT has only one of them; the others have worked examples."""

import struct

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from flatbuffers import flexbuffers

import mlc
from support.tflite_kit import Operator, Subgraph, Tensor, constant, result, serialised

SAME, VALID = 1, 2


@pytest.fixture
def run(tmp_path, backend):
    def run(kind, operands, settings, count=1):
        settings = bytes(flexbuffers.Dumps(settings)) if isinstance(settings, dict) else settings
        tensors = [Tensor(np.array(each, np.float32)) for each in operands]
        graph = Subgraph([Operator(kind, tensors, [result() for _ in range(count)], settings)])
        (path := tmp_path / "model.tflite").write_bytes(serialised(graph))
        return list(mlc.compile(path, backend).run(graph.feed).values())

    return run


@pytest.mark.parametrize(
    ("padding", "window", "size"), [(SAME, 2, 8), (SAME, 4, 8), (SAME, 3, 8), (VALID, 3, 9)]
)
def test_transposed_convolution_with_bias(run, padding, window, size):
    random, settings = np.random.default_rng(0), struct.pack("<3i", padding, 2, 2)
    shapes = (1, 4, 4, 3), (2, window, window, 3), (2,)
    x, w, bias = (random.normal(size=shape).astype(np.float32) for shape in shapes)
    operands, y = [Tensor(x), constant(w), constant(bias)], result(shape=(1, size, size, 2))
    graph = Subgraph([Operator("Convolution2DTransposeBias", operands, [y], settings)])
    engine = Interpreter(model_content=serialised(graph))  # its XNNPACK delegate has the kernel
    engine.allocate_tensors()
    engine.set_tensor(0, x)
    engine.invoke()
    (got,) = run("Convolution2DTransposeBias", [x, w, bias], settings)
    np.testing.assert_allclose(got, engine.get_tensor(3), atol=1e-5, strict=True)


def test_pooling_with_places_and_back(run):
    image = np.reshape([[1, 5, -2, -1], [5, 3, -4, -3], [0, 0, 7, 1], [0, 2, 1, 9]], (1, 4, 4, 1))
    settings = struct.pack("<10i", SAME, 2, 2, 2, 2, *[0] * 5)
    values, places = run("MaxPoolingWithArgmax2D", [image], settings, 2)
    np.testing.assert_array_equal(values.squeeze(), [[5, -1], [2, 9]])
    np.testing.assert_allclose(places.squeeze(), [[1.1, 1.1], [3.1, 3.1]], 1e-6)
    (back,) = run("MaxUnpooling2D", [values, places], settings)
    np.testing.assert_array_equal(back.squeeze(), [[0, 5, 0, -1], [0] * 4, [0] * 4, [0, 2, 0, 9]])


def test_a_crop_around_landmarks(run):
    """The line from landmark 0 to 1 points down, so the crop's x runs along the image's y."""
    landmarks = [[[4, 2, 7], [4, 6, 8], [3, 4, 9], [5, 4, 1]]]
    size = {"output_width": 4, "output_height": 2}
    settings = {"left_rotation_idx": 0, "right_rotation_idx": 1, "target_rotation_radians": 0.0}
    settings |= {"subset_idxs": [0, 1, 2, 3], "scale_x": 2.0, "scale_y": 1.0, **size}
    (matrix,) = run("Landmarks2TransformMatrix", [landmarks], settings)
    wanted = [[0, -1, 0, 5], [2, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]
    np.testing.assert_allclose(matrix, [wanted], atol=1e-5)
    (moved,) = run("TransformLandmarks", [[[[1, 1, 7], [2, 0, 9]]], matrix], b"")
    np.testing.assert_allclose(moved, [[[4, 2, 7], [5, 4, 9]]], atol=1e-5)
    image = np.add.outer(10 * np.arange(7), np.arange(6)).reshape(1, 7, 6, 1)
    (crop,) = run("TransformTensorBilinear", [image, matrix], size)
    np.testing.assert_allclose(crop.squeeze(), [[9, 29, 49, 0], [8, 28, 48, 0]], atol=1e-4)


def test_resampler(run):
    points = [[[[0.5, 0], [1, 0.5]], [[-0.5, 1], [2, 0]]]]
    (got,) = run("Resampler", [np.reshape([1, 2, 3, 4], (1, 2, 2, 1)), points], b"")
    np.testing.assert_allclose(got.squeeze(), [[1.5, 3], [1.5, 0]], atol=1e-6)
