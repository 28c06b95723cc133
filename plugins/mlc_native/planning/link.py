"""Turns a schedule into a program: places buffers, compiles kernels and writes the step table."""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, reduce

import numpy as np

import mlc
from mlc import MlcError, Step
from mlc_ir import later, same, typical

from ..codegen.kernel import Function
from ..runtime import runner
from ..runtime.executable import NativeExecutable, Program
from ..runtime.layout import Layout
from .schedule import Launch, Schedule, round_up
from .tensor import Buffer, Tensor

CHORES = ("copy", "join")  # methods that prepare for a node's work, or gather its parts
ADDITIVE = ("ops", "sources", "flops", "bytes")  # the fields of a step that stands for several


def link(s: Schedule, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> NativeExecutable:
    lives = _lifetimes(s)
    inner = {b: life for b, life in lives.items() if b.const is None and b.port is None}
    offsets, arena = mlc.plan_buffers([(b.nbytes, *life) for b, life in inner.items()])
    constants = [b for b in lives if b.const is not None]
    functions = [*dict.fromkeys(f for launch in s.launches for f in launch.functions())]
    functions.append(runner.run(s.target, *_python_layout()))

    fixed: list[Buffer | Function] = [*constants, *functions]
    arena_slot = 1 + len(inputs) + len(outputs)
    places: dict[Buffer | Function, tuple[int, int]] = {
        **{b: (1 + b.port, 0) for b in lives if b.port is not None},
        **{b: (arena_slot, offset) for b, offset in zip(inner, offsets, strict=True)},
        **{item: (slot, 0) for slot, item in enumerate(fixed, arena_slot + 1)},
    }
    steps = _steps(s, inner)
    is_shared = any(not same(launch.tasks, 1) for launch in s.launches) and s.threads > 1
    objects = s.compiler.objects(functions + [runner.serve(s.target)] * is_shared)
    scratches = {repr(launch.scratch): launch.scratch for launch in s.launches}
    layout = Layout(
        rows=[(places[each.kernel][0], each.tasks, _words(each, places)) for each in s.launches],
        runs=[*_runs(s)],
        work=[step.flops + step.bytes for step in steps],
        arena=arena,
        scratch=round_up(4 * later(max, 0, 0, *scratches.values()), 4096),
        threads=s.threads,
        outputs=[(tensor.shape, tensor.dtype) for tensor in outputs],
        errors=s.errors,
    )
    program = Program(
        context=s.context,
        objects=dict(objects[: len(functions)]),
        serve=objects[-1] if is_shared else None,
        constants=[b.const for b in constants if b.const is not None],
        ports=len(inputs) + len(outputs),
        layout=layout,
    )
    return NativeExecutable(program, steps)


def _python_layout() -> tuple[int, int]:
    """The word at which a tuple's items start, and that at which an array keeps its address."""
    items_at, data_at = tuple.__basicsize__ // 8, object.__basicsize__ // 8
    probe = (np.zeros(1),)
    word = ctypes.c_uint64.from_address
    if word(id(probe) + 8 * items_at).value != id(probe[0]) or (
        word(id(probe[0]) + 8 * data_at).value != probe[0].ctypes.data
    ):
        raise MlcError("the native backend needs 64-bit CPython; use the numpy backend")
    return items_at, data_at


def _lifetimes(s: Schedule) -> dict[Buffer, tuple[int, int]]:
    """The first and last launch that touches each buffer. A loop counts as one launch."""
    spans = [(index, index) for index in range(len(s.launches))]
    for first, end, _ in s.loops:
        spans[first:end] = [(first, end - 1)] * (end - first)
    lives: dict[Buffer, tuple[int, int]] = {}
    for launch, (first, last) in zip(s.launches, spans, strict=True):
        for tensor in launch.tensors():
            lives[tensor.buffer] = (lives.get(tensor.buffer, (first,))[0], last)
    return lives


def _runs(s: Schedule) -> Iterator[tuple[int, int, int]]:
    """Every launch once, in ranges, with how often each range runs."""
    done = 0
    for first, end, rounds in [*s.loops, (len(s.launches), len(s.launches), 1)]:
        yield from [(done, first, 1), (first, end, rounds)]
        done = end


def _words(
    launch: Launch, places: dict[Buffer | Function, tuple[int, int]]
) -> list[tuple[int, int]]:
    """Each word of the arguments, with what a round of a loop adds to it."""
    words: list[tuple[int, int]] = []
    for argument in launch.given():
        if isinstance(argument, Tensor):
            (slot, offset), size = places[argument.buffer], argument.dtype.itemsize
            words += [(slot, 0), (offset + argument.offset * size, argument.advance * size)]
        elif isinstance(argument, Function):
            words += [(places[argument][0], 0), (0, 0)]
        elif isinstance(argument, float):
            words.append((int(np.array(argument).view(np.int64)), 0))
        else:
            words.append((argument, 0))
    return words + _records(launch.nested, places) if launch.nested else words


def _records(
    tasks: Sequence[Sequence[Launch]], places: dict[Buffer | Function, tuple[int, int]]
) -> list[tuple[int, int]]:
    """Nested launches, as `bands.strips` reads them."""
    starts, records = [len(tasks) + 1], []
    for task in tasks:
        for launch in task:
            words = _words(launch, places)
            records += [(places[launch.kernel][0], 0), (launch.tasks, 0), (len(words), 0), *words]
        starts.append(starts[0] + len(records))
    return [(start, 0) for start in starts] + records


def _steps(s: Schedule, lives: dict[Buffer, tuple[int, int]]) -> list[Step]:
    """A node's work is shared equally among its launches, chores aside."""
    change = [0] * (len(s.launches) + 1)
    for buffer, (first, last) in lives.items():
        change[first] += buffer.nbytes
        change[last + 1] -= buffer.nbytes
    rounds = [rounds for first, end, rounds in _runs(s) for _ in range(first, end)]
    alive, steps = [*itertools.accumulate(change)], []
    source = cache(lambda functions: "\n".join(f"; {f.name}\n{f.text}" for f in functions))
    launches = enumerate(s.launches)
    for nodes, group in itertools.groupby(launches, lambda pair: pair[1].nodes):
        members, whole = dict(group), reduce(_joined, map(Step.of, nodes))
        chores = CHORES if typical(whole.flops) else ()
        working = [i for i, each in members.items() if each.method not in chores]
        for index, launch in members.items():
            share, among = (rounds[index], len(working)) if index in working else (0, 1)
            flops, moved = (total * share // among for total in (whole.flops, whole.bytes))
            step = replace(whole, flops=flops, bytes=moved)
            code = source(launch.functions())
            steps.append(replace(step, method=launch.method, code=code, memory=alive[index]))
    return steps


def _joined(first: Step, second: Step) -> Step:
    totals = {key: getattr(first, key) + getattr(second, key) for key in ADDITIVE}
    return replace(second, **totals)
