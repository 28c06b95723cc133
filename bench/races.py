"""Races pretrained models as they are deployed: with sizes that vary, quantised, and from cold."""

import argparse
import contextlib
import os
import sys
import tempfile
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from mlc import MlcError
from mlc.bench.harness import Engine
from mlc.system.machine import usable_cores

from . import machine, models, trained_models
from .page import figure, rewrite, setting, table
from .workloads import fixed, perform, pictures, prompts, sentences, texts, tokens

DECODING = [tokens, prompts]
# A name that ends in one of NARROW is the quantised form of the name before that.
RACES = {
    "minilm": [texts],
    "minilm_fused": [texts],
    "bert": [texts, fixed],
    "distilgpt2": DECODING,
    "smollm2": DECODING,
    "smollm2_genai": DECODING,
    "piper": [sentences, fixed],
    "detr": [pictures, fixed],
    "detr_nms": [pictures],
    "kokoro": [fixed],
    "whisper_encoder": [fixed],
    "vit": [fixed],
    "smollm2_q4": DECODING,
    "smollm2_genai_q4": DECODING,
    "smollm2_int8": DECODING,
    "minilm_int8": [texts],
    "bert_int8": [texts],
    "minilm_q4": [texts],
    "minilm_fp16": [texts],
    "resnet50_qdq": [fixed],
    "mobilenetv2_qdq": [fixed],
}
NARROW = ("_int8", "_q4", "_qdq", "_fp16")
PEERS = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}
OURS = {"native": "mlc", "stream": "mlc stream"}


@dataclass
class Race:
    """One workload on one model. Each field is by engine, and lacks the peers that failed."""

    name: str
    work: str
    times: dict[str, list[float]]
    errors: dict[str, float]  # the largest, as a share of exact ONNX Runtime's largest output
    drifts: dict[str, float]  # the distance from the float model, over exact ONNX Runtime's

    def speed_up(self, ours):
        peers = [self.times[peer] for peer in PEERS if peer in self.times]
        if ours in self.times and peers:
            return min(np.median(np.divide(times, self.times[ours])) for times in peers)


@dataclass
class Start:
    """What it costs each engine to start: "cold" is mlc with an empty cache."""

    name: str
    work: str
    seconds: dict[str, float] = field(default_factory=dict)
    megabytes: dict[str, float] = field(default_factory=dict)

    def note(self, title, engine):
        self.seconds[title], self.megabytes[title] = engine.first_seconds, engine.peak_bytes / 1e6


def started(name, folder, works, **options):
    feed = dict(np.load(folder / "inputs.npz"))
    options |= {"threads": usable_cores(), "plugins": []}
    engine = Engine(name, folder / "model.onnx", feed, (), options, sizes_vary=works != [fixed])
    return contextlib.closing(engine)


def answers(engine, works):
    return [engine.do(partial(perform, work, 0)) for work in works]


def exact_answers(folder, works):
    with started("onnxruntime", folder, works, exact=True) as engine:
        return answers(engine, works)


def error(got, want):
    def of(a, b):
        if a.shape != b.shape:
            return np.inf
        return np.abs(a - np.float64(b)).max(initial=0) / (np.abs(b).max(initial=0) or 1)

    return np.max([of(got[name], data) for name, data in want.items()])


def distance(got, want):
    return np.sqrt(
        sum(np.square(got[name] - np.float64(data)).sum() for name, data in want.items())
    )


def measure(folder, works, rounds):
    """The races of these workloads, which the same processes run, and what their start cost."""
    ours = ["stream", "native"] if tokens in works else ["native"]
    if is_narrow := folder.name.endswith(NARROW):
        ours = ours[:1]
    source = folder.with_name(folder.name.rpartition("_")[0]) if is_narrow else None
    floats = exact_answers(source, works) if source and source.exists() else None
    exact, start = exact_answers(folder, works), Start(folder.name, works[0].__name__)
    with tempfile.TemporaryDirectory() as cache, contextlib.ExitStack() as stack:
        os.environ["MLC_CACHE_DIR"], engines, outputs = cache, {}, {}
        with started(ours[0], folder, works) as cold:
            answers(cold, works)
            start.note("cold", cold)
        for name in [*ours, *PEERS]:
            try:
                engine = stack.enter_context(started(name, folder, works))
                outputs[name], engines[name] = answers(engine, works), engine
            except MlcError as failure:
                if name in ours:
                    raise
                print(f"{folder.name}: {failure}", file=sys.stderr)
        races = []
        for index, work in enumerate(works):
            times = {name: [] for name in engines}
            for seed in range(1, rounds + 1):
                for name, engine in engines.items():
                    times[name].append(engine.burst(partial(perform, work, seed)))
            got, want = {name: each[index] for name, each in outputs.items()}, exact[index]
            errors, drifts = {name: error(each, want) for name, each in got.items()}, {}
            if floats:
                least = distance(want, floats[index])
                drifts = {name: distance(each, floats[index]) / least for name, each in got.items()}
            races.append(Race(folder.name, work.__name__, times, errors, drifts))
        for name, engine in engines.items():
            start.note("warm" if name == ours[0] else name, engine)
    return races, start


def sections(races, starts):
    def milliseconds(name):
        absent = "fails" if name in PEERS else ""
        return lambda r: figure(1e3 * np.median(r.times[name])) if name in r.times else absent

    def speed_up(*ours):
        return lambda r: "".join(f"**{figure(x, 'x')}**" for x in map(r.speed_up, ours) if x)

    def shown(field, names, form):
        values = lambda r: [getattr(r, field).get(name) for name in names]  # noqa: E731
        return lambda r: next((form(value) for value in values(r) if value is not None), "")

    work, short = {"work": lambda r: r.work}, "{:.0e}".format
    peers = {f"{title}, ms": milliseconds(name) for name, title in PEERS.items()}
    plain = work | {f"{title}, ms": milliseconds(name) for name, title in OURS.items()} | peers
    plain |= {"speed-up": speed_up("native"), "as a stream": speed_up("stream")}
    plain["mlc's error"] = lambda r: short(np.max([r.errors.get(name, 0) for name in OURS]))
    plain["OpenVINO's"] = shown("errors", ["openvino"], short)
    narrow = work | {"mlc, ms": shown("times", OURS, lambda t: figure(1e3 * np.median(t)))} | peers
    narrow |= {"speed-up": speed_up(*OURS), "mlc's error": shown("errors", OURS, short)}
    narrow |= {f"{title}'s": shown("errors", [name], short) for name, title in PEERS.items()}
    narrow["mlc's drift"] = shown("drifts", OURS, figure)
    starters = {"cold": "mlc cold", "warm": "mlc warm"} | PEERS
    costs = work | {
        f"{title}, {unit}": shown(field, [name], figure)
        for field, unit in (("seconds", "s"), ("megabytes", "MB"))
        for name, title in starters.items()
    }
    for title, rows, columns in (
        ("Float32", [race for race in races if not race.name.endswith(NARROW)], plain),
        ("Quantised", [race for race in races if race.name.endswith(NARROW)], narrow),
        ("The first result, and peak memory", starts, costs),
    ):
        if rows:
            yield from (f"### {title}", table(rows, columns))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=RACES, help=f"of {', '.join(RACES)}")
    parser.add_argument("--models", type=Path, default=models.FOLDER, help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=5, help="turns per engine (default: 5)")
    parser.add_argument("--page", type=Path, help="a page to rewrite after each model")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in RACES]:
        parser.error(f"there is no race of {unknown[0]}: choose from {', '.join(RACES)}")
    races, starts, parts, failed = [], [], [], False
    head = setting(machine.peak_flops(usable_cores()))
    for name in arguments.names:
        if not (arguments.models / name).exists() and not hasattr(trained_models, name):
            print(f"{name}: left out, as {arguments.models} lacks it", file=sys.stderr)
            continue
        folder = models.built(name, arguments.models)
        # Engines are told fixed sizes, so that work has processes of its own.
        groups = [[w for w in RACES[name] if (w is fixed) == side] for side in (False, True)]
        for works in filter(None, groups):
            try:
                new, start = measure(folder, works, arguments.rounds)
            except MlcError as failure:
                failed = True
                print(f"{name}: {failure}", file=sys.stderr)
                continue
            races, starts = [*races, *new], [*starts, start]
            parts = [head, *sections(races, starts)]
            for race in new:
                found = [figure(x, "x") for x in map(race.speed_up, OURS) if x]
                print(f"{name}, {race.work}: {', '.join(found)}", file=sys.stderr)
            if arguments.page:
                rewrite(arguments.page, "races", parts)
    print(*parts, sep="\n\n")
    sys.exit(failed)


if __name__ == "__main__":
    main()
