"""Follows a page of the manual: it writes its files, and runs its code and its commands.

| a block's tag | what happens |
|---|---|
| `title="FILE"` | it is written to that file |
| `python` | it is run. The blocks of a page share their variables |
| `sh` | each line is run, and must succeed |
| `console` | each `$ command` is run, and must print the lines below it. `...` is any text |
| `mlcir`, `toml`, `json` | it is parsed |
| `text` | nothing: it is a diagram, a synopsis or an excerpt |
"""

import json
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

from mlc_ir import from_text

from .command_line import run_mlc

BLOCK = re.compile(r'^```(\w*)(?: title="(.+?)")?\n(.*?)^```', re.M | re.S)
COMMAND = re.compile(r"^(\$|mlc|python3?|pytest|pip) (?!.*MODEL)", re.M)  # but not a synopsis
PARSERS = {"mlcir": from_text, "toml": tomllib.loads, "json": json.loads, "text": str}
PROGRAMS = {"python": [sys.executable], "pytest": [sys.executable, "-m", "pytest"]}


def follow(page, variables, is_run=lambda command: True, left_out=()):
    """In the current folder. `left_out` holds the tags of blocks that another test runs."""
    for language, title, text in BLOCK.findall(page.read_text("utf-8")):
        assert language != "text" or not COMMAND.search(text), f"this can be run:\n{text}"
        if language in left_out:
            continue
        if title:
            Path(title).parent.mkdir(exist_ok=True)
            Path(title).write_text(text, "utf-8")
        elif language == "python":
            exec(compile(text, page.name, "exec"), variables)
        elif language in ("sh", "console"):
            text = text.replace("\\\n", "")
            sessions = text.splitlines() if language == "sh" else re.split(r"(?m)^\$ ", text)
            for command, *shown in (each.splitlines() for each in sessions if each.strip()):
                if is_run(command):
                    check(command, shown)
        else:
            assert language in PARSERS, f"a block needs a tag that says how to run it:\n{text}"
            PARSERS[language](text)


def check(command, shown):
    command = command.partition(" > ")[0]
    if not (words := shlex.split(command, comments=True)):
        return
    if words[0] == "mlc":
        result = run_mlc(*words[1:])
    else:
        done = subprocess.run([*PROGRAMS[words[0]], *words[1:]], capture_output=True, text=True)
        result = SimpleNamespace(status=done.returncode, out=done.stdout, err=done.stderr)
    output = result.out + result.err
    assert bool(result.status) == any(line.startswith("error:") for line in shown), output
    for line in shown:
        pattern = ".*".join(map(re.escape, line.split("...")))
        assert re.search(f"^{pattern}$", output, re.M), f"{command} lacks {line!r}:\n{output}"
