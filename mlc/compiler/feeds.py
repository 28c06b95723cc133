"""Checks what a caller feeds, and converts it to what a plan takes."""

from __future__ import annotations

import operator
from collections.abc import Collection, Mapping, Sequence
from itertools import count, takewhile
from typing import Any

import numpy as np

from mlc_ir import Array, Graph, MlcError, Type, Value


def input_name(name: str, known: Collection[str]) -> str:
    """The model's own spelling: `input` stands for `input:0`."""
    for spelling in (name, f"{name}:0"):
        if spelling in known:
            return spelling
    listed = ", ".join(map(repr, list(known)[:20])) or "(none)"
    raise MlcError(f"the model has no input named {name!r}; its inputs are: {listed}")


def _by_name(given: Mapping[str, Any], known: Collection[str]) -> dict[str, Any]:
    """Under the model's names, and in its order."""
    if not isinstance(given, Mapping):
        raise MlcError(f"inputs come as a dict by name, not as {type(given).__name__}")
    named = {input_name(name, known): item for name, item in given.items()}
    if len(named) < len(given):
        raise MlcError("an input is given twice, with and without ':0'")
    return {name: named[name] for name in known if name in named}


def check_feed(
    feed: Mapping[str, Any], types: Mapping[str, Type], defaults: Collection[str]
) -> dict[str, Any]:
    """C-contiguous arrays of the model's dtypes, in its order, without unfed defaults."""
    given = _by_name(_with_sequences(feed, types), types)
    wanted = {n: type for n, type in types.items() if n in given or n not in defaults}
    missing = [n for n, t in wanted.items() if n not in given and "optional" not in t.container]
    if missing:
        raise MlcError("missing input: " + ", ".join(f"{n!r} ({types[n]})" for n in missing))
    return {name: _data(name, given.get(name), type) for name, type in wanted.items()}


def _with_sequences(feed: Any, types: Mapping[str, Type]) -> Any:
    """A file holds a sequence as `name/0`, `name/1` and so on, and an empty one as `name/`."""
    for name, type in types.items() if isinstance(feed, Mapping) else ():
        if "sequence" in type.container and name not in feed:
            keys = list(takewhile(feed.__contains__, (f"{name}/{i}" for i in count())))
            if taken := feed.keys() & {*keys, f"{name}/"}:
                rest = {key: data for key, data in feed.items() if key not in taken}
                feed = rest | {name: [feed[key] for key in keys]}
    return feed


def check_shapes(shapes: Mapping[str, Any], types: Mapping[str, Type]) -> dict[str, Type]:
    """The types of the inputs that these shapes are given for."""
    named = _by_name(as_shapes(shapes), types)
    for name, shape in named.items():
        _check_shape(name, shape, types[name])
    return {name: Type(types[name].dtype, s, types[name].container) for name, s in named.items()}


def as_shapes(shapes: Any) -> dict[str, tuple[int, ...]]:
    try:
        result = {name: tuple(map(operator.index, shape)) for name, shape in shapes.items()}
    except (AttributeError, TypeError):
        result = None
    if result is None or any(size < 0 for shape in result.values() for size in shape):
        raise MlcError(f"input shapes are like {{'x': (1, 224, 224, 3)}}, not {shapes!r}")
    return result


def batch_of_one(type: Type) -> Type:
    """The type, with an unknown first size taken as 1."""
    if not type.shape or isinstance(type.shape[0], int):
        return type
    return Type(type.dtype, (1, *type.shape[1:]), type.container)


def bound_inputs(graph: Graph, types: Mapping[str, Type]) -> list[Type | Value]:
    """For each input, its type or else its default, as `specialize` takes them."""
    return [types.get(v.name) or Graph().constant(graph.defaults[v.name]) for v in graph.inputs]


def shapes_of(feed: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    named = _by_name(feed, feed)
    return {name: _array(name, data, Type()).shape for name, data in named.items()}


def _check_shape(name: str, shape: tuple[int, ...], type: Type) -> None:
    if not type.admits(Type(None, shape)):
        raise MlcError(f"input {name!r} has shape {list(shape)}, but the model takes {type}")


def _data(name: str, data: Any, type: Type) -> Any:
    if data is None and "optional" in type.container:
        return None
    if "sequence" in type.container:
        if not isinstance(data, list | tuple):
            raise MlcError(f"input {name!r} is a {type}: give a list of arrays")
        return [_array(name, item, type) for item in data]
    array = _array(name, data, type)
    _check_shape(name, array.shape, type)
    return array


def _family(dtype: np.dtype[Any]) -> str:
    """Conversion stays within a family. The narrow types of ml_dtypes are told by name."""
    if dtype.kind in "OSUT":
        return "text"
    return next((word for word in ("float", "int", "complex") if word in dtype.name), dtype.name)


def _array(name: str, data: Any, type: Type) -> Array:
    try:
        array = np.asarray(data)
    except (TypeError, ValueError, RuntimeError) as error:
        raise MlcError(f"input {name!r} is not an array: {error}") from error
    dtype = array.dtype.newbyteorder("=") if type.dtype is None else type.dtype
    if array.dtype == dtype:
        return contiguous(array)
    found, wanted = _family(array.dtype), _family(dtype)
    # Python's own numbers have no dtype to disagree with.
    is_untyped = not hasattr(data, "dtype") and (
        (found, wanted) == ("int", "float") or array.size == 0
    )
    if found != wanted and not is_untyped:
        raise MlcError(f"input {name!r} has dtype {array.dtype}, but the model takes {dtype}")
    with np.errstate(all="ignore"):
        result = array.astype(dtype, order="C")
        if wanted == "int":
            lost = result.astype(np.float64) != array.astype(np.float64)
        else:
            lost = wanted == "float" and np.isfinite(array) & ~np.isfinite(result)
    if np.any(lost):
        raise MlcError(
            f"input {name!r} has dtype {array.dtype} and holds {array[lost].flat[0]}, "
            f"which does not fit the {dtype} that the model takes"
        )
    return result


def contiguous(data: Any) -> Any:
    if not isinstance(data, np.ndarray) or ((flags := data.flags).c_contiguous and flags.aligned):
        return data
    return np.array(data, order="C")


def as_they_are(feed: Any, expected: Sequence[tuple[str, Any, int, Any]]) -> list[Array] | None:
    """The arrays of a feed that needs no conversion, which is far quicker to check.

    Each input has a name, a dtype, a rank, and pairs of an axis and its size.
    """
    if type(feed) is not dict or len(feed) != len(expected):
        return None
    arrays = []
    for name, dtype, rank, sizes in expected:
        array = feed.get(name)
        if type(array) is not np.ndarray or array.dtype != dtype or not array.flags.carray:
            return None
        if len(shape := array.shape) != rank:
            return None
        for axis, size in sizes:
            if shape[axis] != size:
                return None
        arrays.append(array)
    return arrays


def expectations(
    data: Mapping[str, Any], types: Mapping[str, Type]
) -> list[tuple[str, Any, int, Any]]:
    """For `as_they_are`, from a feed that has been checked."""
    found = []
    for name, array in data.items():
        dtype, rank = (None, -1) if types[name].container else (array.dtype, array.ndim)
        dims = enumerate(types[name].shape or ())
        found.append((name, dtype, rank, [(axis, n) for axis, n in dims if isinstance(n, int)]))
    return found


def arguments(graph: Graph, feed: Mapping[str, Any]) -> list[Any]:
    """The feed and the defaults, as `interpret` takes them."""
    types = {value.name: value.type for value in graph.inputs}
    data = graph.defaults | check_feed(feed, types, graph.defaults)
    return [data[name] for name in types]
