"""Places buffers in one arena, reusing the space of those that are dead."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate

from mlc_ir import later, typical, varies

from ..system.memory import ALIGNMENT

Steps = list[tuple[list[int], list[int]]]  # the buffers that each one makes and frees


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
    steps = [(born[step], dead[step]) for step in sorted({*born, *dead})]
    return _in_slots(sizes, steps) if varies(sizes) else _in_gaps(sizes, steps)


def _in_slots(sizes: list[int], steps: Steps) -> tuple[list[int], int]:
    """For sizes that vary: a slot holds one buffer at a time, and is as large as its largest."""
    slots: list[dict[str, int]] = []
    free: list[int] = []  # the latest to be freed comes first
    slot_of = [0] * len(sizes)

    def waste(slot: int, size: int) -> float:
        room = max(map(typical, slots[slot].values()))
        return 0 if repr(size) in slots[slot] else 1 + abs(room - typical(size))

    for born, dead in steps:
        for index in sorted(born, key=lambda index: -typical(sizes[index])):
            if not free:
                free.append(len(slots))
                slots.append({"": 0})
            slot = slot_of[index] = min(free, key=lambda slot: waste(slot, sizes[index]))
            slots[slot][repr(sizes[index])] = sizes[index]
            free.remove(slot)
        free[:0] = [slot_of[index] for index in dead]
    starts = [*accumulate((later(max, *slot.values()) for slot in slots), initial=0)]
    return [starts[slot] for slot in slot_of], starts[-1]


def _in_gaps(sizes: list[int], steps: Steps) -> tuple[list[int], int]:
    offsets, gaps, top = [0] * len(sizes), [(0, 1 << 62)], 0
    for born, dead in steps:
        for index in sorted(born, key=lambda index: -sizes[index]):
            at = next(i for i, (start, end) in enumerate(gaps) if end - start >= sizes[index])
            offsets[index], end = gaps[at]
            gaps[at] = (offsets[index] + sizes[index], end)
            top = max(top, gaps[at][0])
        gaps = _merged([*gaps, *[(offsets[i], offsets[i] + sizes[i]) for i in dead]])
    return offsets, top


def _merged(gaps: list[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for start, end in sorted(gap for gap in gaps if gap[0] < gap[1]):
        if merged and merged[-1][1] == start:
            start = merged.pop()[0]
        merged.append((start, end))
    return merged
