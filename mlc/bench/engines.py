"""The process that runs one engine. It is a script, so that a peer never pays for importing mlc.

It reads a pickled task, answers with the first outputs, then does the work of each request.
"""

import itertools
import os
import pickle
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace as Task
from typing import Any

BURST = 0.25  # seconds
Feed = Mapping[str, Any]
Run = Callable[[Feed], dict[str, Any]]
Work = Callable[[Run, Feed], tuple[dict[str, Any], float]]  # gives outputs, and seconds a call


def mlc(task: Task) -> Run:
    from mlc.compilation import make_context
    from mlc.model import Model

    plugins = [import_module(p) if isinstance(p, str) else p for p in task.options["plugins"]]
    options = task.options | {"input_shapes": task.shapes, "plugins": plugins}
    model = Model(task.source, make_context(**options))
    if task.name != "stream":
        return model.run
    stream = model.stream()
    carried = stream.state.keys()

    def run(feed: Feed) -> dict[str, Any]:
        if carried.isdisjoint(feed):
            return stream.run(feed)
        stream.reset()  # a feed that brings the empty state starts anew
        return stream.run({name: array for name, array in feed.items() if name not in carried})

    return run


def onnxruntime(task: Task) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = task.options["threads"]
    if task.options.get("exact"):  # by default, its sums of bytes saturate on some CPUs
        options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(task.source, options, ["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda feed: dict(zip(names, session.run(names, feed), strict=True))


def openvino(task: Task) -> Run:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # no usage reports
    import openvino

    core = openvino.Core()
    model = core.read_model(task.source)
    if task.shapes:
        model.reshape({name: list(shape) for name, shape in task.shapes.items()})
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",  # its default is bfloat16, where the CPU has that
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": task.options["threads"],
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()

    def run(feed: Feed) -> dict[str, Any]:
        results = request.infer(feed, share_inputs=True)
        return {name: results[port] for port in results for name in port.get_names()}

    return run


def tensorflow(task: Task, xla: bool = False) -> Run:
    import tensorflow as tf

    tf.config.set_visible_devices([], "GPU")
    tf.config.threading.set_intra_op_parallelism_threads(task.options["threads"])
    forward = tf.function(_tensorflow_function(tf, task), jit_compile=xla, autograph=False)
    tensors = [tf.constant(array) for array in task.feed.values()]  # it runs no other feed
    return lambda _: {name: tensor.numpy() for name, tensor in forward(*tensors).items()}


def _tensorflow_function(tf: Any, task: Task) -> Callable[..., dict[str, Any]]:
    """Maps the inputs, in order, to the outputs by name."""

    def named(results: Any) -> dict[str, Any]:
        if isinstance(results, dict) and results.keys() >= set(task.outputs):
            return results
        return dict(zip(task.outputs, tf.nest.flatten(results), strict=True))

    if task.source.is_dir():
        task.loaded = tf.saved_model.load(str(task.source))  # it owns the variables
        signatures = task.loaded.signatures
        serve = signatures.get(task.options.get("signature") or "serving_default")
        serve = serve or next(iter(signatures.values()))
        return lambda *inputs: named(serve(**dict(zip(task.feed, inputs, strict=True))))
    if task.source.suffix.lower() in (".keras", ".h5"):
        model = tf.keras.models.load_model(task.source, compile=False)
        return lambda *inputs: named(model(inputs if inputs[1:] else inputs[0], training=False))
    from google.protobuf import text_format

    graph = tf.compat.v1.GraphDef()
    if task.source.suffix.lower() == ".pbtxt":
        text_format.Parse(task.source.read_text("utf-8-sig"), graph)
    else:
        graph.ParseFromString(task.source.read_bytes())
    whole = tf.compat.v1.wrap_function(lambda: tf.import_graph_def(graph, name=""), [])
    pruned = whole.prune(list(task.feed), list(task.outputs))
    return lambda *inputs: named(pruned(*inputs))


ENGINES: dict[str, Callable[[Task], Run]] = {
    "mlc": mlc,
    "onnxruntime": onnxruntime,
    "openvino": openvino,
    "tensorflow": tensorflow,
    "xla": lambda task: tensorflow(task, xla=True),
}


def _burst(run: Run, feed: Feed) -> tuple[dict[str, Any], float]:
    """The median time of as many runs as fit, after one that wakes the threads."""
    run(feed)
    marks = [time.perf_counter()]
    while marks[-1] - marks[0] < BURST:
        run(feed)
        marks.append(time.perf_counter())
    return {}, statistics.median(b - a for a, b in itertools.pairwise(marks))


def _peak_bytes() -> float:
    """From /proc where there is one: on Linux, getrusage counts the parent's memory too."""
    if (status := Path("/proc/self/status")).exists():
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) << 10
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def serve() -> None:
    with os.fdopen(os.dup(1), "wb") as replies:
        os.dup2(2, 1)  # what an engine prints goes to its log
        task, start = pickle.load(sys.stdin.buffer), time.perf_counter()
        run = ENGINES[task.engine](task)
        reply = run(task.feed), time.perf_counter() - start
        while True:
            pickle.dump((*reply, _peak_bytes()), replies)
            replies.flush()
            try:
                work = pickle.load(sys.stdin.buffer) or _burst
            except EOFError:
                return
            reply = work(run, task.feed)


if __name__ == "__main__":
    serve()
