import numpy as np
import pytest

import mlc
from mlc.testing import check_model


def chain(rows, after_product=False):
    """Scale and shift, Mish, a residual, and GELU in its tanh form."""
    graph = mlc.Graph()
    x, op = graph.add_input("x", mlc.Type("float32", (rows, 64))), graph.builder()
    x = x @ np.eye(64, dtype=np.float32) if after_product else x
    y = op.mish(x * 1.5 + 0.25) + x
    graph.set_outputs({"y": op.gelu(y, approximate="tanh")})
    return graph


def lengths(graph, *passes):
    """The nodes in each kernel, of a model whose values are checked."""
    return [len(step.ops) for step in check_model(graph, passes=passes).plan().steps]


@pytest.mark.parametrize("most", [2, 6])
def test_a_long_region_is_cut(most):
    (whole,) = lengths(chain(8))
    parts = lengths(chain(8), f"short_regions{{most={most}}}")
    assert max(parts) == most and sum(parts) == whole


def test_an_epilogue_stays_whole():
    graph = chain(8, after_product=True)
    assert lengths(graph, "short_regions") == lengths(graph)


def test_the_policy_is_the_reason():
    remarks = mlc.compile(chain(8), passes=["short_regions"]).plan().remarks
    assert any(remark.facts.get("cause") == "short_regions" for remark in remarks)


@pytest.mark.parametrize("mlc_engine", ["native", "native-baseline"])
def test_speed(mlc_benchmark):
    mlc_benchmark(chain(4096), passes=["short_regions"])
