"""Runs a chain of convolutions band by band, so that what passes between them stays in L2.

Each thread takes a strip of the last layer's lines. For each band of its strip it runs every layer
on just the lines that the band needs, in buffers of its own. Lines that the next band needs again
slide to the top of their buffer, so only the edges of strips are computed twice.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from mlc_ir import varies

from ..codegen.code import I64, Var
from ..codegen.kernel import Kernel, generator
from .schedule import Argument, Launch, Lines, Schedule, round_up
from .tensor import Buffer, Tensor

Span = tuple[int, int]  # lines, counted through the whole batch
MAX_RECOMPUTED = 0.12  # the share of extra work that a chain may cost
MAX_LAYERS = 3  # longer chains need lower bands, whose lines slide more often
ROOM = 0.75  # the share of L2 for a band and the weights


@generator
def strips() -> Kernel:
    """Its words: where each task's records start, then records of (slot, tasks, size, words)."""
    k = Kernel()
    at, end = Var((k.words + k.task).load()), (k.words + k.task + 1).load()
    with k.repeat() as leave_if:
        leave_if(at.value >= end)
        record = k.words + at.value
        kernel = (k.bases + record.load()).load().convert("inttoptr", I64)
        with k.range(0, (record + 1).load()) as task:
            k.call(kernel, None, record + 3, k.bases, k.scratch, task)
        at.value += (record + 2).load() + 3
    return k


@generator
def slide() -> Kernel:
    k = Kernel()
    k.call("memmove", k.scratch, k.pointer("to"), k.pointer("source"), k["bytes"])
    return k


@dataclass(frozen=True)
class Chain:
    launches: list[Launch]
    threads: int

    @property
    def layers(self) -> list[Lines]:
        return [launch.lines for launch in self.launches if launch.lines]

    def spans(self, last: Span) -> list[Span]:
        """The lines of each layer's result that these lines of the last one's need."""
        spans = [last]
        for layer in self.layers[:0:-1]:
            spans.append(layer.window.lines_read(*spans[-1]))
        return spans[::-1]

    def strips(self) -> list[Span]:
        count = self.layers[-1].count
        return list(itertools.pairwise(count * i // self.threads for i in range(self.threads + 1)))

    def rooms(self, height: int) -> list[int]:
        """Bytes that hold the most that a band of this height needs of each inner result."""
        rooms = []
        for layer in self.layers[:0:-1]:
            height = min(layer.window.most_lines_read(height), math.prod(layer.image.shape[:2]))
            rooms.append(round_up(height * layer.line, 64))
        return rooms[::-1]

    def band_height(self, cache: int) -> int:
        """The tallest bands that fit, or 0 if the chain is better left apart."""
        layers, strips = self.layers, self.strips()
        needed = sum(layer.cycles for layer in layers)
        spans = max((self.spans(strip) for strip in strips), key=lambda s: s[0][1] - s[0][0])
        done = sum(x.cycles * (b - a) / x.count for x, (a, b) in zip(layers, spans, strict=True))
        if done * self.threads > needed * (1 + MAX_RECOMPUTED):
            return 0
        tallest = max(last - first for first, last in strips)
        if sum(self.rooms(tallest)) <= int(cache * ROOM) - min(self.weights, cache // 8):
            return tallest
        fitting = range(1, tallest + 1) if self.weights <= cache // 4 else ()
        room = int(cache * ROOM) - self.weights
        return max(itertools.takewhile(lambda h: sum(self.rooms(h)) <= room, fitting), default=0)

    @property
    def weights(self) -> int:
        own = (a for launch in self.launches for a in launch.arguments.values())
        tensors = (a for a in own if isinstance(a, Tensor) and a.buffer.const is not None)
        return sum(tensor.buffer.nbytes for tensor in tensors)

    def strip(self, strip: Span, height: int, private: Buffer) -> Iterator[Launch]:
        rooms, layers = self.rooms(height), self.layers
        private.nbytes = max(private.nbytes, sum(rooms))
        starts = [0, *itertools.accumulate(rooms)]
        held: list[Span] = [(0, 0)] * len(rooms)
        for top in range(*strip, height):
            spans = self.spans((top, min(top + height, strip[1])))
            moves = {
                layer.image.buffer: start - first * layer.line
                for layer, start, (first, _) in zip(layers[1:], starts, spans, strict=False)
            }
            for i, (first, last) in enumerate(spans):
                if i < len(held):
                    (was, end), line, held[i] = held[i], layers[i + 1].line, (first, last)
                    assert (last - first) * line <= rooms[i]
                    if was < first < end:
                        yield _slide(private, starts[i], (first - was) * line, (end - first) * line)
                    first = max(first, end)
                if first < last:
                    yield _band(self.launches[i], (first, last), moves, private)


def _slide(buffer: Buffer, start: int, distance: int, size: int) -> Launch:
    to, source = (
        Tensor(buffer, np.dtype(np.uint8), (), (), at) for at in (start, start + distance)
    )
    return Launch([], "", slide(), 1, {"to": to, "source": source, "bytes": size}, 0)


def _band(launch: Launch, span: Span, moves: dict[Buffer, int], private: Buffer) -> Launch:
    def moved(argument: Argument) -> Argument:
        if isinstance(argument, Tensor) and argument.buffer in moves:
            offset = argument.offset + moves[argument.buffer] // argument.dtype.itemsize
            return replace(argument, buffer=private, offset=offset)
        return argument

    assert launch.lines is not None
    tasks, changed = launch.lines.select(*span)
    arguments = {name: changed.get(name, moved(given)) for name, given in launch.arguments.items()}
    return replace(launch, tasks=tasks, arguments=arguments)


def _follows(chain: list[Launch], launch: Launch, uses: Counter[Buffer]) -> bool:
    """Whether `launch` alone reads the chain's one result, and writes nothing that it reads.

    Lines that `launch` skips are never computed, so the chain may store nothing else.
    """
    before, layer = chain[-1].lines, launch.lines
    if not before or not layer or len(before.results) > 1:
        return False
    image, result = layer.image, before.results[0]
    whole = replace(Tensor.new(image.dtype, image.shape), buffer=image.buffer)
    is_private = uses[image.buffer] == 2 and image.buffer.port is None
    is_whole = image.buffer.nbytes == image.dtype.itemsize * image.size
    if not (is_private and image.same_place(whole) and is_whole):
        return False
    if result.buffer is not image.buffer or result.strides[1] != image.shape[3]:
        return False
    read = {tensor.buffer for each in chain for tensor in each.tensors()}
    is_apart = read.isdisjoint(tensor.buffer for tensor in layer.results)
    return is_apart and (before.window.batch, *before.window.out) == image.shape[:3]


def _longest(launches: list[Launch], uses: Counter[Buffer], threads: int, cache: int) -> Chain:
    """The longest chain at the start of these. It may pay though a shorter one does not."""
    chain = launches[:1]
    for launch in launches[1:]:
        is_shared = launch.lines and launch.lines.count >= threads and launch.tasks >= threads
        if not (is_shared and _follows(chain, launch, uses)):
            break
        chain.append(launch)
    while chain[1:] and not Chain(chain, threads).band_height(cache):
        chain.pop()
    return Chain(chain, threads)


def fuse_bands(s: Schedule) -> None:
    if s.loops:
        return  # they are told by the positions of their launches
    for launch in s.launches:  # the number of a band's records depends on its sizes
        if varies([t.shape + t.strides + (t.offset,) for t in launch.tensors()]):
            launch.lines = None
    uses = Counter(tensor.buffer for launch in s.launches for tensor in launch.tensors())
    cache, chains, done = s.target.l2, [], 0
    while done < len(s.launches):
        chains.append(_longest(s.launches[done : done + MAX_LAYERS], uses, s.threads, cache))
        done += len(chains[-1].launches)
    # The same buffers serve every chain, so that their lines never leave a thread's cache.
    private = [Buffer(0) for _ in range(s.threads)]
    s.launches = [_fused(c, cache, private) if c.launches[1:] else c.launches[0] for c in chains]


def _fused(chain: Chain, cache: int, private: list[Buffer]) -> Launch:
    height, parts = chain.band_height(cache), chain.launches
    lists = [[*chain.strip(s, height, b)] for s, b in zip(chain.strips(), private, strict=True)]
    nodes = [node for part in parts for node in part.nodes]
    method = f"bands of {', '.join({part.method: None for part in parts})}"
    return Launch(
        nodes, method, strips(), len(lists), {}, max(p.scratch for p in parts), None, lists
    )
