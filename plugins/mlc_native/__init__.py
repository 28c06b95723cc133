"""The native backend: vector machine code for this CPU, generated with llvmlite."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import mlc


@dataclass(eq=False)
class Native(mlc.Backend):
    name = "native"
    priority = 10
    takes_sizes = True

    kernel_for: Callable[[mlc.Node], mlc.OpKernel | None] = lambda node: None

    def with_kernels(self, kernel_for: Callable[[mlc.Node], mlc.OpKernel | None]) -> Native:
        return Native(kernel_for)

    def claims(self, node: mlc.Node) -> bool:
        from .emit import claims

        return claims(node, self.kernel_for)

    def takes_epilogue(self, node: mlc.Node) -> bool:
        kernel = self.kernel_for(node) if self.claims(node) else None
        return kernel is not None and kernel.takes_epilogue

    def takes_rows(self, node: mlc.Node) -> bool:
        from .emit import reduces_rows

        return reduces_rows(node, self.kernel_for)

    def compile(self, graph: mlc.Graph, context: mlc.Context) -> mlc.Executable:
        from .codegen.target import host
        from .emit import compile_segment

        return compile_segment(graph, context, host(), self.kernel_for)

    def cache_key(self) -> str:
        from .codegen.target import host
        from .runtime.jit import VERSION

        return f"{host()} {VERSION}"


@mlc.hookimpl
def mlc_backends() -> list[mlc.Backend]:
    return [Native()]


@mlc.hookimpl
def mlc_kernels() -> list[mlc.OpKernel]:
    """Called only when a plan is made, so a cached model starts without the kernels."""
    from .table import KERNELS

    return KERNELS
