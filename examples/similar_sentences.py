"""Compiles a pretrained sentence encoder, and ranks sentences by their likeness to the first.

Needs `huggingface_hub` and `tokenizers` 1. The model, 90 MB, is downloaded on the first run.
"""

import sys
import time

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import mlc

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
SENTENCES = sys.argv[1:] or [
    "How do I make my model run faster?",
    "Ways to speed up neural network inference",
    "A compiler turns a graph into machine code",
    "The cat is asleep on the sofa",
]

tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json")).compile()
encodings = [tokenizer.encode(sentence) for sentence in SENTENCES]  # each padded to 128 tokens
ids = np.array([encoding.ids for encoding in encodings], np.int64)
mask = np.array([encoding.attention_mask for encoding in encodings], np.int64)
feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}

path = hf_hub_download(REPOSITORY, "onnx/model.onnx")
model = mlc.compile(path, input_shapes={name: array.shape for name, array in feed.items()})
model.run(feed)
start = time.perf_counter()
states = model.run(feed)["last_hidden_state"]
print(f"encoded {len(SENTENCES)} sentences in {1e3 * (time.perf_counter() - start):.1f} ms")

vectors = (states * mask[..., None]).sum(1)
vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
for likeness, sentence in sorted(zip(vectors @ vectors[0], SENTENCES, strict=True), reverse=True):
    print(f"{likeness:5.2f}  {sentence}")
