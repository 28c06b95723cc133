"""The machine code that runs a table of steps on a pool of threads.

Tasks are numbered through the whole table. Each thread owns an equal share of a step's tasks, so
the same rows stay in the same cache from layer to layer, and it takes others' tasks only when it
has run out. A step ends when its tasks are done, so a late thread holds nobody up.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from enum import IntEnum

from ..codegen.code import BOOL, I32, I64, Code, Val, Var
from ..codegen.kernel import generator
from ..codegen.target import Target

LINE = 16  # words that keep two counters out of each other's cache lines
SPINS_BEFORE_STEALING = 64
SPINS_BEFORE_YIELDING = 2048
SPINS_BEFORE_SLEEPING = 2048 + 2048

# The words of one call's frame, of one row of its table, and of the pool.
Frame = IntEnum("Frame", "TABLE WORDS BASES PORTS SCRATCH SCRATCH_SIZE THREADS POOL TIMES", start=0)
Row = IntEnum("Row", "KERNEL ARGUMENTS FIRST_TASK TASKS", start=0)


class Pool(IntEnum):
    EPOCH = 0  # odd while a job is open
    FRAME = 1
    FIRST = 2
    LAST = 3
    BUSY = LINE
    ACTIVE = 2 * LINE  # workers that are inside the job
    SLEEPERS = 3 * LINE
    DONE = 4 * LINE
    ACQUIRE = 5 * LINE  # the addresses of Python's functions for locks, which need no GIL
    RELEASE = ACQUIRE + 1
    CURSORS = 6 * LINE  # a line for each thread: its next task << 32, plus the tasks stolen from it
    IS_ASLEEP = CURSORS + LINE // 2
    ALARM = IS_ASLEEP + 1  # a lock that the thread sleeps on, until another releases it


class _Runtime(Code):
    def __init__(self, parameters: str, target: Target) -> None:
        super().__init__(parameters)
        self.target, self.word, self.status = target, self.const(0), self.const(0, I32)

    def follow(self, pointer: Val) -> Val:
        return pointer.load().convert("inttoptr", I64)

    def read(self, pointer: Val) -> Val:
        return self.each(self.word, f"load atomic i64, {pointer} seq_cst, align 8")

    def update(self, how: str, pointer: Val, amount: Val | int) -> Val:
        amount = self.alike(amount, self.word)[0]
        return self.each(self.word, f"atomicrmw {how} {pointer}, {amount} seq_cst")

    def swap(self, pointer: Val, old: Val, new: Val) -> Val:
        pair = self.each(self.word, f"cmpxchg {pointer}, {old}, {new} seq_cst seq_cst").refs[0]
        return self.each(self.const(True, BOOL), f"extractvalue {{ i64, i1 }} {pair}, 1")

    def relax(self, spins: Var) -> None:
        """Wait a moment. After a while, let a thread that has no core have this one."""
        spins.value += 1
        if self.target.is_x86:
            self.call("llvm.x86.sse2.pause", None)
        elif self.target.is_arm:
            self.call("llvm.aarch64.isb", None, self.const(15, I32))
        with self.when(spins.value > SPINS_BEFORE_YIELDING):
            self.call(
                "SwitchToThread" if "windows" in self.target.triple else "sched_yield", self.status
            )

    def run_task(self, frame: Val, row: Val, thread: Val, task: Val) -> None:
        bases = self.follow(frame + Frame.BASES)
        kernel = self.follow(bases + (row + Row.KERNEL).load())
        arguments = self.follow(frame + Frame.WORDS) + (row + Row.ARGUMENTS).load()
        scratch = (frame + Frame.SCRATCH).load() + thread * (frame + Frame.SCRATCH_SIZE).load()
        self.call(kernel, None, arguments, bases, scratch.convert("inttoptr", I64), task)

    @contextmanager
    def steps(self, frame: Val, first: Val, last: Val, is_caller: bool) -> Iterator[Val]:
        """Loops over rows. For a profile, the caller's thread notes when each one ends."""
        with self.range(first, last) as step:
            yield self.follow(frame + Frame.TABLE) + step * len(Row)
            if is_caller:
                with self.when((frame + Frame.TIMES).load().ne(0)):
                    now = self.call("llvm.readcyclecounter", self.word)
                    (self.follow(frame + Frame.TIMES) + step + 1).store(now)

    def take_share(self, pool: Val, frame: Val, row: Val, thread: Val, owner: Val) -> None:
        """Run what is left of one thread's share of a step."""
        threads, tasks = (frame + Frame.THREADS).load(), (row + Row.TASKS).load()
        base, cursor = (row + Row.FIRST_TASK).load(), pool + (owner * LINE + Pool.CURSORS)
        start, stop = (base + ((owner + i) * tasks + threads - 1) // threads for i in (0, 1))
        done = Var(self.word)
        with self.repeat() as leave_if:
            seen = self.read(cursor)
            state = self.max(seen, start << 32)  # what an earlier step left counts as untouched
            front, back = state >> 32, stop - (state & 0xFFFFFFFF)
            leave_if(front >= back)
            # Others take from the back, which leaves the owner what it has prefetched.
            is_own = thread.eq(owner)
            with self.when(
                self.swap(cursor, seen, state + self.select(is_own, self.const(1 << 32), 1))
            ):
                self.run_task(frame, row, thread, self.select(is_own, front, back - 1) - base)
                done.value += 1
        with self.when(done.value > 0):
            self.update("add", pool + Pool.DONE, done.value)

    def work(self, pool: Val, thread: Val, is_caller: bool) -> None:
        frame = self.follow(pool + Pool.FRAME)
        first, last = (pool + Pool.FIRST).load(), (pool + Pool.LAST).load()
        threads = (frame + Frame.THREADS).load()
        with self.when(thread < threads), self.steps(frame, first, last, is_caller) as row:
            goal = (row + Row.FIRST_TASK).load() + (row + Row.TASKS).load()
            spins, visited = Var(self.word), Var(self.word)
            with self.repeat() as leave_if:
                # Looking at another's cursor slows its owner, who is usually about to finish.
                is_due = visited.value.eq(0) | (spins.value >= SPINS_BEFORE_STEALING)
                with self.when(is_due & (visited.value < threads)):
                    self.take_share(pool, frame, row, thread, (thread + visited.value) % threads)
                    visited.value += 1
                leave_if(self.read(pool + Pool.DONE) >= goal)
                self.relax(spins)


@generator
def run(target: Target, items_at: int, data_at: int) -> Code:
    """run(frame, ports, first, last): the rows `first` to `last`, on a tuple of NumPy arrays.

    It finds the arrays' data itself, at the given word offsets, which is far quicker than ctypes.
    """
    k = _Runtime("ppii", target)
    frame, ports = (replace(pointer, dtype=I64) for pointer in k.parameters[:2])
    first, last = k.parameters[2:]
    with k.range(0, (frame + Frame.PORTS).load()) as port:
        data = (k.follow(ports + port + items_at) + data_at).load()
        (k.follow(frame + Frame.BASES) + port + 1).store(data)
    with k.when((frame + Frame.TIMES).load().ne(0) & first.eq(0)):
        k.follow(frame + Frame.TIMES).store(k.call("llvm.readcyclecounter", k.word))
    pool, threads = k.follow(frame + Frame.POOL), (frame + Frame.THREADS).load()
    shared = Var(k.const(False, BOOL))
    with k.when(threads > 1):
        shared.value = k.swap(pool + Pool.BUSY, k.word, k.const(1))
    with k.when(shared.value):
        _open_job(k, pool, frame, first, last)
        k.work(pool, k.word, is_caller=True)
        k.update("add", pool + Pool.EPOCH, 1)
        spins = Var(k.word)
        with k.repeat() as leave_if:
            leave_if(k.read(pool + Pool.ACTIVE).eq(0))
            k.relax(spins)
        k.update("xchg", pool + Pool.BUSY, 0)
    with (
        k.when(~shared.value),
        k.steps(frame, first, last, is_caller=True) as row,
        k.range(0, (row + Row.TASKS).load()) as task,
    ):
        k.run_task(frame, row, k.word, task)
    return k


def _open_job(k: _Runtime, pool: Val, frame: Val, first: Val, last: Val) -> None:
    row = k.follow(frame + Frame.TABLE) + first * len(Row)
    (pool + Pool.DONE).store((row + Row.FIRST_TASK).load())
    with k.range(0, (frame + Frame.THREADS).load()) as thread:
        (pool + (thread * LINE + Pool.CURSORS)).store(0)
    for field, value in {Pool.FRAME: frame, Pool.FIRST: first, Pool.LAST: last}.items():
        (pool + field).store(value)
    k.update("add", pool + Pool.EPOCH, 1)
    threads = (frame + Frame.THREADS).load()
    with k.when(k.read(pool + Pool.SLEEPERS) > 0), k.range(1, threads) as thread:
        own = pool + thread * LINE
        with k.when(k.update("xchg", own + Pool.IS_ASLEEP, 0).ne(0)):
            k.call(k.follow(pool + Pool.RELEASE), None, k.follow(own + Pool.ALARM))


@generator
def serve(target: Target) -> Code:
    """serve(pool, thread): a worker's whole life. It never returns, so it never needs the GIL."""
    k = _Runtime("pi", target)
    pool, thread = replace(k.parameters[0], dtype=I64), k.parameters[1]
    served, spins = Var(k.word), Var(k.word)
    with k.repeat():
        epoch = k.read(pool + Pool.EPOCH)
        with k.when((epoch & 1).ne(0) & epoch.ne(served.value)):
            k.update("add", pool + Pool.ACTIVE, 1)
            with k.when(k.read(pool + Pool.EPOCH).eq(epoch)):
                k.work(pool, thread, is_caller=False)
            k.update("sub", pool + Pool.ACTIVE, 1)
            served.value, spins.value = epoch, k.word
        k.relax(spins)
        with k.when(spins.value > SPINS_BEFORE_SLEEPING):
            own, must_wait = pool + thread * LINE, Var(k.const(True, BOOL))
            k.update("add", pool + Pool.SLEEPERS, 1)
            k.update("xchg", own + Pool.IS_ASLEEP, 1)
            with k.when(k.read(pool + Pool.EPOCH).ne(epoch)):
                # Whoever clears the flag first decides: another thread that did has rung the alarm.
                must_wait.value = k.update("xchg", own + Pool.IS_ASLEEP, 0).eq(0)
            with k.when(must_wait.value):
                alarm = k.follow(own + Pool.ALARM)
                k.call(k.follow(pool + Pool.ACQUIRE), k.status, alarm, k.const(1, I32))
            k.update("sub", pool + Pool.SLEEPERS, 1)
            spins.value = k.word
    return k
