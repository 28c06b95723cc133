"""The pass that gives one of several workers its share of a pipeline's elements."""

from __future__ import annotations

import re
from typing import Any, Literal

import mlc
from mlc import Context, Graph, MlcError, Node, Value

from .nodes import (
    DOMAIN,
    add_int64,
    add_node,
    attr,
    attrs,
    control_inputs,
    data_inputs,
    kind,
    message,
    unpack,
    upstream,
)


def _datasets(names: str) -> re.Pattern[str]:
    """Matches any version of these ops."""
    return re.compile(rf"(Experimental|Legacy)?({'|'.join(names.split())})Dataset(V\d+)?$")


READERS = _datasets("TextLine TFRecord FixedLengthRecord")
JOINS = _datasets("Zip Concatenate")
SHUFFLES = _datasets("Shuffle")
ASSERTIONS = _datasets("AssertCardinality")
TRAILING = _datasets("Prefetch Options Finalize")
PASS_THROUGH = _datasets(
    "Map ParallelMap MapAndBatch Batch PaddedBatch ParallelBatch Unbatch Rebatch Filter Cache "
    "Prefetch Repeat Shuffle ShuffleAndRepeat Shard Skip Take Window ParseExample FlatMap "
    "Interleave ParallelInterleave AssertCardinality AssertNext Options Finalize Model Optimize "
    "MaxIntraOpParallelism PrivateThreadPool"
)


class NotFound(MlcError):
    """The pipeline has no file names to shard."""


@mlc.graph_pass(default=False, before=["shuffle_and_repeat_fusion"])
def auto_shard(
    graph: Graph,
    context: Context,
    *,
    num_workers: int,
    index: int,
    policy: Literal["AUTO", "FILE", "DATA", "OFF"] = "AUTO",
) -> None:
    """Keep one worker's share of a tf.data pipeline: of its files, or of its elements."""
    if not 0 <= index < num_workers < 2**63:
        raise MlcError(f"auto_shard needs 0 <= index ({index}) < num_workers ({num_workers})")
    sinks = [node for node in graph if kind(node) == "_Retval"]
    if len(sinks) != 1:
        raise MlcError("auto_shard needs a tf.data pipeline, which ends in one _Retval node")
    if policy == "OFF" or (policy != "DATA" and num_workers == 1):
        return
    node = sinks[0]
    if policy != "DATA":
        try:
            return _shard_files(graph, node, num_workers, index)
        except NotFound as error:
            if policy == "FILE":
                raise
            context.remark("declined", node, f"{error}; sharding the elements instead")
    while TRAILING.match(kind(upstream(node))):
        node = upstream(node)
    graph.set_input(node, 0, _shard(node, num_workers, index))


def _shard(node: Node, num_workers: int, index: int) -> Value:
    """A shard of what the node reads."""
    source = upstream(node)
    while kind(source) == "Identity":
        source = upstream(source)
    known = attrs(source)
    attributes = {
        "output_shapes": known.get("output_shapes", "list { shape { unknown_rank: true } }"),
        "output_types": known.get("output_types")
        or known.get("Toutput_types", "list { type: DT_STRING }"),
        "require_non_empty": "b: true",
    }
    inputs = [node.operands[0], add_int64(node, num_workers), add_int64(node, index)]
    return add_node(node, "ShardDataset", inputs, attributes)


def _shard_files(graph: Graph, sink: Node, num_workers: int, index: int) -> None:
    """Edits nothing unless every branch has a reader."""
    readers, passed = _find_readers(graph, sink)
    shuffles = {reader: _shuffles_above(reader) for reader in readers}
    for reader in readers:
        files = _shard(reader, num_workers, index)
        assert files.producer is not None
        types = attrs(files.producer, "output_shapes", "output_types")
        # All workers must split the same order, so the shuffles move below the shard.
        for shuffle in {kind(each): each for each in reversed(shuffles[reader])}.values():
            inputs, controls = [files, *data_inputs(shuffle)[1:]], control_inputs(shuffle)
            files = add_node(reader, kind(shuffle), inputs, attrs(shuffle) | types, controls)
        graph.set_input(reader, 0, files)
    dropped = [node for node in passed if ASSERTIONS.match(kind(node))]
    for node in dict.fromkeys(dropped + [each for found in shuffles.values() for each in found]):
        graph.replace(node, node.operands[0])


def _find_readers(graph: Graph, sink: Node) -> tuple[list[Node], list[Node]]:
    """The nodes that open the files, and those between them and the sink."""
    library = unpack(graph.attrs[DOMAIN], message("graph", "GraphDef")).library
    functions = {function.signature.name: function for function in library.function}
    readers, passed, pending = [], [], [upstream(sink)]
    while pending:
        node = pending.pop()
        if node in readers or node in passed:
            continue
        if READERS.match(kind(node)) or _reads_files(attr(node, "f").func.name, functions):
            if "Dataset" not in kind(upstream(node)):
                raise NotFound(f"{node.name!r} takes its file names as a tensor, not as a dataset")
            readers.append(node)
            continue
        if JOINS.match(kind(node)):
            pending += [value.producer for value in data_inputs(node) if value.producer]
        elif PASS_THROUGH.match(kind(node)) or kind(node) == "Identity":
            pending.append(upstream(node))
        else:
            raise NotFound(f"no file reader was found: the search ends at {node.name!r}")
        passed.append(node)
    return readers, passed


def _reads_files(name: str, functions: dict[str, Any]) -> bool:
    """Whether this function, or one that it maps, holds a reader."""
    others = {key: function for key, function in functions.items() if key != name}
    return name in functions and any(
        READERS.match(node.op)
        or ("f" in node.attr and _reads_files(node.attr["f"].func.name, others))
        for node in functions[name].node_def
    )


def _shuffles_above(node: Node) -> list[Node]:
    """From the source down."""
    assert node.graph is not None
    above = {upstream(node)}
    for each in reversed(node.graph.nodes):
        if each in above:
            above.update(value.producer for value in data_inputs(each) if value.producer)
    return [each for each in node.graph if each in above and SHUFFLES.match(kind(each))]
