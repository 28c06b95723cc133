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
    "A compiler turns a graph of operators into machine code for the processor that it runs on",
    "The cat is asleep",
]

tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json")).compile()
model = mlc.compile(hf_hub_download(REPOSITORY, "onnx/model.onnx"))


def embed(sentence: str) -> np.ndarray:
    encoding = tokenizer.encode(sentence)
    ids = np.array([encoding.ids[: sum(encoding.attention_mask)]])  # without its padding
    feed = {"input_ids": ids, "attention_mask": 0 * ids + 1, "token_type_ids": 0 * ids}
    vector = model.run(feed)["last_hidden_state"][0].mean(0)
    return vector / np.linalg.norm(vector)


first = embed(SENTENCES[0])  # this compiles the model, once for every length
print("likeness      time")
for sentence in SENTENCES:
    start = time.perf_counter()
    likeness = embed(sentence) @ first
    print(f"{likeness:8.2f}  {1e3 * (time.perf_counter() - start):5.1f} ms  {sentence}")
