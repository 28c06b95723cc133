from pathlib import Path
from textwrap import dedent

import pytest

MODEL = """graph(%x: f32[batch,4]) {
  %a = exp(%x) @"grow"
  %unused = neg(%x) @"spare"
  %b = add(%a, 1) @"shift"
  %y = div(%a, %b) @"share"
  return %y
}"""


@pytest.fixture(autouse=True)
def in_a_folder_with_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.mlcir").write_text(MODEL)


@pytest.fixture
def plugin():
    """Writes mine.py, which returns `offers` from a hook. Gives the arguments that load it."""

    def write(code, offers="mine", hook="mlc_passes"):
        hooks = f"@mlc.hookimpl\ndef {hook}():\n    return [{offers}]\n" if hook else ""
        Path("mine.py").write_text(f"import mlc\n{dedent(code)}\n{hooks}")
        return "--plugin", "mine.py"

    return write
