import numpy as np
import pytest
from hypothesis import given

from mlc_ir import Graph, MlcError, Type, from_text, interpret, to_text
from support.ir_strategies import opaque_graphs, programs, seeded


def describe(item):
    """Everything about a graph as plain data, found without the printer."""
    if isinstance(item, Graph):
        index = {None: None} | {value: i for i, value in enumerate(item.values())}
        values = [(v.name, v.type, v.const) for v in item.values()]
        nodes = [
            (n.op.name, n.name, n.sources, n.attrs, [index[v] for v in (*n.inputs, *n.outputs)])
            for n in item
        ]
        ends = [len(item.inputs), {name: index[v] for name, v in item.outputs.items()}]
        return describe([item.name, item.attrs, item.defaults, values, nodes, ends])
    if isinstance(item, np.ndarray):
        return item.dtype, item.shape, item.tolist() if item.dtype == object else item.tobytes()
    if isinstance(item, dict):
        return {"in order": describe(list(item.items()))}
    return [describe(each) for each in item] if isinstance(item, list | tuple) else repr(item)


@seeded
@given(opaque_graphs())
def test_any_graph_survives_the_round_trip(graph):
    text = to_text(graph)
    again = from_text(text)
    assert describe(again) == describe(graph)
    assert to_text(again) == text
    assert describe(graph.copy()) == describe(graph)


@seeded
@given(programs())
def test_a_graph_that_was_read_back_computes_the_same(program):
    graph, inputs, expected = program
    np.testing.assert_equal(interpret(from_text(to_text(graph)), inputs), expected)


@pytest.mark.parametrize("bits", [0x15AE43FD, 0xFFC00000, 0x7FC00001, 0x80000000, 1])
def test_floats_keep_their_bits(bits):
    """The first is 7.038531e-26, whose shortest text rounds wrongly by way of a float64."""
    graph = Graph()
    graph.set_outputs([graph.constant(np.uint32(bits).view(np.float32))])
    assert from_text(to_text(graph)).outputs["0"].const.view(np.uint32) == bits


def test_numpy_spellings_become_plain_ones():
    graph = Graph()
    x = graph.add_input("x", Type("float32", np.array([2, 3])))
    strings, swapped = graph.constant(["a", "bc"]), graph.constant(np.arange(20, dtype=">i4"))
    graph.set_outputs([graph.builder().cast(x, to=np.float16), strings, swapped])
    assert x.type.is_static
    assert describe(from_text(to_text(graph))) == describe(graph)


def test_a_value_can_be_returned_twice():
    assert list(from_text("graph(%x: f32[]) { return %x, %x }").outputs) == ["x", "1"]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("%y = rleu(%x)", "line 2: there is no op named 'rleu'; did you mean 'relu'"),
        ("%y = relu(%z)", "%z is not defined"),
        ("%x = relu(%x)", "%x is defined twice"),
        ("%y = relu(%x, %x)", "relu takes 1 inputs, not 2"),
        ("%y = relu(%x) : f32[3]", r"marked f32\[3\], but the op gives f32\[2\]"),
        ("%y = softmax(%x, axes=1)", "no attribute 'axes'"),
        ("%y = softmax(%x, axis=0, axis=0)", "given twice"),
        ('%y = leaky_relu(%x, alpha="print()")', "alpha cannot be 'print"),
        ("%y = const i32[1] [1.5]", "not the elements"),
        ("%y = const f32[1] [none]", "not the elements"),
        ("%y = const f32[2] [1]", "not the elements"),
        ("%y = const u8[1] [256]", "out of bounds"),
        ("%y = const f32[99] ...", "write the file with -o"),
        ('%y = opaque(kind="a", fields=' + "[" * 999, "nest more than"),
    ],
)
def test_bad_text_is_explained(body, message):
    with pytest.raises(MlcError, match=message):
        from_text(f"graph(%x: f32[2]) {{\n {body}\n return %x }}")


def test_a_newer_version_is_refused():
    with pytest.raises(MlcError, match="version 2"):
        from_text("mlcir 2 graph() { return }")
