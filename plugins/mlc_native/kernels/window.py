"""The geometry of a convolution or pooling window. One-dimensional ones have a height of 1."""

from __future__ import annotations

from dataclasses import dataclass

from mlc import Node

from ..schedule import Schedule
from ..tensor import Tensor
from .elementwise import as_rows

Pair = tuple[int, int]  # down, across


@dataclass(frozen=True)
class Window:
    batch: int
    size: Pair
    out: Pair
    kernel: Pair
    stride: Pair
    dilation: Pair
    pad: Pair  # before; the padding after follows from `out`

    @staticmethod
    def of(node: Node) -> Window:
        def pair(sizes: tuple[int, ...], first: int = 1) -> Pair:
            return (first, *sizes)[-2:]  # type: ignore[return-value]

        x, attrs = node.operands[0], node.attrs
        kernel = attrs.get("kernel") or node.operands[1].shape[:-2]
        sizes = (
            x.shape[1:-1],
            node.output.shape[1:-1],
            kernel,
            attrs["strides"],
            attrs["dilations"],
        )
        pad = pair(tuple(before for before, _ in attrs["pads"]), 0)
        return Window(x.shape[0], *map(pair, sizes), pad)  # type: ignore[call-arg,arg-type]

    @property
    def pixels(self) -> int:
        return self.batch * self.out[0] * self.out[1]

    def image(self, s: Schedule, node: Node) -> Tensor:
        """The node's input as [batch, height, width, channels], each stride positive."""
        x = s.tensor(node.operands[0])
        shape = (self.batch, *self.size, x.shape[-1])
        view = x.rows(shape)
        if view and (view.strides[2] >= shape[3] or shape[2] == 1):
            return view
        return as_rows(s, x, shape, force=True)
