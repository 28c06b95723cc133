import pytest

import mlc
from mlc.compilation import make_context
from support.command_line import run_mlc
from support.paths import ROOT


def test_every_op_has_a_meaning_in_words():
    assert [name for name, op in make_context().ops.items() if not op.doc] == []


def test_the_page_is_current():
    page = (ROOT / "docs/ops.md").read_text("utf-8")
    assert page == run_mlc("ops", "--markdown").out, "run: mlc ops --markdown > docs/ops.md"


def test_a_plugins_ops_are_listed_and_shown():
    plugin = ("--plugin", ROOT / "examples/custom_op.py")
    listed = run_mlc("ops", *plugin).out
    assert all(f"\n{name}(" in listed for name in ("bump", *make_context().ops))
    assert run_mlc("ops", "bump", *plugin).out.startswith("bump(x, *, width: float = 1.0)\n    ")
    assert "did you mean 'softmax'" in run_mlc("ops", "softmx").err


@pytest.mark.parametrize(
    ("name", "signature"),
    [
        ("add", "add(x, y)"),
        ("clip", "clip(x, low=None, high=None)"),
        ("concat", "concat(first, *rest, axis: int)"),
        ("cast", "cast(x, *, to: dtype)"),
        ("transpose", "transpose(x, *, perm: tuple[int, ...])"),
        ("if_", "if(condition, *inputs, then: Graph, otherwise: Graph)"),
    ],
)
def test_signatures(name, signature):
    assert run_mlc("ops", name).out.splitlines()[0] == signature


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda op, x: op.concat([x, x], axis=0), r"not a list with <%x.*concat\(first, \*rest,"),
        (lambda op, x: op.concat([x, x]), r"needs the attribute 'axis'. Expected: concat\(first,"),
        (lambda op, x: op.softmax(x, 1), r"takes 1 inputs, not 2. Expected: softmax\(x, \*, axis"),
        (lambda op, x: op.softmax(x, dim=1), r"no attribute 'dim'. Expected: softmax\("),
        (lambda op, x: op.reduce_sum(x, axes=1), r"Expected: reduce_sum\(x, \*, axes: tuple"),
        (lambda op, x: op.exp(op.neg(x).producer), r"not a Node. Expected: exp\(x\)"),
        (lambda op, x: op.reshape(x, shape=x), r"Expected: reshape\(x, \*, shape: tuple"),
        (lambda op, x: op.cast(x, to="flaot16"), r"to cannot be 'flaot16'.*Expected: cast\("),
        (lambda op, x: op.elu(x, alpha=x), r"alpha cannot be <%x.*Expected: elu\("),
    ],
)
def test_a_wrong_call_says_what_was_expected(call, message):
    graph = mlc.Graph()
    with pytest.raises(mlc.MlcError, match=message):
        call(graph.builder(), graph.add_input("x", mlc.Type("float32", (2, 2))))


def test_a_dtype_may_be_given_by_its_name():
    graph = mlc.Graph()
    y = graph.builder().cast(graph.add_input("x", mlc.Type("float32", [2])), to="float16")
    assert y.producer.attrs["to"].itemsize == 2
