"""`mlc profile` and `mlc report`."""

from __future__ import annotations

from pathlib import Path

import click

import mlc

from . import page, table, timing


@mlc.command(inputs=True)
@click.option("--top", default=15, type=click.IntRange(1), metavar="N", help="Default: 15.")
def profile(job: mlc.Job, top: int) -> None:
    """Print the slowest kernels."""
    model = job.compile()
    feed = job.feed(model)
    steps = job.plan(model, feed).steps
    with job.progress("timing"):
        times, runs = timing.time_kernels(model, feed)
    print(
        f"{len(steps)} kernels take {sum(times) * 1e3:.3f} ms (backend {model.backend}, "
        f"threads {job.context.options.threads}, medians of {runs} runs)"
    )
    print(*table.slowest(steps, times, top), sep="\n")


@mlc.command(inputs=True)
@click.option(
    "-o", "out", type=Path, metavar="REPORT.html", help="Default: MODEL's name, as .html."
)
def report(job: mlc.Job, out: Path | None) -> None:
    """Write a page on the kernels: their time, memory and code, and where fusion stopped."""
    out = out or Path(f"{job.source.resolve().stem}.html")
    is_page = out.suffix.lower() in (".html", ".htm")
    if out.is_file() and out.stat().st_size and not is_page:
        raise mlc.MlcError(f"the report would overwrite {out}: give -o another name")
    model, threads = job.compile(), job.context.options.threads
    job.context.writable(out)
    feed = job.feed(model)
    plan = job.plan(model, feed)
    with job.progress("timing"):
        times, runs = timing.time_kernels(model, feed)
        facts = {
            "title": "/".join(job.source.parts[-2:]),
            "inputs": [f"{name}: {mlc.Type.of(array)}" for name, array in feed.items()],
            "backend": model.backend,
            "threads": threads,
            "runs": runs,
            "arena": plan.memory,
            "roof": timing.measure_roof(threads),
            "stops": page.stops([*model.remarks, *plan.remarks], plan.steps),
            "picture": page.picture(model, job.context.fork(), plan.steps, times),
            **page.kernels(model.graph(), plan.steps, times),
        }
    out.write_text(page.render(facts), "utf-8")
    print(f"wrote {out}: {len(times)} kernels, {sum(times) * 1e3:.3f} ms")
