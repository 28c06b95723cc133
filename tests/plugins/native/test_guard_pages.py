"""Every buffer lies against a page that may not be touched, so a stray access ends the process."""

import ctypes
import mmap

import numpy as np
import pytest

import mlc
from mlc_native.runtime import executable
from support.native_cases import CASES, assert_close, build_case

PAGE = mmap.PAGESIZE
mprotect = ctypes.CDLL(None).mprotect


def forbid(memory, offset):
    assert mprotect(ctypes.c_void_p(memory.ctypes.data + offset), ctypes.c_size_t(PAGE), 0) == 0


def place(sizes, at_end):
    """Offsets for buffers of these sizes, the guard pages around them, and the total size."""
    offsets, guards = [], [0]
    for size in sizes:
        room = -(-size // PAGE) * PAGE
        offsets.append(guards[-1] + PAGE + (room - size) * at_end)
        guards.append(guards[-1] + PAGE + room)
    return offsets, guards, guards[-1] + PAGE


def guarded_pages(size, guards):
    memory = np.frombuffer(mmap.mmap(-1, size), np.uint8)
    for offset in guards:
        forbid(memory, offset)
    return memory


def guarded(array, at_end):
    (offset,), guards, size = place([array.nbytes], at_end)
    copy = guarded_pages(size, guards)[offset:][: array.nbytes].view(array.dtype)
    copy[:] = array.ravel()
    return copy.reshape(array.shape)


@pytest.mark.parametrize("at_end", [True, False])
@pytest.mark.parametrize("name", CASES)
def test_kernels_stay_inside_their_buffers(name, at_end, monkeypatch):
    guards = []

    def plan_buffers(lifetimes):
        offsets, guards[:], size = place([size for size, _, _ in lifetimes], at_end)
        return offsets, size

    monkeypatch.setattr(mlc, "plan_buffers", plan_buffers)
    monkeypatch.setattr("mlc_native.Native.cache_key", lambda _: f"guarded {at_end}")
    graph, feed, expected = build_case(name)
    (compiled,) = mlc.compile(graph, backend="native", threads=1).plan(feed).executables
    compiled.constants = [guarded(array, at_end) for array in compiled.constants]
    outputs = [guarded(np.zeros_like(array), at_end) for array in expected]
    ports = (*[guarded(array, at_end) for array in feed.values()], *outputs)
    space = executable._Workspace(compiled)
    memory = guarded_pages(compiled.memory + PAGE, [*guards, compiled.memory])
    space.attach(compiled, memory.ctypes.data)
    compiled._run(space.address, id(ports), 0, len(compiled.table))
    assert_close(outputs, expected)
