"""Where the benchmark tables and the contenders' outputs are."""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from benchmarks.make_extras import extras_of
from benchmarks.make_ratings import SHAPES, write_ratings
from benchmarks.program import Paths

EXTRAS = "-extras"
"""After a synthetic shape's name: the same table with links, context and features."""


class MissingSplitError(Exception):
    """A public split is not on this machine."""


@dataclass(frozen=True)
class Workspace:
    work: Path
    data: Path | None

    def prepare(self, table: str, run_name: str) -> Paths:
        """The table's files, and an empty output folder for one run."""
        train, test = self._synthetic(table) if table.removesuffix(EXTRAS) in SHAPES else self._split(table)
        # The first contender would otherwise pay for the disk on behalf of the rest.
        for file in train.iterdir() if train.is_dir() else [train]:
            file.read_bytes()
        output = self.work / "runs" / re.sub(r"\W+", "-", run_name).strip("-")
        shutil.rmtree(output, ignore_errors=True)
        output.mkdir(parents=True)
        return Paths(train, test, output)

    def _synthetic(self, table: str) -> tuple[Path, Path]:
        shape = table.removesuffix(EXTRAS)
        folder = self.work / shape
        if not folder.exists():
            partial = self.work / f"{shape}.partial"
            write_ratings(shape, partial, seed=0)
            partial.rename(folder)
        if table != shape:
            folder = extras_of(folder)
        return folder / "train", folder / "test"

    def _split(self, name: str) -> tuple[Path, Path]:
        if self.data is None or not (folder := self.data / "splits" / name).is_dir():
            raise MissingSplitError(f"it needs --data to name a folder that holds splits/{name}")
        return folder / "train.parquet", folder / "test.parquet"
