"""Runs of the interpreter on made-up inputs that are varied, and yet valid for the model."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlc_ir import VIEW, Array, Graph, MlcError, Node, Type, Value, interpret

from ..storage.fingerprints import digest
from .samples import sample

DIVISIONS = ("div", "mod", "fmod")
# Beside views, the ops that leave indices as they are.
MOVES = {"cast", "identity", "flatten", "squeeze", "unsqueeze", "reshape_to", "expand_to"}
MOVES |= {"squeeze_by", "unsqueeze_by", "slice_by"}
DIVISION_BY_ZERO = "a division by zero"
MAX_STEPS = 200_000  # a loop may never end on integers that it was not made for


@dataclass
class Trial:
    graph: Graph
    inputs: list[Any]
    outputs: dict[str, Any]
    flaw: str  # why engines may rightly differ on these inputs

    @property
    def feed(self) -> dict[str, Any]:
        pairs, defaults = zip(self.graph.inputs, self.inputs, strict=True), self.graph.defaults
        return {v.name: data for v, data in pairs if data is not defaults.get(v.name)}


def run_trial(graph: Graph, inputs: list[Any], steps: float = math.inf) -> Trial:
    flaws: list[str] = []

    def observe(node: Node, operands: list[Any], results: list[Any]) -> None:
        nonlocal steps
        if (steps := steps - 1) < 0:
            raise MlcError("a loop does not end")
        if node.op.name in DIVISIONS and operands[1].dtype.kind in "iu" and not operands[1].all():
            flaws.insert(0, DIVISION_BY_ZERO)
        elif not flaws and any(_has_nan(data) for data in results):
            flaws.append("a NaN")

    outputs = dict(zip(graph.outputs, interpret(graph, inputs, observe), strict=True))
    return Trial(graph, inputs, outputs, next(iter(flaws), ""))


def _has_nan(data: Any) -> bool:
    return isinstance(data, np.ndarray) and data.dtype.kind == "f" and bool(np.isnan(data).any())


def _mask(random: Any, shape: Any) -> Array:
    """Ones and then zeros in each row, as for a padded text."""
    size = shape[-1] if shape else 1
    lengths = random.integers((size + 1) // 2, max(size, 2), (*shape[:-1], 1))
    return (np.arange(size) < lengths).reshape(shape)


def _small(random: Any, shape: Any) -> Array:
    return random.integers(1, 10, shape)


def _signed(random: Any, shape: Any) -> Array:
    return _small(random, shape) * random.choice([-1, 1], shape)


def _ones(random: Any, shape: Any) -> Array:
    return np.ones(shape)


# How integers are made, and whether floats are positive. They are tried in this order.
Integers = Callable[[Any, Any], Array]
STYLES = [(_mask, False), (_signed, False), (_small, True), (_ones, False), (_ones, True)]


def made_up_trials(graph: Graph, types: Sequence[Type | None]) -> list[Trial]:
    """Flawless ones first. An input without a type takes its default."""
    pairs = list(zip(graph.inputs, types, strict=True))
    has_integers = any(_is_integer(type) and not _table_size(value) for value, type in pairs)
    sound: list[Trial] = []
    flawed: list[Trial] = []
    errors, seen = [], set()
    for integers, positive in STYLES:
        inputs = [
            _made_up(value, type, seed, integers, positive) if type else graph.defaults[value.name]
            for seed, (value, type) in enumerate(pairs)
        ]
        if (
            key := digest([data for data, type in zip(inputs, types, strict=True) if type])
        ) in seen:
            continue
        seen.add(key)
        try:
            is_risky = has_integers and integers is not _ones
            trial = run_trial(graph, inputs, MAX_STEPS if is_risky else math.inf)
        except MlcError as error:
            errors.append(error)
            continue
        if not trial.flaw:
            sound.append(trial)
        elif not flawed and (integers is _mask or not sound):
            flawed.append(trial)
        if len(sound) > has_integers:
            break
    if not sound and not flawed:
        raise errors[-1]
    return sound + [trial for trial in flawed if trial.flaw != DIVISION_BY_ZERO or not sound]


def _is_integer(type: Type | None) -> bool:
    return bool(type and type.dtype is not None and type.dtype.kind in "iu")


def _made_up(value: Value, type: Type, seed: int, integers: Integers, positive: bool) -> Array:
    data = sample(type, seed)
    random: Any = np.random.default_rng(seed)
    if not _is_integer(type) or integers is _ones:
        is_float = "float" in data.dtype.name
        return np.asarray(abs(data) / 4 + 0.1, data.dtype) if positive and is_float else data
    limits = np.iinfo(data.dtype)
    if size := _table_size(value):
        return random.integers(0, min(size - 1, limits.max), data.shape, data.dtype, True)
    if data.itemsize <= 2 and integers is _mask:  # pixels, sound or quantised values
        return random.integers(limits.min, limits.max, data.shape, data.dtype, True)
    numbers = integers(random, data.shape)
    return np.asarray(numbers if limits.min else abs(numbers)).astype(data.dtype)


def _table_size(value: Value) -> int:
    """The fewest rows of a table that a value indexes, or 0 if there is none."""
    sizes, pending = [], [value]
    while pending:
        for node, index in pending.pop().uses:
            if node and index == 0 and (VIEW in node.op.traits or node.op.name in MOVES):
                pending += node.outputs
            elif node and index == 1 and node.op.name == "gather":
                shape = node.operands[0].type.shape
                sizes.append(shape and shape[node.attrs["axis"]])
    return min((size for size in sizes if isinstance(size, int)), default=0)
