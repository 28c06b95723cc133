"""Finds the dilated convolutions that TensorFlow spells with SpaceToBatchND and BatchToSpaceND."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import tensorflow as tf

from .nodes import Node, Nodes

CONVOLUTIONS = ("Conv2D", "Conv3D", "DepthwiseConv2dNative")


def join_dilations(nodes: Nodes, outputs: list[str], fed: set[str]) -> None:
    """Each becomes a pad, a dilated convolution and a crop. The old nodes keep their meaning."""
    for tensor in nodes.needed(outputs, fed):
        if tensor not in fed and (end := nodes.of(tensor)).op == "BatchToSpaceND":
            with end.blamed():
                _join(nodes, end, fed)


def _join(nodes: Nodes, end: Node, fed: set[str]) -> None:
    steps = [end]
    while len(steps) < 5 and steps[-1].op != "SpaceToBatchND":
        if not steps[-1].inputs or steps[-1].inputs[0] in fed:
            return
        steps.append(nodes.of(steps[-1].inputs[0]))
    start, *middle = steps[:0:-1]
    if (
        start.op != "SpaceToBatchND"
        or (dilations := _dilations(nodes, start, middle, end, fed)) is None
    ):
        return
    # With blocks of ones, these two ops only pad and crop.
    ones = tf.make_tensor_proto(
        [1] * len(_constant(nodes, end.inputs[1], fed)), end["Tblock_shape"]
    )
    value = {"value": _attr(tensor=ones), "dtype": _attr(type=ones.dtype)}
    block = f"{nodes.add(Node(f'{end.name}/ones', 'Const', attr=value)).name}:0"
    x = start.inputs[0]
    for node in (start, *middle):
        copy = nodes.add(replace(node, inputs=[x, *node.inputs[1:]]))
        if node is start:
            copy.inputs[1] = block
        if node.op in CONVOLUTIONS:
            copy.attr = {**node.attr, "dilations": _attr(list={"i": dilations})}
        x = f"{copy.name}:0"
    end.inputs[:2] = x, block


def _attr(**fields: Any) -> Any:
    return tf.compat.v1.AttrValue(**fields)


def _constant(nodes: Nodes, tensor: str, fed: set[str]) -> list[int]:
    node = nodes.of(tensor)
    return node["value"].ravel().tolist() if node.op == "Const" and tensor not in fed else []


def _dilations(
    nodes: Nodes, start: Node, middle: list[Node], end: Node, fed: set[str]
) -> list[int] | None:
    """Those of the one convolution in between, which in 1-D stands between two reshapes."""
    block, ops = _constant(nodes, start.inputs[1], fed), [node.op for node in middle]
    if not block or block != _constant(nodes, end.inputs[1], fed):
        return None
    if ops[::2] == ["ExpandDims", "Squeeze"]:
        axes = _constant(nodes, middle[0].inputs[1], fed), list(middle[2]["squeeze_dims"])
        if any(axis not in ([1], [-3]) for axis in axes):
            return None
        block, middle = [1, *block], middle[1:2]
    if len(middle) != 1 or (conv := middle[0]).op not in CONVOLUTIONS:
        return None
    is_plain = conv["padding"] == "VALID" and {*conv["strides"], *conv["dilations"]} == {1}
    fits = conv["data_format"].endswith("C") and len(block) == len(conv["strides"]) - 2
    return (
        [1, *block, 1]
        if is_plain and fits and start["Tblock_shape"] == end["Tblock_shape"]
        else None
    )
