"""A model as a stream runs it: caches lie in buffers with room to spare, and grow in place."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mlc_ir import Graph, Type, Value, same

from .imported import ImportedModel
from .planner import WholeModel

LENGTHS = "/lengths"
GROWERS = {
    "concat": lambda node: node.attrs["axis"] % node.output.rank,
    "extend_cache": lambda _: 2,
}


class Carrying(WholeModel):
    """Its last input and output have each cache's length. One that grew in place is no output."""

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
        lengths, outputs = [], dict(graph.outputs)
        for name, (output, axis) in self.growing.items():
            buffer, value = graph.inputs[self.fed.index(name)], graph.outputs[output]
            fits = _extends(value, buffer, axis) and value.shape[axis] <= buffer.shape[axis]
            lengths.append(value.shape[axis] if fits else 0)
            if fits:
                _store(graph, buffer, outputs.pop(output), axis)
        graph.set_outputs(outputs | {LENGTHS: graph.builder().const(lengths, np.int64)})


def _store(graph: Graph, buffer: Value, value: Value, axis: int) -> None:
    """Side by side, the nodes are in one segment, where none of them need copy."""
    store, grower = graph.builder().store(buffer, value, axis=axis).producer, value.producer
    assert grower is not None
    graph.move(store, grower)
    graph.move(grower, store)
    if (part := grower.operands[0].producer) and len(part.output.uses) == 1:
        graph.move(part, grower)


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
