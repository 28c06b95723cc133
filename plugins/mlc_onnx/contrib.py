"""The operators that ONNX Runtime's quantiser writes, as standard ones on dequantised values."""

from __future__ import annotations

from typing import Any

from onnx import FunctionProto, NodeProto, helper

DOMAIN = "com.microsoft"
UNARY = ((0,), 3)
# The positions of the quantised operands, each followed by its scale and zero point, and the
# position of the result's scale and zero point.
LAYOUTS: dict[str, Any] = {
    "QLinearAdd": ((0, 3), 6),
    "QLinearMul": ((0, 3), 6),
    "QLinearWhere": ((1, 4), 7),
    "QLinearConcat": (range(2, 1000, 3), 0),
    "QGemm": ((0, 3), 7),
    "QLinearAveragePool": UNARY,
    "QLinearGlobalAveragePool": UNARY,
    "QLinearLeakyRelu": UNARY,
    "QLinearSigmoid": UNARY,
    "QLinearSoftmax": UNARY,
}


def quantised_definition(node: NodeProto) -> FunctionProto | None:
    """None for any other operator, for channels last, and for a result with no zero point."""
    if node.domain != DOMAIN or node.op_type not in LAYOUTS:
        return None
    starts, result = LAYOUTS[node.op_type]
    attrs = {attr.name: helper.get_attribute_value(attr) for attr in node.attribute}
    if attrs.pop("channels_last", 0) or not any(node.input[result + 1 : result + 2]):
        return None
    kind, opset = node.op_type.removeprefix("QLinear").removeprefix("Q"), attrs.pop("opset", 19)
    names = [f"input_{index}" for index in range(len(node.input))]
    nodes: list[NodeProto] = []

    def add(kind: str, *inputs: str, **attrs: Any) -> str:
        nodes.append(helper.make_node(kind, inputs, [f"step_{len(nodes)}"], **attrs))
        return nodes[-1].output[0]

    # Only Gemm's weights may have a scale for each column.
    axis = {"axis": 0} if attrs.get("transB") else {}
    operands = [add("DequantizeLinear", *names[i : i + 3], **axis) for i in starts if names[i:]]
    if kind == "Where":
        operands.insert(0, names[0])
    if kind == "Gemm" and node.input[6]:
        operands.append(add("DequantizeLinear", names[6], add("Mul", names[1], names[4]), axis=-1))
        attrs["beta"] = attrs.get("alpha", 1.0)
    y = add("QuantizeLinear", add(kind, *operands, **attrs), *names[result : result + 2])
    return helper.make_function(DOMAIN, kind, names, [y], nodes, [helper.make_opsetid("", opset)])
