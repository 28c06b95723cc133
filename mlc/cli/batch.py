"""Runs a model on many input files. Each result is a file that says what it was made from."""

from __future__ import annotations

import glob
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mlc_ir import Array, MlcError

from ..extend.context import log
from ..model import Model
from ..storage.atomic import remove_drafts
from ..storage.fingerprints import checksum_file, digest
from .npz import read_arrays, read_stamp, write_arrays

MAX_LISTED = 20


@dataclass(frozen=True)
class Task:
    source: Path
    target: Path
    stamp: str


Outcome = dict[str, Any] | MlcError
# Takes feeds and gives their outcomes, in any order.
Runner = Callable[[Iterable[tuple[Task, dict[str, Array]]]], Iterator[tuple[Task, Outcome]]]


def is_many(inputs: Path) -> bool:
    return inputs.is_dir() or (not inputs.exists() and glob.escape(str(inputs)) != str(inputs))


def pair_files(inputs: Path, out: Path, note: Callable[[str], None]) -> dict[Path, Path]:
    """Each input file, and the place of its result: its path from where the pattern starts."""
    root = next(p for p in (inputs, *inputs.parents) if p.is_dir())
    pattern = "*.[nN][pP][zZ]" if root == inputs else str(inputs.relative_to(root))
    names = sorted(glob.glob(pattern, root_dir=root, recursive=True))
    if out.resolve() == root.resolve():
        raise MlcError(f"the results would overwrite the inputs in {root}: give -o another folder")
    # Earlier results may lie among the inputs.
    inner = out.resolve() if root.resolve() in out.resolve().parents else None
    pairs = {
        root / name: out / name
        for name in names
        if not (root / name).is_dir() and inner not in (root / name).resolve().parents
    }
    if root == inputs:
        others = [p for p in sorted(root.iterdir()) if p not in pairs and p.resolve() != inner]
        if left_out := [p.name + "/" * p.is_dir() for p in others]:
            listed = ", ".join(left_out[:MAX_LISTED]) + ", ..." * (len(others) > MAX_LISTED)
            note(f"note: left out {len(others)} that are hidden or no .npz files: {listed}")
    if not pairs:
        raise MlcError(f"there are no input files in {inputs}")
    if clashes := set(map(os.path.realpath, pairs)) & set(map(os.path.realpath, pairs.values())):
        raise MlcError(f"a result would overwrite the input {min(clashes)}: give -o another folder")
    return pairs


def attempt(model: Model, feed: dict[str, Array]) -> Outcome:
    try:
        return model.run(feed)
    except MlcError as error:
        return error


def locally(model: Model) -> Runner:
    return lambda feeds: ((task, attempt(model, feed)) for task, feed in feeds)


class Batch:
    def __init__(self, pairs: dict[Path, Path], fingerprint: str) -> None:
        self.pairs, self.fingerprint = pairs, fingerprint
        self.done = self.skipped = self.failed = 0

    def run(self, runner: Runner) -> None:
        """A bad input is noted and passed over. A result that cannot be written ends the job."""
        for folder in {target.parent for target in self.pairs.values()}:
            folder.mkdir(parents=True, exist_ok=True)
            remove_drafts(folder)
        for task, outcome in runner(self._feeds()):
            if isinstance(outcome, MlcError):
                self._fail(f"{task.source}: {outcome}")
            else:
                write_arrays(task.target, outcome, task.stamp)
                self.done += 1
            self._report()

    def _feeds(self) -> Iterator[tuple[Task, dict[str, Array]]]:
        for source, target in self.pairs.items():
            self._report()
            try:
                if not source.is_file():
                    raise MlcError(f"{source} is not a file")
                stamp = digest(self.fingerprint, checksum_file(source))
                if read_stamp(target) == stamp:
                    self.skipped += 1
                else:
                    yield Task(source, target, stamp), read_arrays(source)
            except (MlcError, OSError) as error:
                self._fail(str(error))

    def _report(self) -> None:
        share = (self.done + self.skipped + self.failed) / len(self.pairs)
        log.info("%s", self, extra={"share": share})

    def _fail(self, message: str) -> None:
        self.failed += 1
        log.warning("%s", message)

    def __str__(self) -> str:
        text = f"{self.done + self.skipped} of {len(self.pairs)} files done"
        text += f", {self.skipped} of them earlier" if self.skipped else ""
        return text + (f"; {self.failed} failed" if self.failed else "")
