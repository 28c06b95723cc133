"""Runs the code and the commands of docs/debugging.md."""

import doctest
import re
import shlex

from support.command_line import run_mlc
from support.paths import ROOT

PAGE = ROOT / "docs" / "debugging.md"


def test_the_page_is_true(tmp_path, monkeypatch, backend):
    monkeypatch.chdir(tmp_path)
    names, status, commands = {}, 0, 0
    for language, block in re.findall(r"```(\w+)\n(.*?)```", PAGE.read_text(), re.DOTALL):
        if language == "python":
            exec(block, names)
        for command, expected in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", block, re.MULTILINE):
            if command == "echo $?":
                out, status = f"{status}\n", 0
            else:
                assert status == 0
                done = run_mlc(*shlex.split(command)[1:], "--backend", backend)
                out, status, commands = done.out, done.status, commands + 1
            assert doctest.OutputChecker().check_output(expected, out, doctest.ELLIPSIS), out
    assert status == 0 and commands >= 6 and "finding" in names
