"""Says what the quantised tensors of a model stand for."""

from __future__ import annotations

import numpy as np

import mlc

# For ops that give a quantised tensor: where its scale and zero point start among the inputs.
SCALES = {"quantize_linear": 1, "qlinear_matmul": 6, "qlinear_conv": 6}


def _meaning(whole: mlc.Value, scale: mlc.Value, zero: mlc.Value | None = None, *_: object) -> str:
    if scale.const is None or scale.size != 1 or (zero and zero.const is None):
        return "steps of a scale that varies"
    step, start = float(scale.const.item()), int(zero.array.item()) if zero else 0
    words = f"{step:.6g} * (q - {start})"
    if whole.type.dtype is None or whole.dtype.kind not in "iu":
        return words
    limits = np.iinfo(whole.dtype)
    return f"{words}, from {step * (limits.min - start):.6g} to {step * (limits.max - start):.6g}"


def real_values(graph: mlc.Graph) -> dict[str, str]:
    """By the name of each quantised tensor that is computed."""
    found = {}
    for node in graph.all_nodes():
        if node.op.name == "dynamic_quantize_linear":
            found[node.output.name] = "255 steps over the range that each run finds"
        elif place := SCALES.get(node.op.name):
            found[node.output.name] = _meaning(node.output, *node.operands[place:])
        elif node.op.name == "dequantize_linear":
            found.setdefault(node.operands[0].name, _meaning(*node.operands))
    return {name: words for name, words in found.items() if name}
