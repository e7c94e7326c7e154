"""Where the tables and the runs' outputs are.

A table is a public split, a raw file such as `movielens/ratings.csv`, or a synthetic shape. After a shape,
`-new` takes another seed, and each of `-extras`, `-text` and `-csv` converts the table named before it.
"""

import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.make_extras import write_extras
from benchmarks.make_ratings import SHAPES, write_ratings
from benchmarks.make_variants import write_csv, write_newcomers, write_text_ids
from benchmarks.program import Paths
from benchmarks.run import Run

TRIAL_SHAPE = "tiny"
_NEW_SEED = 2027
_CONVERSIONS = {"extras": write_extras, "text": write_text_ids, "csv": write_csv}


class MissingDataError(Exception):
    """A public data set is not on this machine."""


@dataclass(frozen=True)
class Workspace:
    work: Path
    data: Path | None
    trial: bool = False
    """Puts a tiny shape in the place of every synthetic one."""

    def output(self, run: Run) -> Path:
        return self.work / ("trial" if self.trial else "outputs") / re.sub(r"\W+", "-", run.name)

    def prepare(self, run: Run) -> Paths:
        """The table's files, and an empty output folder."""
        train, test = self.table(run.table)
        # The first run would otherwise pay for the disk on behalf of the rest.
        for file in train.iterdir() if train.is_dir() else [train]:
            file.read_bytes()
        output = self.output(run)
        shutil.rmtree(output, ignore_errors=True)
        output.mkdir(parents=True)
        return Paths(train, test, train.with_name("newcomers"), output, self.output(run.after or run))

    def table(self, name: str) -> tuple[Path, Path]:
        """The training and the test rows. A synthetic table is written on first use."""
        shape, dash, variant = name.partition("-")
        if shape in SHAPES:
            folder = self._synthetic(TRIAL_SHAPE + dash + variant if self.trial else name)
            _once(folder / "newcomers", partial(write_newcomers, folder / "train"))
            return folder / "train", folder / "test"
        place = f"exports/{name}" if is_raw(name) else f"splits/{name}"
        if self.data is None or not (found := self.data / place).exists():
            raise MissingDataError(f"it needs --data to name a folder that holds {place}")
        return (found, found) if is_raw(name) else (found / "train.parquet", found / "test.parquet")

    def _synthetic(self, name: str) -> Path:
        source, _, last = name.rpartition("-")
        if last in _CONVERSIONS:
            return _once(self.work / name, partial(_CONVERSIONS[last], self._synthetic(source)))
        seed = _NEW_SEED if last == "new" else 0
        return _once(self.work / name, partial(write_ratings, source or name, seed=seed))


def is_raw(table: str) -> bool:
    """A file as users get it, which has no test rows apart."""
    return "/" in table


def _once(folder: Path, write: Callable[[Path], object]) -> Path:
    if not folder.exists():
        unfinished = folder.with_name(f"{folder.name}.partial")
        write(unfinished)
        unfinished.rename(folder)
    return folder
