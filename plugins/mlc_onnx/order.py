"""Puts nodes in an order in which they can run. Tools append nodes, and runtimes sort them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from onnx import GraphProto, NodeProto

from mlc_ir import MlcError


def _reads(node: NodeProto) -> Iterator[str]:
    """The names that a node needs, with those that its subgraphs take from outside."""
    yield from node.input
    for attr in node.attribute:
        if attr.HasField("g"):
            yield from _captured(attr.g)


def _captured(graph: GraphProto) -> Iterator[str]:
    own = {item.name for item in (*graph.input, *graph.initializer)}
    own.update(name for node in graph.node for name in node.output)
    yield from (name for node in graph.node for name in _reads(node) if name not in own)
    yield from (info.name for info in graph.output if info.name not in own)


def in_order(nodes: Sequence[NodeProto]) -> Iterator[NodeProto]:
    """The file's order, except that a node comes before the first one that needs it."""
    makers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    is_done: dict[int, bool] = {}  # False while a node waits for its operands
    for first in range(len(nodes)):
        path = [] if first in is_done else [(first, _reads(nodes[first]))]
        while path:
            index, names = path[-1]
            is_done[index] = False
            name = next((n for n in names if n in makers and not is_done.get(makers[n])), None)
            if name is None:
                is_done[path.pop()[0]] = True
                yield nodes[index]
            elif makers[name] in is_done:
                raise MlcError(f"the tensor {name!r} depends on itself")
            else:
                path.append((makers[name], _reads(nodes[makers[name]])))
