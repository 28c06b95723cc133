"""Cuts a GraphDef down to what its outputs need, and checks that before TensorFlow sees it.

Importing, optimising and converting a graph all evaluate nodes, so none may reach outside it.
"""

from __future__ import annotations

import re
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from mlc import MlcError

VARIABLES = ("Variable", "VariableV2", "VarHandleOp")
# Stateful ops that touch nothing but the graph's own tensors.
HARMLESS_STATE = re.compile(
    r"(Variable|VariableV2|VarHandleOp|ReadVariableOp|ResourceGather(Nd)?|VariableShape"
    r"|If|While|StatefulPartitionedCall|TensorArray.*|Random.*|Multinomial|CheckNumerics)$"
)
# Ops that call Python, touch files or end the process, though they are not marked as stateful.
UNMARKED_EFFECTS = re.compile(
    r"PyFunc|File|^Debug|ImmutableConst|Abort|Reader|Dataset|VocabRemapping|codeProto|^_|^Xla"
)
WRITES = re.compile(r"Assign|^Resource(Scatter|Apply)|^(Apply|Scatter(Nd)?(Add|Sub|Update))")
# Messages and assertions do not bear on the results.
DROPPED = {"Assert": "NoOp", "PrintV2": "NoOp", "Print": "Identity"}


def node_name(tensor: str) -> str:
    return tensor.lstrip("^").split(":")[0]


def tensor_name(name: str) -> str:
    return name if ":" in name else f"{name}:0"


def all_nodes(graph_def: Any) -> Iterator[Any]:
    yield from graph_def.node
    for function in graph_def.library.function:
        yield from function.node_def


def ancestors(
    nodes: Mapping[str, Any],
    tensors: Iterable[str],
    stop: Container[str] = (),
    controls: bool = True,
) -> set[str]:
    """The names of the nodes that these tensors need, if those in `stop` are fed."""
    needed, pending = set(), [node_name(tensor) for tensor in tensors]
    while pending:
        if (name := pending.pop()) not in nodes:
            raise MlcError(f"it has no node named {name!r}")
        if name not in needed:
            needed.add(name)
            edges = () if name in stop else nodes[name].input
            pending += [node_name(edge) for edge in edges if controls or edge[0] != "^"]
    return needed


def screened(graph_def: Any, tensors: Iterable[str]) -> Any:
    """A new GraphDef with the nodes and functions that these tensors need, all safe to evaluate."""
    for node in all_nodes(graph_def):
        node.ClearField("device")
        node.attr.pop("_class", None)
        if node.op in DROPPED:
            _disable(node, DROPPED[node.op])
    result = _needed_part(graph_def, tensors)
    functions = {function.signature.name for function in result.library.function}
    refused: dict[str, list[str]] = {}
    for node in all_nodes(result):
        if node.op == "Const" and node.attr["dtype"].type != node.attr["value"].tensor.dtype:
            raise MlcError(f"node {node.name!r} (Const) has no value of its own dtype")
        if node.op not in functions and not _is_safe(node.op):
            refused.setdefault(node.op, []).append(node.name)
    if refused:
        lines = [f"  {op}   node: {names[0]}" for op, names in refused.items()]
        cause = "it uses operators that mlc cannot compile (custom, or with outside effects)"
        raise MlcError("\n".join([cause, *lines]))
    return result


def drop_writes(graph_def: Any, outputs: Iterable[str]) -> None:
    """Refuse state that bears on the outputs. Other state, such as an unused seed, is frozen."""
    nodes = {node.name: node for node in graph_def.node}
    used = ancestors(nodes, outputs, controls=False)
    for node in all_nodes(graph_def):
        if not WRITES.search(node.op):
            continue
        variable = (
            nodes[node_name(origin(nodes, node.input[0]))] if node == nodes.get(node.name) else None
        )
        if variable is None or variable.input or variable.name in used:
            raise MlcError(
                f"it is stateful: node {node.name!r} ({node.op}) writes to a variable, and mlc "
                "keeps no state between runs. Make the state an input and an output"
            )
        _disable(node, "NoOp")


def _is_safe(op: str) -> bool:
    definition = op_def_registry.get(op)
    if definition is None or (UNMARKED_EFFECTS.search(op) and not op.startswith("_Fused")):
        return False
    return not definition.is_stateful or bool(HARMLESS_STATE.match(op) or WRITES.search(op))


def _disable(node: Any, op: str) -> None:
    """Make it a NoOp, or an Identity of its first input."""
    node.op, kept = op, int(op == "Identity")
    node.input[kept:] = [name for name in node.input if name.startswith("^")]
    for key in set(node.attr) - ({"T"} if kept else set()):
        del node.attr[key]


def _needed_part(graph_def: Any, tensors: Iterable[str]) -> Any:
    nodes = {node.name: node for node in graph_def.node}
    library = {function.signature.name: function for function in graph_def.library.function}
    if len(nodes) < len(graph_def.node):
        raise MlcError("two of its nodes have the same name")
    needed = ancestors(nodes, tensors)
    result = tf.compat.v1.GraphDef(versions=graph_def.versions)
    result.node.extend(node for name, node in nodes.items() if name in needed)
    callers = list(result.node)
    while callers:
        for name in _callees(callers.pop()):
            if function := library.pop(name, None):
                result.library.function.append(function)
                callers += function.node_def
    return result


def _callees(node: Any) -> Iterator[str]:
    yield node.op
    for attr in node.attr.values():
        yield from (function.name for function in (attr.func, *attr.list.func))


def origin(nodes: Mapping[str, Any], tensor: str) -> str:
    """The tensor that this one is a copy of."""
    for _ in nodes:  # a damaged graph may have a cycle
        if (node := nodes.get(node_name(tensor))) is None or node.op != "Identity":
            break
        tensor = node.input[0]
    return tensor


def check_list_writes(graph_def: Any) -> None:
    """tf2onnx stacks what a loop writes to a TensorArray, whatever the index says."""
    for function in graph_def.library.function:
        nodes, signature = {node.name: node for node in function.node_def}, function.signature
        rising = {name for name, node in nodes.items() if node.op == "Const"}
        for before, after in zip(signature.input_arg, signature.output_arg, strict=False):
            step = nodes.get(node_name(origin(nodes, function.ret[after.name])))
            if step and step.op in ("Add", "AddV2") and origin(nodes, step.input[0]) == before.name:
                size = nodes.get(node_name(step.input[1]))
                if size and size.op == "Const" and size.attr["value"].tensor.int_val == [1]:
                    rising.add(before.name)
        for node in (node for node in nodes.values() if node.op == "TensorListSetItem"):
            if node_name(origin(nodes, node.input[1])) not in rising:
                raise MlcError(f"node {node.name!r} ({node.op}) does not write in order")
