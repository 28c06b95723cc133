"""One-operator files, drawn over options, dtypes and ranks, against LiteRT's reference kernels."""

import os

import pytest

import mlc
from support.tflite_cases import CASES, drawn
from support.tflite_kit import LiteRT, Subgraph, assert_agree, serialised

DRAWS = int(os.environ.get("TFLITE_DRAWS", "7"))  # of each operator; raise it for a long run


def check(kind, seed, path):
    operator = drawn(kind, seed)
    graph = Subgraph([operator])
    states = [tensor.name for tensor in graph.tensors if tensor.role == "variable"]
    if seed % 4 == 3:
        for tensor in graph.inputs:
            tensor.fields["shapeSignature"] = [-1] * tensor.data.ndim
    path.write_bytes(data := serialised(graph))
    outputs = [tensor.name for tensor in graph.outputs] + [f"{name}/next" for name in states]
    backend = "native" if (seed + len(kind)) % 7 == 0 else "numpy"
    # The reference kernel of this one leaves the last channel out of its window, as no other does.
    reference = LiteRT(data, is_reference=kind != "LOCAL_RESPONSE_NORMALIZATION")
    model = mlc.compile(path, backend, outputs=outputs)
    steps, carried = int(operator.outputs[0].scale is not None and "LSTM" not in kind), {}
    for _ in range(3 if states else 1):
        results = model.run(graph.feed | carried)
        assert_agree(results, reference.run(graph.feed), steps)
        carried = {name: results[f"{name}/next"] for name in states}


@pytest.mark.parametrize("kind", CASES)
def test_operator(kind, tmp_path, monkeypatch):
    monkeypatch.setenv("MLC_CACHE_MB", "0")
    for seed in range(DRAWS):
        try:
            check(kind, seed, tmp_path / "model.tflite")
        except Exception as error:
            error.add_note(f"seed {seed}: {drawn(kind, seed)}")
            raise
