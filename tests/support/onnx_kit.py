"""Builds ONNX models from text, and compares mlc with ONNX Runtime on them."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import numpy_helper, parser

import mlc
from mlc.cli import main


def model_of(text, opset=21, **initializers):
    """`text` is a graph in ONNX's own syntax, without its name, and then any functions."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>'
    model = parser.parse_model(f"{header} test {text}")
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(array), name) for name, array in initializers.items()
    )
    return model


def floats(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def onnxruntime(model, feed):
    """The outputs by name, with no graph optimisation. `model` is a proto or a path."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    session = ort.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, dict(feed)), strict=True))


def assert_same(found, wanted, rtol=1e-4, atol=1e-5, of_largest=0.0):
    """Names, shapes, dtypes and integers must be equal. `of_largest` adds to `atol`."""
    assert set(found) == set(wanted)
    for name, expected in wanted.items():
        if isinstance(expected, list):
            assert_same(dict(enumerate(found[name])), dict(enumerate(expected)), rtol, atol)
        elif expected.dtype.kind == "f":
            largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
            margin = atol + of_largest * float(largest)
            np.testing.assert_allclose(
                found[name], expected, rtol, margin, err_msg=str(name), strict=True
            )
        else:
            np.testing.assert_array_equal(found[name], expected, str(name), strict=True)


def check(model, feed, backend, **tolerances):
    """Assert that mlc agrees with ONNX Runtime."""
    found = mlc.compile(model, backend).run(feed)
    assert_same(found, onnxruntime(model, feed), **tolerances)


def opt(*arguments):
    """Run `mlc opt`, and return its exit status."""
    with pytest.raises(SystemExit) as stop:
        main(["opt", *map(str, arguments)])
    return stop.value.code or 0


def exported(model, folder, *flags):
    """The path of the model as `mlc opt` writes it, which must pass the full check."""
    if isinstance(model, onnx.ModelProto):
        onnx.save(model, folder / "source.onnx")
        model = folder / "source.onnx"
    assert opt(model, "-o", folder / "exported.onnx", *flags) == 0
    onnx.checker.check_model(folder / "exported.onnx", full_check=True)
    return folder / "exported.onnx"
