"""lstm, gru and rnn mean what ONNX Runtime's do."""

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper

import mlc
from mlc_ir import interpret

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
