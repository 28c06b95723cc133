"""The op that holds an operator's definition."""

from __future__ import annotations

from mlc_ir import INLINE, Builder, Graph, Type, Value, composite, specialize


def _call_types(*inputs: Value, body: Graph) -> list[Type]:
    return [value.type for value in specialize(body, inputs).outputs.values()]


@composite(INLINE, infer=_call_types, evaluate=lambda *inputs, body: tuple(body(*inputs)))
def call(op: Builder, *inputs: Value, body: Graph) -> list[Value]:
    """A standard operator, as the function body that ONNX defines it by."""
    return op.inline(body, inputs)
