"""Makes TensorFlow's names mean in the imported graph what they mean in TensorFlow.

tf2onnx leaves a tensor's name on the channels-first result of a convolution, and makes up names
for the transposes and casts that complete the node.
"""

from __future__ import annotations

import re
from typing import Any

from mlc import Graph

MADE_UP_SUFFIX = re.compile(r"(_raw_output_|_graph_outputs_Identity|_[A-Z]\w*?)?__\d+$")


class Names:
    """Watches one tf2onnx graph while it is converted."""

    def __init__(self, source: Any) -> None:
        nodes = source.get_nodes()
        self.nodes = {node.name for node in nodes if "_graph_outputs_" not in node.name}
        self.tensors = {tensor for node in nodes for tensor in node.output}
        self.constants = [(node, node.attr["value"]) for node in nodes if node.is_const()]
        self.successors: dict[str, str] = {}
        replace = source.replace_all_inputs

        def watched(old: str, new: str, ops: Any = None) -> None:
            if new not in self.tensors:
                self.successors.setdefault(old, new)
            replace(old, new, ops)

        source.replace_all_inputs = watched

    def _last(self, tensor: str) -> str:
        """What the readers of this tensor read in the end."""
        for _ in self.successors:
            if tensor not in self.successors:
                break
            tensor = self.successors[tensor]
        return tensor

    def restore(self, graph: Graph) -> None:
        named = {value.name: value for value in graph.values()}
        for node, original in self.constants:
            if node.attr.get("value") is not original and node.output[0] in named:
                named[node.output[0]].name = ""  # rearranged in place
        for tensor in self.tensors & self.successors.keys():
            inner, last = named.get(tensor), named.get(self._last(tensor))
            if last and inner not in graph.inputs and tensor not in graph.outputs:
                if inner:
                    inner.name = ""
                last.name = tensor
        for node in reversed(graph.nodes):
            if node.name not in self.nodes:
                guesses = [node.output.name.split(":")[0], MADE_UP_SUFFIX.sub("", node.name)]
                guesses += [reader.label for reader in node.output.consumers]
                if owner := next((name for name in guesses if name in self.nodes), None):
                    node.name, node.sources = "", (owner,)
