"""Small models with known answers, and ways to run them in other processes."""

import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

MLC = [sys.executable, "-c", "import mlc.cli; mlc.cli.main()"]
# The source of a pass that is a little wrong.
ROUGH_TANH = """
@mlc.rule(lambda op, x: op.tanh(x))
def rough(op, x):
    return op.tanh(x * 1.05)

mine = mlc.rewrite_pass("mine", [rough], max_error={max_error})
"""


def weights(width=160, seed=0):
    return np.random.default_rng(seed).standard_normal((width, width), np.float32) / width**0.5


def dense(path=None, width=160, seed=0, **saving):
    """y = relu(x @ w), for any batch."""
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["product"], name="layer"),
        helper.make_node("Relu", ["product"], ["y"], name="relu"),
    ]
    x, y = (helper.make_tensor_value_info(name, 1, ["n", width]) for name in "xy")
    w = numpy_helper.from_array(weights(width, seed), "w")
    graph = helper.make_graph(nodes, "dense", [x], [y], [w])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])
    if path:
        onnx.save(model, path, **saving)
    return path or model


def rows(count=2, width=160, seed=1):
    return np.random.default_rng(seed).standard_normal((count, width), np.float32)


def assert_dense(y, x, seed=0):
    expected = np.maximum(x.astype(float) @ weights(x.shape[1], seed), 0)
    np.testing.assert_allclose(y, expected, atol=1e-4)


def check_dense(model, count=2, width=160, seed=0):
    x = rows(count, width)
    assert_dense(model.run({"x": x})["y"], x, seed)


def run_mlc(capsys, *args):
    """The exit status, stdout and stderr of a command."""
    import pytest

    from mlc.cli import main

    with pytest.raises(SystemExit) as stop:
        main([str(arg) for arg in args])
    return stop.value.code, *capsys.readouterr()


def python(script, *args, status=0):
    """Run a script in a new process, and return what it prints."""
    head = f"import sys; sys.path.append({str(Path(__file__).parents[1])!r})\n"
    command = [sys.executable, "-c", head + textwrap.dedent(script), *map(str, args)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == status, done.stderr
    return done.stdout


def resident_mb():
    return int(Path("/proc/self/statm").read_text().split()[1]) / 256


def prompt_and_token(run, feed):
    """Work for an engine's process, which has to import it."""
    run(feed)
    return run({"new": np.ones((1, 1), np.float32)}), 0.0
