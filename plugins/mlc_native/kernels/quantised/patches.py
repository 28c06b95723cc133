"""Copies the window of each pixel of an image of bytes into one row."""

from __future__ import annotations

from dataclasses import dataclass, replace
from types import SimpleNamespace

from mlc_ir import same

from ...codegen.code import I64, Code, Dtype, Val, Var
from ...codegen.formula import CODE
from ...codegen.kernel import generator
from ...planning.schedule import Argument, Schedule, round_up
from ...planning.tensor import Tensor
from ...planning.window import Window
from ..numbers import table
from .dots import I16, at
from .strips import LINE

# A window is `rows` x `runs` runs of bytes. Steps count bytes.
FIELDS = (
    *("out_height", "out_width", "height", "extent", "image_step", "line_step"),
    *("stride_y", "stride_x", "dilation_y", "dilation_x", "pad_y", "pad_x", "zero_step", "zero"),
)
MAX_UNROLLED = 6  # vectors in a run


@dataclass(frozen=True)
class Patch:
    rows: int
    runs: int
    length: int  # of a run
    piece: int  # bytes that move at once
    dtype: Dtype
    flip: int | None  # what to xor with. None widens to 16 bits, and subtracts the zero point.

    @property
    def stored(self) -> Dtype:
        return I16 if self.flip is None else self.dtype

    @property
    def step(self) -> int:
        """From row to row. There is room for the last piece, and then for the zero point."""
        size = (self.rows * self.runs * self.length + self.piece) * self.stored.itemsize
        return round_up(size, LINE // 2)


@generator
def patches(patch: Patch) -> Code:
    """(fields, to, image, first, count, zeros). A run's last piece overruns it, into the next.

    Where it widens, the one zero point is among the fields instead.
    """
    k, piece = Code("pppii" + "p" * (patch.flip is not None)), patch.piece
    words, first, count = replace(k.parameters[0], dtype=I64), *k.parameters[3:5]
    to, image, *zeros = (at(each, patch.dtype) for each in k.parameters[1:] if each.is_pointer)
    f = SimpleNamespace(**{name: (words + i).load() for i, name in enumerate(FIELDS)})
    reach = round_up(patch.length, piece)

    def put(place: Val, value: Val) -> None:
        if patch.flip is None:
            place.store(CODE["cast"](value, I16) - centre)
        else:
            place.store(value ^ patch.flip if patch.flip else value)

    def copy_inside(source: Val, place: Val) -> None:
        unrolled = reach if reach <= MAX_UNROLLED * piece else piece
        with k.range(0, reach, unrolled, empty=False) as i:
            for more in range(0, unrolled, piece):
                put(place + i + more, (source + i + more).load(piece))

    def copy_across_edge(source: Val, place: Val, low: Val, high: Val) -> None:
        with k.range(0, reach, piece, empty=False) as i:
            put(place + i, zero.splat(piece))
        is_long = high - low >= piece
        with k.when(is_long), k.range(low, high, piece, empty=False) as i:
            put(place + k.min(i, high - piece), (source + k.min(i, high - piece)).load(piece))
        with k.when(~is_long), k.range(low, high) as i:
            put(place + i, (source + i).load())

    def copy_runs(source: Val, start: Val, extent: Val, corner: Val) -> None:
        with k.range(0, pixels, empty=False) as pixel:
            x, place = (
                start + pixel * f.stride_x,
                corner + pixel * (patch.step // patch.stored.itemsize),
            )
            is_inside = x.within(k.max(extent - (reach - 1), 0))
            with k.when(is_inside):
                copy_inside(source + x, place)
            with k.when(~is_inside):
                copy_across_edge(source + x, place, k.max(-x, 0), k.min(extent - x, patch.length))

    done = Var(k.const(0))
    with k.repeat() as leave_if:
        leave_if(done.value >= count)
        line, left = (first + done.value) // f.out_width, (first + done.value) % f.out_width
        pixels, rows = k.min(f.out_width - left, count - done.value), to + done.value * patch.step
        plane = image + line // f.out_height * f.image_step
        zero = f.zero.convert("trunc", patch.dtype)
        zero = (zeros[0] + line // f.out_height * f.zero_step).load() if zeros else zero
        centre = CODE["cast"](zero, I16)
        top = line % f.out_height * f.stride_y - f.pad_y
        with k.range(0, patch.rows, empty=False) as row, k.range(0, patch.runs, empty=False) as run:
            y, start = top + row * f.dilation_y, left * f.stride_x + run * f.dilation_x - f.pad_x
            corner = at(rows, patch.stored) + (row * patch.runs + run) * patch.length
            copy_runs(
                plane + y * f.line_step, start, k.select(y.within(f.height), f.extent, 0), corner
            )
        if patch.flip is not None:
            with k.range(0, pixels, empty=False) as pixel:
                (rows + pixel * patch.step + (patch.step - 1)).store(zero)
        done.value += pixels
    return k


def gathered(
    s: Schedule, window: Window, x: Tensor, zeros: Tensor, flip: int | None
) -> dict[str, Argument]:
    """The arguments for `patches`."""
    depth, most = x.shape[3], s.target.lanes * (2 if flip is None else 4)
    pixel = x.shape[-1] if same(window.size[1], 1) else x.strides[2]
    joined = same(pixel, depth) and window.dilation[1] == 1  # a row of the window is one run
    runs, length = (1, window.kernel[1] * depth) if joined else (window.kernel[1], depth)
    piece = min(1 << (length - 1).bit_length(), most)
    patch = Patch(window.kernel[0], runs, length, max(piece, 4), x.dtype, flip)
    pairs = (window.stride, window.dilation, window.pad)
    fields = [
        *(*window.out, window.size[0], (window.size[1] - 1) * pixel + depth, *x.strides[:2]),
        *(n for down, across in pairs for n in (down, across * pixel)),
        0 if same(zeros.size, 1) else zeros.strides[0],
        0 if (known := zeros.buffer.const) is None else int(known.flat[zeros.offset]),
    ]
    return {"gather": patches(patch), "window": table(s, fields), "a_step": patch.step}
