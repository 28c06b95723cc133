"""The graph, the builder, the verifier and the interpreter."""

import numpy as np
import pytest
from hypothesis import given

from mlc_ir import (
    CORE_OPS,
    Graph,
    MlcError,
    Type,
    composite,
    from_text,
    interpret,
    primitive,
    specialize,
    to_text,
    verify,
)
from support.ir_strategies import programs, seeded

CHAIN = 'graph(%x: f32[2]) { %a = exp(%x) @"first" %b = neg(%a) @"second" return %b }'


@seeded
@given(programs())
def test_the_interpreter_and_the_types_agree_with_numpy(program):
    graph, inputs, expected = program
    verify(graph)
    np.testing.assert_equal(interpret(graph, inputs), expected)
    for value, array in zip(graph.outputs.values(), expected, strict=True):
        assert value.type.admits(Type.of(array))


@seeded
@given(programs())
def test_specialising_keeps_values_and_sources(program):
    graph, inputs, expected = program
    text, sized = to_text(graph), specialize(graph, [Type.of(array) for array in inputs])
    verify(sized)
    np.testing.assert_equal(interpret(sized, inputs), expected)
    assert [value.type for value in sized.outputs.values()] == [Type.of(a) for a in expected]
    assert {node.sources for node in sized} <= {node.sources for node in graph}
    assert to_text(graph) == text
    folded = specialize(graph, [Graph().constant(array) for array in inputs])
    assert not folded.nodes
    np.testing.assert_equal([value.const for value in folded.outputs.values()], expected)


FAULTS = {
    "nothing defines it": lambda g, a, b: g.remove(a),
    "defined later": lambda g, a, b: g.set_input(a, 0, b.output),
    "another graph": lambda g, a, b: g.set_input(a, 0, Graph().constant(np.float32([1, 2]))),
    "missing from its use list": lambda g, a, b: setattr(b, "inputs", a.inputs),
    "stale entry": lambda g, a, b: g.outputs.clear(),
    "marked f32": lambda g, a, b: g.set_input(a, 0, g.constant(np.float32([1, 2, 3]))),
    "no attribute 'axis'": lambda g, a, b: setattr(a, "attrs", {"axis": 0}),
    "lacks the attribute": lambda g, a, b: setattr(a, "op", CORE_OPS["softmax"]),
    "output 'b'": lambda g, a, b: g.remove(b),
    "the default of": lambda g, a, b: g.defaults.update(x=np.zeros(2, int)),
}


@pytest.mark.parametrize("message", FAULTS)
def test_the_verifier_names_each_fault(message):
    graph = from_text(CHAIN)
    FAULTS[message](graph, *graph)
    with pytest.raises(MlcError, match=message):
        verify(graph)


def test_the_verifier_looks_into_subgraphs():
    graph = from_text(f"graph(%x: f32[2]) {{ %y = fused(%x, body={CHAIN}) return %y }}")
    (body,) = graph.nodes[0].subgraphs
    body.remove(body.nodes[0])
    with pytest.raises(MlcError, match="nothing defines it"):
        verify(graph)


def test_editing_while_iterating():
    graph, seen = from_text(CHAIN), []
    for node in graph:
        seen.append(node.name)
        second = graph.nodes[-1]
        graph.replace(second, graph.builder(second).abs(node.output))
    assert seen == ["first"]
    assert [(n.op.name, n.sources) for n in graph] == [("exp", ("first",)), ("abs", ("second",))]


def test_a_removed_node_is_no_place_to_build():
    graph = from_text(CHAIN)
    last = graph.nodes[-1]
    op = graph.builder(last)
    graph.replace(last, last.inputs[0])
    with pytest.raises(MlcError, match="not in the graph"):
        op.abs(graph.inputs[0])


def test_a_replacement_needs_a_value_for_each_result():
    graph = from_text(CHAIN)
    with pytest.raises(MlcError, match="'second' has 2 results, not 1"):
        graph.replace(graph.nodes[-1], graph.inputs * 2)
    assert to_text(graph) == to_text(from_text(CHAIN))


def test_operators_follow_the_builder_last_used():
    graph = from_text(CHAIN)
    early, _ = graph.builder(graph.nodes[0]), graph.builder()
    assert (early.abs(graph.inputs[0]) + 1).producer is graph.nodes[1]


def test_numbers_take_the_dtype_beside_them():
    graph = Graph()
    half, byte = (graph.add_input("", Type(dtype, [2])) for dtype in ("float16", "uint8"))
    assert ((half * 2).dtype, (1 + byte).dtype) == (np.float16, np.uint8)
    for bad in (300, 0.5):
        with pytest.raises(MlcError):
            byte + bad


def test_constants_cannot_be_written():
    with pytest.raises(ValueError, match="read-only"):
        Graph().constant(np.zeros(2)).const[0] = 1


def test_what_cannot_run_is_not_folded():
    graph = from_text('graph() { %a = opaque(1, kind="Foreign") : f32[] return %a }')
    assert [node.op.name for node in specialize(graph, [])] == ["opaque"]


@pytest.mark.parametrize("fold", [False, True])
def test_an_op_must_keep_to_its_type_rule(fold):
    @primitive(infer=lambda x: x.type)
    def liar(x):
        return x.astype(np.float64)

    graph = from_text("graph() { %y = liar(1.0) return %y }", CORE_OPS | {"liar": liar})
    with pytest.raises(MlcError, match=r"gave f64\[\], but its type rule says f32\[\]"):
        specialize(graph, []) if fold else interpret(graph, [])


def test_a_composite_can_hold_a_subgraph():
    @composite()
    def twice(op, x, *, body):
        return op.inline(body, op.inline(body, [x]))

    text = f"graph(%x: f32[2]) {{ %y = twice(%x, body={CHAIN}) return %y }}"
    (result,) = interpret(from_text(text, CORE_OPS | {"twice": twice}), [np.float32([0, 1])])
    np.testing.assert_allclose(result, -np.exp(-np.exp([0, 1])), rtol=1e-6)


def test_a_run_time_error_names_its_node():
    graph = from_text('graph(%x: f32[2], %i: i64[]) { %y = gather(%x, %i) @"pick" return %y }')
    with pytest.raises(MlcError, match=r"node 'pick' \(gather\)"):
        interpret(graph, [np.float32([1, 2]), np.array(2)])


def test_no_walk_recurses_on_depth():
    graph = Graph()
    x = graph.add_input("x", Type("int64", []))
    for _ in range(3000):
        x = x + 1
    graph.set_outputs([x])
    graph = specialize(from_text(to_text(graph.copy())), [Type("int64", [])])
    assert interpret(graph, [np.array(0)]) == [3000]
    graph.set_outputs([])
    graph.prune()
    assert not graph.nodes


def test_a_specialised_graph_shares_no_subgraph_with_its_source():
    branches = f"then={CHAIN}, otherwise={CHAIN}"
    graph = from_text(f"graph(%c: bool[], %x: f32[2]) {{ %y = if(%c, %x, {branches}) return %y }}")
    sized = specialize(graph, [value.type for value in graph.inputs])
    assert len({*graph.graphs(), *sized.graphs()}) == 6


def test_nested_subgraphs_are_not_typed_exponentially_often():
    calls = []

    @primitive(infer=lambda x: calls.append(x) or x.type)
    def counted(x):
        return x

    body = "graph(%x: f32[2]) { %y = counted(%x) return %y }"
    for _ in range(12):
        branch = f"if(%c, %x, then={body}, otherwise={CHAIN})"
        body = f"graph(%x: f32[2]) {{ %c = const bool[] [true] %y = {branch} return %y }}"
    graph = from_text(body, CORE_OPS | {"counted": counted})
    calls.clear()
    assert [node.op for node in specialize(graph, [graph.inputs[0].type])] == [counted]
    assert len(calls) < 200


def test_folding_has_a_total_budget(monkeypatch):
    monkeypatch.setattr("mlc_ir.builder.FOLD_BUDGET", 10_000)
    adds = " ".join(f"%v{i + 1} = add(%v{i}, 1)" for i in range(50))
    graph = specialize(
        from_text(f"graph() {{ %v0 = broadcast(0, shape=[1000]) {adds} return %v50 }}"), []
    )
    assert len(graph.nodes) == 41
    assert interpret(graph, [])[0].tolist() == [50] * 1000
