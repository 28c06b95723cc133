"""Recurrent layers."""

import numpy as np

from ..tflite_kit import Tensor, constant, like, options, result
from .draw import case


def _state(shape, dtype="float32", **settings):
    return Tensor(np.zeros(shape, dtype), "variable", **settings)


def _sequence(d, kind, dtype="float32"):
    """The input, with a batch of 2 and a width of 4, and the options that all such layers have."""
    # With no activation, LiteRT's LSTM reads scratch memory that it has not written.
    settings = {"fusedActivationFunction": d.pick(4, 4, 1, 2, 3, 5, 4 if "LSTM" in kind else 0)}
    settings["asymmetricQuantizeInputs"] = d.flag()
    if "SEQUENCE" not in kind:
        return d.tensor(dtype, (2, 4), -1, 1), settings
    settings["timeMajor"] = d.flag()
    return d.tensor(dtype, (3, 2, 4) if settings["timeMajor"] else (2, 3, 4), -1, 1), settings


def _lstm_weights(d, dtype, cifg, outputs):
    """The 17 of a layer with 4 cells. It projects, unless it has as many outputs."""

    def gates(make):
        return [None if cifg else make(), make(), make(), make()]

    peepholes = gates(lambda: d.weights(dtype, (4,)))[:3] if d.flag() else [None] * 3
    projection = [d.weights(dtype, (outputs, 4)), d.pick(None, d.weights("float32", (outputs,)))]
    return [
        *gates(lambda: d.weights(dtype, (4, 4))),
        *gates(lambda: d.weights(dtype, (4, outputs))),
        *peepholes,
        *gates(lambda: d.weights("float32", (4,))),
        *(projection if outputs != 4 else [None, None]),
    ]


@case("LSTM UNIDIRECTIONAL_SEQUENCE_LSTM")
def _(d, kind):
    dtype, cifg, outputs = d.dtype("float32 dynamic qint8"), d.flag(), d.pick(4, 3)
    x, settings = _sequence(d, kind, dtype.replace("dynamic", "float32"))
    w, norms = _lstm_weights(d, dtype, cifg, outputs), [None] * 4
    if d.flag():
        norms = [
            each and d.weights(dtype.replace("dynamic", "float32"), (4,), bits=16) for each in w[:4]
        ]
    settings |= {"cellClip": d.pick(0, 0.7), "projClip": d.pick(0, 0.5)}
    settings = options("LSTM" if kind == "LSTM" else "UnidirectionalSequenceLSTM", **settings)
    if kind != "LSTM" and dtype != "qint8" and outputs == 4 and d.flag():
        settings.diagonalRecurrentTensors = True
        w[4:8] = [each and d.weights("float32", (4,)) for each in w[4:8]]
    if dtype != "qint8":
        return [x, *w, _state((2, outputs)), _state((2, 4)), *norms], [result()], settings
    y = d.result("qint8", -1, 1)
    hidden = y if outputs == 4 else d.result("qint8", -1, 1)
    # LiteRT's integer peepholes take the number of outputs for the number of cells.
    w[8:11] = [d.weights(dtype, (4,), bits=16) if v and outputs == 4 else None for v in w[8:11]]
    w[11:15] = [each and constant(d.random.integers(-9999, 9999, 4), "int32") for each in w[11:15]]
    w[16] = w[16] and constant(d.random.integers(-999, 999, outputs), "int32")
    h = _state((2, outputs), "int8", scale=y.scale, zero=y.zero)
    between = [result("int16", scale=2**-12 * d.pick(1, 0.8)) for _ in range(4)] + [like(hidden)]
    return [x, *w, h, _state((2, 4), "int16", scale=2**-11), *norms], [y], settings, between


@case("BIDIRECTIONAL_SEQUENCE_LSTM")
def _(d, kind):
    dtype, cifg, outputs = d.dtype("float32 dynamic"), d.flag(), d.pick(4, 3)
    x, settings = _sequence(d, kind)
    w = _lstm_weights(d, dtype, cifg, outputs) + _lstm_weights(d, dtype, cifg, outputs)
    states = [_state((2, size)) for size in (outputs, 4) * 2]
    aux = [d.pick(None, d.twin(x, x.data.shape)), *[None] * 8]
    if aux[0] and dtype == "float32" and d.flag():
        aux[1:] = [each and d.weights(dtype, (4, 4)) for each in w[:4] * 2]
    # LiteRT reads past the states of a batch-major layer whose outputs are merged.
    settings |= {"mergeOutputs": d.flag() and settings["timeMajor"], "cellClip": d.pick(0, 0.7)}
    results = [result() for _ in range(2 - settings["mergeOutputs"])]
    return [x, *w, *states, *aux], results, options("BidirectionalSequenceLSTM", **settings)


@case("RNN UNIDIRECTIONAL_SEQUENCE_RNN BIDIRECTIONAL_SEQUENCE_RNN")
def _(d, kind):
    def layer():
        matrices = [d.weights(d.dtype("float32 dynamic"), (3, size)) for size in (4, 3)]
        return [*matrices, d.weights("float32", (3,)), _state((2, 3))]

    x, settings = _sequence(d, kind)
    if not kind.startswith("BI"):
        table = "RNN" if kind == "RNN" else "SequenceRNN"
        return [x, *layer()], [result()], options(table, **settings)
    # LiteRT runs a time-major dynamic-range layer several times over, and its batch-major
    # backward layer ignores an auxiliary input that has no weights.
    settings["timeMajor"] &= d.seed % 2 == 0
    aux, merged = d.twin(x, x.data.shape), d.flag()
    alone = [aux if settings["timeMajor"] else None, None, None]
    aux = d.pick([None] * 3, alone, [aux, layer()[0], layer()[0]])
    if not settings["timeMajor"] and x.data.shape[0] == 3:
        x.data = x.data.swapaxes(0, 1).copy()
        aux[0] = aux[0] and d.twin(x, x.data.shape)
    settings = options("BidirectionalSequenceRNN", **settings, mergeOutputs=merged)
    return [x, *layer(), *layer(), *aux], [result() for _ in range(2 - merged)], settings


@case("SVDF")
def _(d, kind):
    dtype, rank, memory = d.dtype("float32 dynamic qint8"), d.int(1, 2), d.int(1, 4)
    x, settings = _sequence(d, kind, dtype.replace("dynamic", "float32"))
    times = d.weights(dtype, (3 * rank, memory), bits=16 if x.scale else 8)
    state = _state((2, 3 * rank * memory))
    if x.scale:
        state = _state(state.data.shape, "int16", scale=1e-3)
        settings["fusedActivationFunction"] = 1
    bias = d.bias(Tensor(x.data, scale=state.scale), times, 3)
    operands = [x, d.weights(dtype, (3 * rank, 4)), times, d.pick(bias, None), state]
    return (
        operands,
        [d.result("qint8" if x.scale else "float32")],
        options("SVDF", rank=rank, **settings),
    )
