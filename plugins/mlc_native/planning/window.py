"""The geometry of a convolution or pooling window. One-dimensional ones have a height of 1."""

from __future__ import annotations

from dataclasses import dataclass

from mlc import Node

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

    @property
    def reach(self) -> int:
        """The lines that one window spans."""
        return (self.kernel[0] - 1) * self.dilation[0] + 1

    def arguments(self) -> dict[str, int]:
        """For a kernel."""
        names = ("height", "width", "out_height", "out_width", "pad_y", "pad_x")
        return dict(zip(names, self.size + self.out + self.pad, strict=True))

    def lines_read(self, first: int, last: int) -> Pair:
        """The input lines that these output lines need, both counted through the whole batch."""

        def line(output: int, down: int) -> int:
            image, y = divmod(output, self.out[0])
            inside = min(max(y * self.stride[0] - self.pad[0] + down, 0), self.size[0])
            return image * self.size[0] + inside

        return (line(first, 0), line(last - 1, self.reach)) if first < last else (0, 0)

    def most_lines_read(self, count: int) -> int:
        """An upper bound for `count` output lines, which may span several images."""
        unread = max(self.size[0] - self.out[0] * self.stride[0], 0)
        borders = min(self.batch - 1, count // self.out[0] + 1)
        return (count - 1) * self.stride[0] + self.reach + borders * unread
