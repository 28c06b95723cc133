import itertools

import numpy as np
import pytest
from hypothesis import given

from mlc.testing import assert_rewrites
from mlc_ir import MlcError, apply_rules, from_text, interpret, rule, to_text, verify
from support.ir_strategies import programs, seeded


def text(body, inputs="%x: f32[4], %z: f32[4]", results="%y"):
    return f"graph({inputs}) {{ {body} return {results} }}"


def why(a_rule, *parts):
    """The explanation at the last node, after a check that it tells what the driver does."""
    graph = from_text(text(*parts))
    before = to_text(graph)
    reason = a_rule.explain(graph.nodes[-1])
    assert to_text(graph) == before
    apply_rules(graph, [a_rule])
    verify(graph)
    assert (to_text(graph) == before) == bool(reason)
    return reason


def same(op, x):
    return x


@rule(lambda op, x: x * (op.erf(x / 2**0.5) + 1) * 0.5)
def gelu(op, x):
    return op.gelu(x)


GATE = "%s = div(%x, 1.4142135) %e = erf(%s) %g = add(1, %e)"
GELU = f"{GATE} %m = mul(%x, %g) %y = mul(%m, 0.5)"


@pytest.mark.parametrize("terms", list(itertools.permutations(["%x", "%g", "0.5"])))
@pytest.mark.parametrize("last", ["mul(%m, {})", "mul({}, %m)"])
def test_a_chain_matches_in_any_order_and_grouping(terms, last):
    body = f"{GATE} %m = mul({terms[0]}, {terms[1]}) %y = {last.format(terms[2])}"
    assert_rewrites(gelu, text(body), text("%y = gelu(%x)"))


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("div(%x, 1.4142135)", "mul(0.70710678, %x)", ""),
        ("1.4142135", "1.41421", ""),
        ("1.4142135", "1.414", "a constant is 1.414, not 1.41421"),
        ("0.5", "0.6", "a constant is 0.6, not 0.5"),
        ("erf(%s)", 'tanh(%s) @"curve"', "'curve' is tanh, not erf"),
        ("mul(%x, %g)", "mul(%z, %g)", "x would stand for both 'x' and 'z'"),
        ("div(%x, 1.4142135)", "div(1.4142135, %x)", "'x' is not the constant 1.41421"),
        ("mul(%m, 0.5)", "sub(%m, 0.5)", "the pattern ends in mul, but 'y' is sub"),
        ("mul(%m, 0.5)", "mul(%x, 0.5)", "'y' does not end a mul of 3 values"),
    ],
)
def test_a_near_miss_is_explained(old, new, reason):
    found = why(gelu, GELU.replace(old, new))
    assert found.startswith(reason) if reason else not found


DECOYS = "%d = mul(%z, 0.5) %f = mul(%d, %z) %h = erf(%f) %i = mul(%h, %d)"


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("1.4142135", "1.414", "a constant is 1.414, not 1.4142135623730951, in 's' (div)"),
        ("0.5", "0.6", "a constant is 0.6, not 0.5, in 'y' (mul)"),
        ("erf(%s)", "tanh(%s)", "'e' is tanh, not erf"),
        ("mul(%m, 0.5)", "div(%m, 2)", "the pattern ends in mul, but 'y' is div"),
    ],
)
def test_the_nearest_match_in_a_graph_is_found(old, new, reason):
    graph = from_text(text(f"{DECOYS} {GELU.replace(old, new)}", results="%y, %i"))
    before = to_text(graph)
    assert gelu.explain(graph) == f"the nearest match ends at 'y', where {reason}"
    assert to_text(graph) == before


def test_the_nearest_match_may_differ_in_its_last_node():
    scaled = rule(lambda op, x: op.softmax(op.exp(x) * 2))(same)
    decoy, tail = "%d = softmax(%z, axis=0) %e = exp(%x) %m = mul(%e, 2)", "%y, %d"
    found = scaled.explain(from_text(text(f"{decoy} %y = softmax(%m, axis=0)", results=tail)))
    assert found == "the nearest match ends at 'y', where 'y' has axis=0, not -1"
    found = scaled.explain(from_text(text(f"{decoy} %y = tanh(%m)", results=tail)))
    assert found.endswith("'y', where the pattern ends in softmax, but 'y' is tanh")
    assert scaled.explain(from_text(text("%y = tanh(%x)"))).endswith("and the graph has none")
    assert gelu.explain(from_text(text(GELU))) == ""


def test_float16_constants_match_as_nearly_as_they_can():
    assert not why(gelu, GELU, "%x: f16[4]")
    assert why(rule(lambda op, x: x * 1, tolerance=0)(same), "%y = mul(%x, 0.9995)", "%x: f16[4]")


def test_equal_is_not_regrouped():
    chain = rule(lambda op, x, a: op.equal(op.equal(x, a), x))(same)
    assert why(chain, "%e = equal(%x, %x) %y = equal(%e, %z)", "%x: bool[4], %z: bool[4]")


def test_attributes_and_guards():
    plain = rule(lambda op, x: op.softmax(x))(same)
    assert not why(plain, "%y = softmax(%x)")
    assert "axis=0, not -1" in why(plain, "%y = softmax(%x, axis=0)")
    twice = rule(
        lambda op, x, *, a: op.leaky_relu(op.leaky_relu(x, alpha=a), alpha=a), when=lambda a: a > 0
    )(lambda op, x, a: op.leaky_relu(x, alpha=a * a))
    body = "%a = leaky_relu(%x, alpha={}) %y = leaky_relu(%a, alpha={})"
    assert not why(twice, body.format(0.5, 0.5))
    assert "alpha=0.25, not 0.5" in why(twice, body.format(0.25, 0.5))
    assert "the guard is false" in why(twice, body.format(-1.0, -1.0))
    sized = rule(lambda op, x: -x, when=lambda x: x.size > 1)(same)
    assert "not known at this stage" in why(sized, "%y = neg(%x)", "%x: f32[n]")


@pytest.mark.parametrize(
    ("inputs", "one"),
    [("%x: f32[4]", "f32[1,1] [1]"), ("%x: f32[*]", "f32[1,1] [1]"), ("%x: f32[]", "f32[2] [1,1]")],
)
def test_a_constant_that_broadcasts_is_not_dropped(inputs, one):
    assert why(rule(lambda op, x: x * 1)(same), f"%c = const {one} %y = mul(%x, %c)", inputs)


def test_an_operand_that_may_broadcast_is_not_dropped():
    cancel = rule(lambda op, x, z: x + z - z)(same)
    body = "%a = add(%x, %z) %y = sub(%a, %z)"
    assert not why(cancel, body)
    assert "has type f32[n], not f32[4]" in why(cancel, body, "%x: f32[n], %z: f32[4]")


def test_a_refused_replacement_leaves_nothing_behind():
    assert "has type f64[4]" in why(
        rule(lambda op, x: -x)(lambda op, x: op.cast(x, to=np.float64)), "%y = neg(%x)"
    )
    assert "returned None" in why(
        rule(lambda op, x: -x)(lambda op, x: (x + 1) and None), "%y = neg(%x)"
    )


def test_an_inner_value_with_other_uses_stays():
    after = text(f"{GATE} %y = gelu(%x)", results="%y, %g")
    assert_rewrites(gelu, text(GELU, results="%y, %g"), after)


def test_rules_reach_into_subgraphs():
    outer = "%y = fused(%x, %z, body={})"
    assert_rewrites(gelu, text(outer.format(text(GELU))), text(outer.format(text("%y = gelu(%x)"))))


def test_a_replacement_has_the_names_of_what_it_replaces():
    graph = from_text(text(GELU))
    for node in graph:
        node.name, node.sources = node.output.name.upper(), (node.output.name,)
    apply_rules(graph, [gelu])
    (node,) = graph
    assert (node.name, node.output.name, sorted(node.sources)) == ("Y", "y", sorted("segmy"))


def test_a_rule_is_not_applied_to_its_own_result():
    guarded = rule(lambda op, x: op.exp(x))(lambda op, x: op.exp(op.minimum(x, 80)))
    assert_rewrites(guarded, text("%y = exp(%x)"), text("%a = minimum(%x, 80) %y = exp(%a)"))


def test_rules_that_undo_each_other_are_stopped():
    @rule(lambda op, x: x + x)
    def there(op, x):
        return x * 2

    @rule(lambda op, x: x * 2)
    def back(op, x):
        return x + x

    with pytest.raises(MlcError, match="never settle: back, there"):
        apply_rules(from_text(text("%y = add(%x, %x)")), [there, back])


def test_rules_that_take_many_turns_are_not():
    hoists = [
        rule(lambda op, x: -op.sin(x))(lambda op, x: op.sin(-x)),
        rule(lambda op, x: -op.tanh(x))(lambda op, x: op.tanh(-x)),
    ]
    body = " ".join(f"%v{i + 1} = {'sin' if i % 2 else 'tanh'}(%v{i})" for i in range(100))
    graph = from_text(text(f"{body} %y = neg(%v100)", "%v0: f32[4]"))
    apply_rules(graph, hoists)
    assert graph.nodes[0].op.name == "neg"


def test_a_misspelt_parameter_is_named_at_once():
    with pytest.raises(MlcError, match="asks for 'y'"):
        rule(lambda op, x: -x)(lambda op, y: y)


SOUND = [
    rule(lambda op, x: op.neg(-x), lambda op, x: x + 0, lambda op, x: op.maximum(x, x))(same),
    rule(lambda op, x, y: x - y)(lambda op, x, y: x + -y),
    rule(lambda op, x: op.maximum(x, 0))(lambda op, x: op.relu(x)),
    rule(lambda op, x, y: x + y + x)(lambda op, x, y: x * 2 + y),
    rule(lambda op, x, y, z: x * y + x * z)(lambda op, x, y, z: x * (y + z)),
    rule(lambda op, x, y: x + y + -y)(same),
]


@seeded
@given(programs())
def test_sound_rules_keep_structure_values_and_provenance(program):
    graph, inputs, expected = program
    sources = {node.name for node in graph}
    apply_rules(graph, SOUND)
    verify(graph)
    for found, wanted in zip(interpret(graph, inputs), expected, strict=True):
        np.testing.assert_array_equal(found, wanted, strict=True)
    assert all(node.sources and set(node.sources) <= sources for node in graph)
