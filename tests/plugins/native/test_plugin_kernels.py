"""Kernels that come from a plugin, through the hook `mlc_kernels`."""

import inspect
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import mlc
from mlc.compiler.family import Family
from mlc.testing import check_model
from mlc_ir import from_text
from mlc_native import kit
from mlc_native.planning.schedule import Schedule
from support.command_line import run_mlc
from support.guard_pages import guard_buffers
from support.manual import BLOCK
from support.paths import ROOT

RNG = np.random.default_rng(0)


def plugin(*kernels):
    return [SimpleNamespace(__name__="mine", mlc_kernels=mlc.hookimpl(lambda: kernels))]


@pytest.fixture
def tutorial(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for _, title, text in BLOCK.findall((ROOT / "docs/plugins.md").read_text("utf-8")):
        if title in ("distance.py", "near.mlcir"):
            Path(title).write_text(text)
    return Path("distance.py")


def test_the_tutorial_is_short_and_is_listed(tutorial):
    assert len(tutorial.read_text().splitlines()) < 60
    assert "kernels    l1_distance" in run_mlc("plugins", "--plugin", tutorial).out


@pytest.mark.parametrize("takes_sizes", [True, False])
def test_the_tutorial_has_threads_sizes_and_an_epilogue(tutorial, monkeypatch, takes_sizes):
    tutorial.write_text(f"{tutorial.read_text()}\nTAKES_SIZES = {takes_sizes}")
    guard_buffers(monkeypatch, at_end=True)
    tasks, made, launch, make = [], [], Schedule.launch, Family._make
    monkeypatch.setattr(Schedule, "launch", lambda *a, **k: tasks.append(a[3]) or launch(*a, **k))
    monkeypatch.setattr(Family, "_make", lambda *args: made.append(args) or make(*args))
    model = mlc.compile("near.mlcir", plugins=[tutorial], threads=2)
    centres = RNG.standard_normal((64, 250), np.float32)
    for rows in (300, 2, 3, 17, 64, 101):
        feed = {"x": RNG.standard_normal((rows, 64), np.float32), "centres": centres}
        expected = np.exp(np.abs(feed["x"][..., None].astype(float) - centres).sum(1) * -0.01)
        np.testing.assert_allclose(model.run(feed)["y"], expected, rtol=1e-5)
        assert [step.ops for step in model.plan(feed).steps] == [("l1_distance", "mul", "exp")]
    assert tasks[0] > 1
    assert len(made) <= 2 if takes_sizes else len(made) == 6


@kit.generator
def running_sums():
    k = kit.Kernel()
    total = kit.Var(k.const(0, kit.F32))
    with k.range(0, k["count"]) as i:
        total.value += (k.pointer("x") + i * k["step"]).load()
        (k.pointer("y") + i).store(total.value)
    return k


def emit_sums(s, node, leave_out=""):
    x, y = s.tensor(node.operands[0]), s.result(node.output, lambda t: t.rows(t.shape))
    arguments = {"x": x, "y": y, "step": x.strides[0], "count": x.shape[0]}
    s.launch("mine", running_sums(), 1, 0, {k: v for k, v in arguments.items() if k != leave_out})


SUMS = """graph(%x: f32[20]) {
  %s = slice(%x, axis=0, step=2) %a = cum_sum(%s, 0)
  %b = cum_sum(%a, 0, reverse=true) return %b }"""


def test_a_primitive_gets_a_kernel_for_the_nodes_that_it_claims():
    kernel = mlc.OpKernel("cum_sum", emit_sums, lambda node: not node.attrs["reverse"])
    steps = check_model(SUMS, plugins=plugin(kernel)).plan().steps
    assert [step.method for step in steps] == ["mine", "running total"]


def test_kernels_that_differ_only_in_their_arguments_names():
    @kit.generator
    def double(name):
        k = kit.Kernel()
        k.pointer("y").store(k.pointer(name).load() * 2)
        return k

    def emit(s, node):
        name, x = f"x{len(s.launches)}", s.tensor(node.operands[0])
        s.launch("mine", double(name), 1, 0, {name: x}, y=s.result(node.output))

    text = "graph(%x: f32[1]) { %a = cum_sum(%x, 0) %b = cum_sum(%a, 0) %c = neg(%b) return %c }"
    model = mlc.compile(from_text(text), plugins=plugin(mlc.OpKernel("cum_sum", emit)))
    assert [*model.run({"x": np.float32([3])}).values()] == [-12]


def test_vector_code_joins_regions_and_comes_before_the_built_in():
    kernels = [
        mlc.OpKernel("elu", lambda x, alpha: x * 0 + alpha),
        mlc.OpKernel("exp", lambda x: x + 1, claims=lambda node: node.output.rank == 1),
    ]
    text = """graph(%x: f32[3], %m: f32[1,1]) {
      %e = elu(%x, alpha=2.0) %y = exp(%e) %z = exp(%m) return %y, %z }"""
    model = mlc.compile(from_text(text), plugins=plugin(*kernels))
    outputs = model.run({"x": np.ones(3, "f4"), "m": np.ones((1, 1), "f4")})
    assert outputs["y"].tolist() == [3, 3, 3] and outputs["z"].item() == pytest.approx(np.e)
    assert model.plan().steps[0].ops == ("elu", "exp")


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (mlc.OpKernel("cumsum", emit_sums), "plugin mine, in mlc_kernels: .* mean 'cum_sum'"),
        (mlc.OpKernel("cum_sum", emit_sums, backend="nativ"), "plugin mine, .* mean 'native'"),
        (mlc.OpKernel("cum_sum", lambda s, node: None), "cum_sum gave its result no place"),
        (mlc.OpKernel("cum_sum", lambda s, n: emit_sums(s, n, "step")), "sums reads 'step', which"),
    ],
)
def test_a_wrong_kernel_is_explained(kernel, message):
    with pytest.raises(mlc.MlcError, match=message):
        check_model(SUMS, plugins=plugin(kernel))


def test_a_slip_in_the_code_is_shown_with_its_line(tutorial):
    tutorial.write_text(tutorial.read_text().replace('"abs", x - c', '"abs", x - d'))
    with pytest.raises(mlc.MlcError, match=r"(?s)distance.py failed: .*float and i64.*x - d"):
        mlc.compile("near.mlcir", plugins=[tutorial], input_shapes={"x": (2, 64)})


def test_the_members_that_the_page_lists_exist():
    members = re.findall(r"`([A-Z]\w+)\.(\w+)", (ROOT / "docs/native.md").read_text("utf-8"))
    listed = [(getattr(kit, owner), name) for owner, name in members if owner in kit.__all__]
    assert len(listed) > 20
    for owner, name in listed:
        assert hasattr(owner, name) or re.search(rf"\b{name}\b", inspect.getsource(owner)), name


def test_a_cached_model_starts_without_the_kernels(tmp_path):
    (tmp_path / "m.mlcir").write_text("graph(%x: f32[4]) { %y = exp(%x) return %y }")
    script = "import sys, mlc; mlc.compile('m.mlcir'); print('mlc_native.table' in sys.modules)"
    runs = (subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path) for _ in "12")
    assert [output.strip() for output in runs] == [b"True", b"False"]
