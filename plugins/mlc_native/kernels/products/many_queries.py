"""Attention for a block of queries, a chunk of keys at a time. Scores never leave L1.

Each query keeps its highest score so far, the sum of its weights and its weighted values. When a
later chunk has a higher score, the last two are scaled down to match.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from itertools import accumulate

import numpy as np

from mlc_ir import later, varies

from ...codegen import vector_math
from ...codegen.code import BOOL, F32, Val, Var, bundle
from ...codegen.kernel import Kernel, generator
from ...planning.schedule import Argument, Schedule, ceil_div, parts, round_up
from ...planning.tensor import Tensor
from ..elementwise import load
from ..transpose import transposed
from .tile import LINE, MANY_COLUMNS, MANY_ROWS, Tile, Tiling

LOWEST = float(np.finfo(F32).min)  # not -inf, which would make NaN of a chunk that is all masked
MASKS = {"mask": F32, "keep": BOOL}
MAX_CHUNK = 512  # keys
AHEAD = 16  # keys
MAX_LIFTED = 2.0 ** (127 - vector_math.LIFT) / (2 * MAX_CHUNK)  # larger values could overflow
MIN_BLOCK, MAX_BLOCK = 48, 384  # queries, which share the packing of a chunk
Reader = Callable[[str], Val]


@dataclass(frozen=True)
class Style:
    steps: tuple[int, ...]  # from key to key, in those of `MASKS` that there are
    nan_as_zero: bool
    hidden_as_zero: bool

    @property
    def masks(self) -> list[str]:
        return [*MASKS][: len(self.steps)]

    def reader(
        self,
        planes: Mapping[str, Val],
        axis: str,
        index: Val,
        key: Val,
        lanes: int,
        inside: Val | None,
    ) -> Reader:
        """Reads the masks at an index along `axis`, from a key on."""

        def read(name: str) -> Val:
            step = self.steps[self.masks.index(name)]
            place = planes[name] + index * key.code[f"{name}_{axis}"] + key * step  # type: ignore[index]
            return load(place, step, lanes, inside)

        return read

    def score(self, product: Val, read: Reader) -> Val:
        if "keep" in self.masks:
            product = product.code.select(read("keep"), product, 0)
        return product + read("mask") if self.masks else product

    def weight(self, power: Val, read: Reader) -> Val:
        return power.code.select(read("keep"), power, 0) if self.hidden_as_zero else power

    def scaled(self, sums: Val, total: Val) -> Val:
        """The result, from weighted values and the sum of their weights."""
        result = sums * (1 / total)
        return sums.code.select(total > 0, result, 0) if self.nan_as_zero else result


def plane_of(k: Kernel, name: str, plane: Val) -> Val:
    """Where a tensor has a plane, by its number."""
    rest, member = plane // k["members"], plane % k["members"]
    batch, head = rest // k["heads"], rest % k["heads"]
    steps = batch * k[f"{name}_batch"] + head * k[f"{name}_head"] + member * k[f"{name}_member"]
    return k.pointer(name, MASKS.get(name, F32)) + steps


@generator
def attend(tile: Tile, style: Style) -> Kernel:
    """An item is a block of queries in one plane. A tile's rows go through softmax as a bundle."""
    k, height, lanes, width = Kernel(), tile.height, tile.lanes, tile.width
    depth, chunk, wide, step = k["depth"], k["chunk"], k["wide"], k["score_step"]
    scores, keys, values = k.scratch, k.scratch + k["keys_at"], k.scratch + k["values_at"]
    queries, states = k.scratch + k["queries_at"], k.scratch + k["states_at"]
    lines, offsets = bundle(scores + step * row for row in range(height)), tile.offsets(k)
    state_step = wide + 2 * lanes  # weighted values, the highest score, the sum of weights

    def pack(start: Val, count: Val) -> Val:
        """Keys become the columns of panels. Tells whether the values have room for a lift."""
        with k.range(0, count, width) as left, k.range(0, width, lanes, empty=False) as column:
            rows = bundle(k.min(left + column + i, count - 1) for i in range(lanes))
            sources = planes["k"] + (start + rows) * k["k_row"]
            with k.range(0, depth, lanes, empty=False) as d:
                k.prefetch(sources + d + AHEAD * k["k_row"])
                square = transposed([*(sources + d).load(lanes, k.first(depth - d, lanes))])
                for i, line in enumerate(square):
                    (keys + left * k["deep"] + (d + i) * width + column).store(line)
        largest = Var(k.const(0, F32, lanes))
        with k.range(0, padded(count)) as key, k.range(0, wide, width, empty=False) as left:
            source = planes["v"] + (start + key) * k["v_row"] + left + offsets
            room = k.select(key < count, k["columns"] - left, 0)
            value = source.load(lanes, k.first(room - offsets, lanes))
            k.prefetch(source + AHEAD * k["v_row"])
            (values + left * chunk + key * width + offsets).store(value)
            largest.value = reduce(k.max, [largest.value, *k.intrinsic("fabs", value)])
        k.scratch.store(k.across(largest.value, k.max))
        return k.scratch.load() < MAX_LIFTED

    def padded(terms: Val) -> Val:
        return (terms + (tile.unrolled - 1)) & -tile.unrolled

    def product(a: Val, a_step: Val, b: Val, terms: Val) -> list[Var]:
        sums, panel = tile.zeros(k), (b, k.const(width))
        tile.accumulate(sums, (a, a_step), panel, padded(terms), panel)
        return sums

    def weigh(rows: Val, start: Val, count: Val, own: Val) -> Val:
        """Turn a chunk's scores into weights. Gives the factor for what came before."""
        peaks = Var(before := (own + wide).load(lanes))

        def masked(i: Val, inside: Val | None) -> None:
            read = style.reader(planes, "row", rows, start + i, lanes, inside)
            score = style.score((lines + i).load(lanes), read)
            score = k.select(inside, score, -math.inf) if inside else score
            if inside or style.masks:
                (lines + i).store(score)
            peaks.value = k.max(peaks.value, score)  # a NaN gets through by way of its own exp

        k.vectors(count, lanes, True, masked)
        peak = k.across(peaks.value, k.max)
        factor = vector_math.exp(before - peak)
        totals = Var(bundle([k.const(0, F32, lanes)] * height))
        for exp, is_taken in ((vector_math.lifted_exp, is_lifted), (vector_math.exp, ~is_lifted)):
            with k.when(is_taken), k.range(0, count, lanes, empty=False) as i:
                powers = exp((lines + i).load(lanes) - peak)
                read = style.reader(
                    planes, "row", rows, start + i, lanes, k.first(count - i, lanes)
                )
                (lines + i).store(style.weight(powers, read))
                totals.value += powers
        total = k.fma((own + wide + lanes).load(lanes), factor, totals.value * lowering)
        (own + wide).store(peak)
        (own + wide + lanes).store(total)
        return factor

    with k.range(*k.share(k.task, k["tasks"], k["items"])) as item:
        names = ["q", "k", "v", "out", *style.masks]
        planes = {name: plane_of(k, name, item // k["blocks"]) for name in names}
        first, last = (n * height for n in k.share(item % k["blocks"], k["blocks"], k["tiles"]))
        with k.range(first, last) as row:
            source = planes["q"] + k.min(row, k["queries"] - 1) * k["q_row"]
            with k.range(0, depth, lanes, empty=False) as d:
                value = (source + d).load(lanes, k.first(depth - d, lanes))
                (queries + (row - first) * k["deep"] + d).store(value)
            own = states + (row - first) * state_step
            with k.range(0, state_step, lanes, empty=False) as i:
                (own + i).store(k.select(i.eq(wide), k.const(LOWEST, F32, lanes), 0))
        with k.range(0, k["keys"], chunk, empty=False) as start:
            count = k.min(k["keys"] - start, chunk)
            is_lifted = pack(start, count)
            lowering = k.select(is_lifted, k.const(2.0**-vector_math.LIFT, F32), 1)
            with k.range(first, last, height) as top:
                block = queries + (top - first) * k["deep"]
                with k.range(0, count, width, empty=False) as left:
                    sums = product(block, k["deep"], keys + left * k["deep"], depth)
                    for line, total in zip(lines, sums, strict=True):
                        (line + left + offsets).store(total.value * k.real("scale"))
                rows = bundle(k.min(top + row, k["queries"] - 1) for row in range(height))
                own = bundle(states + (top - first + row) * state_step for row in range(height))
                factors = weigh(rows, start, count, own)
                with k.range(0, wide, width, empty=False) as left:
                    sums = product(scores, step, values + left * chunk, count)
                    for state, total, factor in zip(own, sums, factors, strict=True):
                        place = state + left + offsets
                        place.store(k.fma(place.load(lanes), factor, total.value * lowering))
        with k.range(first, k.min(last, k["queries"])) as row:
            own, out = states + (row - first) * state_step, planes["out"] + row * k["out_row"]
            whole = k.across((own + wide + lanes).load(lanes), operator.add)

            def store(i: Val, mask: Val | None) -> None:
                (out + i).store(style.scaled((own + i).load(lanes), whole), mask)

            k.vectors(k["columns"], lanes, True, store)
    return k


def _split(threads: int, planes: int, tiles: int, height: int, cycles: float) -> tuple[int, int]:
    """The blocks of a plane, and the tasks."""
    blocks, most = ceil_div(tiles * height, MAX_BLOCK), max(tiles * height // MIN_BLOCK, 1)
    wanted = min(parts(threads, cycles, planes * tiles), threads)
    options = range(blocks, min(max(most, ceil_div(wanted, planes), blocks), tiles) + 1)
    blocks = min(options, key=lambda n: ceil_div(planes * n, wanted) * (tiles * height / n + 8))
    return blocks, parts(threads, cycles, planes * blocks)


def launch(
    s: Schedule, tensors: Mapping[str, Tensor], style: Style, arguments: dict[str, Argument]
) -> None:
    (*outer, queries, columns), (keys, depth) = tensors["out"].shape, tensors["k"].shape[-2:]
    tiling = Tiling.of(MANY_ROWS, MANY_COLUMNS if varies(columns) else columns, s.target)
    height = tiling.height if varies(queries) else min(tiling.height, int(queries))
    planes, tiles, width = math.prod(outer), ceil_div(queries, height), tiling.width
    deep, wide = round_up(depth, s.target.lanes), round_up(columns, width)
    # A chunk's keys and values take half of L2 at most.
    most = later(max, later(min, s.target.l2 // 8 // (deep + wide), MAX_CHUNK), 1)
    chunk = round_up(ceil_div(keys, ceil_div(keys, most)), width)
    cycles = planes * tiles * height * (keys + 8) * (deep + wide + 40) / (2 * s.target.lanes)
    blocks, tasks = later(_split, s.threads, planes, tiles, height, cycles)
    block, step = ceil_div(tiles, blocks) * height, round_up(chunk, LINE) | LINE
    sizes = {"keys_at": height * step, "values_at": chunk * deep, "queries_at": chunk * wide}
    sizes |= {"states_at": block * deep, "end": block * (wide + 2 * s.target.lanes)}
    places = dict(zip(sizes, accumulate(sizes.values()), strict=True))
    arguments.update(deep=deep, wide=wide, chunk=chunk, score_step=step)
    arguments.update(items=planes * blocks, blocks=blocks, tiles=tiles)
    kernel = attend(replace(tiling, height=height).tile(packed_depth=4), style)
    s.launch("attention", kernel, tasks, places["end"], arguments, places)
