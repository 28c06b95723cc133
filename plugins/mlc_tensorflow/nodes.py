"""A TensorFlow graph as plain nodes, with its function calls inlined.

A tensor is always named `node:index`. An inlined node's name starts with that of its call.
"""

from __future__ import annotations

import functools
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from mlc import MlcError

from . import protos

MAX_NODES = 2_000_000  # calls inside calls can multiply a small file
CALLS = ("PartitionedCall", "StatefulPartitionedCall")
VARIABLES = ("Variable", "VariableV2", "VarHandleOp")
# Each of their results is the input at its position.
COPIES = ("Identity", "IdentityN", "PlaceholderWithDefault", "ReadVariableOp", "Print")
# The attributes that name the functions of a branch or a loop.
BODIES = {"If": ("else_branch", "then_branch"), "Case": ("branches",), "While": ("cond", "body")}


def node_name(tensor: str) -> str:
    return tensor.lstrip("^").partition(":")[0]


def tensor_name(name: str) -> str:
    return name if ":" in name else f"{name}:0"


def position(tensor: str) -> int:
    return int(tensor.rpartition(":")[2])


@dataclass(eq=False)
class Node:
    name: str
    op: str
    inputs: list[str] = field(default_factory=list)
    controls: list[str] = field(default_factory=list)  # the nodes that must run first
    attr: Mapping[str, Any] = field(default_factory=dict)  # undecoded
    bodies: list[Function] = field(default_factory=list)
    given_dtypes: list[str] | None = None

    def __getitem__(self, name: str) -> Any:
        with self.blamed():
            return protos.attribute(self.op, self.attr, name)

    @functools.cached_property
    def dtypes(self) -> list[str]:
        """Of its results. An op that TensorFlow does not know counts as having one."""
        if self.given_dtypes is not None or not (known := protos.definition(self.op)):
            return ["unknown"] if self.given_dtypes is None else self.given_dtypes
        with self.blamed():
            groups = [protos.argument_dtypes(self.op, self.attr, a) for a in known.output_arg]
        return [dtype for group in groups for dtype in group]

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Name this node in an error, unless a node inside it is named already."""
        try:
            yield
        except NodeError:
            raise
        except MlcError as error:
            raise NodeError(self, getattr(error, "reason", error)) from error
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            raise NodeError(self, f"its operands or attributes do not fit ({error})") from error


class NodeError(MlcError):
    def __init__(self, node: Node, reason: object) -> None:
        super().__init__(f"node {node.name!r} ({node.op}): {reason}")


class Nodes(dict[str, Node]):
    """By name."""

    def of(self, tensor: str) -> Node:
        if (node := self.get(node_name(tensor))) is None:
            raise MlcError(f"it has no node named {node_name(tensor)!r}")
        return node

    def add(self, node: Node) -> Node:
        """Under a name of its own."""
        while node.name in self:
            node.name += "_"
        return self.setdefault(node.name, node)

    def has(self, tensor: str) -> bool:
        return node_name(tensor) in self and tensor.partition(":")[2].isdecimal()

    def dtype(self, tensor: str) -> str:
        node = self.of(tensor)
        return _result(node, node.dtypes, tensor) if node.dtypes != ["unknown"] else "unknown"

    def reads(self, tensor: str) -> list[str]:
        """The tensors that this one is computed from."""
        node = self.of(tensor)
        return [_result(node, node.inputs, tensor)] if node.op in COPIES else node.inputs

    def origin(self, tensor: str) -> str:
        """The tensor that this one is a copy of."""
        for _ in self:  # a damaged graph may have a cycle
            if self.of(tensor).op not in COPIES:
                break
            (tensor,) = self.reads(tensor)
        return tensor

    def needed(
        self, tensors: Iterable[str], fed: Container[str] = (), controls: bool = False
    ) -> list[str]:
        """These tensors and all that they need, each after what it reads. `^name` is a control."""
        order, seen, pending = [], set(), [(t, False) for t in reversed(list(tensors))]
        while pending:
            tensor, is_ready = pending.pop()
            if is_ready:
                order.append(tensor)
            elif tensor not in seen:
                seen.add(tensor)
                pending.append((tensor, True))
                if tensor not in fed:
                    node = self.of(tensor)
                    edges = node.inputs + node.controls if controls else self.reads(tensor)
                    pending += [(edge, False) for edge in reversed(edges)]
        return order


def _result(node: Node, items: Sequence[str], tensor: str) -> str:
    if position(tensor) >= len(items):
        raise NodeError(node, f"it has no result {position(tensor)}")
    return items[position(tensor)]


@dataclass
class Function:
    nodes: Nodes
    parameters: list[str]
    results: list[str]
    controls: list[str] = field(default_factory=list)  # nodes that run for their effect


def read_nodes(graph_def: Any) -> Nodes:
    return _Library(graph_def.library).inlined(_read(graph_def.node))


def _read(node_defs: Iterable[Any]) -> Nodes:
    nodes = Nodes()
    for proto in node_defs:
        inputs = [tensor_name(edge) for edge in proto.input if not edge.startswith("^")]
        controls = [edge for edge in proto.input if edge.startswith("^")]
        node = Node(proto.name, proto.op, inputs, controls, proto.attr)
        if node.op in ("Assert", "PrintV2", "Print"):  # messages do not bear on the results
            del inputs[node.op == "Print" :]
        if nodes.setdefault(node.name, node) is not node:
            raise MlcError(f"two of its nodes have the name {node.name!r}")
    return nodes


class _Library:
    def __init__(self, library: Any) -> None:
        self.stored = {function.signature.name: function for function in library.function}
        self.functions: dict[str, Function | None] = {}

    def function(self, name: str) -> Function:
        if name not in self.functions:
            if name not in self.stored:
                raise MlcError(f"there is no function named {name!r}")
            self.functions[name] = None
            self.functions[name] = self._read(self.stored[name])
        if (function := self.functions[name]) is None:
            raise MlcError(f"the function {name!r} calls itself")
        return function

    def _read(self, proto: Any) -> Function:
        nodes, signature = _read(proto.node_def), proto.signature
        for each in signature.input_arg:
            nodes[each.name] = Node(each.name, "Placeholder", given_dtypes=_dtypes([each]))
        for node in nodes.values():
            node.inputs = [self._numbered(nodes, tensor) for tensor in node.inputs]
        results = [self._numbered(nodes, proto.ret.get(a.name, "")) for a in signature.output_arg]
        parameters = [f"{each.name}:0" for each in signature.input_arg]
        controls = [f"^{name}" for name in proto.control_ret.values()]
        return Function(self.inlined(nodes), parameters, results, controls)

    @staticmethod
    def _numbered(nodes: Nodes, tensor: str) -> str:
        """In a function, a tensor is `node:output:index`, where an output may be a list."""
        if tensor.count(":") < 2:
            return tensor_name(tensor)
        node, output, before = nodes.of(tensor), tensor.split(":")[1], 0
        with node.blamed():
            for argument in getattr(protos.definition(node.op), "output_arg", ()):
                if argument.name == output:
                    break
                before += len(protos.argument_dtypes(node.op, node.attr, argument))
            return f"{node.name}:{before + position(tensor)}"

    def inlined(self, nodes: Nodes) -> Nodes:
        for node in list(nodes.values()):
            with node.blamed():
                if node.op in CALLS or node.op in self.stored:
                    self._inline(nodes, node, node["f"] if node.op in CALLS else node.op)
                for key in BODIES.get(node.op.removeprefix("Stateless"), ()):
                    names = node[key] if key == "branches" else [node[key]]
                    node.bodies += map(self.function, names)
        return nodes

    def _inline(self, nodes: Nodes, call: Node, name: str) -> None:
        function, prefix = self.function(name), f"{call.name}/"
        if len(nodes) + len(function.nodes) > MAX_NODES:
            raise MlcError(f"its functions come to more than {MAX_NODES:,} nodes")
        while any(prefix + inner in nodes for inner in function.nodes):
            prefix += "_"
        passed = dict(zip(function.parameters, call.inputs, strict=True))

        def edges(inner: list[str]) -> list[str]:
            return [f"^{prefix}{e[1:]}" if e[0] == "^" else prefix + e for e in inner]

        for node in function.nodes.values():
            links = {"inputs": edges(node.inputs), "controls": edges(node.controls)}
            copy = nodes[prefix + node.name] = replace(node, name=prefix + node.name, **links)  # type: ignore[arg-type]
            if argument := passed.get(f"{node.name}:0"):
                copy.op, copy.inputs = "Identity", [argument]
        call.controls += edges(function.controls) + [f"^{node_name(t)}" for t in call.inputs]
        call.op, call.inputs = "IdentityN", edges(function.results)
        call.given_dtypes = _dtypes(self.stored[name].signature.output_arg)


def _dtypes(arguments: Iterable[Any]) -> list[str]:
    return [protos.dtype_name(argument.type) for argument in arguments]
