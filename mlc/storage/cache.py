"""Remembers what is slow to make: machine code, packed weights, whole plans.

An entry is a pickle, with the bytes of its arrays beside it. A plan's large arrays are entries of
their own, which plans share both on disk and in memory.
"""

from __future__ import annotations

import contextlib
import io
import pickle
import weakref
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from mlc_ir import Array

from ..system import memory, shelf
from ..system.locking import meanwhile
from ..system.memory import ALIGNMENT
from .fingerprints import digest, own_code
from .store import Store, read_entry

LARGE = 1 << 16  # bytes; a smaller array is quicker made again than read from a file of its own

_alive: weakref.WeakValueDictionary[str, Array] = weakref.WeakValueDictionary()


class _Shelved(str):
    """The name of an array that was on a shelf, and goes there again when it is loaded."""


class Cache:
    empty = staticmethod(memory.empty)  # allocates what `make` returns, which spares a copy

    def array(self, key: tuple[Any, ...], make: Callable[[], Array], rare: bool = False) -> Array:
        """The array that `make` returns. `key` holds all that it depends on, arrays included.

        A large one that is `rare`ly read lies on a shelf.
        """
        name = digest(own_code(), "array", *key)
        if (array := self._shared(_Shelved(name) if rare else name)) is None:
            array = memory.adopt(make())
            array = _alive[name] = self.shelf().keep(array) if rare else array
            if array.nbytes >= LARGE:
                self.save(name, array)
                shelf.put_back()
        return array

    def data(self, key: tuple[Any, ...], make: Callable[[], bytes]) -> bytes:
        """Likewise for bytes, such as machine code."""
        name = digest(own_code(), "data", *key)
        data: bytes | None = self.load(self.store.open(name))
        if data is None:
            self.save(name, data := make())
        return data

    def shelf(self) -> shelf.Shelf:
        """For one import. Weights that it reads take memory only while they are in use."""
        return shelf.Shelf(self.store.folder if self.store.bound else None)

    @cached_property
    def store(self) -> Store:
        return Store()

    def save(self, name: str, item: Any, context: Any = None) -> None:
        """Store what can be pickled. With a context, it is a plan, which may refer to that."""
        if not self.store.bound:
            return
        pickler = _Pickler(stream := io.BytesIO(), context)
        try:
            pickler.dump(item)
        except Exception:  # a plugin's objects refuse in ways of their own
            return
        names = {id(array): key for key, array in _alive.copy().items()} if context else {}
        places: list[Any] = []
        body, size = [], 0
        for array in pickler.arrays:
            if context and array.nbytes >= LARGE:
                own = str(names.get(id(array)) or digest(own_code(), "content", array))
                places.append(_Shelved(own) if shelf.holds(array) else own)
                meanwhile(self._ensure, own, array)
                continue
            body += [np.zeros(-size % ALIGNMENT, np.uint8), memory.bytes_of(array)]
            size += body[-2].size + array.nbytes
            places.append((array.shape, array.dtype, size - array.nbytes, memory.strides(array)))
        head = pickle.dumps((places, stream.getvalue()))
        if size >= LARGE:
            meanwhile(self.store.write, name, head, body)
        else:
            self.store.write(name, head, body)

    def _ensure(self, name: str, array: Array) -> None:
        if not self.store.touch(name):
            self.save(name, array)

    def load(self, entry: Path | None, context: Any = None, rare: bool = False) -> Any:
        """What `save` stored, or None if any part of it is lost."""
        if entry is None or (parts := read_entry(entry, self.shelf() if rare else None)) is None:
            return None
        with contextlib.suppress(Exception):  # whatever goes wrong, it can be made again
            (places, stream), body = pickle.loads(parts[0]), parts[1]
            shared = self._all_shared({p for p in places if isinstance(p, str)}, context)
            arrays = [shared[p] if isinstance(p, str) else memory.view(body, *p) for p in places]
            return _Unpickler(io.BytesIO(stream), {**dict(enumerate(arrays)), -1: context}).load()
        return None

    def _shared(self, name: str) -> Array | None:
        if (array := _alive.get(name)) is not None:
            return array
        loaded = self.load(self.store.open(name), rare=isinstance(name, _Shelved))
        return None if loaded is None else _alive.setdefault(name, loaded)

    def _all_shared(self, names: set[str], context: Any) -> dict[str, Array]:
        """Those that can be had. Reading and checking them is most of a warm start."""
        if not names:
            return {}
        largest_first = sorted(names, key=self.store.size, reverse=True)
        with ThreadPoolExecutor(context.options.threads) as pool:
            arrays = zip(largest_first, pool.map(self._shared, largest_first), strict=True)
            return {name: array for name, array in arrays if array is not None}


class _Pickler(pickle.Pickler):
    """Leaves out arrays, which it numbers, and the context."""

    def __init__(self, file: io.BytesIO, context: Any) -> None:
        super().__init__(file, protocol=5)
        self.arrays: list[Array] = []
        self._numbers: dict[int, int] = {}
        self._context_type = context and type(context)

    def persistent_id(self, item: Any) -> int | None:
        if type(item) is not np.ndarray or item.dtype.hasobject:
            return -1 if type(item) is self._context_type else None
        if self._numbers.setdefault(id(item), len(self.arrays)) == len(self.arrays):
            self.arrays.append(item)
        return self._numbers[id(item)]


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, left_out: Mapping[int, Any]) -> None:
        super().__init__(file)
        self._left_out = left_out

    def persistent_load(self, number: int) -> Any:
        return self._left_out[number]
