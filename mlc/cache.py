"""Remembers what is slow to make: machine code, packed weights, whole plans."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import xxhash

from mlc_ir import Array

from . import memory


def digest(*parts: Any) -> str:
    """A key for the content of arrays and bytes, and the repr of anything else."""
    hasher = xxhash.xxh3_128()
    for part in parts:
        if isinstance(part, np.ndarray) and part.dtype.kind != "O":
            # In memory order, so that a transposed view is not copied.
            order = sorted(range(part.ndim), key=lambda axis: -part.strides[axis])
            hasher.update(f"{part.dtype}{part.shape}{order}".encode())
            hasher.update(
                np.ascontiguousarray(part.transpose(order)).reshape(-1).view(np.uint8).data
            )
        else:
            data = part if isinstance(part, bytes) else repr(part).encode()
            hasher.update(b"%d:%s" % (len(data), data))
    return hasher.hexdigest()


class Cache:
    _arrays: ClassVar[weakref.WeakValueDictionary[str, Array]] = weakref.WeakValueDictionary()

    empty = staticmethod(memory.empty)  # allocates what `make` returns, to spare a copy

    def array(self, key: tuple[Any, ...], make: Callable[[], Array]) -> Array:
        """The array that `make` returns. `key` holds all that it depends on, arrays included."""
        name = digest(*key)
        found = self._arrays.get(name)
        if found is None:
            found = self._arrays[name] = make()
        return found

    def data(self, key: tuple[Any, ...], make: Callable[[], bytes]) -> bytes:
        """Likewise for bytes, such as machine code."""
        return make()
