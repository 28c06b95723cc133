"""A small layer that writes LLVM IR as text, so that a kernel reads like its loop nest."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, reduce
from typing import Any, TypeAlias

import numpy as np

F16, F32, I32, I64, BOOL = map(np.dtype, ("float16", "float32", "int32", "int64", "bool"))
Dtype: TypeAlias = np.dtype[Any]


@cache
def _element(dtype: Dtype) -> str:
    if dtype.kind == "f":
        return {2: "half", 4: "float", 8: "double"}[dtype.itemsize]
    return "i1" if dtype == BOOL else f"i{8 * dtype.itemsize}"


def _binary(*names: str, swap: bool = False) -> Callable[[Val, Any], Val]:
    """An operator, by its instruction for floats, signed and unsigned integers."""

    def apply(self: Val, other: Any) -> Val:
        a, b = self.code.alike(*((other, self) if swap else (self, other)))
        if (a.dtype is not b.dtype or a.lanes != b.lanes) and a.type != b.type:
            raise TypeError(f"the operands differ in type: {a.type} and {b.type}")
        name = names[min("fiu".find(a.dtype.kind) % 3, len(names) - 1)]
        result = replace(a, dtype=BOOL) if "cmp" in name else a
        flags = " contract" if a.code.contract and name in ("fadd", "fsub", "fmul") else ""
        return a.code.each(result, f"{name}{flags} {a.type} {{}}, {{}}", a, b)

    return apply


@dataclass(eq=False, slots=True)  # never changed, but a frozen one is slow to make
class Val:
    """A scalar, a vector or a pointer. It may be a bundle of several, all treated alike.

    Each operation on a bundle is written once per member, which interleaves independent chains.
    """

    code: Code
    dtype: Dtype  # of a pointer: what it points to
    refs: tuple[str, ...]
    lanes: int = 0  # 0 for a scalar
    is_pointer: bool = False

    @property
    def type(self) -> str:
        element = "ptr" if self.is_pointer else _element(self.dtype)
        return f"<{self.lanes} x {element}>" if self.lanes else element

    @property
    def suffix(self) -> str:
        """How an intrinsic's name spells this type."""
        name = "p0" if self.is_pointer else f"{self.dtype.kind}{8 * self.dtype.itemsize}"
        return f"v{self.lanes}" * bool(self.lanes) + name.replace("u", "i").replace("V", "i")

    def __str__(self) -> str:
        return f"{self.type} {self.refs[0]}"

    def __iter__(self) -> Iterator[Val]:
        return (replace(self, refs=(ref,)) for ref in self.refs)

    def __add__(self, other: Any) -> Val:
        if not self.is_pointer:
            return self.__radd__(other)
        index = other if isinstance(other, Val) else self.code.const(other)
        step = "i8" if self.dtype == BOOL else _element(self.dtype)
        text = f"getelementptr {step}, ptr {{}}, {index.type} {{}}"
        like = replace(self, lanes=index.lanes) if index.lanes != self.lanes else self
        return self.code.each(like, text, self, index)

    __radd__ = _binary("fadd", "add")
    __sub__, __rsub__ = _binary("fsub", "sub"), _binary("fsub", "sub", swap=True)
    __mul__ = __rmul__ = _binary("fmul", "mul")
    __truediv__, __rtruediv__ = _binary("fdiv"), _binary("fdiv", swap=True)
    __floordiv__, __mod__ = _binary("", "sdiv", "udiv"), _binary("frem", "srem", "urem")
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")
    __lshift__, __rshift__ = _binary("shl"), _binary("", "ashr", "lshr")
    __lt__ = _binary("fcmp olt", "icmp slt", "icmp ult")
    __le__ = _binary("fcmp ole", "icmp sle", "icmp ule")
    __gt__ = _binary("fcmp ogt", "icmp sgt", "icmp ugt")
    __ge__ = _binary("fcmp oge", "icmp sge", "icmp uge")
    eq, ne = _binary("fcmp oeq", "icmp eq"), _binary("fcmp une", "icmp ne")

    def __neg__(self) -> Val:
        if self.dtype.kind == "f":
            return self.code.each(self, f"fneg {self.type} {{}}", self)
        return 0 - self

    def __invert__(self) -> Val:
        return self ^ -1

    def within(self, size: Any) -> Val:
        """0 <= self < size, for a size that is not negative."""
        return _binary("icmp ult")(self, size)

    def convert(self, instruction: str, dtype: Any) -> Val:
        result = replace(self, dtype=np.dtype(dtype), is_pointer=instruction == "inttoptr")
        return self.code.each(result, f"{instruction} {self.type} {{}} to {result.type}", self)

    def opaque(self) -> Val:
        """The same value, kept in a register: LLVM would work it out again inside a loop."""
        return self.code.each(self, f"freeze {self.type} {{}}", self)

    def splat(self, lanes: int) -> Val:
        if self.lanes or not lanes:
            return self
        result = replace(self, lanes=lanes)
        text = f"insertelement {result.type} poison, {self.type} {{}}, i32 0"
        return self.code.each(result, text, self).shuffle([0] * lanes)

    def shuffle(self, order: Sequence[int], second: Val | None = None) -> Val:
        """These lanes. Those of `second` are numbered after this vector's."""
        picks = f"<{len(order)} x i32> <{', '.join(f'i32 {i}' for i in order)}>"
        text = f"shufflevector {self.type} {{}}, {self.type} {{}}, {picks}"
        return self.code.each(replace(self, lanes=len(order)), text, self, second or self)

    def load(self, lanes: int = 0, mask: Val | None = None, fill: Any = 0) -> Val:
        """From a pointer or a vector of them. Lanes outside the mask are not read."""
        if self.dtype == BOOL:
            return replace(self, dtype=np.dtype("uint8")).load(lanes, mask).ne(0)
        like = self.code.const(fill, self.dtype, lanes)
        if mask is None and not self.lanes:
            return self.code.each(like, f"load {like.type}, ptr {{}}, align 1", self)
        name = f"llvm.masked.{'gather' if self.lanes else 'load'}.{like.suffix}.{self.suffix}"
        mask = mask or self.code.const(True, BOOL, lanes)
        return self.code.call(name, like, self, mask, like)

    def load_in_order(self, lanes: int = 0) -> Val:
        """LLVM would otherwise put neighbouring loads together, and run out of registers."""
        like = self.code.const(0, self.dtype, lanes)
        return self.code.each(like, f"load volatile {like.type}, ptr {{}}, align 1", self)

    def store(self, value: Any, mask: Val | None = None) -> None:
        value = value if isinstance(value, Val) else self.code.const(value, self.dtype)
        value = value.convert("zext", "uint8") if value.dtype == BOOL else value
        if mask is None and not self.lanes:
            self.code.each(None, f"store {value.type} {{}}, ptr {{}}, align 1", value, self)
            return
        name = f"llvm.masked.{'scatter' if self.lanes else 'store'}.{value.suffix}.{self.suffix}"
        self.code.call(name, None, value, self, mask or self.code.const(True, BOOL, value.lanes))


def bundle(values: Iterable[Val]) -> Val:
    members = list(values)
    return replace(members[0], refs=tuple(ref for value in members for ref in value.refs))


class Var:
    """A variable that loops can change. LLVM turns it into registers."""

    def __init__(self, initial: Val) -> None:
        self.like, self.code = initial, initial.code
        self.slots = bundle(self.code.stack(initial.type) for _ in initial)
        self.value = initial

    @property
    def value(self) -> Val:
        return self.code.each(self.like, f"load {self.like.type}, ptr {{}}", self.slots)

    @value.setter
    def value(self, new: Val) -> None:
        self.code.each(None, f"store {new.type} {{}}, ptr {{}}", new, self.slots)


class Code:
    """A function that returns nothing. In `parameters`, `p` is a float pointer and `i` an i64."""

    def __init__(self, parameters: str) -> None:
        self.parameters = [
            Val(self, F32 if kind == "p" else I64, (f"%p{index}",), is_pointer=kind == "p")
            for index, kind in enumerate(parameters)
        ]
        self.contract = True  # whether a product and a sum may become one FMA
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._declared: dict[str, None] = {}
        self._count = 0

    def text(self) -> str:
        """The module. Its function is called KERNEL, for the linker to rename."""
        head = f"define void @KERNEL({', '.join(map(str, self.parameters))}) nounwind {WIDE} {{"
        return "\n".join([head, *self._entry, *self._lines, "  ret void", "}", *self._declared, ""])

    def _fresh(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def each(self, like: Val | None, template: str, *operands: Val) -> Any:
        """Write an instruction for each member of the operands. The result has `like`'s type."""
        columns = [operand.refs for operand in operands]
        count = max(map(len, columns), default=1)
        if count > 1:
            columns = [column * (count // len(column)) for column in columns]
        texts = [*map(template.format, *columns)] if columns else [template]
        if like is None:
            self._lines += map("  {}".format, texts)
            return None
        refs = tuple([self._fresh("%v") for _ in texts])
        self._lines += map("  {} = {}".format, refs, texts)
        return Val(self, like.dtype, refs, like.lanes, like.is_pointer)

    def const(self, number: Any, dtype: Dtype = I64, lanes: int = 0) -> Val:
        if dtype.kind == "f":
            text = "0x" + struct.pack(">d", dtype.type(number)).hex()
        else:
            text = str(bool(number)).lower() if dtype == BOOL else str(int(number))
        scalar = Val(self, dtype, (text,))
        return Val(self, dtype, (f"splat ({scalar})",), lanes) if lanes else scalar

    def alike(self, *values: Any) -> list[Val]:
        """These values and numbers, all with one type."""
        like = max((v for v in values if isinstance(v, Val)), key=lambda v: v.lanes)
        return [
            v.splat(like.lanes) if isinstance(v, Val) else self.const(v, like.dtype, like.lanes)
            for v in values
        ]

    def iota(self, lanes: int, dtype: Dtype = I32) -> Val:
        items = ", ".join(str(self.const(lane, dtype)) for lane in range(lanes))
        return Val(self, dtype, (f"<{items}>",), lanes)

    def first(self, count: Val, lanes: int) -> Val:
        """A mask of the first `count` lanes."""
        return self.iota(lanes) < self.min(count, lanes).convert("trunc", I32)

    def call(self, function: str | Val, like: Val | None, *arguments: Any) -> Any:
        """Call a pointer, or a function by name. Python integers are passed as i64."""
        values = [a if isinstance(a, Val) else self.const(a) for a in arguments]
        returns = like.type if like else "void"
        if isinstance(function, str):
            types = ", ".join(value.type for value in values)
            self._declared[f"declare {returns} @{function}({types})"] = None
        name = f"@{function}" if isinstance(function, str) else function.refs[0]
        slots = ", ".join(f"{value.type} {{}}" for value in values)
        return self.each(like, f"call {returns} {name}({slots})", *values)

    def intrinsic(self, name: str, *operands: Any) -> Val:
        values = self.alike(*operands)
        return self.call(f"llvm.{name}.{values[0].suffix}", values[0], *values)

    def fma(self, a: Any, b: Any, c: Any) -> Val:
        return self.intrinsic("fmuladd", a, b, c)

    def select(self, condition: Val, a: Any, b: Any) -> Val:
        a, b = self.alike(a, b)
        text = f"select {condition.type} {{}}, {a.type} {{}}, {a.type} {{}}"
        return self.each(a, text, condition, a, b)

    def min(self, x: Val, limit: Any) -> Val:
        """One instruction. A NaN in `x` is kept; one in `limit` is not."""
        return self.select(x > limit, limit, x)

    def max(self, x: Val, limit: Any) -> Val:
        return self.select(x < limit, limit, x)

    def across(self, vector: Val, combine: Callable[[Val, Val], Val]) -> Val:
        """Combine all lanes. Every lane holds the result."""
        for bit in reversed(range(vector.lanes.bit_length() - 1)):
            vector = combine(vector, vector.shuffle([i ^ 1 << bit for i in range(vector.lanes)]))
        return vector

    def lane_sums(self, vectors: Sequence[Val]) -> Val:
        """Of as many vectors as they have lanes: lane i is the sum of vector i."""
        lanes = vectors[0].lanes
        while vectors[1:]:
            bit = lanes // len(vectors)
            low = [lanes + (i ^ bit) if i & bit else i for i in range(lanes)]
            pairs = zip(vectors[::2], vectors[1::2], strict=True)
            vectors = [a.shuffle(low, b) + a.shuffle([i + bit for i in low], b) for a, b in pairs]
        return vectors[0]

    def any(self, conditions: Val) -> Val:
        """Whether it holds in any lane of any member."""
        merged = reduce(lambda a, b: a | b, conditions)
        return self.call(f"llvm.vector.reduce.or.v{merged.lanes}i1", self.const(0, BOOL), merged)

    def prefetch(self, pointer: Val, level: int = 2) -> None:
        hints = (self.const(n, I32) for n in (0, 4 - level, 1))
        self.call("llvm.prefetch.p0", None, pointer, *hints)

    def stack(self, type: str, dtype: Dtype = I64) -> Val:
        with self.at_entry():
            return self.each(Val(self, dtype, (), is_pointer=True), f"alloca {type}, align 64")

    @contextmanager
    def at_entry(self) -> Iterator[None]:
        lines, self._lines = self._lines, self._entry
        yield
        self._lines = lines

    def _jump(self, to: str, then_start: str) -> None:
        self._lines += [f"  br label %{to}", f"{then_start}:"]

    @contextmanager
    def when(self, condition: Val) -> Iterator[None]:
        body, end = self._fresh("then"), self._fresh("end")
        self._lines += [f"  br {condition}, label %{body}, label %{end}", f"{body}:"]
        yield
        self._jump(end, end)

    @contextmanager
    def repeat(self) -> Iterator[Callable[[Val], None]]:
        """An endless loop. What it yields leaves the loop if a condition holds."""
        head, end = self._fresh("loop"), self._fresh("end")

        def leave_if(condition: Val) -> None:
            stay = self._fresh("stay")
            self._lines += [f"  br {condition}, label %{end}, label %{stay}", f"{stay}:"]

        self._jump(head, head)
        yield leave_if
        self._jump(head, end)

    @contextmanager
    def range(self, start: Any, stop: Any, step: Any = 1, empty: bool = True) -> Iterator[Val]:
        """A loop like Python's. `empty=False` promises at least one round."""
        index = Var(start if isinstance(start, Val) else self.const(start))
        with self.when(index.value < stop if empty else self.const(True, BOOL)):
            head, end = self._fresh("loop"), self._fresh("end")
            self._jump(head, head)
            current = index.value
            yield current
            index.value = following = current + step
            self._lines += [f"  br {following < stop}, label %{head}, label %{end}", f"{end}:"]

    def vectors(
        self, count: Any, lanes: int, ragged: bool, body: Callable[[Val, Val | None], None]
    ) -> None:
        """Write `body(index, mask)` over `count` elements, with a masked end if `ragged`."""
        count = count if isinstance(count, Val) else self.const(count)
        whole = count & -lanes
        with self.range(0, whole, lanes) as index:
            body(index, None)
        if ragged:
            with self.when(whole < count):
                body(whole, self.first(count - whole, lanes))


# Some CPUs' tuning would otherwise split 512-bit vectors.
WIDE = '"min-legal-vector-width"="512" "prefer-vector-width"="512"'
