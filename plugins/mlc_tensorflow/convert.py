"""Runs tf2onnx, hands its result to the ONNX importer, and fills the gaps that it left."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import onnx
import tf2onnx.graph
from tf2onnx import tf_loader, tfonnx, utils

from mlc import Context, Graph, MlcError

from .containment import summary
from .missing_ops import BUILDERS, DOMAIN, supply_missing_ops
from .names import Names

OPSET = 18
MARK = "mlc:"


def convert(
    parse: Callable[[], tuple[Any, list[Any]]], context: Context, is_tflite: bool = False
) -> Graph:
    """`parse` gives tf2onnx's main graph and subgraphs, with their source ops still in place."""
    utils.INTERNAL_NAME = 1  # so that made-up names are the same every time
    tf_loader.clear_functions()
    main, subgraphs = parse()
    for each in (main, *subgraphs):
        each.set_config(None, OPSET, [onnx.helper.make_opsetid(DOMAIN, 1)])
        each.__class__ = _OrderlyGraph
    names = Names(main)
    handlers: dict[str, Any] = {op: (_leave_alone, []) for op in BUILDERS}
    with _naming_failed_nodes():
        main = tfonnx.process_graphs(
            main, subgraphs, handlers, [], [], False, None, None, None, is_tflite
        )
    _tidy(main)
    # tf2onnx's optimiser is left out: it is slow, renames nodes, and mlc's passes do its work.
    graph = context.load(main.make_model(""))
    names.restore(graph)
    supply_missing_ops(graph)
    return graph


class _OrderlyGraph(tf2onnx.graph.Graph):
    """tf2onnx visits nodes in the order of a set, but must rewrite an inner loop first."""

    def extract_sub_graph_nodes(self, *args: Any, **kwargs: Any) -> list[Any]:
        nodes = super().extract_sub_graph_nodes(*args, **kwargs)
        return sorted(nodes, key=lambda node: (-node.name.count("/"), node.name))


def _leave_alone(graph: Any, node: Any, *_: Any) -> None:
    """The mark is in the type, because tf2onnx forgets the domain of a node that it copies."""
    node.type = MARK + node.type


@contextmanager
def _naming_failed_nodes() -> Iterator[None]:
    """tf2onnx raises its handlers' first exception, but only its log tells at which nodes."""
    lines = []

    def note(record: logging.LogRecord) -> bool:
        if record.exc_info and record.exc_info[1] and isinstance(record.args, tuple):
            name, handler = record.args[:2]
            op = getattr(handler, "__self__", type(handler)).__name__
            lines.append(f"  {op}   node: {name}   {summary(record.exc_info[1])}")
        return False

    logger = tfonnx.logger
    level = logger.level
    logger.setLevel(logging.ERROR)
    logger.addFilter(note)
    try:
        yield
    except Exception as error:
        if not lines:
            raise
        raise MlcError("\n".join(["tf2onnx cannot convert these nodes", *lines[:10]])) from error
    finally:
        logger.removeFilter(note)
        logger.setLevel(level)


def _tidy(graph: Any) -> None:
    """An op with no handler stays behind. In a domain of its own, it becomes an opaque node."""
    for node in graph.get_nodes():
        if node.type == "Identity":  # some handlers leave it the operands of what it once was
            graph.replace_inputs(node, node.input[:1])
        is_source = node.is_const() or node.is_graph_input()
        bodies = node.get_body_graphs() or {}
        is_onnx = (node.need_skip() or bodies) and onnx.defs.has(node.type, OPSET)
        if not (is_source or is_onnx or node.domain):
            node.type, node.domain = node.type.removeprefix(MARK), DOMAIN
        for body in bodies.values():
            _tidy(body)
