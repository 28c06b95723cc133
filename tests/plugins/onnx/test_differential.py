"""The interpreter, both backends and export agree with ONNX Runtime on random graphs.

MLC_GRAPHS sets how many there are, and MLC_SEED which.
"""

import os

import numpy as np
import onnx
from hypothesis import HealthCheck, Phase, given, note, seed, settings

import mlc
from mlc_ir import interpret
from support.onnx_kit import assert_same, exported, onnxruntime
from support.random_graphs import graphs


def agree(model, feed, folder):
    graph, largest = mlc.load(model), [1.0]

    def observe(node, inputs, outputs):
        largest.extend(np.abs(y[np.isfinite(y)]).max(initial=0) for y in outputs if y.dtype == "f")

    results = interpret(graph, [feed[value.name] for value in graph.inputs], observe)
    found = {"interpreter": dict(zip(graph.outputs, results, strict=True))}
    found |= {backend: mlc.compile(model, backend).run(feed) for backend in ("numpy", "native")}
    if len(model.graph.node) % 4 == 0:  # the command is slow beside such small graphs
        found["exported"] = onnxruntime(exported(model, folder), feed)
    expected = onnxruntime(model, feed)
    for engine, outputs in found.items():
        # Where large terms cancel, the error is that of the terms.
        try:
            assert_same(outputs, expected, rtol=1e-4, atol=2e-5 * max(largest))
        except AssertionError as error:
            raise AssertionError(f"{engine} differs: {error}") from None


@seed(int(os.environ.get("MLC_SEED", 0)))
@settings(
    max_examples=int(os.environ.get("MLC_GRAPHS", 100)),
    deadline=None,
    database=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
@given(case=graphs())
def test_engines_agree(tmp_path, case):
    note(onnx.printer.to_text(case[0]))
    agree(*case, tmp_path)
