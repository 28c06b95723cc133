"""Types: a dtype and a shape, each of which may be partly unknown."""

from __future__ import annotations

import json
import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeGuard

import numpy as np
from numpy.typing import DTypeLike

from .errors import MlcError
from .size import Size, same, settled

Array: TypeAlias = np.ndarray[Any, Any]
# A symbol is only a label: two dimensions with one name need not be equal.
Dim: TypeAlias = int | str | None
Shape: TypeAlias = tuple[Dim, ...]

SHORT_NAMES = {
    f"{kind}{bits}": f"{kind[0]}{bits}"
    for kind in ("float", "int", "uint")
    for bits in (8, 16, 32, 64)
    if (kind, bits) != ("float", 8)
}
LONG_NAMES = {short: name for name, short in SHORT_NAMES.items()}
CONTAINERS = ("sequence", "optional", "optional_sequence")
_DIM_CLASSES = frozenset({int, str, type(None)})
KNOWN = frozenset({int, Size})


def is_known(dim: Dim) -> TypeGuard[int]:
    """Whether it is a number, or a `Size`, which stands in for one."""
    return type(dim) in KNOWN


def _dim(dim: Any) -> Dim:
    return settled(dim) if dim is None or isinstance(dim, str | Size) else operator.index(dim)


def dtype_name(dtype: np.dtype[Any] | None) -> str:
    return "?" if dtype is None else SHORT_NAMES.get(dtype.name, dtype.name)


def parse_dtype(name: str) -> np.dtype[Any]:
    """The dtype that `dtype_name` spells so. Narrow types such as bfloat16 come from ml_dtypes."""
    if name in LONG_NAMES or name in ("bool", "complex64", "complex128", "object"):
        return np.dtype(LONG_NAMES.get(name, name))
    import ml_dtypes

    scalar = getattr(ml_dtypes, name, None)
    if isinstance(scalar, type) and issubclass(scalar, np.generic):
        return np.dtype(scalar)
    raise MlcError(f"unknown dtype {name!r}")


@dataclass(frozen=True, slots=True, init=False)
class Type:
    """What is known of a value.

    Attributes:
        dtype: NumPy's; None if it is unknown.
        shape: for each axis an integer, a symbol or None; None as a whole for an unknown rank.
        container: "" for a tensor, or else "sequence", "optional" or "optional_sequence". Then
            dtype and shape describe the elements.
    """

    dtype: np.dtype[Any] | None
    shape: Shape | None
    container: str

    def __init__(
        self,
        dtype: DTypeLike | None = None,
        shape: Iterable[Dim] | None = None,
        container: str = "",
    ) -> None:
        object.__setattr__(self, "dtype", None if dtype is None else np.dtype(dtype))
        dims = None if shape is None else tuple(shape)
        if dims and not _DIM_CLASSES.issuperset(map(type, dims)):  # NumPy's integers
            dims = tuple(map(_dim, dims))
        object.__setattr__(self, "shape", dims)
        object.__setattr__(self, "container", container)

    @staticmethod
    def of(data: Any) -> Type:
        """The type of run-time data: an array, a list of arrays, or None for an empty optional."""
        if data is None:
            return Type(container="optional")
        if isinstance(data, list):
            return Type(data[0].dtype if data else None, None, "sequence")
        return Type(data.dtype, data.shape)

    @property
    def is_static(self) -> bool:
        """Whether this is a tensor whose dtype and sizes are all known."""
        if self.dtype is None or self.shape is None or self.container:
            return False
        return KNOWN.issuperset(map(type, self.shape))

    @property
    def nbytes(self) -> int:
        """The size in bytes, or 0 where it is not known."""
        if self.dtype is None or not self.is_static:
            return 0
        return math.prod(self.shape) * self.dtype.itemsize  # type: ignore[arg-type,return-value]

    def admits(self, other: Type) -> bool:
        """Whether one value could have both types."""
        if self.dtype is not None and other.dtype is not None and self.dtype != other.dtype:
            return False
        if self.shape is None or other.shape is None:
            return True
        return len(self.shape) == len(other.shape) and not any(
            is_known(a) and is_known(b) and a != b
            for a, b in zip(self.shape, other.shape, strict=True)
        )

    def join(self, other: Type) -> Type:
        """What is known of a value that has either type."""
        dtype = other.dtype if self.dtype is None else self.dtype
        container = max(self.container, other.container, key=len)
        if self.shape is None or other.shape is None or len(self.shape) != len(other.shape):
            return Type(dtype, None, container)
        dims = zip(self.shape, other.shape, strict=True)
        return Type(dtype, [a if same(a, b) else None for a, b in dims], container)

    def __str__(self) -> str:
        dims = "*" if self.shape is None else ",".join(map(_dim_text, self.shape))
        text = f"{dtype_name(self.dtype)}[{dims}]"
        return f"{self.container}<{text}>" if self.container else text


def _dim_text(dim: Dim) -> str:
    if isinstance(dim, str):
        return dim if dim.isidentifier() and dim.isascii() else json.dumps(dim)
    return "?" if dim is None else str(dim)


def broadcast_shapes(shapes: Sequence[Shape | None]) -> Shape | None:
    """NumPy's broadcasting, over shapes that may be partly unknown."""
    known = [shape for shape in shapes if shape is not None]
    if len(known) < len(shapes):
        return None
    ranked = [shape for shape in known if shape]
    if all(same(shape, ranked[0]) for shape in ranked[1:]):
        return ranked[0] if ranked else ()
    result: list[Dim] = []
    for axis in range(-max(map(len, known)), 0):
        dims = [s[axis] for s in known if len(s) >= -axis and not same(s[axis], 1)]
        sizes = [dim for dim in dims if is_known(dim)]
        if any(size != sizes[0] for size in sizes[1:]):
            sizes = [size for size in sizes if size != 1]  # a `Size` may be 1 too
        if any(size != sizes[0] for size in sizes[1:]):
            raise MlcError(f"shapes {' and '.join(str(list(s)) for s in known)} do not broadcast")
        if sizes and len(sizes) < len(dims) and not all(map(is_known, dims)) and sizes[0] == 1:
            result.append(None)
        else:
            result.append(sizes[0] if sizes else None if len({*dims}) > 1 else (*dims, 1)[0])
    return tuple(result)


def normal_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise MlcError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank
