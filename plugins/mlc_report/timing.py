"""Times a model's kernels, and the machine's limits beside them."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

import numpy as np

import mlc

FEWEST_RUNS, MOST_RUNS = 3, 200
SECONDS = 1.0  # for which a model is timed
# Large enough to reach the arithmetic limit, and to be larger than the caches.
MATRIX, STREAM = (1024, 1024), (1 << 13, 1 << 13)


def time_kernels(
    model: mlc.Model, feed: Mapping[str, Any], seconds: float = SECONDS
) -> tuple[list[float], int]:
    """The median seconds of each step, and the number of runs."""
    model.run(feed)
    end, runs = time.perf_counter() + seconds, list[list[float]]()
    while len(runs) < FEWEST_RUNS or (len(runs) < MOST_RUNS and time.perf_counter() < end):
        runs.append(model.profile(feed))
    medians = np.median(runs, axis=0)
    if np.isnan(medians).any():
        raise mlc.MlcError(f"backend {model.backend} does not time its kernels")
    return medians.tolist(), len(runs)


def measure_roof(threads: int) -> dict[str, float]:
    """The FLOP/s of a large matrix product, and the bytes per second of a large sum."""

    def rate(shape: tuple[int, int], build: Any, work: str) -> float:
        graph, data = mlc.Graph(), np.ones(shape, np.float32)
        x = graph.add_input("x", mlc.Type.of(data))
        graph.set_outputs([build(graph.builder(), x, data)])
        model = mlc.compile(graph, threads=threads)
        times, _ = time_kernels(model, {"x": data}, SECONDS / 4)
        return sum(getattr(step, work) for step in model.plan().steps) / sum(times)

    return {
        "flops": rate(MATRIX, lambda op, x, data: op.matmul(x, data), "flops"),
        "bytes": rate(STREAM, lambda op, x, data: op.reduce_sum(x, axes=(1,)), "bytes"),
    }
