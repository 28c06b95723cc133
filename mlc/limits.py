"""What mlc refuses to compile, so that a bad file cannot take all of a machine's time or memory."""

from __future__ import annotations

from mlc_ir import Graph, MlcError

MAX_NODES = 1_000_000  # those of subgraphs included
MAX_DEPTH = 24  # of subgraphs in subgraphs
MAX_BYTES = 32 << 30  # of one tensor, and of a plan's working memory


def check_graph(graph: Graph) -> None:
    count, pending = 0, [(graph, 0)]
    while pending:
        graph, depth = pending.pop()
        nodes = graph.nodes
        count += len(nodes)
        if count > MAX_NODES:
            raise MlcError(f"the model has more nodes than the limit of {MAX_NODES:,}")
        if depth > MAX_DEPTH:
            raise MlcError(f"the model nests subgraphs deeper than the limit of {MAX_DEPTH}")
        pending += [(inner, depth + 1) for node in nodes for inner in node.subgraphs]


def check_tensors(graph: Graph) -> None:
    for value in graph.values():
        if value.type.nbytes > MAX_BYTES:
            name = value.producer.label if value.producer else value.name
            check_bytes(value.type.nbytes, f"the tensor {value.type} of {name!r}")


def check_bytes(size: int, what: str) -> None:
    if size > MAX_BYTES:
        raise MlcError(f"{what} takes {size >> 30:,} GiB; the limit is {MAX_BYTES >> 30} GiB")


def out_of_memory(error: MemoryError) -> MlcError:
    return MlcError(f"out of memory: {error}".removesuffix(": "))
