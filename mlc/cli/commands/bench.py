"""`mlc bench`."""

from __future__ import annotations

import contextlib
import importlib.util
from collections.abc import Mapping
from typing import Any

import click

from ...bench.contest import BASELINE, UNFUSED, CannotCompete, Contest
from ...bench.harness import PEERS, Engine, race, significance
from ...errors import CheckFailed, unknown
from ...verify.judging import Verdict
from ..job import Job
from ..options import command


@command(inputs=True)
@click.option(
    "--against",
    metavar="PEER,...",
    help=f"Of {', '.join(PEERS)}; or none. Default: all that are installed and read the model.",
)
@click.option("--rounds", type=click.IntRange(1), default=5, help="Turns per engine. Default: 5.")
def bench(job: Job, against: str | None, rounds: int) -> None:
    """Time a model on each backend, with and without fusion and plugins, and on other engines."""
    peers = _peers(against)
    contest = Contest(job.source, job.given_feed, job.options, note=job.note)
    backends = [job.context.backend.name] if "backend" in job.options else ["native", "numpy"]
    names = [name + suffix for name in backends for suffix in ("", UNFUSED)]
    baseline = backends[0] + BASELINE
    names[1:1] = [baseline] if contest.has_baseline else []
    engines: dict[str, Engine] = {}
    verdicts: dict[str, Verdict] = {}
    with contextlib.ExitStack() as stack, job.progress("starting"):

        def start(name: str) -> tuple[Engine, Verdict]:
            job.context.progress(f"loading {name}")
            engine, verdict = contest.start(name)
            stack.callback(engine.close)
            return engine, verdict

        for name in [*names, *peers]:
            try:
                engines[name], verdicts[name] = start(name)
            except CannotCompete as error:
                if against and name in peers:
                    raise
                job.note(f"note: left out, as {error}")
        # A second process that does the same work shows how large the noise is.
        controls = [start(baseline)[0]] if baseline in engines else []
        job.context.progress("timing")
        race([*controls, *engines.values()], rounds)
    _print_table(list(engines.values()), verdicts)
    for control in controls:
        tried, plain = engines[backends[0]], engines[baseline]
        what = "--pass" if job.options["passes"] and not job.options["plugins"] else "the plugin"
        print(
            f"\nWith {what}, a run takes {tried.ratio(plain):.3g} times as long as without "
            f"({baseline}): {significance(tried.ratios(plain), control.ratios(plain))}."
        )
    if wrong := [name for name, verdict in verdicts.items() if verdict.finding]:
        finding = verdicts[wrong[0]].finding
        raise CheckFailed(f"the error of {', '.join(wrong)} is beyond rounding: {finding}")


def _peers(against: str | None) -> list[str]:
    if against is None:
        return [name for name, (module, _) in PEERS.items() if importlib.util.find_spec(module)]
    names = list(dict.fromkeys(n for part in against.split(",") if (n := part.strip()) != "none"))
    if strangers := [name for name in names if name not in PEERS]:
        raise unknown("engine", strangers[0], PEERS)
    return names


def _print_table(engines: list[Engine], verdicts: Mapping[str, Verdict]) -> None:
    rows: list[tuple[Any, ...]] = [("engine", "ms", "ratio", "first result, s", "peak MB", "error")]
    for engine in engines:
        timing = f"{engine.seconds * 1e3:.3f}", f"{engine.ratio(engines[0]):.2f}"
        costs = f"{engine.first_seconds:.2f}", f"{engine.peak_bytes / 1e6:.0f}"
        rows.append((engine.name, *timing, *costs, f"{verdicts[engine.name].error:.0e}"))
    for row in rows:
        print("{:16}{:>11}{:>8}{:>18}{:>10}{:>8}".format(*row))
