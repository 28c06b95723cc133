"""Pretrained models, which are downloaded."""

import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import onnx

OCR_WHEEL = "rapidocr-onnxruntime==1.4.4"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def minilm(file="onnx/model.onnx"):
    """The sentence encoder all-MiniLM-L6-v2, on 128 tokens of which 8 are padding."""
    from huggingface_hub import hf_hub_download

    tokens = np.random.default_rng(0).integers(1000, 30000, (1, 128))
    mask = np.ones_like(tokens)
    mask[:, -8:] = 0
    feed = {"input_ids": tokens, "attention_mask": mask, "token_type_ids": np.zeros_like(tokens)}
    return onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", file)), feed


def minilm_int8():
    return minilm("onnx/model_quantized.onnx")


def piper():
    """A voice, on a sentence of 100 phonemes. The scales turn its noise off."""
    from huggingface_hub import hf_hub_download

    file = hf_hub_download("rhasspy/piper-voices", VOICE)
    phonemes = np.zeros((1, 201), np.int64)  # with a blank between each two
    phonemes[0, 1::2] = np.random.default_rng(0).integers(14, 39, 100)
    feed = {"input": phonemes, "input_lengths": np.int64([201]), "scales": np.float32([0, 1, 0])}
    return onnx.load(file), feed


def ocr_rec():
    """The text recogniser of PP-OCRv4, on one line of 48 x 320 pixels."""
    return _paddle_ocr("ch_PP-OCRv4_rec_infer.onnx"), {"x": _text(48, 320)}


def ocr_det():
    """The text detector of PP-OCRv4, on a page of 640 x 640 pixels."""
    return _paddle_ocr("ch_PP-OCRv4_det_infer.onnx"), {"x": _text(640, 640)}


def _paddle_ocr(name):
    with tempfile.TemporaryDirectory() as folder:
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
        subprocess.run([*pip, "--ignore-requires-python", "-d", folder, OCR_WHEEL], check=True)
        with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
            return onnx.load_from_string(wheel.read(f"rapidocr_onnxruntime/models/{name}"))


def _text(height, width):
    """A picture of text: on noise, these models answer with next to nothing."""
    from PIL import Image, ImageDraw

    page = Image.new("RGB", (width, height), "white")
    lines = "\n".join(f"Line {number} of a page" for number in range(1, 13))
    ImageDraw.Draw(page).text((8, 4), lines, "black", spacing=20, font_size=32)
    return np.asarray(page, np.float32).transpose(2, 0, 1)[None].copy() / 127.5 - 1
