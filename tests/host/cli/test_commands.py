import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import mlc
from mlc.cli import progress
from mlc.extend.registry import Registry
from support.command_line import run_mlc


def summary(*args):
    result = run_mlc("compile", *args)
    assert result.status == 0, result.err
    return dict(re.split(r"  +", line.strip()) for line in result.out.splitlines()[1:]), result.err


def test_compile_needs_no_flag():
    rows, err = summary("m.mlcir")
    assert (rows["nodes in"], rows["kernels out"], rows["output stops"]) == ("4", "1", "1")
    assert (rows["inputs"], rows["interpreter"]) == ("x: f32[1,4]", "nothing")
    assert "batch size of x as 1" in err
    assert mlc.compile("m.mlc").run({"x": np.zeros((1, 4), "f")})["y"].tolist() == [[0.5] * 4]


def test_sizes_come_from_flags_inputs_or_the_artifact():
    np.savez("in.npz", x=np.ones((5, 4)))
    assert summary("m.mlcir", "--inputs", "in.npz", "--verify")[0]["outputs"] == "y: f32[5,4]"
    assert summary("m.mlcir", "--shape", "x=3,4")[1] == ""
    assert summary("m.mlc", "-o", "again.mlc")[0]["outputs"] == "y: f32[3,4]"


def test_other_unknown_sizes_name_the_flag():
    Path("s.mlcir").write_text("graph(%x: f32[n,length,2]) { %y = exp(%x) return %y }")
    rows, err = summary("s.mlcir")
    assert (rows["kernels out"], "--shape x=1,N,2" in err) == ("none yet", True)
    for command in (["compile", "--verify"], ["opt", "--lower"]):
        result = run_mlc(*command, "s.mlcir")
        assert (result.status, "--shape x=1,N,2" in result.err) == (1, True)


def test_the_summary_says_what_is_interpreted(plugin):
    code = "@mlc.primitive(infer=lambda x: x.type)\ndef mine(x): return x[::-1]"
    Path("p.mlcir").write_text('graph(%x: f32[2]) { %y = mine(%x) @"flip" return %y }')
    assert summary("p.mlcir", *plugin(code, hook="mlc_ops"))[0]["interpreter"] == "mine (flip)"


@pytest.mark.parametrize(
    ("args", "status", "message"),
    [
        ("compile absent.onnx", 1, "absent.onnx"),
        ("compile m.mlcir --shape z=1,4", 1, "no input named 'z'"),
        ("compile m.mlcir --shape x=1,5", 1, "f32[batch,4]"),
        ("compile m.mlcir --shape x=99999999999999,4 --verify", 1, "limit"),
        ("compile m.mlcir --shape x:1,4", 2, "is not like x=1,"),
        ("compile m.mlcir --backend nativ", 1, "did you mean 'native'"),
        ("compile m.mlcir --inputs m.mlcir", 1, "m.mlcir"),
        ("compile m.mlcir -o m.mlcir", 1, "not an artifact"),
        ("compile m.mlcir --plugin", 2, "requires an argument"),
        ("compile", 2, "MODEL"),
        ("compiel m.mlcir", 2, "No such command"),
        ("opt m.mlcir -o out.xyz", 1, ".mlcir"),
        ("opt m.mlcir -o absent/out.mlcir", 1, "absent/out.mlcir"),
        ("opt m.mlcir -o absent/out.onnx", 1, "error: cannot write absent/out.onnx: No such"),
        ("opt m.mlcir --passes flod", 1, "did you mean 'fold'"),
        ("opt m.mlcir --passes fold{a=1}", 1, "pass fold: there is no option 'a'"),
        ("opt m.mlcir --passes fold{", 1, "not a list of passes"),
        ("opt m.mlcir --explain grwo", 1, "did you mean 'grow'"),
        ("plugins --skip-pass flod", 1, "did you mean 'fold'"),
        ("plugins --plugin absent.py", 1, "absent.py"),
    ],
)
def test_a_mistake_gets_one_message(args, status, message):
    result = run_mlc(*args.split())
    assert (result.status, result.out) == (status, "")
    assert message in result.err


def test_opt_prints_each_step():
    assert "neg(" not in run_mlc("opt", "m.mlcir").out
    assert "neg(" in run_mlc("opt", "m.mlcir", "--skip-pass", "drop_unused").out
    assert "fused(" in run_mlc("opt", "m.mlcir", "--lower").out
    chosen = ["opt", "m.mlcir", "--passes", "merge_duplicates, drop_unused", "--time", "--print"]
    diff, whole = run_mlc(*chosen, "diff"), run_mlc(*chosen, "ir")
    assert "// merge_duplicates changed nothing" in diff.out
    assert "\n-  %unused = neg(%x)" in diff.out
    assert re.fullmatch(r"merge_duplicates .* ms +4 nodes\ndrop_unused .* ms +3 nodes\n", diff.err)
    assert whole.out.count("return %y") == 3


def test_an_exporter_that_needs_sizes_gets_a_batch_of_one():
    result = run_mlc("opt", "m.mlcir", "-o", "out.py")
    assert result.status == 0 and "batch size of x as 1" in result.err
    assert "INPUTS = {'x': ((1, 4), np.float32)}" in Path("out.py").read_text()


def test_onnx_export_gets_the_sizes_that_a_decomposition_needs(plugin):
    code = "@mlc.composite(infer=lambda x: x.type)\ndef mine(op, x): return x * x.size"
    Path("m.mlcir").write_text("graph(%x: f32[batch,4]) { %y = mine(%x) return %y }")
    given = plugin(code, hook="mlc_ops")
    assert run_mlc("opt", "m.mlcir", "-o", "out.onnx", "--shape", "x=3,4", *given).status == 0
    assert (mlc.compile("out.onnx").run({"x": np.ones((3, 4), "f")})["y"] == 12).all()


def test_opt_writes_text_that_is_a_model():
    run_mlc("opt", "m.mlcir", "--fetch", "b", "-o", "OUT.MLCIR")
    windows = "\ufeff" + Path("OUT.MLCIR").read_text().replace("\n", "\r\n")
    Path("notepad.txt").write_bytes(windows.encode())
    outputs = mlc.compile("notepad.txt").run({"x": np.zeros((1, 4), "f")})
    assert outputs["b"].tolist() == [[2] * 4]


OPTIONS = """
    from typing import Literal
    @mlc.graph_pass(default=False)
    def mine(graph, context, *, n: "int", mode: Literal["A", "B"] = "A", on=False,
             f: float | None = None):
        print(repr((n, mode, on, f)))
"""


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("{n=2, mode=B,on=true,f=1}", "(2, 'B', True, 1.0)"),
        ("", "it needs options: mine{n=...}"),
        ("{n=two}", "n must be a whole number, not 'two'"),
        ("{n=1,mode=C}", "mode must be one of A, B"),
        ("{n=1,mdoe=A}", "did you mean 'mode'"),
    ],
)
def test_pass_options_are_typed(plugin, options, expected):
    result = run_mlc("opt", "m.mlcir", *plugin(OPTIONS), "--passes", f"fold,mine{options}")
    assert expected in result.out + result.err


def test_plugins_lists_the_passes_in_order(plugin):
    code = "@mlc.graph_pass('simplify', before='fold')\ndef mine(graph, context, *, level=1): pass"
    out = run_mlc("plugins", *plugin(code), "--skip-pass", "fuse").out
    order = [line.split()[1] for line in out.split("in order:\n")[1].splitlines()]
    assert order[0] == "output_stops"
    assert order.index("mine") + 1 == order.index("fold")
    assert "mine.py; options: level" in out
    assert re.search(r"fuse +fuse +passes \(skipped\)", out)
    assert re.search(r"backends +native", out)


@pytest.mark.parametrize("command", Registry().commands)
def test_every_command_takes_the_shared_options(command):
    result = run_mlc(command, "--skip-pass", "fold", "--help")
    assert "--plugin" in result.out
    assert "--skip-pass" in result.out


def test_a_plugin_file_adds_a_plain_click_command(plugin):
    given = plugin("import click\n@click.command()\ndef mine(): print('hi')", hook="mlc_commands")
    assert run_mlc("mine", *given, *given).out == run_mlc(*given, "mine").out == "hi\n"


def test_help_imports_nothing_heavy():
    code = (
        "import atexit, sys, mlc.cli; atexit.register(lambda: print(*sys.modules)); mlc.cli.main()"
    )
    out = subprocess.run([sys.executable, "-c", code, "--help"], capture_output=True, text=True)
    assert "compile" in out.stdout
    assert not {"tensorflow", "llvmlite", "rich", "google.protobuf"} & set(out.stdout.split())


def test_only_slow_work_shows_progress(monkeypatch, capsys):
    with progress.showing_progress("quick"):
        pass
    monkeypatch.setattr(progress, "LOG_PAUSE", 0.01)
    shown, deadline = "", time.monotonic() + 30
    with progress.showing_progress("starting"):
        progress.log.info("slow")
        while "slow" not in shown and time.monotonic() < deadline:
            time.sleep(0.01)
            shown += capsys.readouterr().err
    assert "slow" in shown
    assert "quick" not in shown
