"""Writes a model as a Python file that needs NumPy alone, with its weights beside it."""

from __future__ import annotations

import ast
import inspect
from pathlib import Path

import numpy as np

import mlc
from mlc_ir import specialize

from . import routines, runtime
from .functions import can_emit, define_graph, spec
from .module import Module, indented

HEAD = '''\
"""A model compiled by mlc, for fixed input sizes. It needs NumPy, and its weights beside it.

As a module:  outputs = run({{name: array}})
As a script:  python THIS_FILE INPUTS.npz OUTPUTS.npz
"""

{imports}

with np.load(Path(__file__).with_suffix(".weights.npz")) as weights:
    W = [weights[f"arr_{{i}}"] for i in range(len(weights))]

INPUTS = {{{inputs}}}
DEFAULTS = {{{defaults}}}
OUTPUTS = {outputs}
THREADS = os.cpu_count() or 1
BLAS_CALLERS = 1  # BLAS has threads of its own; limit it to one, and this can be THREADS'''

TAIL = '''\
def run(feed):
    """The outputs by name, for the inputs by name."""
    feed = {**DEFAULTS, **feed}
    if feed.keys() != INPUTS.keys():
        raise ValueError(f"the inputs must be {list(INPUTS)}, not {list(feed)}")
    arrays = []
    for name, (shape, dtype) in INPUTS.items():
        given = np.asarray(feed[name])
        arrays.append(given.astype(dtype, order="C", copy=False))
        if given.shape != shape:
            raise ValueError(f"input {name!r} must have the shape {shape}, not {given.shape}")
        if arrays[-1].dtype.kind != "f" and not np.array_equal(given, arrays[-1]):
            raise ValueError(f"input {name!r} has values that {arrays[-1].dtype} cannot hold")
    return dict(zip(OUTPUTS, forward(*arrays)))


def main():
    parser = argparse.ArgumentParser(description="Run the model.")
    parser.add_argument("inputs", help="an .npz file with an array for each input")
    parser.add_argument("outputs", help="the .npz file to write")
    arguments = parser.parse_args()
    try:
        here = Path(__file__)
        weights = [here.with_suffix(".weights.npz"), *here.parent.glob("weights.bin")]
        read = [arguments.inputs, here, *weights]
        if Path(arguments.outputs).exists() and any(map(Path(arguments.outputs).samefile, read)):
            raise ValueError(f"that would overwrite {arguments.outputs}, which is an input")
        outputs = run(np.load(arguments.inputs))
        with zipfile.ZipFile(arguments.outputs, "w") as archive:
            for name, array in outputs.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
    except (OSError, ValueError, IndexError, zipfile.BadZipFile) as error:
        parser.exit(1, f"error: {error}\\n")


if __name__ == "__main__":
    main()
'''


def save(graph: mlc.Graph, path: Path, context: mlc.Context) -> None:
    """Write `path`, and its constants as NAME.weights.npz.

    In an artifact, the last inputs are weights, which lie in the file and at the offsets that the
    graph's attribute "stored" gives.
    """
    file, offsets = graph.attrs.get("stored", ("", []))
    for value in graph.inputs:
        if not value.type.is_static:
            raise mlc.ShapesNeeded(f"input {value.name!r} is {value.type}: see --shape")
    context, defaults = context.fork(backend="numpy"), graph.defaults
    graph = specialize(graph, [value.type for value in graph.inputs])
    context.lower(graph)
    for node in graph:
        if not can_emit(node):
            raise mlc.MlcError(f"node {node.label!r} ({node.op.name}) has no form in plain NumPy")
    module = Module(context)
    count = len(graph.inputs) - len(offsets)
    fed, stored = graph.inputs[:count], graph.inputs[count:]
    graph, preparation = _split(graph, fed, stored)
    define_graph(module, graph, "forward", count)
    if preparation.outputs:
        _define_preparation(module, preparation, file, offsets)
    imports, support = _support()
    head = HEAD.format(
        imports="\n".join(imports),
        inputs=", ".join(f"{value.name!r}: ({spec(value.type)})" for value in fed),
        defaults=", ".join(
            f"{v.name!r}: {module.weight(defaults[v.name])}" for v in fed if v.name in defaults
        ),
        outputs=list(graph.outputs),
    )
    np.savez(context.writable(path.with_suffix(".weights.npz")), *module.weights)
    path.write_text("\n\n\n".join([head, *support, *module.definitions, TAIL]), "utf-8")


def _split(
    graph: mlc.Graph, fed: list[mlc.Value], stored: list[mlc.Value]
) -> tuple[mlc.Graph, mlc.Graph]:
    """The graph for each run, and the one that makes its last inputs from the weights."""
    varying, once, each_run = set(fed), [], []
    for node in graph:
        if varying.isdisjoint(node.operands):
            once.append(node)
        else:
            varying.update(node.outputs)
            each_run.append(node)
    reads = dict.fromkeys(
        [*(v for node in each_run for v in node.operands), *graph.outputs.values()]
    )
    prepared = [value for value in reads if value not in varying and value.const is None]
    made = {str(i): value for i, value in enumerate(prepared)}
    return graph.extract(each_run, [*fed, *prepared], graph.outputs), graph.extract(
        once, stored, made
    )


def _define_preparation(module: Module, graph: mlc.Graph, file: str, offsets: list[int]) -> None:
    pairs = zip(graph.inputs, offsets, strict=True)
    arrays = [f"np.ndarray({spec(value.type)}, stored, {offset})," for value, offset in pairs]
    define_graph(module, graph, "prepare", len(arrays))
    lines = [
        "# The weights, in the layouts that the kernels take.",
        f"stored = np.fromfile(Path(__file__).with_name({file!r}), np.uint8)",
        *["P = prepare(", *indented(arrays), ")", "del stored, prepare"],
    ]
    module.definitions.append("\n".join(lines))


def _support() -> tuple[list[str], list[str]]:
    """The imports and the code that generated kernels rely on."""
    imports, code = {"import argparse", "import zipfile", "from pathlib import Path"}, []
    for source in map(inspect.getsource, (runtime, routines)):
        found = [n for n in ast.parse(source).body if isinstance(n, ast.Import | ast.ImportFrom)]
        imports |= {ast.unparse(node) for node in found if not getattr(node, "level", 0)}
        code.append("\n".join(source.splitlines()[found[-1].end_lineno :]).strip())
    return sorted(imports, key=lambda line: ("numpy" in line, line.startswith("from"), line)), code
