"""What a TFLite file holds, in plain objects."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mlc_ir import Array, Type


@dataclass(frozen=True, eq=False)
class Quantisation:
    """A number is (stored - zero) * scale. Several scales run along `axis`, one for each block."""

    scale: Array
    zero: Array
    axis: int = 0
    block_size: int = 0


@dataclass(eq=False)
class Tensor:
    name: str
    dtype: np.dtype[Any] | None  # None for a resource or a variant
    shape: tuple[int, ...]  # with 1 for an unknown size
    dims: tuple[int | None, ...] | None  # what the converter knew of the shape
    data: Array | None = None
    quantisation: Quantisation | None = None
    is_variable: bool = False

    @property
    def type(self) -> Type:
        return Type(self.dtype, self.dims)


@dataclass(eq=False)
class Operator:
    kind: str  # a builtin's name in the schema, or a custom operator's own
    inputs: list[Any]  # tensors, with None for one that is left out
    outputs: list[Tensor]
    intermediates: list[Tensor] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)  # under the schema's names
    custom: bytes = b""  # a custom operator's options


@dataclass(eq=False)
class Subgraph:
    inputs: list[Tensor]
    outputs: list[Tensor]
    operators: list[Operator]
    tensors: list[Tensor]


@dataclass(eq=False)
class Model:
    subgraphs: list[Subgraph]
    signatures: dict[str, Subgraph]
