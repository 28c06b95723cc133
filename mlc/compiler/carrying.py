"""A model as a stream runs it: caches lie in buffers with room to spare, and grow in place."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mlc_ir import Graph, Type, Value, same

from .imported import ImportedModel
from .planner import WholeModel

GROWERS = {
    "concat": lambda node: node.attrs["axis"] % node.output.rank,
    "extend_cache": lambda _: 2,
}


class Carrying(WholeModel):
    """Its last input has the length of each cache. An output that grew in place is its length."""

    def __init__(
        self, model: ImportedModel, fed: Sequence[str], growing: Mapping[str, tuple[str, int]]
    ) -> None:
        """`growing` has the output and the axis of each input that is such a buffer."""
        super().__init__(model, fed)
        self.growing = growing
        self.declared = [*self.declared, Type(np.int64, [len(growing)])]
        self.known_inputs = [len(fed)] if growing else []

    def graph(self, outer: Sequence[Any]) -> Graph:
        graph = super().graph(outer).copy()
        inputs = {value.name: value for value in graph.inputs}
        graph.inputs = [inputs[name] for name in self.fed]
        lengths = graph.add_input("length", self.declared[-1])
        op = graph.builder(next(iter(graph), None))
        for index, (name, (_, axis)) in enumerate(self.growing.items()):
            length = op.slice(lengths, axis=0, start=index, stop=index + 1)
            graph.replace_uses(inputs[name], op.slice_by(inputs[name], [0], length, [axis]))
        return graph

    def starts_general(self) -> bool:
        return bool(self.growing) or super().starts_general()

    def finish(self, graph: Graph) -> None:
        lengths = {}
        for name, (output, axis) in self.growing.items():
            buffer, value = graph.inputs[self.fed.index(name)], graph.outputs[output]
            if _extends(value, buffer, axis) and value.shape[axis] <= buffer.shape[axis]:
                op = graph.builder()
                # Side by side, the three are in one segment, where none of them need copy.
                store, grower = op.store(buffer, value, axis=axis).producer, value.producer
                assert grower is not None
                graph.move(store, grower)
                graph.move(grower, store)
                if (part := grower.operands[0].producer) and len(part.output.uses) == 1:
                    graph.move(part, grower)
                length = value.shape[axis]
                if repr(length) not in lengths:
                    lengths[repr(length)] = op.const(length, np.int64)
                graph.set_output(output, lengths[repr(length)])


def _extends(value: Value, buffer: Value, axis: int) -> bool:
    """Whether it starts with what the buffer holds, so that storing it there loses nothing."""
    if not value.type.is_static or value.rank != buffer.rank:
        return False
    if grower := value.made_by(*GROWERS):
        if GROWERS[grower.op.name](grower) != axis:
            return False
        value = grower.operands[0]
    part = value.made_by("slice")
    if not part or part.operands[0] is not buffer:
        return False
    return same([part.attrs[key] for key in ("axis", "start", "step")], (axis, 0, 1))
