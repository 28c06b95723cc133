"""Turns LLVM IR into machine code, and machine code into addresses."""

from __future__ import annotations

import hashlib
import os
import threading
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any

import llvmlite.binding as llvm

from .kernel import Function
from .target import Target

VERSION = llvm.llvm_version_info


def _after_fork() -> None:
    """The host keeps a fork from meeting a compile, but another thread may be freeing code."""
    llvm.ffi.lib._lock._lock = threading.RLock()


os.register_at_fork(after_in_child=_after_fork)


@cache
def _machine(target: Target) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu, target.features, opt=2, reloc="pic", codemodel="small"
    )


def symbol(function: Function) -> str:
    return f"{function.name}_{hashlib.blake2b(function.text.encode(), digest_size=8).hexdigest()}"


def _module(function: Function, target: Target) -> Any:
    module = llvm.parse_assembly(function.text.replace("@KERNEL", f"@{symbol(function)}"))
    module.triple, module.data_layout = target.triple, str(_machine(target).target_data)
    module.verify()
    # Kernels are written as they should run, so they need only their variables in registers.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    tuning = llvm.create_pipeline_tuning_options()
    passes.run(module, llvm.create_pass_builder(_machine(target), tuning))
    return module


@lru_cache(maxsize=512)
def machine_code(function: Function, target: Target) -> bytes:
    """An object file that defines `symbol(function)`."""
    return bytes(_machine(target).emit_object(_module(function, target)))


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
