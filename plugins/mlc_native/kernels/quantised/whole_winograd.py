"""3x3 convolutions of bytes by Winograd's method, in 16-bit integers and with no rounding.

The weights' matrix is scaled to whole numbers, so the 32-bit sums give a known multiple of each
result, modulo 2^32. Its odd part has an inverse there, and its power of two is shifted out. That
is exact if the result fits the bits that are left, which the weights can prove.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from mlc_ir import Array, later, typical, varies

from ...codegen.code import I32, I64, Code, Val
from ...codegen.formula import CODE
from ...codegen.kernel import Kernel, generator
from ...planning.schedule import Argument, Schedule, ceil_div, parts, round_up, strided
from ...planning.tensor import Tensor
from ...planning.window import Window
from ..epilogue import Epilogue
from .dots import I16, Dot, at
from .finishing import finish_strip
from .halves import HEIGHT, PAIR_CYCLES, TERMS, multiply_halves
from .strips import LINE, STRIP, Strip

Matrix = tuple[tuple[int, ...], ...]
BYTES_PER_CYCLE = 6  # that one core reads from memory
USUAL_SIDE = 16


@dataclass(frozen=True)
class Scheme:
    """Along one axis, outputs @ (weights @ taps * inputs @ patch) is `factor` times the result."""

    inputs: Matrix
    weights: Matrix
    outputs: Matrix
    factor: int

    @property
    def m(self) -> int:
        return len(self.outputs)

    @property
    def side(self) -> int:
        return len(self.inputs)

    @property
    def shift(self) -> int:
        """The power of two in both axes' factor."""
        return 2 * ((self.factor & -self.factor).bit_length() - 1)


def _matrix(text: str) -> Matrix:
    return tuple(tuple(map(int, row.split())) for row in text.split(","))


# At the points 0, 1, -1 and infinity; then at 2 and -2 as well.
SCHEMES = (
    Scheme(
        _matrix("1 0 -1 0, 0 1 1 0, 0 -1 1 0, 0 -1 0 1"),
        _matrix("2 0 0, 1 1 1, 1 -1 1, 0 0 2"),
        _matrix("1 1 1 0, 0 1 -1 1"),
        2,
    ),
    Scheme(
        _matrix(
            "4 0 -5 0 1 0, 0 -4 -4 1 1 0, 0 4 -4 -1 1 0, 0 -2 -1 2 1 0, 0 2 -1 -2 1 0, 0 4 0 -5 0 1"
        ),
        _matrix("6 0 0, -4 -4 -4, -4 4 -4, 1 2 4, 1 -2 4, 0 0 6"),
        _matrix("1 1 1 1 1 0, 0 1 -1 2 -2 0, 0 1 1 4 4 0, 0 1 -1 8 -8 4"),
        24,
    ),
)


def _times(x: Val, factor: int) -> Val:
    return x if factor == 1 else x * factor


def _combine(matrix: Matrix, values: Sequence[Val]) -> list[Val]:
    """matrix @ values. Terms of one size are summed first, since rows share those sums."""

    def total(terms: list[tuple[int, Val]]) -> tuple[int, Val]:
        """A sum, as a factor and a value."""
        (unit, result), *rest = sorted(terms, key=lambda term: abs(term[0]))
        if any(c % unit for c, _ in rest):
            unit, result = 1, result * unit
        for c, value in rest:
            part = _times(value, abs(c // unit))
            result = result + part if c // unit > 0 else result - part
        return unit, result

    results = []
    for row in matrix:
        terms = [(c, value) for c, value in zip(row, values, strict=True) if c]
        sizes = sorted({abs(c) for c, _ in terms})
        unit, result = total([total([t for t in terms if abs(t[0]) == size]) for size in sizes])
        results.append(_times(result, unit))
    return results


@generator
def transform_inputs(scheme: Scheme, lanes: int, dtype: np.dtype) -> Code:
    """(pixels, zero, channels, to, step): a patch, given as pointers, to a row at each position."""
    k, n = Code("ppipi"), scheme.side
    table, zero, channels, to, step = k.parameters
    centre = CODE["cast"](at(zero, dtype).load(), I16).splat(lanes)
    with k.range(0, channels, lanes, empty=False) as first:
        c = k.min(first, channels - lanes)

        def pixel(y: int, x: int) -> Val:
            pointer = (at(table, I64) + (y * n + x)).load().convert("inttoptr", dtype) + c
            return CODE["cast"](pointer.load(lanes), I16)

        columns = [_combine(scheme.inputs, [pixel(y, x) for y in range(n)]) for x in range(n)]
        target, gains = at(to, I16) + c, [sum(row) for row in scheme.inputs]
        for down, row in zip(gains, zip(*columns, strict=True), strict=True):
            for across, value in zip(gains, _combine(scheme.inputs, row), strict=True):
                target.store(value - centre * (down * across) if down * across else value)
                target += step
    return k


@generator
def transform_sums(scheme: Scheme, lanes: int, width: int) -> Code:
    """(source, step, to): a row of a panel at each position, to m x m rows of a strip."""
    k, n = Code("pip"), scheme.side
    source, step, to = at(k.parameters[0], I32), k.parameters[1], at(k.parameters[2], I32)
    inverse = int(np.uint32(pow(scheme.factor**2 >> scheme.shift, -1, 2**32)).view(I32))
    with k.range(0, width, lanes, empty=False) as c:
        place, rows = source + c, []
        for _ in range(n):
            places = [place := (place + step).opaque() for _ in range(n)]
            rows.append(_combine(scheme.outputs, [each.load(lanes) for each in places]))
        for x, column in enumerate(zip(*rows, strict=True)):
            for y, value in enumerate(_combine(scheme.outputs, column)):
                (to + c + STRIP * (y * scheme.m + x)).store(_times(value, inverse) >> scheme.shift)
    return k


@generator
def position_products(dot: Dot) -> Strip:
    """Each panel is a position, with rows of its own. Those, and their sums, are an odd number."""
    k = Strip(dot)
    inputs, rows = k.a, k.rows | 1
    with k.range(0, k.panels, empty=False) as position:
        k.a = inputs + position * rows * k.a_step
        sums = at(k.c, I32) + position * rows * dot.width + dot.offsets(k)
        panel = k.b + position * k.b_panel
        multiply_halves(k, position, panel, lambda row: sums + row * dot.width, lines=2)
    return k


@generator
def winograd(epilogue: Epilogue, dot: Dot, columns: int, scheme: Scheme) -> Kernel:
    """A task transforms a block of patches. For each panel it multiplies, and transforms back."""
    k, m, n, most = Kernel(), scheme.m, scheme.side, STRIP // dot.width
    row_part, column_part = k.digits("column_parts")
    begin, end = k.share(row_part, k["row_parts"], k["patches"])
    count, rows, weights = end - begin, end - begin | 1, k.pointer("b", I16)
    sums = at(k.scratch, I32)
    products = sums + count * (m * m * STRIP)
    inputs = at(products + rows * (n * n * dot.width), I16)
    table = k.stack(f"[{n * n} x ptr]")

    def locate(patch: Val) -> tuple[Val, Val, Val]:
        """Its image, and the output pixel at its corner."""
        line = patch // k["across"]
        return line // k["down"], line % k["down"] * m, patch % k["across"] * m

    padding = k.pointer("padding", np.dtype(np.uint8))
    with k.range(begin, end, empty=False) as patch:
        image, top, left = locate(patch)
        plane = k.pointer("x", padding.dtype) + image * k["x_image"]
        with k.range(0, n, empty=False) as row, k.range(0, n, empty=False) as column:
            y, x = top + row - k["pad_y"], left + column - k["pad_x"]
            pixel = plane + y * k["x_line"] + x * k["x_pixel"]
            inside = y.within(k["height"]) & x.within(k["width"])
            (table + (row * n + column)).store(k.select(inside, pixel, padding))
        places = (inputs + (patch - begin) * k["a_step"], rows * k["a_step"])
        k.call(k.pointer("transform_inputs"), None, table, padding, k["channels"], *places)

    def multiply(strip: Val, index: Val) -> None:
        b, size = weights + (strip * most + index) * k["b_panel"], k["depth"] * 2
        places = (inputs, b, products, b, b + k["b_panel"])
        steps = (2 * k["a_step"], size * dot.width, 0)
        k.call(k.pointer("products"), None, *places, *steps, count, n * n, k["depth"], b, 0)
        with k.range(0, count, empty=False) as patch:
            source, to = products + (patch - rows) * dot.width, sums + patch * (m * m * STRIP)
            k.call(
                k.pointer("transform_sums"), None, source, rows * dot.width, to + index * dot.width
            )

    strips = k.share(column_part, k["column_parts"], k.const(ceil_div(columns, STRIP)))
    with k.range(*strips, empty=False) as strip:
        panels = k.min(ceil_div(columns, dot.width) - strip * most, most)
        with k.range(0, panels, empty=False) as index:
            multiply(strip, index)
        with k.range(0, count, empty=False) as patch:
            image, top, left = locate(begin + patch)
            with k.range(0, k.min(k["out_height"] - top, m), empty=False) as y:
                row = (image * k["out_height"] + top + y) * k["out_width"] + left
                line, pixels = sums + (patch * m + y) * (m * STRIP), k.min(k["out_width"] - left, m)
                finish_strip(
                    k, epilogue, (dot.lanes, columns), line, (0, row, strip * STRIP), pixels
                )
    return k


def _is_exact(scheme: Scheme, weights: Array, zero: Array) -> bool:
    """Whether the transformed weights fit 16 bits, and any result what the shift leaves of 32."""
    centred = np.subtract(weights, zero, dtype=I16)
    sizes = np.abs(centred)
    largest = 255 * (sizes.sum(0, I64) + np.abs(centred.sum(0, I64))).max() // 2
    gain = int(np.abs(scheme.weights).sum(1).max()) ** 2
    return bool(largest < 2 ** (31 - scheme.shift) and gain * int(sizes.max()) < 2**15)


def _schemes(dot: Dot, window: Window, depth: int, columns: int) -> list[Scheme]:
    """Those that take fewer cycles than the direct method, counting bytes too, best first."""
    out = [max(typical(n), USUAL_SIDE) if varies(n) else int(n) for n in window.out]
    batch, vectors = typical(window.batch), ceil_div(columns, dot.width) * dot.vectors
    quad, pair = (1.2, PAIR_CYCLES) if dot.in_pairs else (0.5, 0.5)  # cycles for a vector of each

    def cycles(scheme: Scheme) -> float:
        patches = batch * ceil_div(out[0], scheme.m) * ceil_div(out[1], scheme.m)
        compute = max(patches, 2) * vectors * (depth + 8) / 2 * pair
        memory = depth * columns * 2 / BYTES_PER_CYCLE
        transforms = patches * (3 + 2.5 * (depth / (2 * dot.lanes) + vectors))
        return scheme.side**2 * (max(compute, memory) + min(compute, memory) / 4 + transforms)

    direct = batch * out[0] * out[1] * vectors * 9 * depth / 4 * quad
    return sorted((scheme for scheme in SCHEMES if cycles(scheme) < direct), key=cycles)


def _transformed(s: Schedule, scheme: Scheme, weights: Array, zero: Array, depth: int) -> Tensor:
    """As [panels, positions, depth / 2, width, 2]."""
    width, columns = Dot.of(s.target).width, weights.shape[1]
    both = np.kron(scheme.weights, scheme.weights).astype(np.float32)
    shape = (ceil_div(columns, width), len(both), depth // 2, width, 2)

    def make() -> Array:
        result, zeros = s.context.cache.empty(shape, I16), np.broadcast_to(zero, columns)
        for panel, first in zip(result, range(0, columns, width), strict=True):
            own, taps = slice(first, first + width), np.zeros((9, depth, width), np.float32)
            part = np.subtract(weights[:, own], zeros[own], dtype=I16)
            taps[:, : len(part) // 9, : part.shape[1]] = part.reshape(9, -1, part.shape[1])
            # A small product for each pair, so that BLAS starts no threads, which would only spin.
            pairs = taps.reshape(9, -1, 2, width).transpose(1, 0, 3, 2).reshape(-1, 9, 2 * width)
            panel.reshape(len(both), -1, 2 * width)[...] = (both @ pairs).swapaxes(0, 1)
        return result

    return Tensor.of(s.context.cache.array(("whole Winograd", shape, weights, zero), make))


def _split(
    threads: int, l2: int, patches: int, strips: int, size: int, weights: int
) -> tuple[int, int]:
    """Into how many parts to cut the patches and the strips. The last two count bytes."""
    threads = min(threads, parts(threads, patches * weights // 50, 1 << 30))
    block = max((l2 // 2 - weights) // size, 2 * HEIGHT) if weights < l2 else max(l2 // size, 24)
    row_parts = ceil_div(patches, block)
    if row_parts >= threads or strips < threads:
        row_parts = min(round_up(row_parts, threads), patches)
    return row_parts, min(ceil_div(threads, row_parts), strips)


def convolve(
    s: Schedule,
    window: Window,
    x: Tensor,
    zeros: Tensor,
    given: tuple[Array, Array],
    bind: Callable[[], tuple[Epilogue, dict[str, Argument]]],
) -> bool:
    """Launch it this way, if that pays and is exact. There is one zero point, a constant."""
    assert zeros.buffer.const is not None
    dot, channels, columns = Dot.of(s.target), x.shape[3], given[0].shape[1]
    is_plain = window.kernel == (3, 3) and window.stride == window.dilation == (1, 1)
    if not is_plain or dot.kind.endswith("dot") or channels < 2 * dot.lanes:
        return False
    exact = (each for each in _schemes(dot, window, channels, columns) if _is_exact(each, *given))
    if not (scheme := next(exact, None)):
        return False
    finish = bind()
    m, positions, depth = scheme.m, scheme.side**2, round_up(channels, TERMS)
    b, step = _transformed(s, scheme, *given, depth), (round_up(2 * depth, LINE) | LINE) // 2
    down, across = (ceil_div(size, m) for size in window.out)
    patches, size = (
        window.batch * down * across,
        m * m * STRIP + positions * (dot.width + step // 2),
    )
    sizes = (patches, ceil_div(columns, STRIP), 4 * size, b.buffer.nbytes)
    row_parts, column_parts = later(_split, s.threads, s.target.l2, *sizes)
    arguments = strided("x", x, "image", "line", "pixel") | strided("b", b, "panel") | finish[1]
    arguments.update(window.arguments(), down=down, across=across, patches=patches, depth=depth)
    arguments.update(channels=channels, a_step=step, row_parts=row_parts, column_parts=column_parts)
    arguments["padding"] = Tensor.of(np.full(channels, zeros.buffer.const.flat[zeros.offset]))
    functions = {
        "transform_inputs": transform_inputs(scheme, 2 * dot.lanes, x.dtype),
        "transform_sums": transform_sums(scheme, dot.lanes, dot.width),
        "products": position_products(dot),
    }
    kernel, scratch = winograd(finish[0], dot, columns, scheme), (patches // row_parts + 2) * size
    method, tasks = f"int16 Winograd F({m}x{m})", row_parts * column_parts
    launch = s.launch(method, kernel, tasks, scratch, arguments, functions)
    s.stream_weights(launch, b, later(operator.lt, row_parts, s.threads))
    return True
