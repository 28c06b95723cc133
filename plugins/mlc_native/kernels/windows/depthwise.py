"""Depthwise convolution and pooling: a window slides along a row, with channels in the lanes."""

from __future__ import annotations

import math
from collections.abc import Container
from dataclasses import dataclass
from functools import partial

import numpy as np

from mlc import Node, Value
from mlc_ir import later, same, typical, varies

from ...codegen.code import F32, Dtype, Val, Var
from ...codegen.formula import CODE
from ...codegen.kernel import Kernel, generator
from ...planning.schedule import Argument, Launch, Lines, Schedule, ceil_div, round_up, strided
from ...planning.tensor import Tensor
from ...planning.window import Window
from ..elementwise import as_rows, copy
from ..epilogue import Anchored, Epilogue

BLOCK = 96  # the most channels in a block
MAX_WIDTH, MAX_POOL_WIDTH = 256, 64  # of a window, whose columns are unrolled
FILL = {"conv": 0.0, "sum": 0.0, "max": -math.inf}


@dataclass(frozen=True)
class Strip:
    """Some neighbouring outputs of a row, which share the inputs that they load."""

    kind: str
    length: int
    taps: int
    stride: int
    dilation: int
    dilation_y: int
    guarded: frozenset[int] | None  # the input columns that are padding for some strip, if known
    pixel_step: int
    channels: int
    dtype: Dtype

    @property
    def fill(self) -> float:
        return FILL[self.kind] if self.dtype == F32 else np.iinfo(self.dtype).min


@generator
def sliding(strip: Strip, epilogue: Epilogue, lanes: int) -> Kernel:
    """A task is some rows. The last strip of a row overlaps the one before it, if it must."""
    k, padded = Kernel(), round_up(strip.channels, lanes)
    readers: dict[int, list[tuple[int, int]]] = {}
    for out, tap in np.ndindex(strip.length, strip.taps):
        readers.setdefault(out * strip.stride + tap * strip.dilation, []).append((out, tap))

    def compute(guarded: Container[int], is_short: bool, offset: Val, mask: Val | None) -> None:
        c = (first_channel + offset).opaque()
        sums = [Var(k.const(strip.fill, strip.dtype, lanes)) for _ in range(strip.length)]
        with k.range(first_tap, last_tap) as tap_row:
            row = corner + c + tap_row * k["tap_step"]
            if strip.kind == "conv":
                taps = k.pointer("weights") + c + tap_row * (strip.taps * padded)
                weights = [(taps + tap * padded).load(lanes) for tap in range(strip.taps)]
            for column in sorted(readers):
                place = row + column * strip.pixel_step
                if column in guarded:
                    place = k.select((x + column).within(k["width"]), place, k.pointer("fill"))
                value = place.load(lanes, mask)
                for out, tap in readers[column]:
                    if strip.kind == "conv":
                        sums[out].value = k.fma(value, weights[tap], sums[out].value)
                    else:
                        combine = CODE["maximum" if strip.kind == "max" else "add"]
                        sums[out].value = combine(sums[out].value, value)
        if not is_short:
            epilogue.write_rows(k, [total.value for total in sums], 0, first, c, mask)
        # Outputs past the end of a short row go to its last place, before that gets its own.
        for out, total in [*enumerate(sums)][::-1] if is_short else ():
            epilogue.write(k, total.value, 0, first + k.min(k["out_width"] - 1, out), c, mask)

    channel_part, row_part, strip_part = k.digits("row_parts", "strip_parts")
    begin, end = (k["first_line"] + n for n in k.share(row_part, k["row_parts"], k["lines"]))
    first_strip, last_strip = k.share(strip_part, k["strip_parts"], k["strips"])
    last_channel = k.min((channel_part + 1) * k["chunk"], strip.channels)
    with (
        k.range(channel_part * k["chunk"], last_channel, k["block_channels"]) as first_channel,
        k.range(first_strip, last_strip, k["block_strips"]) as block,
        k.range(begin, end) as line,
    ):
        top, apart = line % k["out_height"] * k["stride_y"] - k["pad_y"], strip.dilation_y
        first_tap = ((k.max(-top, 0) + apart - 1) // apart).opaque()
        last_tap = k.min((k["height"] - top + apart - 1) // apart, k["rows"])
        plane = (
            k.pointer("x", strip.dtype) + line // k["out_height"] * k["x_image"] + top * k["x_line"]
        )
        count = k.min(last_channel - first_channel, k["block_channels"])
        with k.range(block, k.min(block + k["block_strips"], last_strip), empty=False) as index:
            left = k.max(k.min(index * strip.length, k["out_width"] - strip.length), 0)
            x = (left * strip.stride - k["pad_x"]).opaque()
            corner = (plane + x * strip.pixel_step).opaque()
            first = (line * k["out_width"] + left).opaque()
            if strip.guarded is not None:
                k.vectors(count, lanes, epilogue.ragged, partial(compute, strip.guarded, False))
            else:
                is_inside = (x >= 0) & (x + max(readers) < k["width"])
                with k.when(is_inside):
                    k.vectors(count, lanes, epilogue.ragged, partial(compute, (), False))
                with k.when(~is_inside):
                    k.vectors(count, lanes, epilogue.ragged, partial(compute, readers, True))
    return k


def fits(window: Window) -> bool:
    return window.kernel[1] <= MAX_WIDTH


def _strip(s: Schedule, kind: str, window: Window, x: Tensor) -> Strip:
    taps, stride, dilation, out = (
        p[1] for p in (window.kernel, window.stride, window.dilation, window.out)
    )
    longest = min(8, max(s.target.registers - taps - 3, 4), max(128 // taps, 4))
    rest = (taps, stride, dilation, window.dilation[0])
    if varies((out, window.size[1], window.pad[1])):
        return Strip(kind, longest, *rest, None, x.strides[2], x.shape[3], x.dtype)
    length = min(
        range(1, min(longest, out) + 1), key=lambda n: ceil_div(out, n) * (max(n, 6) + 1 + n / 8)
    )
    lefts = np.minimum(np.arange(0, out, length), out - length) * stride - window.pad[1]
    columns = {n * stride + tap * dilation for n, tap in np.ndindex(length, taps)}
    guarded = {c for c in columns if lefts[0] + c < 0 or lefts[-1] + c >= window.size[1]}
    return Strip(kind, length, *rest, frozenset(guarded), x.strides[2], x.shape[3], x.dtype)


def _blocks(strip: Strip, lanes: int) -> dict[str, Argument]:
    """For a band, which is in L2: go down narrow blocks, which find most of a window in L1."""
    channels = round_up(ceil_div(strip.channels, ceil_div(strip.channels, BLOCK)), lanes)
    return {"block_channels": channels, "block_strips": max(BLOCK // channels, 1)}


def _in_whole_vectors(s: Schedule, weights: Value, lanes: int) -> Tensor:
    """Whatever lies in the extra channels stays in its own lanes, and is never stored."""
    *taps, channels = weights.shape
    if weights.const is not None:
        return Tensor.of(np.pad(weights.const, [*[(0, 0)] * len(taps), (0, -channels % lanes)]))
    padded = Tensor.new(F32, (*taps, round_up(channels, lanes)))
    copy(s, s.tensor(weights), padded.sliced(-1, 0, channels))
    return padded


def _lanes(s: Schedule, x: Tensor) -> int:
    """More, of bytes."""
    return max(math.gcd(x.shape[3], 4 * s.target.lanes // x.dtype.itemsize), s.target.lanes)


def slide(s: Schedule, region: Anchored, window: Window, x: Tensor, weights: Value | None) -> None:
    shape, lanes = (1, window.pixels, x.shape[3]), _lanes(s, x)
    finish = region.bind(s, lambda tensor: tensor.reshaped(shape), lanes, True)
    taps = _in_whole_vectors(s, weights, lanes) if weights else None
    launch(s, region.anchor.attrs.get("kind", "conv"), window, x, taps, *finish)


def launch(
    s: Schedule,
    kind: str,
    window: Window,
    x: Tensor,
    weights: Tensor | None,
    epilogue: Epilogue,
    finish: dict[str, Argument],
) -> Launch:
    strip, channels, lanes = _strip(s, kind, window, x), x.shape[3], _lanes(s, x)
    lines, strips = window.batch * window.out[0], ceil_div(window.out[1], strip.length)
    work = math.prod(window.kernel) + epilogue.formula.cost + 4
    cycles = window.pixels * ceil_div(channels, lanes) * work / 2
    parts, chunk = s.parts(cycles, lines * strips), channels
    if typical(parts) > 1 and x.buffer in s.by_columns:
        parts, chunk = 1, round_up(ceil_div(channels, s.threads), lanes)
        s.by_columns.update(tensor.buffer for tensor in epilogue.results(finish))
    row_parts = later(min, parts, lines)
    arguments = strided("x", x, "image", "line") | window.arguments() | finish
    arguments.update(rows=window.kernel[0], stride_y=window.stride[0], lines=lines, first_line=0)
    arguments.update(block_channels=chunk, block_strips=strips, chunk=chunk, strips=strips)
    arguments.update(row_parts=row_parts, strip_parts=parts // row_parts)
    arguments["tap_step"] = window.dilation[0] * x.strides[1]
    arguments["fill"] = Tensor.of(np.full(lanes, strip.fill, x.dtype))
    if weights is not None:
        arguments["weights"] = weights
    method = "depthwise convolution" if kind == "conv" else f"{kind} pooling"
    tasks = ceil_div(channels, chunk) * row_parts * (parts // row_parts)
    launched = s.launch(method, sliding(strip, epilogue, lanes), tasks, 0, arguments)

    def select(first: int, last: int) -> tuple[int, dict[str, Argument]]:
        span: dict[str, Argument] = {"first_line": first, "lines": last - first}
        span |= {"row_parts": 1, "strip_parts": 1, "chunk": channels}
        return 1, span | _blocks(strip, lanes)

    launched.lines = Lines(window, x, epilogue.results(finish), cycles, select)
    return launched


def image_of(s: Schedule, node: Node, window: Window) -> Tensor:
    """A node's input as [batch, height, width, channels], with pixels in rising order."""
    x = s.tensor(node.operands[0])
    shape = (window.batch, *window.size, x.shape[-1])
    view = x.rows(shape)
    if view and (same(shape[2], 1) or view.strides[2] >= shape[3]):
        return view
    return as_rows(s, x, shape, force=True)


def can_pool(node: Node) -> bool:
    is_known = node.output.dtype == F32 or node.attrs["kind"] == "max"
    return is_known and node.attrs["kernel"][-1] <= MAX_POOL_WIDTH
