import itertools
import runpy

import numpy as np
import onnx
import onnxruntime
import pytest

import mlc
from support.paths import ROOT

HEADS, SHARED, SIZE, WORDS = 4, 2, 16, 60
DECODER = f"""
<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
decoder (int64[b, n] input_ids, int64[b, total] attention_mask,
         float[b, {SHARED}, past, {SIZE}] "past_key_values.0.key",
         float[b, {SHARED}, past, {SIZE}] "past_key_values.0.value")
  => (float[b, n, {WORDS}] logits, float[b, {SHARED}, total, {SIZE}] "present.0.key",
      float[b, {SHARED}, total, {SIZE}] "present.0.value")
  <int64 one = {{1}}, int64[1] across = {{1}}> {{
  seen = ReduceSum(attention_mask, across)
  wide_last = Sub(seen, one)
  last = Cast<to = 6>(wide_last)
  shape = Shape(attention_mask)
  wide_length = Gather(shape, one)
  length = Cast<to = 6>(wide_length)
  x = Gather(table, input_ids)
  qkv = MatMul(x, first)
  y, "present.0.key", "present.0.value" = com.microsoft.GroupQueryAttention
    <num_heads = {HEADS}, kv_num_heads = {SHARED}, do_rotary = 1>
    (qkv, , , "past_key_values.0.key", "past_key_values.0.value", last, length, cos, sin)
  logits = MatMul(y, second)
}}
"""


def decoder():
    rng, model = np.random.default_rng(0), onnx.parser.parse_model(DECODER)
    shapes = {"table": (WORDS, 8), "first": (8, (HEADS + 2 * SHARED) * SIZE)}
    weights = {name: rng.standard_normal(shape) / 2 for name, shape in shapes.items()}
    angles = np.outer(np.arange(200), 0.5 ** np.arange(SIZE // 2))
    weights |= {"second": rng.standard_normal((HEADS * SIZE, WORDS))}
    weights |= {"cos": np.cos(angles), "sin": np.sin(angles)}
    for name, array in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(array), name))
    return model


@pytest.mark.parametrize("prompt", [[3], [5, 1, 40, 7, 7, 22, 9]])
def test_it_gives_the_tokens_of_onnx_runtime(prompt):
    model, expected = decoder(), []
    session = onnxruntime.InferenceSession(model.SerializeToString())
    names = [each.name for each in session.get_inputs()]
    new, cache = prompt, [np.zeros((1, SHARED, 0, SIZE), np.float32)] * 2
    for _ in range(90):
        mask = np.ones((1, len(prompt) + len(expected)), np.int64)
        logits, *cache = session.run(None, dict(zip(names, [[new], mask, *cache], strict=True)))
        expected += (new := [int(logits[0, -1].argmax())])
    generate = runpy.run_path(str(ROOT / "examples/generate_text.py"))["generate"]
    assert [*itertools.islice(generate(mlc.compile(model), prompt), 90)] == expected
    assert len(set(expected)) > 1
