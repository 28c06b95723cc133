"""Made-up inputs, for checks and timings when the user gives none."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from mlc_ir import Array, MlcError, Type

from ..compiler.feeds import batch_of_one, check_shapes
from ..limits import check_bytes


class SizesNeeded(MlcError):
    """Some of the sizes of an input are not known."""


def sample(type: Type, seed: int = 0) -> Array:
    """Integers are ones, which are valid as indices, masks, sizes and divisors alike."""
    check_bytes(type.nbytes, f"an input of type {type}")
    shape: Any = type.shape
    random, dtype = np.random.default_rng(seed), np.dtype(type.dtype)
    if dtype.kind in "iu":
        return np.ones(shape, dtype)
    if dtype.kind == "O":
        return np.full(shape, "a", dtype)
    data = random.standard_normal(shape, np.float32)
    return np.asarray(data > 0 if dtype.kind == "b" else data, dtype)


def sample_feed(types: Mapping[str, Type], shapes: Mapping[str, Any]) -> dict[str, Array]:
    return {n: sample(Type(types[n].dtype, s), seed) for seed, (n, s) in enumerate(shapes.items())}


def complete_shapes(
    types: Mapping[str, Type],
    defaults: Collection[str],
    asked: Mapping[str, Any],
    note: Callable[[str], None],
) -> dict[str, Any]:
    """The sizes of each input that must be fed, as asked or as declared. An unknown batch is 1."""
    given = check_shapes(asked, types)
    guessed = {n: t for n, t in types.items() if n not in given and n not in defaults}
    sized = given | {name: batch_of_one(type) for name, type in guessed.items()}
    if lacking := [name for name, type in sized.items() if not type.is_static]:
        inputs = ", ".join(f"{name} ({types[name]})" for name in lacking)
        flags = " ".join(f"--shape {name}={_template(sized[name])}" for name in lacking)
        is_plain = not any(types[name].container for name in lacking)
        advice = f"give {flags}" if is_plain else "give --inputs"
        raise SizesNeeded(f"sizes are needed for {inputs}: {advice}")
    if batched := [name for name, type in guessed.items() if not type.is_static]:
        note(f"note: taking the batch size of {', '.join(batched)} as 1; see --shape")
    return {name: sized[name].shape for name in types if name in sized}


def _template(type: Type) -> str:
    dims = ("N", "...") if type.shape is None else type.shape
    return ",".join(str(dim) if isinstance(dim, int) or dim == "..." else "N" for dim in dims)
