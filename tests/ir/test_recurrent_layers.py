"""lstm, gru and rnn mean what ONNX Runtime's do."""

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper

import mlc
from mlc_ir import interpret, specialize

TIME, BATCH, WIDTH, CELLS = 5, 3, 4, 6
GATES = {"lstm": 4, "gru": 3, "rnn": 1}


def operands(kind, directions=1, lengths=None):
    rows, state = GATES[kind] * CELLS, (directions, BATCH, CELLS)
    shapes = {
        "x": (TIME, BATCH, WIDTH),
        "w": (directions, rows, WIDTH),
        "r": (directions, rows, CELLS),
        "b": (directions, 2 * rows),
        "lengths": (),
        "h": state,
    } | ({"c": state, "p": (directions, 3 * CELLS)} if kind == "lstm" else {})
    random = np.random.default_rng(0)
    arrays = {k: random.uniform(-0.7, 0.7, shape).astype(np.float32) for k, shape in shapes.items()}
    return arrays | {"lengths": lengths and np.array(lengths, np.int32)}


def layer(kind, arrays, fed=("x", "lengths", "h", "c"), **attrs):
    """A graph of one layer, and its feed."""
    graph = mlc.Graph()
    feed = {name: array for name, array in arrays.items() if name in fed and array is not None}
    inputs = {name: graph.add_input(name, mlc.Type.of(array)) for name, array in feed.items()}
    results = graph.builder().emit(kind, list((arrays | inputs).values()), attrs)
    graph.set_outputs(dict(zip(("y", "h_out", "c_out"), results, strict=False)))
    return graph, feed


def onnxruntime_results(kind, arrays, **attrs):
    feed = {name: array for name, array in arrays.items() if array is not None}
    names, outputs = (
        [k if k in feed else "" for k in arrays],
        ["y", "yh", "yc"][: 2 + ("c" in feed)],
    )
    graph = helper.make_graph(
        [helper.make_node(kind.upper(), names, outputs, hidden_size=CELLS, **attrs)],
        kind,
        [
            helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
            for k, a in feed.items()
        ],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
    )
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)])
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)


def assert_close(got, want):
    for a, b in zip(got, want, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5, strict=True)


CASES = [
    *[(kind, {"direction": d}) for kind in GATES for d in ("forward", "reverse", "bidirectional")],
    *[(kind, {"clip": 0.3}) for kind in GATES],
    ("lstm", {"input_forget": 1}),
    ("gru", {"linear_before_reset": 1, "direction": "bidirectional"}),
    ("gru", {"activations": ["Softsign", "Elu"], "activation_alpha": [0.5]}),
    ("rnn", {"activations": ["Softplus", "Relu"], "direction": "bidirectional"}),
    (
        "lstm",
        {
            "direction": "bidirectional",
            "activations": [
                *("HardSigmoid", "LeakyRelu", "ScaledTanh"),
                *("Sigmoid", "ThresholdedRelu", "Affine"),
            ],
            "activation_alpha": [0.3, 0.1, 0.9, 0.2, 0.6],
            "activation_beta": [0.4, 1.2, 0.1],
        },
    ),
]


@pytest.mark.parametrize("lengths", [None, (5, 1, 3), (0, 2, 4)], ids=str)
@pytest.mark.parametrize(("kind", "attrs"), CASES, ids=str)
def test_meaning(kind, attrs, lengths):
    arrays = operands(kind, 2 if attrs.get("direction") == "bidirectional" else 1, lengths)
    graph, feed = layer(kind, arrays, **attrs)
    assert_close(interpret(graph, list(feed.values())), onnxruntime_results(kind, arrays, **attrs))


@pytest.mark.parametrize("kind", GATES)
@pytest.mark.parametrize("lengths", [None, (5, 0, 3)], ids=str)
def test_compiled_with_batch_first(kind, lengths, backend):
    arrays = operands(kind, 2, lengths)
    y, *states = onnxruntime_results(kind, arrays, direction="bidirectional")
    swapped = {name: arrays[name].swapaxes(0, 1) for name in ("x", "h", "c") if name in arrays}
    graph, feed = layer(kind, arrays | swapped, direction="bidirectional", layout=1)
    model = mlc.compile(graph, backend)
    want = [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)]
    assert_close(model.run(feed).values(), want)
    assert "interpreter" not in {step.method for step in model.plan(feed).steps}


@pytest.mark.parametrize("kind", GATES)
def test_weights_may_be_fed(kind, backend):
    arrays = operands(kind)
    graph, feed = layer(kind, arrays, fed=arrays)
    assert_close(mlc.compile(graph, backend).run(feed).values(), onnxruntime_results(kind, arrays))


@pytest.mark.parametrize("kind", GATES)
def test_step_by_step_equals_one_run(kind, backend):
    graph, feed = layer(kind, operands(kind))
    graph.inputs[0].type = mlc.Type(np.float32, (None, BATCH, WIDTH))
    model = mlc.compile(specialize(graph, [value.type for value in graph.inputs]), backend)
    whole = model.run(feed)
    for time, x in enumerate(feed["x"]):
        y, *states = model.run(feed | {"x": x[None]}).values()
        feed |= dict(zip("hc", states, strict=False))
        assert_close([y[0]], [whole["y"][time]])
    assert_close(states, list(whole.values())[1:])


@pytest.mark.parametrize("length", [-1, TIME + 1, 2**31 - 1])
def test_lengths_are_bounds_checked(length, backend):
    graph, feed = layer("lstm", operands("lstm", lengths=(1, length, 2)))
    with pytest.raises(mlc.MlcError, match="out of"):
        mlc.compile(graph, backend).run(feed)


@pytest.mark.parametrize("name", ["w", "r", "b", "lengths", "h", "c", "p"])
def test_an_operand_of_the_wrong_size_is_named(name):
    arrays = operands("lstm", lengths=(1, 2, 3))
    with pytest.raises(mlc.MlcError, match=f"{name} must be"):
        layer("lstm", arrays | {name: arrays[name][..., 1:]}, hidden_size=CELLS)
