"""Checks an importer: the graph that it made must compute what the source's own engine does."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import CheckFailed
from ..extend.context import Context
from ..extend.formats import Reference
from .judging import judge
from .trials import DIVISION_BY_ZERO, Trial


def check_import(source: Any, trials: Sequence[Trial], context: Context) -> None:
    """Leaves a remark that says which reference was used, or why none was."""
    if reference := context.reference_of(source):
        context.progress(f"comparing with {reference.name}")
        context.remark("reference", None, _compare(source, reference, trials, context))


def _compare(source: Any, reference: Reference, trials: Sequence[Trial], context: Context) -> str:
    engine, instead = reference.name, "the importer is not checked, since"
    if not trials:
        return f"{instead} there are no values to compare with those of {engine}"
    # Engines need not agree on the odd integers of later trials, such as a mask of sevens.
    trial, graph = trials[0], trials[0].graph
    if trial.flaw == DIVISION_BY_ZERO:
        return f"{instead} the inputs lead to {trial.flaw}, which {engine} may not survive"
    try:
        results = reference.run(source, trial.feed, list(graph.outputs), context)
    except ImportError:
        return f"{instead} {engine} is not installed"
    except Exception as error:  # each engine has errors of its own
        return f"{instead} {engine} cannot run the model: {' '.join(str(error).split())[:300]}"
    found = {name: _as_data(results[name]) for name in graph.outputs if name in results}
    if not found:
        return f"{instead} {engine} gives none of these outputs"
    verdict = judge(trial, found, other_engine=True)
    if verdict.finding and trial.flaw:
        return f"{instead} the inputs lead to {trial.flaw}, and engines differ there; see --inputs"
    if verdict.finding:
        who = f"importer {context.format_of(source)}"
        raise CheckFailed(f"{who} disagrees with {engine}: {verdict.finding}")
    part = f", in {len(found)} of {len(graph.outputs)} outputs" * (len(found) < len(graph.outputs))
    agreement = f"as imported, within {verdict.error:.1e} of {engine}{part}"
    return f"{agreement}: {verdict.doubt}" if verdict.doubt else agreement


def _as_data(data: Any) -> Any:
    if data is None or isinstance(data, list):
        return data
    array = np.asarray(data)
    return array.astype(object) if array.dtype.kind == "U" else array
