"""The kernel launches of one segment, and the tensors that they read and write."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from mlc import Context, Node, Value

from ..codegen.kernel import Function
from ..codegen.target import Target
from .tensor import Buffer, Tensor
from .window import Window

Argument: TypeAlias = int | float | Tensor | Function
# In cycles. A step smaller than this is not worth handing a part of to another core.
MIN_TASK = 4000
TASKS_PER_THREAD = 8
MAX_LOOK_BACK = 6  # launches; what is prefetched earlier than that would be evicted again


@dataclass(frozen=True)
class Lines:
    """How a launch of a convolution or pooling can be narrowed to some lines of its result."""

    window: Window
    image: Tensor
    results: list[Tensor]
    cycles: float
    select: Callable[[int, int], tuple[int, dict[str, Argument]]]  # tasks and changed arguments

    @property
    def count(self) -> int:
        return self.window.batch * self.window.out[0]

    @property
    def line(self) -> int:
        """Floats in a line of the image."""
        return self.image.shape[2] * self.image.shape[3]


@dataclass(eq=False)
class Launch:
    nodes: list[Node]
    method: str
    kernel: Function
    tasks: int
    arguments: dict[str, Argument]
    scratch: int  # floats for each thread
    lines: Lines | None = None
    nested: Sequence[Sequence[Launch]] = ()  # what each task launches in its turn

    def _all_arguments(self) -> list[Argument]:
        launches = [self, *(launch for task in self.nested for launch in task)]
        return [item for each in launches for item in (each.kernel, *each.arguments.values())]

    def tensors(self) -> list[Tensor]:
        return [item for item in self._all_arguments() if isinstance(item, Tensor)]

    def functions(self) -> tuple[Function, ...]:
        return tuple({f: None for f in self._all_arguments() if isinstance(f, Function)})


@dataclass
class Schedule:
    context: Context
    target: Target
    threads: int
    launches: list[Launch] = field(default_factory=list)
    loops: list[tuple[int, int, int]] = field(default_factory=list)  # first launch, end, rounds
    errors: list[str] = field(default_factory=list)
    tensors: dict[Value, Tensor] = field(default_factory=dict)
    # Where a value would best be written: into an output, or its part of a concatenation.
    wishes: dict[Value, Tensor] = field(default_factory=dict)
    # Results of which each thread wrote some columns, not some rows. Readers do best to follow.
    by_columns: set[Buffer] = field(default_factory=set)
    nodes: list[Node] = field(default_factory=list)  # that launches are now being made for

    def tensor(self, value: Value) -> Tensor:
        if value not in self.tensors:
            self.tensors[value] = Tensor.of(value.array)
        return self.tensors[value]

    def result(self, value: Value, view: Callable[[Tensor], Tensor | None] = lambda t: t) -> Tensor:
        """Give a value its place, and return `view` of it. A wish that has none is passed over."""
        wish = self.wishes.get(value)
        place = wish if wish and view(wish) else Tensor.new(value.dtype, value.shape)
        self.tensors[value], seen = place, view(place)
        assert seen is not None
        return seen

    def launch(
        self, method: str, kernel: Function, tasks: int, scratch: int, /, **arguments: Argument
    ) -> None:
        used = {name: arguments[name] for name, _ in kernel.arguments}
        self.launches.append(Launch(self.nodes, method, kernel, tasks, used, scratch))

    def follow_with(self, weights: Tensor, is_split: bool) -> None:
        """Have the last product prefetch these. Threads may each start at a share of their own."""
        for launch in reversed(self.launches[-MAX_LOOK_BACK:]):
            if "next" in launch.arguments and weights.buffer.const is not None:
                share = weights.size // self.threads * is_split
                launch.arguments |= {"next": weights, "next_share": share}
            if "b" in launch.arguments:
                return

    def parts(self, cycles: float, most: int) -> int:
        """How many tasks to make of this much work: 1, or a multiple of the threads."""
        if self.threads == 1 or cycles < 2 * MIN_TASK:
            return 1
        if cycles < self.threads * MIN_TASK:
            return min(int(cycles // MIN_TASK), most)
        each = min(cycles // (4 * MIN_TASK * self.threads), most // self.threads, TASKS_PER_THREAD)
        return min(max(int(each), 1) * self.threads, most)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, b: int) -> int:
    return ceil_div(a, b) * b
