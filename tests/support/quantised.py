"""For tests of the integer kernels."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

import mlc
from mlc_native.codegen import target

# The host's own instruction, and the plain twin of each kind at its CPUs' lanes and registers.
TWINS = {"host": None, "pairs": (8, 16), "vnni": (16, 32), "sdot": (4, 32)}


@pytest.fixture(params=TWINS, name="dot")
def every_dot(request, monkeypatch):
    if shape := TWINS[request.param]:
        twin = replace(target.host(), lanes=shape[0], registers=shape[1], dot=(request.param, 0))
        monkeypatch.setattr(target, "host", lambda: twin)
    return target.host().dot[0]


def run(build, *arrays, **options):
    """The results of `build(op, *inputs)`, and the methods of the kernels that gave them."""
    graph, feed = mlc.Graph(), {f"x{i}": array for i, array in enumerate(arrays)}
    inputs = [graph.add_input(name, mlc.Type.of(array)) for name, array in feed.items()]
    graph.set_outputs(build(graph.builder(), *inputs))
    model = mlc.compile(graph, backend="native", threads=3, **options)
    methods = {step.method for step in model.plan(feed).steps}
    assert "interpreter" not in methods
    return list(model.run(feed).values()), methods, graph


def whole(dtype, *shape, spread=1000):
    """Integers about the middle of their range. By default, most are at its ends."""
    limits, rng = ml_dtypes.iinfo(dtype), np.random.default_rng(shape)
    numbers = rng.standard_normal(shape) * spread + (limits.min + limits.max + 1) // 2
    return numbers.round().clip(limits.min, limits.max).astype(dtype)
