"""Made-up inputs, for checks and timings when the user gives none."""

from __future__ import annotations

from typing import Any

import numpy as np

from mlc_ir import Array, Type

from .limits import check_bytes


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
