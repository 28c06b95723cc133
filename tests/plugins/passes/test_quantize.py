import numpy as np
import onnx
import pytest

import mlc
import mlc.testing
from support.command_line import run_mlc
from support.onnx_kit import onnxruntime

RNG = np.random.default_rng(0)
WIDE, NEXT, SMALL = (RNG.standard_normal(s, np.float32) for s in [(150, 130), (170, 130), (170, 3)])
WIDE[:40, 0] = 0
X = RNG.standard_normal((5, 150), np.float32)


def network():
    graph = mlc.Graph()
    x, op = graph.add_input("x", mlc.Type(np.float32, ("n", 150))), graph.builder()
    graph.set_outputs({"y": op.gemm(x @ WIDE, NEXT, np.float32(1), trans_b=True) @ SMALL})
    return graph


@pytest.mark.parametrize("backend", ["native", "numpy"])
@pytest.mark.parametrize(
    ("options", "bits", "most"),
    [("", 8, 0.015), ("{bits=4}", 4, 0.25), ("{block_size=64,activations=int8}", 8, 0.03)],
)
def test_large_products_become_narrow(options, bits, most, backend):
    model = mlc.compile(network(), passes=[f"quantize_weights{options}"], backend=backend)
    products = [node for node in model.graph(portable=True) if "matmul" in node.op.name]
    assert [node.attrs.get("bits") for node in products] == [bits, bits, None]
    assert products[0].operands[1].type.nbytes <= 192 * 130 * bits // 8
    expected = (X @ WIDE @ NEXT.T + 1) @ SMALL
    assert most / 20 < mlc.testing.relative_error(model.run({"x": X})["y"], expected) < most


def test_it_is_off_by_default_and_verify_reports_its_error():
    assert "packed_matmul" not in {node.op.name for node in mlc.compile(network()).graph(True)}
    model = mlc.compile(network(), passes=["quantize_weights"], verify={"x": X})
    (remark,) = [each for each in model.remarks if each.kind == "approximation"]
    assert 1e-4 < remark.facts["error"] < 0.015


def test_verify_allows_for_rounded_rows(tmp_path):
    mlc.compile(network()).save(tmp_path / "wide.mlc")
    np.savez(tmp_path / "in.npz", x=X)
    flags = "--pass", "quantize_weights{activations=int8}", "--inputs", tmp_path / "in.npz"
    done = run_mlc("compile", tmp_path / "wide.mlc", *flags, "--verify", "-o", tmp_path / "a.mlc")
    assert done.status == 0, done.err
    assert "quantize_weights" in done.out + done.err


def test_a_bad_block_size_is_named():
    with pytest.raises(mlc.MlcError, match="block_size must be a power of two"):
        mlc.compile(network(), passes=["quantize_weights{block_size=24}"]).run({"x": X})


def test_the_result_exports_narrow_and_runs_in_onnxruntime(tmp_path):
    mlc.compile(network()).save(tmp_path / "wide.mlc")
    done = run_mlc(
        "opt",
        tmp_path / "wide.mlc",
        "--passes",
        "quantize_weights{bits=4}",
        "-o",
        tmp_path / "m.onnx",
    )
    assert done.status == 0, done.err
    assert (tmp_path / "m.onnx").stat().st_size < (WIDE.nbytes + NEXT.nbytes) / 4
    expected = mlc.compile(network(), passes=["quantize_weights{bits=4}"]).run({"x": X})["y"]
    found = onnxruntime(onnx.load(tmp_path / "m.onnx"), {"x": X})["y"]
    assert mlc.testing.relative_error(found, expected) < 1e-5
