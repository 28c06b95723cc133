"""`mlc bench`."""

from __future__ import annotations

import contextlib
import importlib.util
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from mlc_ir import Graph, MlcError

from ....compiler.feeds import check_feed
from ....errors import CheckFailed, unknown
from ....verify.accuracy import TOLERANCE
from ....verify.checking import interpreted
from ...job import Job
from ...options import command
from .harness import PEERS, UNFUSED, Engine, race


@command(inputs=True)
@click.option(
    "--against",
    metavar="PEER,...",
    help=f"Of {', '.join(PEERS)}; or none. Default: all that are installed and read the model.",
)
@click.option("--rounds", type=click.IntRange(1), default=5, help="Turns per engine. Default: 5.")
def bench(job: Job, against: str | None, rounds: int) -> None:
    """Time a model on each backend, with and without fusion, and on other engines."""
    peers = _peers(against)
    model = job.compile(backend="numpy")
    graph = model.graph(portable=True)
    feed = check_feed(job.feed(model), model.inputs, model.defaults)
    with job.progress("computing the expected outputs"):
        expected = interpreted(graph, feed)
    options = job.options | {"plugins": [plugin.__file__ for plugin in job.options["plugins"]]}
    backends = [job.context.backend.name] if "backend" in job.options else ["native", "numpy"]
    ours = [name + suffix for name in backends for suffix in ("", UNFUSED)]
    with contextlib.ExitStack() as stack:
        scratch, engines = Path(stack.enter_context(tempfile.TemporaryDirectory())), []
        for name in [*ours, *peers]:
            try:
                source = _source(job, name, graph, scratch)
                with job.progress(f"loading {name}"):
                    engines.append(Engine(name, source, feed, expected, options))
            except MlcError as error:
                if against or name in ours:
                    raise
                job.note(f"note: left out, as {error}")
            else:
                stack.callback(engines[-1].close)
        errors = {engine.name: engine.error(expected) for engine in engines}
        with job.progress("timing"):
            race(engines, rounds)
    _print_table(engines, errors)
    if wrong := [name for name, error in errors.items() if error > TOLERANCE]:
        raise CheckFailed(f"the error of {', '.join(wrong)} is over {TOLERANCE:.0e}")


def _peers(against: str | None) -> list[str]:
    installed = [name for name, (module, _) in PEERS.items() if importlib.util.find_spec(module)]
    if against is None:
        return installed
    names = list(dict.fromkeys(n for part in against.split(",") if (n := part.strip()) != "none"))
    for name in names:
        if name not in PEERS:
            raise unknown("engine", name, PEERS)
        if name not in installed:
            raise MlcError(f"{name} is not installed: pip install 'mlc[bench]'")
    return names


def _source(job: Job, name: str, graph: Graph, scratch: Path) -> Path:
    """The model, in a format that an engine reads."""
    if name not in PEERS:
        return job.source
    format = job.context.format_of(job.source)
    if PEERS[name][1] == "tensorflow":
        return _for_tensorflow(job, name, format)
    if format == "onnx" and "outputs" not in job.options:
        return job.source
    if not (exported := scratch / "model.onnx").exists():
        job.note("note: engines that read ONNX get the model as mlc exports it")
        job.context.save(graph.copy(), exported)
    return exported


def _for_tensorflow(job: Job, name: str, format: str) -> Path:
    if format in ("saved_model", "keras", "graphdef"):
        return job.source
    if (twin := job.source.with_name("saved_model")).is_dir():
        job.note(f"note: {name} runs {twin}")
        return twin
    raise MlcError(f"{name} needs a SavedModel, a Keras file or a GraphDef")


def _print_table(engines: list[Engine], errors: Mapping[str, float]) -> None:
    rows: list[tuple[Any, ...]] = [("engine", "ms", "ratio", "first result, s", "peak MB", "error")]
    for engine in engines:
        timing = f"{engine.seconds * 1e3:.3f}", f"{engine.ratio(engines[0]):.2f}"
        costs = f"{engine.first_seconds:.2f}", f"{engine.peak_bytes / 1e6:.0f}"
        rows.append((engine.name, *timing, *costs, f"{errors[engine.name]:.0e}"))
    for row in rows:
        print("{:16}{:>11}{:>8}{:>18}{:>10}{:>8}".format(*row))
