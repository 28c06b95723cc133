import sys

import numpy as np
import pytest

import mlc
from mlc import limits
from mlc_ir import from_text
from support.deploying import python


def chain(length):
    graph = mlc.Graph()
    value, op = graph.add_input("x", mlc.Type(np.float32, (4,))), graph.builder()
    for _ in range(length):
        value = op.abs(value) + 1
    graph.set_output("y", value)
    return graph


def nested(depth):
    graph = from_text("graph(%c: bool[], %x: f32[1]) { %y = neg(%x) return %y }")
    other = from_text("graph(%c: bool[], %x: f32[1]) { return %x }")
    for _ in range(depth):
        inner, graph = graph, mlc.Graph()
        c, x = (graph.add_input(value.name, value.type) for value in inner.inputs)
        branches = {"then": inner, "otherwise": other}
        graph.set_output("y", graph.builder().emit("if", [c, c, x], branches, [x.type])[0])
    return graph


def test_a_long_chain(backend):
    assert mlc.compile(chain(1500), backend).run({"x": [0, 1, 2, 3]})["y"][3] == 1503


def test_too_many_nodes(monkeypatch):
    monkeypatch.setattr(limits, "MAX_NODES", 100)
    mlc.compile(chain(50))
    with pytest.raises(mlc.MlcError, match="more nodes than the limit of 100"):
        mlc.compile(chain(51))


def test_depth(backend, tmp_path):
    mlc.compile(nested(limits.MAX_DEPTH), backend).save(tmp_path / "a.mlc")
    assert mlc.compile(mlc.load(tmp_path / "a.mlc"), backend).run({"c": True, "x": [2]})["y"] == -2
    for depth in (limits.MAX_DEPTH + 1, 2000):
        with pytest.raises(mlc.MlcError, match="deeper than the limit"):
            mlc.compile(nested(depth), backend)


GIANTS = {
    "%b = broadcast(%one, shape=[1000000,1000000]) %y = add(%x, %b)": "the limit is 32 GiB",
    "%y = pad(%x, pads=[[0, 99999999999999999]])": "the limit is 32 GiB",
    # Within the limit, but not within the process's cap.
    "%b = broadcast(%one, shape=[40000,40000]) %c = exp(%b) %y = add(%x, %c)": "memory",
    # Each constant is small enough to fold.
    " ".join(
        f"%b{i} = broadcast(%one, shape=[2000,2000]) %c{i} = add(%b{i}, {i})" for i in range(200)
    )
    + f" %y = concat({', '.join(f'%c{i}' for i in range(200))}, axis=0)": "allocate",
}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
def test_giants_are_refused_under_a_cap(backend):
    script = """
        import resource, mlc
        from mlc_ir import from_text

        resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
        for body in sys.argv[2:]:
            text = "graph(%x: f32[1]) { %one = const f32[] [1] " + body + " return %y }"
            try:
                mlc.compile(from_text(text), sys.argv[1], threads=2).run({"x": [1]})
            except mlc.MlcError as error:
                print(error)
    """
    lines = python(script, backend, *GIANTS).splitlines()
    for line, expected in zip(lines, GIANTS.values(), strict=True):
        assert expected in line
