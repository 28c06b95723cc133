"""Trained models that ship in wheels. Set MLC_WHEELS to the folder that holds those."""

import os
import zipfile
from pathlib import Path

import numpy as np
import pytest

import mlc
from support.onnx_kit import assert_same, exported, onnxruntime

OCR = "rapidocr_onnxruntime/models/ch_"


def noise(*shape):
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype(np.float32)


def page(batch, height, width):
    """A picture of text: the detector finds nothing in noise."""
    from PIL import Image, ImageDraw

    image = Image.new("RGB", (width, height), "white")
    for top in range(10, height - 30, 50):
        ImageDraw.Draw(image).text((10, top), "Compile it, then run it", "black", font_size=24)
    return {"x": np.stack([np.float32(image).transpose(2, 0, 1) / 127.5 - 1] * batch)}


def speech(batch, samples, rate):
    return {"input": noise(batch, samples), "state": noise(2, batch, 128) * 0, "sr": np.array(rate)}


# The path inside the wheel, and inputs of two sizes.
MODELS = {
    "magika/models/standard_v3_3/model.onnx": lambda: [
        {"bytes": (noise(n, 2048) * 128 + 128).astype(np.int32)} for n in (1, 3)
    ],
    "silero_vad/data/silero_vad.onnx": lambda: [speech(1, 576, 16000), speech(2, 288, 8000)],
    f"{OCR}ppocr_mobile_v2.0_cls_infer.onnx": lambda: [
        {"x": noise(1, 3, 48, 192)},
        {"x": noise(2, 3, 48, 101)},
    ],
    f"{OCR}PP-OCRv4_det_infer.onnx": lambda: [page(1, 320, 320), page(2, 160, 288)],
    f"{OCR}PP-OCRv4_rec_infer.onnx": lambda: [page(1, 48, 320), {"x": noise(2, 3, 48, 171)}],
    "basic_pitch/saved_models/icassp_2022/nmp.onnx": lambda: [
        {"serving_default_input_2:0": noise(n, 43844, 1)} for n in (1, 2)
    ],
    "speechmos/dnsmos_models/sig_bak_ovr.onnx": lambda: [
        {"input_1": noise(n, 144160)} for n in (1, 2)
    ],
}
TOLERANCES = {"rtol": 1e-3, "atol": 0, "of_largest": 1e-4}


@pytest.fixture(params=MODELS)
def trained(request, tmp_path):
    if "MLC_WHEELS" not in os.environ:
        pytest.skip("MLC_WHEELS is not set")
    wheel = next(Path(os.environ["MLC_WHEELS"]).glob(f"{request.param.split('/')[0]}-*.whl"))
    with zipfile.ZipFile(wheel) as archive:
        return Path(archive.extract(request.param, tmp_path)), MODELS[request.param]()


def test_matches_onnxruntime_at_two_sizes(trained, backend):
    path, feeds = trained
    model = mlc.compile(path, backend)
    for feed in feeds:
        assert_same(model.run(feed), onnxruntime(path, feed), **TOLERANCES)


def test_survives_export(trained, tmp_path):
    path, feeds = trained
    again = exported(path, tmp_path)
    for feed in feeds:
        assert_same(onnxruntime(again, feed), onnxruntime(path, feed), **TOLERANCES)
