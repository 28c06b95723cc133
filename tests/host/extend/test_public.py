"""docs/public.md says what is public. The code must agree, and plugins must keep to it."""

import ast
import importlib
import inspect
import re
from pathlib import Path

import pytest

import mlc
import mlc_ir
from mlc_ir import from_text
from support.paths import ROOT

ROW = re.compile(r"^\| (?:`([\w.]+)`|a \[(\w+)\]\S+) \| (`.*) \|$", re.M)
TABLES = (ROOT / "docs/public.md").read_text().partition("## Beside Python")[0]
ROWS = [(m, kind, set(re.findall(r"`(\w+)`", names))) for m, kind, names in ROW.findall(TABLES)]
MODULES = {module: names for module, _, names in ROWS if module}
MEMBERS = {kind: names for _, kind, names in ROWS if kind}
# Variables are told by name, since these hold one kind of object throughout the source.
VARIABLES = {"op": "builder", "body": "graph", **{kind: kind for kind in MEMBERS}}


@pytest.fixture(scope="module")
def private_members():
    graph = from_text("graph(%x: f32[2]) { return %x }")
    model, job = mlc.compile(graph, "numpy"), mlc.Job(Path(), {})
    objects = {
        "model": model,
        "plan": model.plan(),
        "stream": model.stream({"x": "x"}),
        "job": job,
        "context": job.context,
    }
    objects |= {"cache": job.context.cache, "graph": graph, "builder": graph.builder()}
    assert objects.keys() == MEMBERS.keys()
    for kind, each in objects.items():
        assert MEMBERS[kind] <= set(dir(each)), kind
    return {
        kind: set(dir(each)) - set(dir(object)) - MEMBERS[kind] for kind, each in objects.items()
    }


def private_uses(source, private_members):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (a.name for a in node.names if re.match(r"mlc(_ir|_native)?\.", a.name))
        elif isinstance(node, ast.ImportFrom) and re.match(
            r"mlc(_ir|_native)?\b", node.module or ""
        ):
            names = (alias.name for alias in node.names)
            yield from (name for name in names if not is_exported(node.module, name))
        elif isinstance(node, ast.Attribute):
            owner = getattr(node.value, "id", None) or getattr(node.value, "attr", "")
            is_hidden = owner in ("mlc", "mlc_ir") and not is_exported(owner, node.attr)
            if is_hidden or node.attr in private_members.get(VARIABLES.get(owner), ()):
                yield f"{owner}.{node.attr}"


def is_exported(module, name):
    return name in MODULES.get(module, ()) or f"{module}.{name}" in MODULES


def test_each_module_exports_what_the_page_lists():
    assert len(MODULES) >= 7
    for module, names in MODULES.items():
        assert names == set(importlib.import_module(module).__all__), module


def test_plugins_and_examples_use_only_what_is_public(private_members):
    files = [file for folder in ("plugins", "examples") for file in (ROOT / folder).rglob("*.py")]
    uses = [(f.name, use) for f in files for use in private_uses(f.read_text(), private_members)]
    assert files and not uses


@pytest.mark.parametrize(
    "source",
    [
        "import mlc.compiler.plan",
        "from mlc import limits",
        "from mlc_ir.graph import Graph",
        "from mlc_native.emit import claims",
        "mlc.api.load",
        "job.context.registry",
        "graph._first",
    ],
)
def test_a_private_use_is_found(source, private_members):
    assert list(private_uses(source, private_members))


@pytest.mark.parametrize("name", [*mlc.__all__, "Op", "Rule"])
def test_a_public_name_is_documented_with_its_fields(name):
    public = getattr(mlc, name, None) or getattr(mlc_ir, name)
    if not inspect.isclass(public) or issubclass(public, Exception):
        assert public.__doc__
        return
    source = inspect.getsource(public)
    fields = {*re.findall(r"^    ([a-z]\w*)(?:: \w| = )", source.split('"""', 2)[2], re.M)}
    fields |= {*getattr(public, "__slots__", ())}
    fields &= MEMBERS.get(name.lower(), {field for field in fields if field[0] != "_"})
    assert fields <= {*re.findall(r"^ +(\w+): ", public.__doc__, re.M)}


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_in_the_manual_leads_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.S)
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / file if file else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (
                page,
                file,
                anchor,
            )
