"""Requests whose sizes vary, as a service gets them. They run in each engine's own process.

A workload draws requests from the model's sample feed. It yields each with whether it is timed,
and is sent the outputs.
"""

import contextlib
import time

import numpy as np


def perform(workload, seed, run, sample):
    """The last outputs, and the mean time of a request. Every engine gets the same seed."""
    requests, outputs, times = workload(sample, np.random.default_rng(seed)), None, []
    with contextlib.suppress(StopIteration):
        while True:
            feed, is_timed = requests.send(outputs)
            start = time.perf_counter()
            outputs = run(feed)
            times += [time.perf_counter() - start] * is_timed
    results = {name: data for name, data in outputs.items() if not name.startswith("present")}
    return results, float(np.mean(times))


def fixed(sample, rng):
    """The sample itself, for a quarter of a second."""
    yield sample, False  # wakes the threads
    end = time.perf_counter() + 0.25
    while time.perf_counter() < end:
        yield sample, True


def texts(sample, rng):
    """Ten batches of 1 to 4 padded texts, each of 4 to 160 tokens."""
    for batch in rng.permutation([1, 1, 1, 1, 1, 2, 2, 3, 3, 4]):
        lengths = rng.integers(4, 161, (batch, 1))
        mask = np.int64(np.arange(lengths.max()) < lengths)
        feed = {name: np.zeros_like(mask) for name in sample}
        feed["input_ids"] = mask * rng.choice(sample["input_ids"][0], mask.shape)
        yield feed | {"attention_mask": mask}, True


def prompts(sample, rng):
    """Two prompts of 16 to 200 tokens."""
    for length in rng.integers(16, 201, 2):
        yield sample | _tokens(sample, rng, range(length)), True


def tokens(sample, rng):
    """16 single tokens after a prompt of 16 to 400. A stream gives no cache to feed back."""
    length = rng.integers(16, 401)
    outputs = yield sample | _tokens(sample, rng, range(length)), False
    for position in range(length, length + 16):
        feed = _tokens(sample, rng, [position])
        for name in outputs:
            if name.startswith("present"):
                feed["past_key_values" + name.removeprefix("present")] = outputs[name]
        outputs = yield feed, True


def _tokens(sample, rng, positions):
    feed = {
        "input_ids": rng.choice(sample["input_ids"][0], (1, len(positions))),
        "attention_mask": np.ones((1, positions[-1] + 1), np.int64),
    }
    return feed | ({"position_ids": np.int64([positions])} if "position_ids" in sample else {})


def sentences(sample, rng):
    """Two parts of the sample's phonemes, from a third of them to all."""
    phonemes = sample["input"]
    for length in rng.integers(phonemes.size // 3, phonemes.size + 1, 2):
        yield sample | {"input": phonemes[:, :length], "input_lengths": np.int64([length])}, True


def pictures(sample, rng):
    """Two crops, with each side a multiple of 32, from half of the sample's to all."""
    ((name, picture),) = sample.items()
    for _ in range(2):
        height, width = (
            32 * rng.integers(side // 64, side // 32 + 1) for side in picture.shape[2:]
        )
        yield {name: picture[..., :height, :width].copy()}, True
