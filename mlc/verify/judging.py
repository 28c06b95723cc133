"""Tells a wrong result from one that only rounds differently.

A quantised or chaotic model magnifies rounding far beyond any fixed tolerance. So before a
difference counts, the interpreter runs again with less precision, to see what that alone does.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlc_ir import Array, MlcError, Node, Type, interpret

from .accuracy import errors_without_outliers, may_round, rounding_tolerance
from .trials import Trial

DROPPED_BITS = (3, 5, 6)  # of a float32 or float64, in each of those runs
ROUNDED_BITS = 6  # that a product keeps whose rows are rounded to int8
MARGIN = 3  # times their largest effect is still put down to rounding
STEP_SHARE = 0.1  # of quantised values that another engine may round the other way


@dataclass(frozen=True)
class Verdict:
    error: float  # the largest in any output that is beyond rounding, or else in any
    finding: str = ""  # words for what is beyond rounding
    doubt: str = ""  # words for what passed only because the model magnifies rounding


def judge(trial: Trial, found: Mapping[str, Any], other_engine: bool = False) -> Verdict:
    """Compare the outputs that were found with the trial's."""
    tolerance = rounding_tolerance(trial.graph)
    measured = {n: difference(trial.outputs[n], data, tolerance) for n, data in found.items()}
    beyond = {name: each for name, each in measured.items() if each[1]}
    worst, doubt = max((error for error, _ in measured.values()), default=0.0), ""
    probes = [_coarse(bits) for bits in DROPPED_BITS] + [_stepping()] * 2 * other_engine
    for probe in probes:
        if not beyond:
            break
        for name, noise in _effect(trial, probe).items():
            if name in beyond and beyond[name][0] <= MARGIN * noise:
                how = f"moves it by {noise:.1g} of that" if noise < math.inf else "does as much"
                doubt = f"output {name!r} {beyond.pop(name)[1]}, but rounding alone {how}"
    if not beyond:
        return Verdict(worst, "", doubt)
    name = max(beyond, key=beyond.__getitem__)
    return Verdict(beyond[name][0], f"output {name!r} {beyond[name][1]}")


Probe = Callable[[Node, Array], Array]


def _effect(trial: Trial, probe: Probe) -> dict[str, float]:
    """How far each output moves, if `probe` changes every result."""

    def observe(node: Node, _: list[Any], results: list[Any]) -> None:
        for index, data in enumerate(results):
            if isinstance(data, np.ndarray):
                results[index] = np.asarray(probe(node, data), data.dtype)

    with contextlib.suppress(MlcError), np.errstate(all="ignore"):
        pairs = zip(
            trial.outputs.items(), interpret(trial.graph, trial.inputs, observe), strict=True
        )
        return {name: difference(old, new, 0)[0] for (name, old), new in pairs}
    return {}


def _coarse(dropped: int) -> Probe:
    """Equal values stay equal, and whole numbers stay as they are."""

    def probe(node: Node, data: Array) -> Array:
        if data.dtype.kind != "f":
            return data
        bits = np.finfo(data.dtype).nmant + 1 - (dropped if data.itemsize > 2 else 1)
        bits = ROUNDED_BITS if may_round(node) else bits
        mantissa, exponent = np.frexp(data)
        rounded = np.ldexp(np.rint(np.ldexp(mantissa, bits)), exponent - bits)
        return np.where(data == np.rint(data), data, rounded)

    return probe


def _stepping() -> Probe:
    random = np.random.default_rng(0)

    def probe(node: Node, data: Array) -> Array:
        scaled = any(v.type.dtype == np.float32 for v in node.operands) and node.op.name != "cast"
        if not (scaled and data.dtype.kind in "iu" and data.itemsize <= 2 and data.ndim):
            return data
        chosen = random.random(data.shape) < max(STEP_SHARE, 4 / max(data.size, 1))
        moved = data + chosen * random.choice([-1, 1], data.shape)
        return moved.clip(np.iinfo(data.dtype).min, np.iinfo(data.dtype).max)

    return probe


def difference(expected: Any, found: Any, tolerance: float) -> tuple[float, str]:
    """The relative error and, if that is beyond the tolerance, words for it."""
    if Type.of(expected) != Type.of(found):
        return math.inf, f"is {Type.of(found)} instead of {Type.of(expected)}"
    if isinstance(expected, list):
        if len(expected) != len(found):
            return math.inf, f"has {len(found)} elements instead of {len(expected)}"
        parts = [difference(a, b, tolerance) for a, b in zip(expected, found, strict=True)]
        return max(parts, default=(0.0, ""))
    if expected is None or np.array_equal(expected, found):
        return 0.0, ""
    if expected.dtype.kind == "O":
        return math.inf, "holds other strings"
    gap, error = errors_without_outliers(found, expected)
    if gap == math.inf:
        return math.inf, "differs in where it is NaN or infinite"
    if error <= tolerance and ("float" in expected.dtype.name or expected.dtype.kind == "c"):
        return error, ""
    return error, f"is off by {gap:.3g}, which is {error:.2g} of its largest ordinary element"
