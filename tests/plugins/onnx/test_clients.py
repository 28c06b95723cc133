"""Libraries built on ONNX Runtime give the same results with its session swapped for mlc's.

They need large packages and pretrained models, so they run only where MLC_CLIENTS is set.
"""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

pytestmark = pytest.mark.skipif("MLC_CLIENTS" not in os.environ, reason="MLC_CLIENTS is not set")

SWAP = """
import onnxruntime
import mlc_onnx

onnxruntime.InferenceSession = mlc_onnx.InferenceSession
"""
RAPIDOCR = """
from PIL import Image, ImageDraw
from rapidocr import RapidOCR

image = Image.new("RGB", (480, 160), "white")
ImageDraw.Draw(image).text((20, 20), "Compile it,\\nthen run it 42 times", "black", font_size=36)
engine = RapidOCR()
result = list(engine(image).txts)
session = engine.text_rec.session.session
"""
PIPER = """
from huggingface_hub import hf_hub_download
from piper import PiperVoice, SynthesisConfig

name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
voice = PiperVoice.load(*(hf_hub_download("rhasspy/piper-voices", name + s) for s in ("", ".json")))
without_noise = SynthesisConfig(noise_scale=0, noise_w_scale=0)
chunks = voice.synthesize("Hello there. Compile it.", without_noise)
session, result = voice.session, [x for chunk in chunks for x in chunk.audio_float_array.tolist()]
"""
FASTEMBED = """
from fastembed import TextEmbedding
from fastembed.common.model_description import ModelSource, PoolingType

name = "Xenova/all-MiniLM-L6-v2"
TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), dim=384)
model = TextEmbedding(name)
texts = ["A compiler translates programs.", "Short.", "Kernels run on two cores at once."]
session, result = model.model.model, [row.tolist() for row in model.embed(texts, batch_size=2)]
"""


def results(script):
    """With ONNX Runtime's session, and then with mlc's."""
    report = "import json; print(json.dumps([type(session).__module__, result]))"
    for swap, owner in (("", "onnxruntime"), (SWAP, "mlc_onnx")):
        command = [sys.executable, "-c", f"{swap}{script}{report}"]
        printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
        module, result = json.loads(printed.splitlines()[-1])
        assert module.startswith(owner)
        yield result


def test_rapidocr_reads_the_same_text():
    wanted, found = results(RAPIDOCR)
    assert found == wanted and "42" in found[-1]


@pytest.mark.parametrize(
    "script, tolerance", [(PIPER, 1e-3), (FASTEMBED, 1e-5)], ids=["piper", "fastembed"]
)
def test_the_same_numbers(script, tolerance):
    wanted, found = results(script)
    np.testing.assert_allclose(found, wanted, rtol=0, atol=tolerance, strict=True)
