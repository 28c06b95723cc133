"""The kernel launches of one segment, and the tensors that they read and write."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np

from mlc import Context, MlcError, Node, Value
from mlc_ir import later, same

from ..codegen.code import F32
from ..codegen.formula import KernelFor
from ..codegen.kernel import Function
from ..codegen.target import Target
from .compiler import Compiler
from .tensor import Buffer, Tensor
from .window import Window

Argument: TypeAlias = int | float | Tensor | Function
# In cycles. A step smaller than this is not worth handing a part of to another core.
MIN_TASK = 4000
TASKS_PER_THREAD = 8
MIN_BUSY = 0.8  # the share of the threads that have a task, over the rounds of a step
MAX_LOOK_BACK = 6  # launches; what is prefetched earlier than that would be evicted again
NOTHING_AHEAD: dict[str, Argument] = {"next": Tensor.of(np.zeros(1, F32)), "next_share": 0}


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
        """Bytes in a line of the image."""
        return self.image.shape[2] * self.image.shape[3] * self.image.dtype.itemsize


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
    is_product: bool = False  # whether it streams weights, which evict what was prefetched
    ahead: dict[str, Argument] = field(default_factory=dict)  # the next weights, to prefetch

    def _all_arguments(self) -> list[Argument]:
        launches = [self, *(launch for task in self.nested for launch in task)]
        return [item for each in launches for item in (each.kernel, *each.given())]

    def given(self) -> list[Argument]:
        """The arguments, in the kernel's order."""
        arguments = self.arguments | self.ahead
        return [arguments[name] for name, _ in self.kernel.arguments]

    def tensors(self) -> list[Tensor]:
        return [item for item in self._all_arguments() if isinstance(item, Tensor)]

    def functions(self) -> tuple[Function, ...]:
        return tuple({f: None for f in self._all_arguments() if isinstance(f, Function)})


@dataclass
class Schedule:
    context: Context
    target: Target
    threads: int
    kernel_for: KernelFor
    compiler: Compiler
    launches: list[Launch] = field(default_factory=list)
    loops: list[tuple[int, int, int]] = field(default_factory=list)  # first launch, end, rounds
    errors: list[Sequence[str | int]] = field(default_factory=list)  # the parts of each message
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
        self,
        method: str,
        kernel: Function,
        tasks: int,
        scratch: int,
        /,
        *groups: Mapping[str, Argument],
        **named: Argument,
    ) -> Launch:
        """The kernel takes those it uses of `named`, then of each group in turn, and `tasks`."""
        given = ChainMap[str, Argument](named, *map(dict, groups), {"tasks": tasks}, NOTHING_AHEAD)
        if missing := [name for name, _ in kernel.arguments if name not in given]:
            raise MlcError(f"the kernel {kernel.name} reads {missing[0]!r}, which its launch lacks")
        used = {name: given[name] for name, _ in kernel.arguments}
        self.launches.append(Launch(self.nodes, method, kernel, tasks, used, scratch))
        self.compiler.start(self.launches[-1].functions())
        return self.launches[-1]

    def stream_weights(self, launch: Launch, weights: Tensor, is_split: bool) -> None:
        """Have the product before this one prefetch these, each thread from its own share."""
        earlier = [each for each in self.launches[-MAX_LOOK_BACK - 1 :] if each.is_product]
        if earlier and weights.buffer.const is not None:
            share = weights.buffer.nbytes // 4 // self.threads * is_split
            earlier[-1].ahead = {"next": replace(weights, dtype=F32), "next_share": share}
        launch.is_product = True

    def parts(self, cycles: float, most: int) -> int:
        """How many tasks to make of this much work: 1, or a multiple of the threads."""
        return later(parts, self.threads, cycles, most)  # type: ignore[no-any-return]


def parts(threads: int, cycles: float, most: int) -> int:
    if threads == 1 or cycles < 2 * MIN_TASK:
        return 1
    if cycles < threads * MIN_TASK:
        return min(int(cycles // MIN_TASK), most)
    each = min(cycles // (4 * MIN_TASK * threads), most // threads, TASKS_PER_THREAD)
    return min(max(int(each), 1) * threads, most)


def evened(
    threads: int, grid: tuple[int, int], most: tuple[int, int], copies: int, repeated: float
) -> tuple[int, int]:
    """Parts of the rows and columns, such that the last round of tasks leaves few threads idle.

    There are `copies` of the grid. Each task repeats work on its rows worth `repeated` columns.
    """
    (rows, columns), tasks = most, grid[0] * grid[1] * copies
    if tasks <= threads or tasks >= MIN_BUSY * round_up(tasks, threads):
        return grid

    def time(option: tuple[int, int]) -> tuple[float, float]:
        count = option[0] * option[1] * copies
        size = ceil_div(rows, option[0]) * (ceil_div(columns, option[1]) + repeated)
        return ceil_div(count, threads) * size, round_up(count, threads) / count

    # Never fewer parts of the rows, which were chosen to fit a cache.
    options = [
        (down, min(max(rounds * threads // (down * copies), 1), columns))
        for down in range(grid[0], min(grid[0] + threads, rows) + 1)
        for rounds in range(tasks // threads, tasks // threads + 3)
    ]
    return min(grid, *options, key=time)


def strided(name: str, tensor: Tensor, *steps: str) -> dict[str, Argument]:
    """A tensor as an argument, with its first strides as `NAME_STEP`."""
    pairs = zip(steps, tensor.strides, strict=False)
    return {name: tensor} | {f"{name}_{step}": stride for step, stride in pairs}


def is_ragged(size: int, step: int) -> bool:
    """Whether a loop may end within a step."""
    return not same(size % step, 0)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, b: int) -> int:
    return ceil_div(a, b) * b
