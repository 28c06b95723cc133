"""Android NNAPI's golden LSTM cases, built through the IR builder and imported from TFLite."""

import json

import numpy as np
import pytest

import mlc
from support.paths import SHARED

FOLDER = SHARED / "lstm"
ACTIVATIONS = {0: "Identity", 1: "Relu", 3: "Relu6", 4: "Tanh", 6: "Sigmoid"}
GATES = ("input", "output", "forget", "cell")


def names(suffix):
    return sorted(path.stem for path in FOLDER.glob(f"*{suffix}"))


def read_case(shared, name):
    case = json.loads((shared / "lstm" / f"{name}.json").read_text())
    for part in ("tensors", "expected"):
        items = case[part].items()
        case[part] = {k: np.array(t["values"], t["dtype"]).reshape(t["shape"]) for k, t in items}
    return case


def add_cell(op, case, x, prefix="", direction="forward"):
    """One direction's output and states, by their NNAPI names."""
    tensors = {
        k.removeprefix(prefix): a for k, a in case["tensors"].items() if k.startswith(prefix)
    }

    def gates(pattern, order=GATES):
        found = [tensors.get(pattern.format(gate)) for gate in order]
        if found[1] is None:
            return None
        return np.concatenate([np.zeros_like(found[1]) if a is None else a for a in found])[None]

    def optional(name):
        return tensors[name][None] if name in tensors else None

    w, aux, b = map(gates, ("input_to_{}_weights", "aux_input_to_{}_weights", "{}_gate_bias"))
    layout = int(not case.get("time_major", True))
    activation = ACTIVATIONS[case["activation"]]
    y, h, c = op.lstm(
        x,
        w if aux is None else np.concatenate([w, aux], axis=-1),
        gates("recurrent_to_{}_weights"),
        np.concatenate([b, np.zeros_like(b)], axis=-1),
        None,
        np.expand_dims(tensors["output_state_in"], layout),
        np.expand_dims(tensors["cell_state_in"], layout),
        gates("cell_to_{}_weights", GATES[:3]),
        gates("{}_layer_norm_weights"),
        optional("projection_weights"),
        optional("projection_bias"),
        direction=direction,
        layout=layout,
        activations=("Sigmoid", activation, activation),
        cifg="input_to_input_weights" not in tensors,
        cell_clip=case["cell_clip"],
        proj_clip=case["proj_clip"],
    )
    return {
        f"{prefix}output": op.squeeze(y, axes=(layout + 1,)),
        f"{prefix}output_state_out": op.squeeze(h, axes=(layout,)),
        f"{prefix}cell_state_out": op.squeeze(c, axes=(layout,)),
    }


def build(case):
    graph, tensors = mlc.Graph(), case["tensors"]
    op = graph.builder()
    fed = [name for name in ("input", "aux_input") if name in tensors]
    x, *aux = (graph.add_input(name, mlc.Type.of(tensors[name])) for name in fed)
    if case["operation"] == "LSTM":
        results = add_cell(op, case, op.unsqueeze(x, axes=(0,)))
        results["output"] = op.squeeze(results["output"], axes=(0,))
    elif case["operation"] == "UNIDIRECTIONAL_SEQUENCE_LSTM":
        results = add_cell(op, case, x)
    else:
        if "fw_aux_input_to_cell_weights" in tensors:
            x, aux = op.concat(x, *aux, axis=-1), []
        results = add_cell(op, case, x, "fw_") | add_cell(op, case, [x, *aux][-1], "bw_", "reverse")
        if case["merge_outputs"]:
            results["output"] = op.concat(results["fw_output"], results["bw_output"], axis=-1)
    graph.set_outputs({name: results[name] for name in case["expected"]})
    return graph, {name: tensors[name] for name in fed}


def check(results, case):
    assert results
    for name, got in results.items():
        np.testing.assert_allclose(got, case["expected"][name], **case["tolerance"], strict=True)


@pytest.mark.parametrize("name", names(".json"))
def test_built(shared, name, backend):
    case = read_case(shared, name)
    graph, feed = build(case)
    check(mlc.compile(graph, backend).run(feed), case)


@pytest.mark.parametrize("name", names(".tflite"))
def test_imported(shared, name, backend):
    case = read_case(shared, name)
    outputs = {key.replace("_state_out", "_state_in/next"): key for key in case["expected"]}
    model = mlc.compile(shared / "lstm" / f"{name}.tflite", backend, outputs=list(outputs))
    results = model.run({k: a for k, a in case["tensors"].items() if k in ("input", "aux_input")})
    check({outputs[key]: array for key, array in results.items()}, case)


def test_tflite_state_is_fed_and_fetched(shared, backend):
    path, states = shared / "lstm" / "lstm2.tflite", ("output_state_in", "cell_state_in")
    assert list(mlc.compile(path, backend).outputs) == ["output"]
    model = mlc.compile(path, backend, outputs=["output", *(f"{name}/next" for name in states)])
    carried = {}
    for name in ("lstm2", "lstm2_state", "lstm2_state2"):
        case = read_case(shared, name)
        results = model.run({"input": case["tensors"]["input"], **carried})
        carried = {name: results.pop(f"{name}/next") for name in states}
        check(results, case)
