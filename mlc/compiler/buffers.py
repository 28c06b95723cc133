"""Places buffers in one arena, reusing the space of those that are dead."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from ..system.memory import ALIGNMENT


def plan_buffers(lifetimes: Sequence[tuple[int, int, int]]) -> tuple[list[int], int]:
    """Offsets and the arena's size, for buffers given as (bytes, first step, last step).

    A buffer's life must cover every view of it. Taking the lowest gap that fits keeps a run in
    the same few megabytes, which are still in cache.
    """
    born, dead = defaultdict(list), defaultdict(list)
    for index, (_, first, last) in enumerate(lifetimes):
        born[first].append(index)
        dead[last].append(index)
    sizes = [-(-size // ALIGNMENT) * ALIGNMENT for size, _, _ in lifetimes]
    offsets, gaps, top = [0] * len(sizes), [(0, 1 << 62)], 0
    for step in sorted({*born, *dead}):
        for index in sorted(born[step], key=lambda index: -sizes[index]):
            at = next(i for i, (start, end) in enumerate(gaps) if end - start >= sizes[index])
            offsets[index], end = gaps[at]
            gaps[at] = (offsets[index] + sizes[index], end)
            top = max(top, gaps[at][0])
        gaps = _merged([*gaps, *[(offsets[i], offsets[i] + sizes[i]) for i in dead[step]]])
    return offsets, top


def _merged(gaps: list[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for start, end in sorted(gap for gap in gaps if gap[0] < gap[1]):
        if merged and merged[-1][1] == start:
            start = merged.pop()[0]
        merged.append((start, end))
    return merged
