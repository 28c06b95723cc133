"""Generates text with a pretrained decoder, and prints each token as it comes.

It takes a folder with model.onnx, tokenizer.json and config.json, and needs `tokenizers` 1:

    pip install optimum-onnx  # in an environment of its own
    optimum-cli export onnx --model HuggingFaceTB/SmolLM2-135M-Instruct smollm2
    python examples/generate_text.py smollm2 "The three primary colours are"
"""

import argparse
import itertools
import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import mlc


def generate(model: mlc.Model, prompt: list[int]) -> Iterator[int]:
    """The likeliest next token, again and again. The stream keeps the cache of keys and values."""
    stream, names, new, seen = model.stream(), model.inputs, prompt, 0
    while True:
        feed = {
            "input_ids": np.array([new]),
            "attention_mask": np.ones((1, seen + len(new)), np.int64),
            "position_ids": np.arange(seen, seen + len(new))[None],
        }
        logits = stream.run({name: feed[name] for name in feed if name in names})["logits"]
        seen, new = seen + len(new), [int(logits[0, -1].argmax())]
        yield new[0]


def main() -> None:
    from tokenizers import Tokenizer

    parser = argparse.ArgumentParser(description="Generates text with a pretrained decoder.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=100, help="the most to generate")
    arguments = parser.parse_args()
    folder = arguments.folder
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
    ends = np.ravel(json.loads((folder / "config.json").read_bytes())["eos_token_id"])
    tokens = generate(mlc.compile(folder / "model.onnx"), tokenizer.encode(arguments.prompt).ids)

    print(arguments.prompt, end="", flush=True)
    said, shown, times = [], 0, []
    for token in itertools.islice(tokens, arguments.tokens):
        if token in ends:
            break
        said.append(token)
        times.append(time.perf_counter())
        text = tokenizer.decode(said).rstrip("\ufffd")  # a character may take several tokens
        print(text[shown:], end="", flush=True)
        shown = len(text)
    print()
    if len(times) > 2:
        print(f"{1 / np.median(np.diff(times)):.0f} tokens a second", file=sys.stderr)


if __name__ == "__main__":
    main()
