"""Writes a graph as standard ONNX, of the oldest opset from 22 on that can hold it."""

from __future__ import annotations

import itertools
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import onnx
from onnx import defs, helper, numpy_helper, shape_inference

from mlc import ShapesNeeded
from mlc_ir import Array, Graph, MlcError, Node, NotStatic, Type, Value

from .contrib import is_ours
from .source import Source, declared_attrs, encode, find_schema, move_to_inputs
from .table import BY_OP
from .tensors import write_external, write_type

OLDEST_OPSET = 22  # older ones infer wrong sizes for pools with ceil_mode
SMALL_BYTES = 1024  # a constant this small may hold sizes, which the checker reads
MAX_INLINE_BYTES = 1_800_000_000  # protobuf ends at 2 GB: more weights go in a file of their own
CHECK_FAULTS = (onnx.checker.ValidationError, shape_inference.InferenceError)


def write_model(graph: Graph, path: Path) -> None:
    source = graph.attrs.get("onnx", {})
    writer = _Writer(source.get("opsets", {}))
    model = writer.checked(writer.main_graph(graph))
    for info in model.graph.output:  # the checker wants a rank, which only the source may know
        if info.type.HasField("tensor_type") and not info.type.tensor_type.HasField("shape"):
            shape = source.get("shapes", {}).get(info.name)
            info.type.CopyFrom(write_type(Type(graph.outputs[info.name].type.dtype, shape)))
    helper.set_model_props(model, source.get("about", {}).get("custom_metadata_map", {}))
    # A write that fails must not cost the old file, which may be the source.
    with tempfile.TemporaryDirectory(dir=path.parent) as drafts:
        if sum(array.nbytes for array in writer.weights.values()) > MAX_INLINE_BYTES:
            tensors = write_external(writer.weights, Path(drafts, f"{path.name}.data"))
        else:
            tensors = (numpy_helper.from_array(a, name) for name, a in writer.weights.items())
        model.graph.initializer.extend(tensors)
        Path(drafts, path.name).write_bytes(model.SerializeToString())
        for draft in sorted(Path(drafts).iterdir(), reverse=True):
            draft.replace(path.parent / draft.name)


def _info(name: str, type: Type) -> onnx.ValueInfoProto:
    return helper.make_value_info(name, write_type(type))


@dataclass
class _Writer:
    source_opsets: dict[str, int]  # for the nodes that are written as they were read
    opsets: dict[str, int] = field(default_factory=lambda: {"": OLDEST_OPSET})
    names: dict[Value, str] = field(default_factory=dict)
    taken: set[str] = field(default_factory=set)  # names of tensors
    labels: set[str] = field(default_factory=set)  # names of nodes
    constants: dict[int, str] = field(default_factory=dict)  # by the identity of their arrays
    small: dict[str, Array] = field(default_factory=dict)
    weights: dict[str, Array] = field(default_factory=dict)

    def main_graph(self, graph: Graph) -> onnx.GraphProto:
        self.names = {value: value.name for value in graph.inputs}
        self.taken = {*self.names.values(), *graph.outputs}
        # The check fills in what is left open here.
        outputs = [
            onnx.ValueInfoProto(name=name) if value.type.container else _info(name, value.type)
            for name, value in graph.outputs.items()
        ]
        nodes = self._nodes(graph, list(graph.outputs))
        self.weights |= {
            v.name: graph.defaults[v.name] for v in graph.inputs if v.name in graph.defaults
        }
        inputs = [_info(value.name, value.type) for value in graph.inputs]
        small = [numpy_helper.from_array(array, name) for name, array in self.small.items()]
        return helper.make_graph(nodes, graph.name or "model", inputs, outputs, small)

    def checked(self, graph: onnx.GraphProto) -> onnx.ModelProto:
        """The model, still without its weights: as inputs, they cost the checker nothing."""
        count, given = len(graph.input), {info.name for info in graph.input}
        graph.input.extend(_info(k, Type.of(a)) for k, a in self.weights.items() if k not in given)
        faults = []
        for opset in range(self.opsets[""], defs.onnx_opset_version() + 1):
            imports = [helper.make_opsetid(*pair) for pair in (self.opsets | {"": opset}).items()]
            version = helper.find_min_ir_version_for(imports, ignore_unknown=True)
            model = helper.make_model(
                graph, opset_imports=imports, ir_version=version, producer_name="mlc"
            )
            try:
                _check(model)
            except CHECK_FAULTS as error:
                faults.append(str(error).strip())
                continue
            del model.graph.input[count:]
            return model
        raise MlcError(f"the graph has no valid ONNX form: {faults[-1]}")

    def _name(self, value: Value | None) -> str:
        if value is None:
            return ""
        if value.const is not None:
            if id(value.const) not in self.constants:
                name = self.constants[id(value.const)] = _unique(value.name or "c", self.taken)
                home = self.small if value.const.nbytes <= SMALL_BYTES else self.weights
                home[name] = value.const
            return self.constants[id(value.const)]
        if value not in self.names:
            self.names[value] = _unique(value.name or "t", self.taken)
        return self.names[value]

    def _nodes(self, graph: Graph, outputs: Sequence[str]) -> list[onnx.NodeProto]:
        forms = _adapt_all(graph)
        pairs = list(zip(outputs, graph.outputs.values(), strict=True))
        for name, value in pairs:
            if value.producer:
                self.names.setdefault(value, name)
        nodes = [self._node(node, forms.get(node)) for node in graph]
        aliases = [(self._name(value), name) for name, value in pairs]
        return nodes + [helper.make_node("Identity", [a], [b]) for a, b in aliases if a != b]

    def _node(self, node: Node, form: Source | None) -> onnx.NodeProto:
        if form is None:
            kind, domain, inputs, attrs = self._foreign(node)
        else:
            kind, domain = form.kind, ""
            inputs, attrs = self._control(node) if node.subgraphs else (form.inputs, form.attrs)
            self.opsets[""] = max(self.opsets[""], form.opset)
        reads, writes = ([self._name(v) for v in values] for values in (inputs, node.outputs))
        while is_ours(node.op) and writes[1:] and not node.outputs[len(writes) - 1].uses:
            writes.pop()
        proto = helper.make_node(
            kind, reads, writes, _unique(node.label, self.labels), None, domain
        )
        schema = find_schema(kind, defs.onnx_opset_version(), domain) if form else None
        proto.attribute.extend(encode(attrs, declared_attrs(schema) if schema else {}))
        return proto

    def _foreign(self, node: Node) -> tuple[str, str, Sequence[Any], Any]:
        """A node that is none of ONNX's own, but came from an ONNX file."""
        domain, _, kind = node.op.onnx.rpartition(".")
        attrs = node.attrs
        if is_ours(node.op):  # an older ONNX Runtime knows fewer attributes
            attrs = {key: attr for key, attr in attrs.items() if attr != node.op.attrs[key]}
        if node.op.name == "opaque":
            domain, kind, attrs = attrs["domain"], attrs["kind"], attrs["fields"] or {}
        if not kind or domain not in self.source_opsets:
            name = ".".join(filter(None, (domain, kind))) or node.op.name
            raise MlcError(f"node {node.label!r}: the op {name} has no ONNX form")
        self.opsets.setdefault(domain, self.source_opsets[domain])
        return kind, domain, node.inputs, attrs

    def _control(self, node: Node) -> tuple[Sequence[Any], dict[str, Any]]:
        """In ONNX, a subgraph reads the node's trailing inputs by name."""
        attrs = node.attrs
        if node.op.name == "if":
            branches = {"then_branch": attrs["then"], "else_branch": attrs["otherwise"]}
            return node.inputs[:1], {
                k: self._subgraph(g, node.inputs[1:]) for k, g in branches.items()
            }
        count = attrs["states"] + attrs.get("sequences", 2)
        body = self._subgraph(attrs["body"], node.inputs[count:])
        return node.inputs[:count], {"body": body, "num_scan_inputs": attrs.get("sequences")}

    def _subgraph(self, graph: Graph, captured: Sequence[Value | None]) -> onnx.GraphProto:
        graph = graph.copy()
        count = len(graph.inputs) - len(captured)
        self.names |= dict(zip(graph.inputs[count:], map(self._name, captured), strict=True))

        def info(name: str, value: Value) -> onnx.ValueInfoProto:
            # ONNX Runtime wants to see that a loop's index and condition are scalars.
            shape = () if value in graph.inputs[:count] and value.type.shape == () else None
            return _info(name, Type(value.type.dtype, shape, value.type.container))

        inputs = [info(self._name(value), value) for value in graph.inputs[:count]]
        outputs = [info(_unique("result", self.taken), v) for v in graph.outputs.values()]
        nodes = self._nodes(graph, [output.name for output in outputs])
        return helper.make_graph(nodes, graph.name or "body", inputs, outputs)


def _unique(stem: str, taken: set[str]) -> str:
    numbered = (f"{stem}_{number}" for number in itertools.count(len(taken)))
    name = next(each for each in itertools.chain([stem], numbered) if each not in taken)
    taken.add(name)
    return name


def _adapt_all(graph: Graph) -> dict[Node, Source]:
    """Rewrite the graph until every node has an ONNX form, or nothing more can be done for it."""
    forms: dict[Node, Source] = {}
    seen: set[Node] = set()
    while fresh := [node for node in graph if node not in seen]:
        seen.update(fresh)
        for node in fresh:
            try:
                form = _adapt(graph, node) if node.graph else None
            except NotStatic:
                raise ShapesNeeded(
                    f"node {node.label!r}: the op {node.op.name} has no ONNX form while its sizes "
                    "are unknown"
                ) from None
            if form:
                forms[node] = form
    return forms


def _is_plain(value: Value) -> bool:
    """Whether its sizes are known, and it is no narrow weight that decomposing would widen."""
    return value.type.is_static and value.dtype.kind in "fi"


def _adapt(graph: Graph, node: Node) -> Source | None:
    op, form = graph.builder(before=node), BY_OP.get(node.op.name)
    op.name = node.name
    if is_ours(node.op) and not all(map(_is_plain, (*node.operands, *node.outputs))):
        return None  # it stays ONNX Runtime's own operator
    results: Any = NotImplemented
    if form:
        source = Source(form.kind, form.op, OLDEST_OPSET, list(node.inputs), dict(node.attrs), [])
        results = form.write(op, source) if form.write else None
        if results is None:
            source.kind = source.kind or BY_OP[source.op].kind
            ours = {name: key for key, name in form.renamed.items()}
            source.attrs = {ours.get(k, k): a for k, a in source.attrs.items() if a is not None}
            move_to_inputs(source, graph.constant)
            return source
    if results is NotImplemented and node.op.decompose:
        results = node.op.decompose(op, *node.inputs, **node.attrs)
    if results is not NotImplemented:
        graph.replace(node, results)
        if node.graph:  # it is impure, so it was not pruned
            graph.remove(node)
    return None


def _check(model: onnx.ModelProto) -> None:
    """The full check. It also fills in the shapes of outputs that only ONNX can work out."""
    inferred = shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    for ours, theirs in zip(model.graph.output, inferred.graph.output, strict=True):
        if not ours.type.tensor_type.HasField("shape"):
            ours.CopyFrom(theirs)
    # A rank that the source left open stays open, although the checker would have it stated.
    for info in (*inferred.graph.input, *inferred.graph.output):
        if info.type.HasField("tensor_type"):
            info.type.tensor_type.shape.SetInParent()
    onnx.checker.check_model(inferred)
