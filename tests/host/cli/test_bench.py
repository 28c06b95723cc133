"""`mlc bench`. Its times are never asserted."""

import contextlib

import numpy as np
import pytest

from mlc import MlcError
from mlc.bench.contest import Contest
from mlc.bench.harness import Engine, significance
from mlc.cli import main
from mlc.testing import relative_error
from support.deploying import ROUGH_TANH, prompt_and_token

MODEL = "graph(%x: f32[n,3]) { %a = tanh(%x) %y = exp(%a) return %y }"
WRONG_BACKEND = """
import numpy as np, mlc

class Zeros(mlc.Backend, mlc.Executable):
    name = "zeros"
    def claims(self, node): return True
    def compile(self, graph, context): return self
    def run(self, inputs): return [np.zeros_like(inputs[0])]

@mlc.hookimpl
def mlc_backends(): return [Zeros()]
"""


@pytest.fixture
def bench(tmp_path, capsys):
    def run(*arguments, model=tmp_path / "model.mlcir"):
        (tmp_path / "model.mlcir").write_text(MODEL)
        with pytest.raises(SystemExit) as stop:
            main(["bench", str(model), "--rounds", "1", *map(str, arguments)])
        out, err = capsys.readouterr()
        table, _, conclusion = out.partition("\n\n")
        rows = [line.split() for line in table.splitlines()[1:]]
        return stop.value.code, {row[0]: float(row[-1]) for row in rows}, err + conclusion

    return run


def test_both_backends_and_a_peer_are_checked_and_timed(bench):
    status, errors, _ = bench("--against", "onnxruntime")
    assert list(errors) == ["native", "native-unfused", "numpy", "numpy-unfused", "onnxruntime"]
    assert status == 0 and max(errors.values()) < 1e-5


def test_a_plugin_gets_a_row_without_it(bench, plugin):
    rough = plugin(ROUGH_TANH.format(max_error=0.1))
    status, errors, message = bench("--against", "none", "--backend", "numpy", *rough)
    assert status == 0 and errors["numpy-baseline"] < 1e-6 < 1e-3 < errors["numpy"]
    assert "times as long as without (numpy-baseline)" in message


@pytest.mark.parametrize(
    ("ratios", "controls", "words"),
    [
        ([0.8, 0.82, 0.9], [1, 1.05, 0.98], "faster, beyond the noise of 5%"),
        ([1.2, 1.3, 1.1], [1, 1, 1], "slower, beyond the noise of 2%"),
        ([0.95, 0.96, 0.94], [1, 0.9, 1], "within the noise of 11%"),
        ([0.8, 1.1, 0.8], [1, 1, 1], "within the noise"),
        ([0.5], [1], "it takes 3 rounds"),
    ],
)
def test_a_difference_is_weighed_against_the_noise(ratios, controls, words):
    assert words in significance(ratios, controls)


def test_a_wrong_engine_fails_the_check(bench, tmp_path):
    (plugin := tmp_path / "zeros.py").write_text(WRONG_BACKEND)
    status, errors, message = bench("--against", "none", "--backend", "zeros", "--plugin", plugin)
    assert (status, errors["zeros"]) == (3, 1)
    assert "the error of zeros" in message


@pytest.mark.parametrize(
    ("peer", "cause"), [("onnxrutnime", "onnxruntime"), ("xla", "xla needs a SavedModel")]
)
def test_a_peer_that_cannot_run_is_named(bench, peer, cause):
    status, _, message = bench("--against", peer, "--backend", "numpy")
    assert status == 1 and cause in message


@pytest.mark.parametrize(
    ("got", "error"),
    [
        ([1, -4, np.nan, np.inf], 0),
        ([2, -4, np.nan, np.inf], 0.25),
        ([np.nan, -4, np.nan, np.inf], np.inf),
        ([1, -4, 0, np.inf], np.inf),
        ([1, -4], np.inf),
        (None, np.inf),
    ],
)
def test_the_error_is_a_share_of_the_largest_output(got, error):
    assert relative_error(got, [1, -4, np.nan, np.inf]) == error


KERNEL = """
import mlc

def emit(*_):
    raise mlc.MlcError("the plugin's kernel was used")

@mlc.hookimpl
def mlc_kernels(): return [mlc.OpKernel("matmul", emit)]
"""


def test_the_baseline_leaves_out_a_plugins_kernels(source, tmp_path):
    (plugin := tmp_path / "kernel.py").write_text(KERNEL)
    contest = Contest(source, None, {"plugins": [plugin]})
    engine, verdict = contest.start("native-baseline")
    engine.close()
    assert not verdict.finding
    with pytest.raises(MlcError, match="kernel was used"):
        contest.start("native")


def test_a_stream_keeps_its_cache_until_a_feed_brings_one(tmp_path):
    (path := tmp_path / "decoder.mlcir").write_text(
        """graph(%"past_key_values.0": f32[1,past], %new: f32[1,steps]) {
          %all = concat(%"past_key_values.0", %new, axis=1)
          %total = reduce_sum(%all)
          return %total, %all as "present.0" }"""
    )
    feed = {"past_key_values.0": np.ones((1, 0), np.float32), "new": np.ones((1, 5), np.float32)}
    engine = Engine("stream", path, feed, (), {"plugins": []}, sizes_vary=True)
    with contextlib.closing(engine):
        assert [engine.do(prompt_and_token)["total"].item() for _ in range(2)] == [6, 6]
