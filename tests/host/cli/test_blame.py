"""A wrong plugin is named."""

from pathlib import Path

import numpy as np
import pytest

import mlc
from mlc.testing import assert_rewrites, check_pass
from support.command_line import run_mlc

EMPTY = "def mine(graph, context): pass"


def a_pass(body, arguments=""):
    return f"@mlc.graph_pass({arguments})\ndef mine(graph, context):\n    {body}"


def a_rule(replacement, arguments=""):
    return f"""
        rule = mlc.rule(lambda op, x: op.exp(x))(lambda op, x: {replacement})
        mine = mlc.rewrite_pass("mine", [rule], {arguments})"""


def fails(result, status, *parts):
    assert result.status == status, result
    for part in parts:
        assert part in result.err
    assert not Path("m.mlc").exists()


@pytest.mark.parametrize(
    ("code", "offers", "hook", "message"),
    [
        ("import absent", "", "mlc_passes", "failed to import: ModuleNotFoundError"),
        ("def (", "", "mlc_passes", "failed to import: SyntaxError"),
        ("", "", "mlc_pases", "did you mean 'mlc_passes'"),
        ("def mlc_passes(): pass", "", "", "needs the decorator"),
        ("def mlc_pases(): pass", "", "", "has none of the hooks"),
        ("", "1 / 0", "mlc_passes", "in mlc_passes: ZeroDivisionError"),
        (EMPTY, "mine", "mlc_passes", "returned a function, not a Pass"),
        (f"@mlc.graph_pass\n{EMPTY}", "mine", "mlc_passes", "with parentheses"),
        (f"@mlc.command\n{EMPTY}", "mine", "mlc_commands", "with parentheses"),
        (f"@mlc.composite\n{EMPTY}", "mine", "mlc_ops", "`@mlc.composite()`"),
        (a_pass("pass", "'lowr'"), "mine", "mlc_passes", "did you mean 'lower'"),
        ("", "mlc.rewrite_pass('fold', [])", "mlc_passes", "'fold' is taken by plugin passes"),
        ("@mlc.composite()\ndef relu(op, x): pass", "relu", "mlc_ops", "taken by plugin host"),
        (a_pass("graph.nodes[99]"), "mine", "mlc_passes", "line 4: graph.nodes[99]"),
        (a_pass("return graph.copy()"), "mine", "mlc_passes", "edits its graph in place"),
        (a_pass("graph.remove(graph.nodes[0])"), "mine", "mlc_passes", "broke the graph"),
        (a_rule("op.sigmod(x)"), "mine", "mlc_passes", "did you mean 'sigmoid'"),
        (a_rule("1.0"), "mine", "mlc_passes", "returned 1.0, not a value"),
    ],
)
def test_a_faulty_plugin_is_named(plugin, code, offers, hook, message):
    given = plugin(code, offers, hook)
    fails(run_mlc("compile", "m.mlcir", *given), 1, "mine.py", message)
    with pytest.raises(mlc.MlcError, match=r"mine\.py"):
        mlc.compile("m.mlcir", plugins=["mine.py"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("after=['flod']", "did you mean 'fold'"),
        ("after=['fuse']", "its stage, fuse, comes after rewrite"),
        ("'simplify', after=['drop_unused'], before=['fold']", "ordering cycle: "),
    ],
)
def test_an_impossible_order_is_explained(plugin, arguments, message):
    fails(run_mlc("plugins", *plugin(a_pass("pass", arguments))), 1, "mine", message)


@pytest.mark.parametrize("stage", ["rewrite", "lower"])
@pytest.mark.parametrize("command", [["compile"], ["opt", "--lower"]])
def test_wrong_values_name_the_pass_and_the_first_tensor(plugin, stage, command):
    given = plugin(a_rule("op.exp(x * 1.01)", f"stage={stage!r}"))
    result = run_mlc(*command, "m.mlcir", "--verify", *given)
    fails(result, 3, "pass mine of plugin mine.py", "output 'y'", "tensor is 'a', from node 'grow'")


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (a_pass("graph.remove(graph.nodes[0])"), "node 'shift' (add): <%a"),
        (a_pass("graph.set_outputs({})"), "dropped the output 'y'"),
        (a_pass("graph.inputs[0].name = 'z'"), "changed the graph's inputs"),
        (a_pass("graph.set_output('y', graph.outputs['y'] > 0)"), "bool[1,4] instead of f32"),
        (a_pass("graph.nodes[2].inputs[1].const = graph.nodes[2].inputs[1].const * 2"), "is 'b'"),
        (a_rule("op.log(-op.abs(x))"), "NaN"),
    ],
)
def test_verify_finds_other_damage(plugin, code, message):
    fails(run_mlc("compile", "m.mlcir", "--verify", *plugin(code)), 3, "pass mine", message)


@pytest.mark.parametrize("stage", ["rewrite", "lower"])
def test_an_approximation_is_reported_and_bounded(plugin, stage):
    rough = "op.exp(x * 1.01)", f"stage={stage!r}, max_error="
    result = run_mlc("compile", "m.mlcir", "--verify", *plugin(a_rule(rough[0], rough[1] + "1e-3")))
    fails(result, 3, "it states max_error=0.001")
    result = run_mlc("compile", "m.mlcir", "--verify", *plugin(a_rule(rough[0], rough[1] + "0.1")))
    assert (result.status, "approximates" in result.err, "verified" in result.out) == (
        0,
        True,
        True,
    )


def test_verify_uses_the_given_inputs(plugin):
    np.savez("in.npz", x=np.full((2, 4), -20.0))
    command = ["opt", "m.mlcir", "--verify", *plugin(a_rule("op.exp(op.maximum(x, -10))"))]
    assert run_mlc(*command).status == 0
    fails(run_mlc(*command, "--inputs", "in.npz"), 3, "pass mine")


def test_verify_refuses_inputs_that_do_not_fit():
    wrong = {"z": np.ones((1, 4), np.float32)}
    np.savez("in.npz", **wrong)
    fails(run_mlc("opt", "m.mlcir", "--verify", "--inputs", "in.npz"), 1, "no input named 'z'")
    with pytest.raises(mlc.MlcError, match="no input named 'z'"):
        mlc.compile("m.mlcir", verify=wrong)
    with pytest.raises(mlc.MlcError, match="no input named 'z'"):
        check_pass("fold", "m.mlcir", wrong)


def test_verify_says_when_it_cannot_check_values():
    Path("o.mlcir").write_text('graph() { %y = opaque(kind="K") : f32[] @"odd" return %y }')
    result = run_mlc("opt", "o.mlcir", "--verify")
    assert (result.status, "only structure is checked" in result.err) == (0, True)
    with pytest.raises(AssertionError, match="cannot run 'odd'"):
        check_pass("fold", "o.mlcir")


BACKEND = """
    class Mine(mlc.Backend, mlc.Executable):
        name = "mine"
        def claims(self, node): return True
        def compile(self, graph, context): return self
        def run(self, inputs): return [{}]
"""


@pytest.mark.parametrize(
    ("result", "status", "message"),
    [("inputs[0] + 1", 3, "disagrees with the interpreter"), ("inputs[5]", 1, "IndexError")],
)
def test_a_wrong_backend_is_named(plugin, result, status, message):
    given = plugin(BACKEND.format(result), "Mine()", "mlc_backends")
    found = run_mlc("compile", "m.mlcir", "--backend", "mine", "--verify", *given)
    fails(found, status, "plugin mine.py", message)


def test_an_op_or_a_command_that_raises_is_named(plugin):
    Path("p.mlcir").write_text("graph(%x: f32[2]) { %y = mine(%x) return %y }")
    given = plugin("@mlc.primitive(infer=lambda x: x.type)\ndef mine(x): x[7]", hook="mlc_ops")
    fails(run_mlc("run", "p.mlcir", *given), 1, "plugin mine.py failed", "line 3")
    given = plugin("@mlc.command()\ndef mine(job): job.absent", hook="mlc_commands")
    fails(run_mlc("mine", "m.mlcir", *given), 1, "plugin mine.py failed: AttributeError")


def test_an_installed_plugin_that_fails_to_import_is_named(monkeypatch):
    from importlib.metadata import EntryPoint

    monkeypatch.setattr(
        "mlc.extend.registry._installed", lambda: [EntryPoint("acme", "absent", "mlc")]
    )
    fails(run_mlc("plugins"), 1, "plugin acme (absent) failed to import")


def test_a_plugin_belongs_to_one_compilation(plugin):
    plugin(a_rule("x"))
    feed = {"x": np.zeros((1, 4), "f")}
    assert mlc.compile("m.mlcir", plugins=["mine.py"]).run(feed)["y"].max() == 0
    assert mlc.compile("m.mlcir").run(feed)["y"].max() == 0.5


def test_the_testing_kit_fails_when_it_should():
    wrong = mlc.rule(lambda op, x: op.exp(x))(lambda op, x: op.abs(x))
    text = "graph(%x: f32[9]) { %y = exp(%x) return %y }"
    with pytest.raises(mlc.CheckFailed, match="first differing tensor is 'y'"):
        check_pass(wrong, text)
    with pytest.raises(AssertionError, match=r"\+  %#0 = abs"):
        assert_rewrites(wrong, text, text)


@pytest.mark.parametrize("place", ["mlc_passes.simplify.refold", "mlc_numpy.module.Module.name"])
def test_a_fault_in_mlc_itself_is_explained(monkeypatch, no_internal_error, place):
    monkeypatch.setattr(place, lambda *_: {}["lost"])
    with pytest.raises(mlc.MlcError, match=r"mlc is at fault(.|\n)*line \d+"):
        mlc.compile("m.mlcir", "numpy", {"x": (7, 4)}, verify=True)
    fails(run_mlc("opt", "m.mlcir", "-o", "m.py"), 1, "'lost'")
    no_internal_error.clear()


def test_a_rule_that_does_not_fire_says_why(plugin):
    code = """
        def twice(op, x): return x
        mine = mlc.rewrite_pass("mine", [mlc.rule(lambda op, x: op.exp(op.neg(x)))(twice)])"""
    (_, path), why = plugin(code), "rule twice did not fire: the nearest match ends at 'grow'"
    for command in ("opt", "compile"):
        assert f"note: {why}" in run_mlc(command, "m.mlcir", "--plugin", path).err
    assert [
        r.by for r in mlc.compile("m.mlcir", plugins=[path]).remarks if r.facts.get("rule")
    ] == ["mine"]
    with pytest.raises(AssertionError, match=why):
        assert_rewrites("mine", Path("m.mlcir").read_text(), "graph() { return }", plugins=[path])
