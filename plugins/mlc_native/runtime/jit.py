"""Turns LLVM IR into machine code, and machine code into addresses."""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any

import llvmlite.binding as llvm
import xxhash

from ..codegen.kernel import Function
from ..codegen.target import Target

VERSION = llvm.llvm_version_info


def _after_fork() -> None:
    """The host keeps a fork from meeting a compile, but another thread may be freeing code."""
    llvm.ffi.lib._lock._lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def symbol(function: Function) -> str:
    return f"{function.name}_{xxhash.xxh3_64_hexdigest(function.text.encode())}"


@cache
def _llvm_target(triple: str) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(triple)


@lru_cache(maxsize=512)
def machine_code(function: Function, target: Target) -> bytes:
    """An object file that defines `symbol(function)`. Calls from several threads overlap."""
    text, settings = (
        function.text.replace("@KERNEL", f"@{symbol(function)}"),
        (target.cpu, target.features),
    )
    with (
        _llvm_target(target.triple).create_target_machine(*settings, 2, "pic", "small") as machine,
        llvm.create_context() as context,
        llvm.parse_assembly(text, context) as module,
    ):
        module.triple, module.data_layout = target.triple, str(machine.target_data)
        module.verify()
        # Kernels are written as they should run, so they need only their variables in registers.
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        with (
            passes,
            llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()) as builder,
        ):
            passes.run(module, builder)
        return _emit_object(machine, module)


def _emit_object(machine: Any, module: Any) -> bytes:
    """llvmlite's `emit_object` without its global lock, which is not needed for objects that only
    this thread has. On two cores, that saves a quarter of a classifier's first start.
    """
    lib = llvm.ffi.lib
    with llvm.ffi.OutputString() as error:
        if not (buffer := lib.LLVMPY_TargetMachineEmitToMemory._cfn(machine, module, 1, error)):
            raise RuntimeError(str(error))
    code = ctypes.string_at(lib.LLVMPY_GetBufferStart(buffer), lib.LLVMPY_GetBufferSize(buffer))
    lib.LLVMPY_DisposeMemoryBuffer(buffer)
    return code


class Library:
    """Loaded machine code. It is freed when this is."""

    def __init__(self, objects: Mapping[str, bytes]) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        builder = llvm.JITLibraryBuilder().add_current_process()
        for name, code in objects.items():
            builder.add_object_img(code).export_symbol(name)
        self._jit = llvm.create_lljit_compiler()
        self._tracker = builder.link(self._jit, "kernels")
        self.addresses: dict[str, int] = {name: self._tracker[name] for name in objects}
