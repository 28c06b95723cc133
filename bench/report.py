"""Measures the models, then writes the tables and the plot of docs/benchmarks.md."""

import contextlib
import os
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import mlc
from mlc.bench.contest import Contest
from mlc.bench.harness import Engine, race
from mlc.system.machine import usable_cores

from . import machine, models
from .cases import case, engines_for
from .page import PAGE, figure, rewrite, setting, table

TITLES = {
    "native": "mlc",
    "native-unfused": "mlc, no fusion",
    "numpy": "mlc NumPy",
    "numpy-unfused": "mlc NumPy, no fusion",
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
    "tensorflow": "TensorFlow",
    "xla": "XLA",
}
RIVALS = ("onnxruntime", "openvino")
TALLEST = 3  # in the plot, so that one model does not flatten the rest
COLOURS = {
    "native": "#c2410c",
    "numpy": "#fdba74",
    "onnxruntime": "#1e3a8a",
    "openvino": "#60a5fa",
    "tensorflow": "#9ca3af",
}


@dataclass
class Result:
    name: str
    flops: int
    error: float
    cold: Engine  # the native backend, started with an empty cache
    engines: dict[str, Engine]

    def speed_up(self, peers=RIVALS, ours="native"):
        """The time of the fastest of these peers over ours, or None if they did not run."""
        present = [self.engines[peer] for peer in peers if peer in self.engines]
        return min((peer.ratio(self.engines[ours]) for peer in present), default=None)


def measure(name, root, rounds):
    file, feed, expected = case(name, root)
    contest, errors = Contest(file, feed, {}, expected), {}
    with tempfile.TemporaryDirectory() as cache, contextlib.ExitStack() as stack:

        def start(title):
            engine, verdict = contest.start(title)
            stack.callback(engine.close)
            assert not verdict.finding, f"{title} is wrong on {name}: {verdict.finding}"
            errors[title] = verdict.error
            return engine

        os.environ["MLC_CACHE_DIR"] = cache
        (cold := start("native")).close()
        engines = {title: start(title) for title in engines_for(name)}
        race(engines.values(), rounds)
        plan = mlc.compile(file, "numpy").plan(feed)
    return Result(name, sum(step.flops for step in plan.steps), errors["native"], cold, engines)


def sections(results, peak):
    def per_engine(names, read, suffix=""):
        def cell(name):
            return lambda r: figure(read(r.engines[name])) if name in r.engines else ""

        return {TITLES[name] + suffix: cell(name) for name in names}

    ratios = {
        "GFLOP": lambda r: figure(r.flops / 1e9),
        "mlc, ms": lambda r: figure(r.engines["native"].seconds * 1e3),
        "share of peak": lambda r: f"{r.flops / r.engines['native'].seconds / peak:.0%}",
        "speed-up": lambda r: f"**{figure(r.speed_up(), 'x')}**",
        "over TensorFlow and XLA": lambda r: figure(r.speed_up(("tensorflow", "xla")), "x"),
        "mlc NumPy over TensorFlow": lambda r: figure(r.speed_up(("tensorflow",), "numpy"), "x"),
        "error": lambda r: f"{r.error:.0e}",
    }
    costs = {
        "mlc cold, s": lambda r: figure(r.cold.first_seconds),
        "mlc warm, s": lambda r: figure(r.engines["native"].first_seconds),
        **per_engine(RIVALS, lambda engine: engine.first_seconds, ", s"),
        **per_engine(("native", *RIVALS), lambda engine: engine.peak_bytes / 1e6, ", MB"),
    }
    yield table(results, ratios)
    for title, names in (("reference models", models.REFERENCE), ("others", models.OTHERS)):
        if found := [result.speed_up() for result in results if result.name in names]:
            mean = statistics.geometric_mean(found)
            yield f"Geometric mean speed-up on the {title}: {mean:.2f}x."
    yield "### Milliseconds per run"
    yield table(results, per_engine(TITLES, lambda engine: engine.seconds * 1e3))
    yield "### Time to the first result, and peak memory"
    yield table(results, costs)


def plot(results, path):
    canvas, axes = plt.subplots(figsize=(11, 4), layout="constrained")
    places, width = np.arange(len(results)), 0.84 / len(COLOURS)
    for index, (name, colour) in enumerate(COLOURS.items()):
        speeds = [r.speed_up(ours=name) if name in r.engines else np.nan for r in results]
        heights = np.minimum(speeds, TALLEST)
        bars = axes.bar(places + (index - 2) * width, heights, width, color=colour)
        bars.set_label(TITLES[name])
        if name == "native":
            axes.bar_label(bars, [figure(speed) for speed in speeds], fontsize=9)
    axes.axhline(1, color="black", linewidth=0.6)
    axes.set_xticks(places, [result.name for result in results], fontsize=7.5)
    axes.set_ylabel(f"speed, cut off at {TALLEST}\n(1 = the faster of ONNX Runtime and OpenVINO)")
    axes.spines[["top", "right"]].set_visible(False)
    canvas.legend(loc="outside upper center", ncols=len(COLOURS), frameon=False)
    canvas.savefig(path, dpi=110)


def main():
    parser = models.command_line(__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="turns per engine (default: 5)")
    parser.add_argument("--page", type=Path, default=PAGE, help="the page to rewrite")
    arguments = parser.parse_args()
    page, results = arguments.page, []
    peak = machine.peak_flops(usable_cores())
    for name in arguments.names:
        results.append(result := measure(name, arguments.models, arguments.rounds))
        print(f"{name}: speed-up {result.speed_up():.2f}", file=sys.stderr)
    peak = max(peak, machine.peak_flops(usable_cores()))
    plot(results, picture := page.with_suffix(".png"))
    parts = [
        setting(peak, "tensorflow"),
        f"![Speed by model and engine]({picture.name})",
        *sections(results, peak),
    ]
    rewrite(page, "figures", parts)


if __name__ == "__main__":
    main()
