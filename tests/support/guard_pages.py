"""Every buffer lies against a page that may not be touched, so a stray access ends the process."""

import ctypes
import mmap

import numpy as np

import mlc
from mlc_ir import Binder
from mlc_native import emit
from mlc_native.runtime import executable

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


def guard_buffers(monkeypatch, at_end):
    """From here on, each input, output, constant and buffer lies between guards."""
    guards, link = [], emit.link

    def plan_buffers(lifetimes):
        offsets, guards[:], size = place([size for size, _, _ in lifetimes], at_end)
        return offsets, size

    def link_guarded(*arguments):
        program = (linked := link(*arguments)).program
        program.guards = Binder(guards)
        program.constants = [guarded(array, at_end) for array in program.constants]
        return linked

    def run(self, inputs):
        program, binding = self.program, self.binding
        outputs = [guarded(np.zeros(shape, dtype), at_end) for shape, dtype in binding.outputs]
        ports = (*[guarded(array, at_end) for array in inputs], *outputs)
        memory = guarded_pages(self.memory + PAGE, [*program.guards(binding.numbers), self.memory])
        space = executable._Workspace(program)
        space.attach(program, binding, memory.ctypes.data)
        program.run(space.address, id(ports), 0, len(binding.table))
        return outputs

    monkeypatch.setattr("mlc.compiler.family.Family._save", lambda *_: None)
    monkeypatch.setattr("mlc.compiler.family.Family._load", lambda *_: None)
    monkeypatch.setattr(mlc, "plan_buffers", plan_buffers)
    monkeypatch.setattr(emit, "link", link_guarded)
    monkeypatch.setattr(executable.NativeExecutable, "run", run)
