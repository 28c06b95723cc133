"""Elementwise arithmetic: which ops have vector code, and regions of them as hashable formulas."""

from __future__ import annotations

import math
import operator
import re
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mlc import Node, OpKernel, Value

from . import short_floats, vector_math
from .code import BOOL, F32, I32, I64, Code, Dtype, Val, Var

KernelFor = Callable[[Node], OpKernel | None]
DTYPES = {BOOL, *map(np.dtype, ["f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"])}


def _maximum(a: Val, b: Val) -> Val:
    return _keeping_nan(a.code.max, a, b)


def _minimum(a: Val, b: Val) -> Val:
    return _keeping_nan(a.code.min, a, b)


def _keeping_nan(pick: Callable[[Val, Val], Val], a: Val, b: Val) -> Val:
    a, b = (b, a) if _is_number(a) else (a, b)
    if a.dtype.kind != "f" or _is_number(b):
        return pick(a, b)
    return a.code.select(b.ne(b), b, pick(a, b))


def _is_number(x: Val) -> bool:
    """Whether it is a float literal other than NaN."""
    bits = re.search("0x([0-9a-f]{16})", x.refs[0])
    return bits is not None and not math.isnan(struct.unpack(">d", bytes.fromhex(bits[1]))[0])


def _divisor(b: Val) -> Val:
    """1 in place of the divisors that would trap."""
    return b.code.select(b.eq(0) | b.eq(-1) if b.dtype.kind == "i" else b.eq(0), 1, b)


def _div(a: Val, b: Val) -> Val:
    if a.dtype.kind == "f":
        return a / b
    quotient = a.code.select(b.eq(0), 0, a // _divisor(b))
    return a.code.select(b.eq(-1), -a, quotient) if a.dtype.kind == "i" else quotient


def _fmod(a: Val, b: Val) -> Val:
    return a % (b if a.dtype.kind == "f" else _divisor(b))


def _mod(a: Val, b: Val) -> Val:
    k, rest = a.code, _fmod(a, b)
    rest = k.select(rest.ne(0) & ((rest < 0) ^ (b < 0)), rest + b, rest)
    return k.intrinsic("copysign", rest, b) if a.dtype.kind == "f" else rest


def _pow(x: Val, y: Val) -> Val:
    """Integers are squared once for each bit of the exponent."""
    if x.dtype.kind == "f":
        return vector_math.power(x, _cast(y, np.dtype(np.float64)))
    k, y = x.code, _cast(y, I64)
    zero = _cast(y, x.dtype) * 0 * x  # as wide a bundle as either
    total, square, bits = Var(zero + 1), Var(zero + x), Var(k.select(y < 0, y & 1, y))
    with k.repeat() as leave_if:
        leave_if(~k.any(bits.value.ne(0)))
        total.value = k.select((bits.value & 1).ne(0), total.value * square.value, total.value)
        square.value, bits.value = square.value * square.value, bits.value >> 1
    return k.select((y < 0) & _abs(x).ne(1), 0, total.value)


def _shift_left(a: Val, b: Val) -> Val:
    top = 8 * a.dtype.itemsize - 1
    return a.code.select(b.within(top + 1), a << (b & top), 0)


def _shift_right(a: Val, b: Val) -> Val:
    """As in NumPy, a shift by the width or more leaves only the sign."""
    top = 8 * a.dtype.itemsize - 1
    return a.code.select(b.within(top + 1), a >> (b & top), a >> top >> 1)


def _abs(x: Val) -> Val:
    return x.code.intrinsic("fabs", x) if x.dtype.kind == "f" else x.code.select(x < 0, -x, x)


def _sign(x: Val) -> Val:
    return x.code.select(x > 0, 1, x.code.select(x < 0, -1, x))


def _cast(x: Val, to: Dtype) -> Val:
    if short_floats.is_short(x.dtype):
        return _cast(short_floats.widened(x), to)
    if short_floats.is_short(to):
        return short_floats.narrowed(_cast(x, F32), to)
    if to == BOOL:
        return x if x.dtype == BOOL else x.ne(0)
    signed = x.dtype.kind == "i"
    if x.dtype.kind == "f" and to.kind != "f":
        # Through a wide integer, so that small ones wrap as they do in NumPy.
        wide = to if to.kind == "u" and to.itemsize == 8 else I32 if np.can_cast(to, I32) else I64
        whole = x.convert("fptoui" if wide.kind == "u" else "fptosi", wide)
        return _cast(x.code.each(whole, f"freeze {whole.type} {{}}", whole), to)
    if x.dtype.kind != "f" and to.kind == "f":
        return x.convert("sitofp" if signed else "uitofp", to)
    if x.dtype != BOOL and x.dtype.itemsize == to.itemsize:
        return replace(x, dtype=to)
    narrows = x.dtype.itemsize > to.itemsize
    if to.kind == "f":
        return x.convert("fptrunc" if narrows else "fpext", to)
    return x.convert("trunc" if narrows else "sext" if signed else "zext", to)


def _intrinsic(name: str) -> Callable[[Val], Val]:
    return lambda x: x.code.intrinsic(name, x)


ANY_DTYPE: dict[str, Callable[..., Val]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg")},
    **{"less": operator.lt, "less_equal": operator.le, "equal": Val.eq},
    **{"greater": operator.gt, "greater_equal": operator.ge},
    **{f"{kind}_and": operator.and_ for kind in ("logical", "bitwise")},
    **{f"{kind}_or": operator.or_ for kind in ("logical", "bitwise")},
    **{f"{kind}_xor": operator.xor for kind in ("logical", "bitwise")},
    **{f"{kind}_not": operator.invert for kind in ("logical", "bitwise")},
    **{name: _intrinsic(name) for name in ("sqrt", "floor", "ceil")},
    "round": _intrinsic("rint"),
    "div": _div,
    "abs": _abs,
    "sign": _sign,
    "maximum": _maximum,
    "minimum": _minimum,
    "is_nan": lambda x: x.ne(x),
    "where": lambda condition, a, b: a.code.select(condition, a, b),
    "cast": _cast,
    "bit_cast": lambda x, to: _cast(x, to) if BOOL in (x.dtype, to) else x.convert("bitcast", to),
    "mod": _mod,
    "fmod": _fmod,
    "shift_left": _shift_left,
    "shift_right": _shift_right,
}
FLOAT32_ONLY: dict[str, Callable[..., Val]] = {
    name: getattr(vector_math, name)
    for name in (
        *("exp", "quick_exp", "expm1", "log", "log1p", "erf", "quick_erf", "atan2"),
        *("sigmoid", "silu", "mish"),
        *("sin", "cos", "tan", "asin", "acos", "atan"),
        *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
    )
}
SMOOTH = ("exp", "quick_exp", "sigmoid", "silu", "mish")
CODE: dict[str, Callable[..., Val]] = ANY_DTYPE | FLOAT32_ONLY | {"pow": _pow}


def has_code(node: Node) -> bool:
    name, dtype = node.op.name, node.operands[0].dtype
    if name == "pow" and dtype.kind == node.operands[1].dtype.kind == "i":
        return True
    return name in ANY_DTYPE or (name in CODE and dtype == F32)


@dataclass(frozen=True)
class Brought:
    """A plugin's vector code for an elementwise op, with a node's attributes."""

    emit: Callable[..., Val]
    attrs: tuple[tuple[str, Any], ...]

    def __call__(self, *operands: Val) -> Val:
        return self.emit(*operands, **dict(self.attrs))


def _step(node: Node, kernel_for: KernelFor) -> tuple[Any, tuple[Any, ...]]:
    """A name in CODE, with the attributes, or else what a plugin brought."""
    kernel = kernel_for(node)
    if kernel and kernel.emit is not CODE.get(node.op.name):
        return Brought(kernel.emit, tuple(node.attrs.items())), ()
    return _name(node), tuple(node.attrs.values())


def _name(node: Node) -> str:
    """A result that is only added to 1, as in GELU, needs few digits where it is small."""

    def adds_one(user: Node | None) -> bool:
        terms = user.operands if user and user.op.name == "add" else ()
        return any(term.const is not None and (term.const == 1).all() for term in terms)

    quick = f"quick_{node.op.name}"
    is_quick = quick in CODE and all(adds_one(user) for user, _ in node.output.uses)
    return quick if is_quick else node.op.name


@dataclass(frozen=True)
class Formula:
    """Values are numbered: the inputs, then the literals, then each step's result."""

    literals: tuple[tuple[Dtype, bytes], ...] = ()
    steps: tuple[tuple[Any, tuple[int, ...], tuple[Any, ...]], ...] = ()  # op, operands, attributes
    results: tuple[int, ...] = (0,)

    @staticmethod
    def of(
        kernel_for: KernelFor,
        nodes: Sequence[Node],
        results: Sequence[Value],
        given: Sequence[Value] = (),
    ) -> tuple[Formula, list[Value]]:
        """The formula, and the values that it takes after those `given`."""
        computed = [node.output for node in nodes]
        read = dict.fromkeys(v for node in nodes for v in node.operands)
        outside = [v for v in read if v not in computed and v not in given]
        literals = [v for v in outside if v.const is not None and v.size == 1]
        inputs = [v for v in outside if v not in literals]
        number = {v: i for i, v in enumerate([*given, *inputs, *literals, *computed])}
        steps = []
        for node in nodes:
            op, attrs = _step(node, kernel_for)
            steps.append((op, tuple(number[v] for v in node.operands), attrs))
        constants = tuple((v.dtype, v.array.tobytes()) for v in literals)
        return Formula(constants, tuple(steps), tuple(number[v] for v in results)), inputs

    @property
    def cost(self) -> int:
        """Roughly, in vector instructions."""
        return sum(1 if op in ANY_DTYPE else 16 for op, _, _ in self.steps)

    @property
    def is_long(self) -> bool:
        return self.cost > 8

    def _rounded(self, first: int) -> set[int]:
        """The values that may be no FMA, with which a * a - a * a can be negative.

        That is all but the arithmetic in the argument of a smooth activation, and the sum after
        `quick_exp`, whose last product is exact.
        """
        rounded = set(self.results)
        for number, (op, operands, _) in reversed(list(enumerate(self.steps, first))):
            is_argument = op in ("add", "sub", "mul", "neg") and number not in rounded
            if not is_argument and op not in SMOOTH:
                rounded.update(operands)
        steps = dict(enumerate(self.steps, first))
        quick = {number for number, (op, _, _) in steps.items() if op == "quick_exp"}
        return rounded - {n for n, (_, operands, _) in steps.items() if quick & {*operands}}

    def write(self, k: Code, inputs: Sequence[Val], lanes: int) -> list[Val]:
        literals = [k.const(np.frombuffer(data, d)[0], d, lanes) for d, data in self.literals]
        values = [*inputs, *literals]
        rounded = self._rounded(len(values))
        for op, operands, attrs in self.steps:
            k.contract = op not in ANY_DTYPE or len(values) not in rounded
            values.append(CODE.get(op, op)(*[values[i] for i in operands], *map(np.dtype, attrs)))
        k.contract = True
        return [values[i] for i in self.results]
