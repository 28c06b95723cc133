"""The native backend: vector machine code for this CPU, generated with llvmlite."""

from __future__ import annotations

import mlc


class Native(mlc.Backend):
    name = "native"
    priority = 10
    takes_sizes = True

    def claims(self, node: mlc.Node) -> bool:
        from .emit import claims

        return claims(node)

    def takes_epilogue(self, node: mlc.Node) -> bool:
        from .emit import WITH_EPILOGUE

        return node.op.name in WITH_EPILOGUE

    def compile(self, graph: mlc.Graph, context: mlc.Context) -> mlc.Executable:
        from .codegen.target import host
        from .emit import compile_segment

        return compile_segment(graph, context, host())

    def cache_key(self) -> str:
        from .codegen.target import host
        from .runtime.jit import VERSION

        return f"{host()} {VERSION}"


@mlc.hookimpl
def mlc_backends() -> list[mlc.Backend]:
    return [Native()]
