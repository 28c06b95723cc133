"""Ops that are not elementwise, but can compute any block of their result, so start a region."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod

import numpy as np

import mlc

from . import blocks
from .operands import BlockOperands
from .runtime import Ints

BLAS_SPEED = 8  # multiply-adds in the time that NumPy takes to add one element


class Anchor(ABC):
    method = ""
    uses_blas = False

    def __init__(self, node: mlc.Node) -> None:
        self.node, self.attrs, self.x = node, node.attrs, node.operands[0]
        self.shape = node.output.shape

    def suits(self) -> bool:
        return True

    def work(self) -> float:
        """In additions of one element."""
        return 8 * self.x.size

    def block(self, threads: int) -> Ints:
        return blocks.rows(self.shape, threads)

    @abstractmethod
    def call(self, region: BlockOperands, out: str) -> str:
        """The statement that computes the block `at` into `out`."""


class Matmul(Anchor):
    method, uses_blas = "BLAS", True

    def suits(self) -> bool:
        return all(value.rank > 1 for value in self.node.operands)

    def work(self) -> float:
        return (
            self.node.output.size * self.x.shape[-1] / BLAS_SPEED + self.node.operands[1].size * 2
        )

    def block(self, threads: int) -> Ints:
        return blocks.product(self.shape, threads)

    def call(self, region: BlockOperands, out: str) -> str:
        a, b = self.node.operands
        left, right = region.part(a, whole=[-1]), region.part(b, whole=[-2])
        function = "multiply_rows" if a.rank > b.rank == 2 else "np.matmul"
        if a.rank == b.rank == 2 and a.shape[0] == 1 < min(b.shape) and not any(region.is_cut):
            function = "np.dot"  # which starts sooner, as matters in a recurrent step
        return f"{function}({left}, {right}, out={out})"


class Windowed(Anchor):
    def window(self, region: BlockOperands, kernel: Ints) -> str:
        """The arguments that say what a block reads."""
        before = tuple(pad[0] for pad in self.attrs["pads"])
        steps = f"strides={self.attrs['strides']}, before={before}"
        rest = f"dilations={self.attrs['dilations']}"
        return f"{region.whole(self.x)}, {region.at()}, {kernel}, {steps}, {rest}"

    def block(self, threads: int) -> Ints:
        return blocks.rows(self.shape, threads, max(self.x.size / self.node.output.size / 2, 1))


class Pool(Windowed):
    def call(self, region: BlockOperands, out: str) -> str:
        combine = "np.maximum" if self.attrs["kind"] == "max" else "np.add"
        return f"pool_axes({combine}, {self.window(region, self.attrs['kernel'])}, out={out})"


class Convolution(Windowed):
    uses_blas = True

    def __init__(self, node: mlc.Node) -> None:
        super().__init__(node)
        self.w = node.operands[1]
        self.kernel, self.depth = self.w.shape[:-2], math.prod(self.w.shape[:-1])

    def windows(self, region: BlockOperands) -> str:
        return f"windows({self.window(region, self.kernel)})"

    def work(self) -> float:
        patches = math.prod(self.shape[:-1]) * self.depth * self.attrs["groups"]
        return self.node.output.size * self.depth / BLAS_SPEED + 1.5 * patches + 2 * self.w.size


class Pointwise(Convolution):
    method = "BLAS"

    def suits(self) -> bool:
        steps = {*self.kernel, *self.attrs["strides"], self.attrs["groups"]}
        return steps == {1} and not any(map(any, self.attrs["pads"]))

    def block(self, threads: int) -> Ints:
        return blocks.product(self.shape, threads)

    def call(self, region: BlockOperands, out: str) -> str:
        w = region.part(self.w, whole=range(self.w.rank - 1))
        x = region.part(self.x, whole=[-1])
        return f"multiply_rows({x}, {w}[{', '.join('0' * len(self.kernel))}], out={out})"


class Dense(Convolution):
    method = "patches, BLAS"

    def suits(self) -> bool:
        return self.attrs["groups"] == 1

    def block(self, threads: int) -> Ints:
        return blocks.product(self.shape, threads, copied=self.depth)

    def call(self, region: BlockOperands, out: str) -> str:
        w = region.part(self.w, whole=range(self.w.rank - 1))
        return f"convolve_dense({self.windows(region)}, {w}, out={out})"


class Depthwise(Convolution):
    method, uses_blas = "einsum", False

    def suits(self) -> bool:
        return self.attrs["groups"] == self.x.shape[-1] == self.shape[-1] > 1

    def call(self, region: BlockOperands, out: str) -> str:
        in_rows = self.attrs["strides"][-1] == 1 and region.repeats(self.w)
        w = region.repeated(self.w) if in_rows else region.whole(self.w)
        return f"convolve_channels({self.windows(region)}, {w}, out={out})"


class Grouped(Convolution):
    method = "patches per group, BLAS"

    def block(self, threads: int) -> Ints:
        return blocks.rows(
            self.shape, threads, self.depth * self.attrs["groups"] / self.shape[-1] / 2
        )

    def call(self, region: BlockOperands, out: str) -> str:
        seen, w = self.windows(region), region.whole(self.w)
        return f"convolve_groups({seen}, {w}, groups={self.attrs['groups']}, out={out})"


ANCHORS: dict[str, list[type[Anchor]]] = {
    "matmul": [Matmul],
    "convolve": [Pointwise, Dense, Depthwise, Grouped],
    "pool": [Pool],
}


def anchor_for(node: mlc.Node) -> Anchor | None:
    """The first method that suits a node. They all take floats, and no empty tensor."""
    values = (*node.operands, *node.outputs)
    if node.op.name not in ANCHORS or not all(
        v.type.is_static and v.dtype in (np.float32, np.float64) and v.size for v in values
    ):
        return None
    return next((a for kind in ANCHORS[node.op.name] if (a := kind(node)).suits()), None)
