"""What a backend implements. It sees straight-line graphs whose sizes are known."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from mlc_ir import VIEW, Array, Graph, Node, later, varies


@dataclass(frozen=True)
class OpKernel:
    """How a backend runs an op. Of several for one op, a plugin's is asked before a built-in one.

    Attributes:
        op: the op's name.
        emit: makes the code. The backend says what it is given: see docs/native.md.
        claims: `claims(node)` says whether it can run this node. By default it runs every one.
        takes_epilogue: whether elementwise work on the result may join the kernel.
        backend: the backend's name.
    """

    op: str
    emit: Callable[..., Any]
    claims: Callable[[Node], object] = lambda node: True
    takes_epilogue: bool = False
    backend: str = "native"


class Backend(ABC):
    """Turns graphs into executables. A plugin registers an instance of a subclass.

    Attributes:
        name: what `--backend` calls it.
        takes_sizes: whether a size in its graphs may be a `Size`, and not only an integer.
        priority: "auto" takes the backend with the highest.
    """

    name: str
    takes_sizes = False
    priority = 0

    @abstractmethod
    def claims(self, node: Node) -> bool:
        """Whether it can run a node. Else a composite is decomposed, a primitive interpreted."""

    def takes_epilogue(self, node: Node) -> bool:
        """Whether elementwise work on this node's result may join its kernel."""
        return False

    def with_kernels(self, kernel_for: Callable[[Node], OpKernel | None]) -> Backend:
        """The backend of one compilation. `kernel_for` finds the record that claims a node."""
        return self

    def takes_rows(self, node: Node) -> bool:
        """Whether this reduction may be in a row region, with elementwise work around it."""
        return False

    def cache_key(self) -> str:
        """What its executables depend on besides the graph, such as the CPU."""
        return ""

    @abstractmethod
    def compile(self, graph: Graph, context: Any) -> Executable:
        """Compile a graph of claimed nodes and `fused` regions of them, given a `Context`."""


class Executable(ABC):
    """A compiled segment. Calls may overlap. It is cached on disk if it can be pickled.

    Attributes:
        steps: its kernels in running order, for reports.
        memory: the bytes of working memory that one call needs.
    """

    steps: Sequence[Step] = ()
    memory = 0

    @abstractmethod
    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """Fresh output arrays. The inputs are C-contiguous, and must not be written to."""

    def bind(self, numbers: Sequence[int]) -> Executable:
        """What runs one call, where sizes vary. A `Binder` works them out from `numbers`."""
        return self

    def profile(self, inputs: Sequence[Array]) -> list[float]:
        """Run once, and return the seconds that each step took."""
        return [math.nan] * len(self.steps)


@dataclass(frozen=True)
class Step:
    """One kernel of a plan, as reports show it. A backend makes one with `Step.of`.

    Attributes:
        ops: the names of the ops that it runs, in order.
        sources: the names of the nodes of the user's model that it computes.
        outputs: the names of the tensors that it stores.
        shape: their types, as text.
        flops: the operations of the direct method, whatever the backend really does.
        bytes: what it reads and writes, weights included, once each.
        method: how the backend does it, in a few words, or "interpreter".
        code: its generated code, as text.
        memory: the bytes of the tensors that are alive while it runs.
    """

    ops: tuple[str, ...]
    sources: tuple[str, ...]
    outputs: tuple[str, ...]
    shape: str
    flops: int
    bytes: int
    method: str = ""
    code: str = ""
    memory: int = 0

    @staticmethod
    def of(node: Node, method: str = "", code: str = "", memory: int = 0) -> Step:
        inner = node.attrs["body"].nodes if node.op.name == "fused" else [node]
        constants = [v for n in inner for v in n.operands if v.const is not None]
        moved = sum(v.type.nbytes for v in {*node.operands, *constants, *node.outputs})
        if node.op.name == "gather":  # it reads no more of its table than it writes
            moved += node.output.type.nbytes - node.operands[0].type.nbytes
        ops, names = tuple(n.op.name for n in inner), tuple(v.name for v in node.outputs)
        types = [value.type for value in node.outputs]
        # Where sizes vary, the plan writes the text once it is bound.
        shape: Any = types if varies([t.shape for t in types]) else ", ".join(map(str, types))
        return Step(ops, node.sources, names, shape, _flops(node), moved, method, code, memory)


def _attention_flops(node: Node) -> int:
    q, kt, v = (value.shape for value in node.operands[:3])
    return 2 * node.output.size // (v[-1] or 1) * kt[-1] * (q[-1] + v[-1])


def _body_flops(node: Node) -> int:
    return sum(map(_flops, node.attrs["body"]))


# Of the direct method, whatever a backend really does. Other ops count one per element.
FLOPS: dict[str, Callable[[Node], int]] = {
    **dict.fromkeys(
        ("matmul", "matmul_integer", "packed_matmul"),
        lambda n: 2 * n.output.size * n.operands[0].shape[-1],
    ),
    **dict.fromkeys(
        ("convolve", "convolve_integer"),
        lambda n: 2 * n.output.size * math.prod(n.operands[1].shape[:-1]),
    ),
    **dict.fromkeys(("attention", "attention_where"), _attention_flops),
    **dict.fromkeys(("gather", "concat", "pad"), lambda n: 0),
    "fused": _body_flops,
    "scan": lambda n: n.operands[n.attrs["states"]].shape[0] * _body_flops(n),
}


def _flops(node: Node) -> int:
    values = [*node.operands, *node.outputs]
    if VIEW in node.op.traits or not all(value.type.is_static for value in values):
        return 0
    count = FLOPS.get(node.op.name)
    return count(node) if count else later(max, 0, 0, *(value.size for value in values))
