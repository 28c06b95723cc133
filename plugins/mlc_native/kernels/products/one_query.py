"""Attention for one query in each head, as in a decoder's step. It reads the cache once, in place.

An item is a range of keys, for all the heads that share them. A second launch adds up the ranges.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping

from mlc_ir import later, same, varies

from ...codegen import vector_math
from ...codegen.code import F32, Val, Var, bundle
from ...codegen.kernel import Kernel, generator
from ...planning.schedule import Argument, Schedule, ceil_div, parts, round_up
from ...planning.tensor import Tensor
from .many_queries import LOWEST, Style, plane_of
from .tile import LINE

MAX_MEMBERS = 8  # heads that go through their keys together
MIN_RANGE, MAX_RANGE = 16, 32  # keys: the fewest for a thread, and the most in one round


@generator
def attend_range(
    members: int, depth: int, columns: int, lanes: int, room: int, style: Style
) -> Kernel:
    """It leaves each head's weighted values, highest score and sum of weights for the range.

    Scoring prefetches the values, and summing those the next keys. A burst of prefetches would
    stall, so they are spread over the innermost loops.
    """
    k, state = Kernel(), columns + 2 * lanes
    lines = bundle(k.scratch + MAX_RANGE * member for member in range(members))
    vectors = max(n for n in range(1, room // members + 1) if columns // lanes % n == 0)
    zero, share = k.const(0, F32, lanes), ceil_div(lanes, members)

    def score(start: Val, count: Val) -> None:
        with k.range(0, count, lanes, empty=False) as i:
            picks = bundle(start + k.min(i + lane, count - 1) for lane in range(lanes))
            rows = planes["k"] + picks * k["k_row"]
            inside = k.first(count - i, lanes)
            with k.range(0, members, empty=False) as member:
                query, sums = planes["q"] + member * k["q_member"], Var(bundle([zero] * lanes))
                turns = bundle(start + i + member * share + n for n in range(share))
                with k.range(0, depth, lanes, empty=False) as d:
                    k.prefetch(planes["v"] + turns * k["v_row"] + d)
                    sums.value = k.fma((rows + d).load(lanes), (query + d).load(lanes), sums.value)
                read = style.reader(planes, "member", member, start + i, lanes, inside)
                total = style.score(k.lane_sums([*sums.value]) * k.real("scale"), read)
                (k.scratch + member * MAX_RANGE + i).store(k.select(inside, total, -math.inf))

    def weigh(start: Val, count: Val) -> Val:
        peaks = Var(before := (own + columns).load(lanes))
        with k.range(0, count, lanes, empty=False) as i:
            peaks.value = k.max(peaks.value, (lines + i).load(lanes))
        peak = k.across(peaks.value, k.max)
        factor = vector_math.exp(before - peak)
        totals = Var((own + columns + lanes).load(lanes) * factor)
        with k.range(0, count, lanes, empty=False) as i:
            powers = vector_math.exp((lines + i).load(lanes) - peak)
            each, inside = bundle(map(k.const, range(members))), k.first(count - i, lanes)
            read = style.reader(planes, "member", each, start + i, lanes, inside)
            (lines + i).store(style.weight(powers, read))
            totals.value += powers
        (own + columns).store(peak)
        (own + columns + lanes).store(totals.value)
        return factor

    with k.range(*k.share(k.task, k["tasks"], k["items"])) as item:
        plane, part = item // k["ranges"] * members, item % k["ranges"]
        names = ["q", "k", "v", *style.masks]
        planes = {name: plane_of(k, name, plane) for name in names}
        own = bundle(
            k.pointer("states") + ((plane + m) * k["ranges"] + part) * state for m in range(members)
        )
        with k.range(0, state, lanes, empty=False) as i:
            (own + i).store(k.select(i.eq(columns), k.const(LOWEST, F32, lanes), 0))
        first, last = k.share(part, k["ranges"], k["keys"])
        with k.range(first, last, MAX_RANGE) as start:
            count = k.min(last - start, MAX_RANGE)
            score(start, count)
            factors = weigh(start, count)
            with k.range(0, columns, vectors * lanes, empty=False) as left:
                at = bundle(left + lanes * v for v in range(vectors))
                sums = [Var((o + at).load(lanes) * f) for o, f in zip(own, factors, strict=True)]
                with k.range(0, count, empty=False) as key:
                    following = planes["k"] + (start + key + MAX_RANGE) * k["k_row"] + left
                    k.prefetch(bundle(following + n for n in range(0, vectors * lanes, LINE)))
                    row = (planes["v"] + (start + key) * k["v_row"] + at).load(lanes)
                    for total, line in zip(sums, lines, strict=True):
                        total.value = k.fma((line + key).load(), row, total.value)
                for place, total in zip(own, sums, strict=True):
                    (place + at).store(total.value)
    return k


@generator
def join_ranges(columns: int, lanes: int, style: Style) -> Kernel:
    k, state = Kernel(), columns + 2 * lanes
    with k.range(*k.share(k.task, k["tasks"], k["planes"])) as plane:
        size = k["ranges"] * state
        states = k.pointer("states") + plane * size
        peak, total = (Var(k.const(start, F32, lanes)) for start in (LOWEST, 0))
        with k.range(columns, size, state) as at:
            peak.value = k.max(peak.value, (states + at).load(lanes))
        with k.range(columns, size, state) as at:
            factor = vector_math.exp((states + at).load(lanes) - peak.value)
            (states + at).store(factor)
            total.value = k.fma((states + at + lanes).load(lanes), factor, total.value)
        whole, out = k.across(total.value, operator.add), plane_of(k, "out", plane)
        with k.range(0, columns, lanes, empty=False) as i:
            sums = Var(k.const(0, F32, lanes))
            with k.range(0, size, state) as at:
                factor = (states + at + columns).load(lanes)
                sums.value = k.fma((states + at + i).load(lanes), factor, sums.value)
            (out + i).store(style.scaled(sums.value, whole))
    return k


def _split(threads: int, groups: int, keys: int, cycles: float) -> tuple[int, int]:
    """The ranges of keys, and the tasks."""
    wanted = min(parts(threads, cycles, groups * keys), threads)
    ranges = min(wanted // math.gcd(wanted, groups), ceil_div(keys, MIN_RANGE))
    return ranges, parts(threads, cycles, groups * ranges)


def launch(
    s: Schedule, tensors: Mapping[str, Tensor], style: Style, arguments: dict[str, Argument]
) -> None:
    (*outer, _, columns), (keys, depth) = tensors["out"].shape, tensors["k"].shape[-2:]
    planes, lanes, members = math.prod(outer), s.target.lanes, 1
    if not varies(outer[2]) and all(same(tensors[name].strides[2], 0) for name in "kv"):
        members = max(n for n in range(1, MAX_MEMBERS + 1) if outer[2] % n == 0)
    cycles = planes * keys * (depth + columns) * (1 / lanes + 0.5 / members)  # the cache is cold
    ranges, tasks = later(_split, s.threads, planes // members, keys, cycles)
    states = Tensor.new(F32, (planes, ranges, columns + 2 * lanes))
    arguments.update(states=states, ranges=ranges, planes=planes, items=planes // members * ranges)
    room = s.target.registers * 3 // 4
    kernel = attend_range(members, int(depth), int(columns), lanes, room, style)
    s.launch("attention", kernel, tasks, round_up(members * MAX_RANGE, LINE), arguments)
    tasks = s.parts(planes * ranges * columns, planes)
    s.launch("join", join_ranges(int(columns), lanes, style), tasks, 0, arguments)
