import json
import math
import os
import subprocess
import sys
import zipfile

import numpy as np
import onnx
import pytest
from hatchling.builders.wheel import WheelBuilder

import mlc
from mlc.testing import check_model
from support.command_line import run_mlc
from support.paths import ROOT

EXAMPLES = ROOT / "examples"
X = np.linspace(-3, 3, 8, dtype=np.float32).reshape(2, 4)


def onnx_file(folder, body):
    head = '<ir_version: 9, opset_import: ["": 17, "com.example": 1]>'
    model = onnx.parser.parse_model(f"{head} g (float[2,4] x) => (float[2,4] y) {{ {body} }}")
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


@pytest.fixture
def gelu(tmp_path):
    """As PyTorch exports it."""
    return onnx_file(
        tmp_path,
        """root = Constant<value = float {1.4142135}>() one = Constant<value = float {1}>()
        half = Constant<value = float {0.5}>()
        a = Div(x, root) b = Erf(a) c = Add(b, one) d = Mul(x, c) y = Mul(d, half)""",
    )


def test_the_rewrite_changes_the_results_and_the_code(gelu, backend):
    plugins = [EXAMPLES / "quick_gelu.py"]
    plain, quick = mlc.compile(gelu, backend), mlc.compile(gelu, backend, plugins=plugins)
    exact = X * (np.vectorize(math.erf)(X / 2**0.5) + 1) / 2
    np.testing.assert_allclose(plain.run({"x": X})["y"], exact, atol=1e-6)
    np.testing.assert_allclose(quick.run({"x": X})["y"], X / (1 + np.exp(-1.702 * X)), atol=1e-6)
    assert plain.plan().steps[0].code != quick.plan().steps[0].code


def test_the_rewrite_shows_in_the_artifact(gelu, tmp_path):
    run_mlc("compile", gelu, "-o", tmp_path / "a.mlc", "--plugin", EXAMPLES / "quick_gelu.py")
    assert "1.702" in (tmp_path / "a.mlc/model.py").read_text()


def test_the_analysis_reports_what_fusion_leaves(gelu):
    result = run_mlc("largest", gelu, "--plugin", EXAMPLES / "largest_tensors.py")
    assert len(result.out.splitlines()) == 1
    assert "32 bytes" in result.out


def test_a_custom_elementwise_op_fuses(tmp_path, backend):
    path = onnx_file(tmp_path, "a = Neg(x) b = com.example.Bump<width = 2.0>(a) y = Add(b, x)")
    with pytest.raises(mlc.MlcError, match=r"com\.example\.Bump"):
        mlc.compile(path, backend)
    model = check_model(path, backend=backend, plugins=[EXAMPLES / "custom_op.py"])
    expected = np.exp(-X * X / 4) + X
    np.testing.assert_allclose(model.run({"x": X})["y"], expected, atol=1e-6)
    (step,) = model.plan().steps
    assert step.method != "interpreter"


def test_a_custom_primitive_runs_between_kernels(tmp_path, backend):
    path = onnx_file(tmp_path, "a = Neg(x) b = com.example.Sort<axis = 0>(a) y = Abs(b)")
    model = mlc.compile(path, backend, plugins=[EXAMPLES / "custom_op.py"])
    np.testing.assert_array_equal(model.run({"x": X})["y"], abs(np.sort(-X, 0)))


def test_the_format_is_read_and_written(tmp_path, gelu, backend):
    layers = [
        {"weights": [[1, 2], [3, 4]], "bias": [0, -9], "activation": "relu"},
        {"weights": [[2], [1]], "bias": [0.5]},
    ]
    source, plugin = tmp_path / "net.json", EXAMPLES / "mlp_format.py"
    source.write_text(json.dumps({"mlp": 1, "layers": layers}))
    model = mlc.compile(source, backend, plugins=[plugin])
    assert model.run({"x": np.float32([[1, 1]])})["y"].tolist() == [[8.5]]
    assert run_mlc("opt", source, "--plugin", plugin, "-o", tmp_path / "out.mlp").status == 0
    assert json.loads((tmp_path / "out.mlp").read_text())["layers"] == layers
    refused = run_mlc("opt", gelu, "--plugin", plugin, "-o", tmp_path / "gelu.mlp")
    assert (refused.status, "perceptron" in refused.err) == (1, True)


def test_the_backend_runs_what_it_claims(tmp_path, gelu):
    options = {"backend": "float64", "plugins": [EXAMPLES / "float64_backend.py"]}
    assert {s.method for s in check_model(gelu, **options).plan().steps} == {
        "float64",
        "interpreter",
    }
    path = onnx_file(tmp_path, "c = Constant<value = float {1e8}>() a = Add(x, c) y = Sub(a, c)")
    np.testing.assert_allclose(mlc.compile(path, **options).run({"x": X})["y"], X, atol=1e-7)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Runs Python with the wheels of the example packages on its path."""
    site = tmp_path_factory.mktemp("site")
    for project in EXAMPLES.glob("*/pyproject.toml"):
        (wheel,) = WheelBuilder(str(project.parent)).build(
            directory=str(site), versions=["standard"]
        )
        zipfile.ZipFile(wheel).extractall(site)
    environment = os.environ | {"PYTHONPATH": str(site), "PYTHONDONTWRITEBYTECODE": "1"}
    options = {"env": environment, "cwd": site, "capture_output": True, "text": True}
    return lambda *arguments: subprocess.run([sys.executable, *arguments], **options)


def test_the_package_is_found_by_its_entry_point(installed, gelu):
    result = installed("-c", "from mlc.cli import main; main()", "signature", gelu)
    assert result.stdout == "input  x: f32[2,4]\noutput y: f32[2,4]\n", result.stderr


def test_each_package_passes_its_own_tests_and_its_benchmark(installed):
    folders = sorted(EXAMPLES.glob("*/tests"))
    options = ["-v", "--benchmark-disable", "-p", "no:cacheprovider", f"--rootdir={EXAMPLES}"]
    result = installed("-m", "pytest", *options, *folders)
    assert result.returncode == 0 and "SKIPPED" not in result.stdout, result.stdout
    assert result.stdout.count("test_speed[native-baseline] PASSED") == len(folders) >= 2
