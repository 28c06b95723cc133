"""The step table of a segment, and its arguments, for the sizes of one call."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mlc_ir import Array, Binder, same, typical, varies

from ..codegen.code import Dtype
from .runner import Row

WORK_BETWEEN_PAUSES = 2e10  # flops and bytes: a tenth of a second or so
Outputs = list[tuple[Sequence[int], Dtype]]


class Binding(NamedTuple):
    table: Array
    words: Array  # every step's arguments
    pauses: list[tuple[int, int]]  # ranges of rows, between which Python can see a Ctrl-C
    step_of_row: Array
    arena: int
    scratch: int  # bytes for each thread
    threads: int
    outputs: Outputs
    numbers: Sequence[int]


class Layout:
    """All its numbers lie in one array, so that a new size only overwrites those that vary."""

    def __init__(
        self,
        rows: Sequence[tuple[int, int, Sequence[tuple[int, int]]]],
        runs: Sequence[tuple[int, int, int]],
        work: Sequence[int],
        arena: int,
        scratch: int,
        threads: int,
        outputs: Outputs,
        errors: Sequence[Sequence[Any]],
    ) -> None:
        """A row is a kernel's slot, its tasks, and words with what a round of a loop adds to each.

        A run is a range of rows, and how often it runs.
        """
        self._runs, self._threads = [run[:2] for run in runs], threads
        self._outputs = [(len(shape), dtype) for shape, dtype in outputs]
        self._errors = [Binder(parts) for parts in errors]
        self._kernels = np.array([row[0] for row in rows], np.int64)
        self._sizes = np.array([len(row[2]) for row in rows], np.int64)
        self._starts = np.cumsum([0, *self._sizes])
        self._steps = np.arange(len(rows))
        self._table = self._table_of(self._steps)
        self._shares = np.array([*map(typical, work)], float) / (typical(sum(work)) or 1)
        pairs = [pair for row in rows for pair in row[2]]
        sections = [
            [word for word, _ in pairs],
            [advance for _, advance in pairs] if any(not same(run[2], 1) for run in runs) else [],
            [row[1] for row in rows],
            [arena, scratch, sum(work), *(run[2] for run in runs)],
            [size for shape, _ in outputs for size in shape],
        ]
        bounds = itertools.accumulate(map(len, sections), initial=0)
        self._sections = [*itertools.starmap(slice, itertools.pairwise(bounds))]
        flat: list[Any] = [number for section in sections for number in section]
        self._numbers = np.array([*map(typical, flat)]).astype(np.int64, casting="safe")
        places = [i for i, n in enumerate(flat) if type(n) is not int and varies(n)]
        distinct = {flat[i].key: flat[i] for i in places}
        picks = {key: index for index, key in enumerate(distinct)}
        self._places = np.array(places, np.int64)
        self._picks = np.array([picks[flat[i].key] for i in places], np.int64)
        self._binder = Binder(distinct.values()) if places else None

    @property
    def is_fixed(self) -> bool:
        return self._binder is None

    def error(self, number: int, numbers: Sequence[int]) -> str:
        return "".join(map(str, self._errors[number](numbers)))

    def bind(self, numbers: Sequence[int]) -> Binding:
        flat = self._numbers
        if self._binder:
            flat = flat.copy()
            flat[self._places] = np.array(self._binder(numbers), np.int64)[self._picks]
        words, advances, tasks, totals, dims = (flat[section] for section in self._sections)
        (arena, scratch, work, *rounds), sizes = totals.tolist(), iter(dims.tolist())
        steps, table = self._steps, self._table
        if advances.size:
            words, steps = self._unrolled(words, advances, rounds)
            tasks, table = tasks[steps], self._table_of(steps)
        table = table.copy()
        table[:, Row.TASKS] = tasks
        table[1:, Row.FIRST_TASK] = tasks[:-1].cumsum()
        cuts = []
        if work > WORK_BETWEEN_PAUSES:
            shares = (self._shares / np.maximum(np.bincount(steps), 1))[steps]
            done = np.cumsum(shares) * work // WORK_BETWEEN_PAUSES
            cuts = (np.flatnonzero(np.diff(done)) + 1).tolist()
        pauses = [*itertools.pairwise([0, *cuts, len(table)])]
        outputs: Outputs = [([*itertools.islice(sizes, n)], dtype) for n, dtype in self._outputs]
        threads = min(self._threads, int(np.maximum.reduce(tasks, initial=1)))
        return Binding(table, words, pauses, steps, arena, scratch, threads, outputs, numbers)

    def _table_of(self, steps: Array) -> Array:
        """Without its tasks."""
        table, sizes = np.zeros((len(steps), len(Row)), np.int64), self._sizes[steps]
        table[:, Row.KERNEL], table[:, Row.ARGUMENTS] = self._kernels[steps], sizes.cumsum() - sizes
        return table

    def _unrolled(self, words: Array, advances: Array, rounds: list[int]) -> tuple[Array, Array]:
        """The words and each row's step, with loops written out round by round."""
        blocks, order = [], []
        for (first, end), count in zip(self._runs, rounds, strict=True):
            own = slice(self._starts[first], self._starts[end])
            blocks.append((words[own] + np.arange(count)[:, None] * advances[own]).ravel())
            order.append(np.tile(np.arange(first, end), count))
        return np.concatenate(blocks), np.concatenate(order)
