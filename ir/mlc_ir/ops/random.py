"""Random numbers. A model keeps no state, so a seeded op gives the same ones every time."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..op import IMPURE, primitive
from ..types import Array, Type

random_like = primitive(IMPURE, infer=lambda x, *, dtype, **_: Type(dtype or x.dtype, x.type.shape))


def generator(seed: float | None) -> Any:
    return np.random.RandomState(None if seed is None else int(seed) % 2**32)


@random_like
def random_uniform_like(
    x: Array, *, dtype: Any = None, low: float = 0.0, high: float = 1.0, seed: float | None = None
) -> Array:
    """Uniform random numbers from `low` to `high`, in the shape of `x`."""
    return generator(seed).uniform(low, high, x.shape).astype(dtype or x.dtype)


@random_like
def random_normal_like(
    x: Array, *, dtype: Any = None, mean: float = 0.0, scale: float = 1.0, seed: float | None = None
) -> Array:
    """Normal random numbers with the standard deviation `scale`, in the shape of `x`."""
    return generator(seed).normal(mean, scale, x.shape).astype(dtype or x.dtype)


@primitive(
    IMPURE, infer=lambda x, *, dtype, sample_size, seed: Type(dtype, (x.dims[0], sample_size))
)
def multinomial(x: Array, *, dtype: Any, sample_size: int = 1, seed: float | None = None) -> Array:
    """For each row of log-probabilities, `sample_size` random classes."""
    noise = generator(seed).gumbel(size=(len(x), sample_size, x.shape[1]))
    return (x[:, None] + noise).argmax(-1).astype(dtype)


@primitive(IMPURE, infer=lambda x, *_, seed: [x.type, Type(bool, x.type.shape)])
def dropout(
    x: Array, ratio: Array | None = None, training: Array | None = None, *, seed: int | None = None
) -> tuple[Array, Array]:
    """`x` and a mask. In `training`, a share `ratio` is zeroed, and the rest scaled up."""
    share = 0 if training is None or not training.item() else 0.5 if ratio is None else ratio.item()
    kept = generator(seed).uniform(size=x.shape) >= share
    return np.asarray(x * kept / (1 - share)).astype(x.dtype), kept
