"""What a plugin may decide about fusion: through a policy, or with regions made by hand."""

import random
from types import SimpleNamespace

import numpy as np
import pytest

import mlc
from mlc.testing import check_model
from mlc_ir import boundary, from_text, interpret

CHAIN = """graph(%x: f32[4,4]) {
  %a = matmul(%x, %x) @"product" %b = exp(%a) @"exp" %c = neg(%b) @"neg" %y = tanh(%c) @"tanh"
  return %y }"""


def plugin(*passes):
    return SimpleNamespace(__name__="mine", mlc_passes=mlc.hookimpl(lambda: passes))


def kernels(model):
    return list({" ".join(step.ops): None for step in model.plan().steps})  # packing is a step too


@mlc.fusion_policy(default=False)
def short(node, region, *, most: int = 2):
    return len(region) < most


def test_a_policy_is_chosen_and_configured_like_a_pass(backend):
    def compiled(*passes):
        return kernels(check_model(CHAIN, backend=backend, plugins=[plugin(short)], passes=passes))

    assert compiled() == ["matmul exp neg tanh"]
    assert compiled("short") == ["matmul exp", "neg tanh"]
    assert compiled("short{most=3}") == ["matmul exp neg", "tanh"]


def test_a_policy_is_given_as_the_reason():
    model = mlc.compile(from_text(CHAIN), plugins=[plugin(short)], passes=["short"])
    (remark,) = [r for r in model.plan().remarks if r.facts.get("tensor") == "b"]
    assert (remark.facts["reason"], remark.facts["cause"]) == ("policy", "short")
    assert remark.message == "the fusion policy short keeps neg (neg) out"


def test_a_policy_sees_all_that_a_node_would_run_with():
    asked = []

    @mlc.fusion_policy()
    def nosy(node, region):
        asked.append((node.op.name, [each.op.name for each in region]))
        return True

    text = "graph(%x: f32[4,4]) { %a = exp(%x) %m = matmul(%x, %x) %y = add(%a, %m) return %y }"
    assert kernels(mlc.compile(from_text(text), plugins=[plugin(nosy)])) == ["matmul exp add"]
    assert asked == [("add", ["matmul"]), ("add", ["matmul", "exp"])]


def test_a_policy_that_fails_is_named():
    @mlc.fusion_policy()
    def clumsy(node, region):
        return region[9]

    with pytest.raises(mlc.MlcError, match=r"(?s)policy clumsy failed at 'exp': Index.*region\[9]"):
        mlc.compile(from_text(CHAIN), plugins=[plugin(clumsy)])


def tangle(rng):
    """Products, reductions, views and broadcasts between elementwise nodes, with many forks."""
    graph = mlc.Graph()
    values, op = [graph.add_input("x", mlc.Type("float32", (6, 6)))], graph.builder()
    makers = [
        *[lambda a, b: op.tanh(a), lambda a, b: a + b, lambda a, b: op.maximum(a, b) * 0.5] * 2,
        lambda a, b: op.matmul(values[0], a) if a.shape[0] == 6 else -a,
        lambda a, b: op.reduce_max(a, axes=(1,)),
        lambda a, b: op.transpose(a, perm=(1, 0)),
    ]
    for _ in range(12):
        values.append(rng.choice(makers)(rng.choice(values[-4:]), rng.choice(values)))
    graph.set_outputs(values[-3:])
    graph.prune()
    return graph


@pytest.mark.parametrize("seed", range(8))
def test_regions_stay_legal_whatever_a_policy_answers(seed, backend):
    rng = random.Random(seed)

    @mlc.fusion_policy()
    def moody(node, region):
        return rng.choice([True, "yes", 1, None])

    check_model(tangle(rng), backend=backend, plugins=[plugin(moody)])


def by_hand(choose):
    @mlc.graph_pass("fuse", before=["fuse"])
    def handmade(graph, context):
        nodes = choose(graph.nodes)
        inputs, outputs = boundary(nodes)
        op = graph.builder(before=nodes[-1])
        results = op.emit("fused", inputs, {"body": graph.extract(nodes, inputs, outputs)})
        for node in nodes:
            graph.remove(node)
        for old, new in zip(outputs, results, strict=True):
            graph.replace_uses(old, new)

    return [plugin(handmade)]


@pytest.mark.parametrize(
    ("body", "fault"),
    [
        ("%a = exp(%x) %y = matmul(%a, %a)", r"\(matmul\) is not elementwise"),
        ("%a = concat(%x, %x, axis=0) %y = exp(%a)", r"\(concat\) takes no epilogue"),
        ("%a = reduce_max(%x, axes=[0]) %y = reduce_max(%a)", "does not reduce the shape of"),
        ("%a = matmul(%x, %x) %y = reduce_max(%a)", "but is in a region with a reduction"),
        ("%a = reduce_max(%x, axes=[0]) %b = exp(%row) %y = add(%a, %b)", "is not between"),
        ("%a = exp(%row) %y = add(%a, %x)", r"gives f32\[4,4], not the shape of f32\[4]"),
    ],
)
@pytest.mark.parametrize("verify", [False, True])
def test_an_illegal_region_names_its_pass(body, fault, verify):
    graph = from_text(f"graph(%x: f32[4,4], %row: f32[4]) {{ {body} return %y }}")
    with pytest.raises(mlc.MlcError, match=f"^pass handmade of plugin mine broke .*{fault}"):
        mlc.compile(graph, plugins=by_hand(list), verify=verify)


def test_a_region_made_by_hand_is_refused_or_right(backend):
    feed, right = {"x": np.random.default_rng(0).standard_normal((6, 6), np.float32)}, 0
    for rng in map(random.Random, range(30)):
        graph = tangle(rng)
        plugins = by_hand(lambda n, rng=rng: n[rng.randrange(len(n)) :][:4][:: rng.choice([1, 2])])
        try:
            outputs = mlc.compile(graph, backend, plugins=plugins).run(feed)
        except mlc.MlcError as error:
            assert str(error).startswith("pass handmade of plugin mine broke the graph")
            continue
        right += 1
        for found, wanted in zip(outputs.values(), interpret(graph, [feed["x"]]), strict=True):
            np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-5)
    assert 3 < right < 30
