"""Finds the blocks that repeat back to back in a sequence, such as a decoder's layers."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

MAX_PERIOD = 2000
FEWEST_SAVED = 2  # items. A frame around less is no gain


class Repeat(NamedTuple):
    start: int
    period: int
    times: int

    @property
    def stop(self) -> int:
        return self.start + self.period * self.times


def find_repeats(kinds: Sequence[Hashable], reads: Sequence[Sequence[int]]) -> list[Repeat]:
    """Repeats in order. `reads` holds the earlier items that each item reads.

    The copies of a block have the same kinds, wired alike. Two repeats are apart, or one lies
    in the first copy of the other.
    """
    numbers: dict[Hashable, int] = {}
    ids = np.array([numbers.setdefault(kind, len(numbers)) for kind in kinds])
    found: list[Repeat] = []
    pending = [(0, len(kinds))]
    while pending:
        low, high = pending.pop()
        candidates = sorted(_stretches(ids, low, high), key=lambda c: (c[2] - c[1] + c[0], c[2]))
        repeats = (_best_cut(*candidate, reads) for candidate in candidates)
        if best := next((r for r in repeats if r.period * (r.times - 1) >= FEWEST_SAVED), None):
            found.append(best)
            pending += [
                (low, best.start),
                (best.stop, high),
                (best.start, best.start + best.period),
            ]
    return sorted(found, key=lambda each: (each.start, -each.period))


def _stretches(ids: np.ndarray, low: int, high: int) -> Iterator[tuple[int, int, int]]:
    """The start, stop and period of each stretch that holds its period at least twice."""
    for period in range(1, min((high - low) // 2, MAX_PERIOD) + 1):
        same = ids[low : high - period] == ids[low + period : high]
        edges = np.flatnonzero(np.diff(same, prepend=False, append=False)).reshape(-1, 2)
        for first, last in edges[edges[:, 1] - edges[:, 0] >= period].tolist():
            yield low + first, low + last + period, period


def _best_cut(low: int, high: int, period: int, reads: Sequence[Sequence[int]]) -> Repeat:
    """Of the places to start, the one with the most copies, and then the fewest edges in."""

    def wiring(start: int) -> list[list[int]]:
        return [[r - start for r in each if r >= start] for each in reads[start : start + period]]

    def edges_in(start: int) -> int:
        return len({r for i in range(start, start + period) for r in reads[i] if r < start})

    start = min(range(low, low + (high - low) % period + 1), key=edges_in)
    copies = range(start, high - period + 1, period)
    alike = max((list(run) for _, run in itertools.groupby(copies, wiring)), key=len)
    return Repeat(alike[0], period, len(alike))
