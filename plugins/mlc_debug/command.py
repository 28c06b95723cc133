"""`mlc debug`."""

from __future__ import annotations

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

import mlc

from . import comparison, dumps, nans, summaries, watches
from .expressions import Expression
from .names import DEBUG_OPS, IDENTITY, NAN_COUNT, SUMMARY, shown
from .recording import Recording
from .references import REFERENCES

Feed = Mapping[str, Any]


@mlc.command(inputs=True)
@click.option(
    "--eval",
    "expressions",
    metavar="EXPR",
    multiple=True,
    help="Print the value of Python with `tensor` names and np in it. May be repeated.",
)
@click.option(
    "--watch",
    "names",
    metavar="NAME",
    multiple=True,
    help="Record a tensor, or all that match a pattern with * and ?. May be repeated.",
)
@click.option("--op", type=click.Choice(DEBUG_OPS), help="The debug op of watches that name none.")
@click.option("--lower-bound", default=-math.inf, help="Summaries count up to this as -inf.")
@click.option("--upper-bound", default=math.inf, help="Summaries count from this as +inf.")
@click.option("--dump", type=Path, metavar="DIR", help="Write the records here. Default: all.")
@click.option("--first-nan", is_flag=True, help="Name the node that first makes NaN or infinity.")
@click.option("--compare", type=click.Choice(list(REFERENCES)), help="Check every kernel.")
@click.option("--tolerance", type=click.FloatRange(0), help="For --compare. Default: as --verify.")
def debug(
    job: mlc.Job,
    expressions: tuple[str, ...],
    names: tuple[str, ...],
    op: str | None,
    dump: Path | None,
    first_nan: bool,
    compare: str | None,
    tolerance: float | None,
    **bounds: float,
) -> None:
    """Look at any tensor, or find the first NaN or the first wrong kernel.

    With no option, it summarises every tensor. MODEL may be the folder of a dump.
    """
    for text in expressions:  # before any slow work
        Expression(text)
    if dumps.is_dump(job.source):
        if names or op or dump or first_nan or compare:
            raise click.UsageError(f"{job.source} is a dump: only --eval works without the model")
        return _print(dumps.read_dump(job.source), expressions, listing=not expressions)
    if (feed := job.given_feed) is None:
        feed = job.feed(job.compile())
        job.note("note: running on made-up inputs; see --inputs")
    if dump:
        for name in (dumps.INDEX, dumps.RECORDS):
            job.context.writable(dump / name)
    findings = [compare and _compare(job, feed, compare, tolerance), first_nan and _nan(job, feed)]
    if not (names or expressions) and (op or dump or not (first_nan or compare)):
        names, op = ("*",), op or (IDENTITY if dump else SUMMARY)
    if names or expressions:
        settings: dict[str, Any] = {"op": op or IDENTITY, "dump": dump, **bounds, **job.options}
        with job.progress("running"):
            recording = watches.watch(job.source, feed, names, expressions=expressions, **settings)
        if dump:
            job.note(f"wrote {dump}; watches: {len(list(recording))}")
        _print(recording, expressions, listing=bool(names) and not dump)
    if failures := [finding for finding in findings if isinstance(finding, str) and finding]:
        raise mlc.CheckFailed("; ".join(failures))


def _print(recording: Recording, expressions: tuple[str, ...], listing: bool) -> None:
    for tensor, op in recording if listing else ():
        records = recording.executions((tensor, op))
        name = shown(tensor if op == IDENTITY else f"{tensor}:{op}")
        for index, record in enumerate(records):
            print(f"{name}[{index}]" if len(records) > 1 else name, _words(record, op), sep="  ")
        if not records:
            print(f"{name}  never computed")
    for text in expressions:
        print(recording.evaluate(text))


def _words(record: Any, op: str) -> str:
    if op == NAN_COUNT:
        return f"{record.sum()} NaN"
    return summaries.describe(record if op == SUMMARY else summaries.summary(record))


def _nan(job: mlc.Job, feed: Feed) -> str:
    with job.progress("running"):
        finding = nans.first_nan(job.source, feed, **job.options)
    print(finding or "no node makes a NaN, or turns finite inputs into infinity")
    return f"found NaN or infinity at node {finding.node!r}" if finding else ""


def _compare(job: mlc.Job, feed: Feed, reference: str, tolerance: float | None) -> str:
    with job.progress(f"comparing with {reference}"):
        found = comparison.compare(job.source, feed, reference, tolerance=tolerance, **job.options)
    print("kernel     error    stored tensor", *found, sep="\n")
    if not (first := next((each for each in found if each.diverges), None)):
        largest = max((each.error for each in found), default=0)
        print(f"no kernel diverges from {reference}: the largest error is {largest:.1e}")
        return ""
    print(f"kernel {first.kernel} is the first that diverges, in the tensor {first.tensor!r}")
    sound = max((each.kernel for each in found if each.kernel < first.kernel), default=-1)
    if first.kernel > sound + 1:
        print(f"  (or one from {sound + 1} on, since those store no tensor of the source model)")
    print(f"  error:  {first.error:.2g} of the largest element")
    print(f"  method: {first.step.method}")
    print(f"  nodes:  {', '.join(map(shown, first.step.sources))}")
    return f"kernel {first.kernel} diverges from {reference}"
