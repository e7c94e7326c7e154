"""Published names, such as `DIR/recommendations`, each of which points at `DIR/_runs/<run folder>/<name>`.

All the names in a `Change` switch in one atomic step. Between changes, each points directly at its run.
"""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path

from pyspark.sql import SparkSession

from spark_rec.errors import ConfigError, DataError
from spark_rec.spark.io.files import Location
from spark_rec.storage.runs.durability import flush, write_durably
from spark_rec.storage.runs.records import Change, read_json

RUNS = "_runs"
LEDGER = f"{RUNS}/_ledger"
_SWITCH = f"{LEDGER}/switch"
_CHANGE = "_change.json"
_POINTER = "_pointer-[0-9]*-*"


class PublishedNames(ABC):
    """The entries of an output folder, and the atomic way to change which runs they point at."""

    def __init__(self, output: Location) -> None:
        self.output = output
        self._switch = output / _SWITCH
        self._change = self._switch / "now" / _CHANGE

    @abstractmethod
    def run_of(self, name: str) -> str | None:
        """Return the folder of the run that the name points at, if any."""

    @abstractmethod
    def is_foreign(self, name: str) -> bool:
        """Return whether something that spark-rec did not write has this name."""

    @abstractmethod
    def commit(self, change: Change) -> None:
        """Switch the names. The atomic step that switches them also makes the change `pending`."""

    @abstractmethod
    def finish_switch(self) -> None:
        """Point each name directly at its run, after a `commit` that finished or was interrupted."""

    def pending(self) -> Change | None:
        """Return the change that has taken effect but may not be in the ledger's own files yet."""
        return read_json(Change, self._change)

    def clear_pending(self) -> None:
        self._change.delete()
        flush(self._change.parent)

    def runs(self) -> dict[str, str]:
        """Return the run folder of every name, including the names that a user has renamed."""
        return {entry.name: run for entry in self.output.children() if (run := self.run_of(entry.name))}

    def refuse_foreign(self, names: Iterable[str]) -> None:
        for name in filter(self.is_foreign, names):
            raise ConfigError(
                f"{(self.output / name).shown} exists and is not a name that spark-rec published, so it is "
                "left alone. Move it away or choose another output folder."
            )

    def folder(self, run: str, name: str) -> Location:
        return self.output / RUNS / run / name


class SymlinkNames(PublishedNames):
    """Each name is a relative symlink, so that the output folder can be moved or mounted elsewhere.

    During a change, all its names are pointed through one shared symlink, so a single atomic rename switches
    them together. The rename points `now` at `after` instead of `before`:

        model -> switch/now/model        switch/before/model -> <old run>/model
        switch/now -> before             switch/after/model  -> <new run>/model
    """

    _SHARED_LINK = f"{_SWITCH}/now/"

    def run_of(self, name: str) -> str | None:
        match = re.fullmatch(rf"{RUNS}/([^/]+)/[^/]+", self._destination(name))
        return match[1] if match else None

    def is_foreign(self, name: str) -> bool:
        return os.path.lexists(self._path(name)) and not (self.run_of(name) or self._is_switching(name))

    def commit(self, change: Change) -> None:
        before, after = self._switch / "before", self._switch / "after"
        before.make_folder()
        after.make_folder()
        self._link(f"{_SWITCH}/now", "before")
        for name, run in change.moves.items():
            self._link_side("before", name, self._destination(name))
            self._link_side("after", name, f"{RUNS}/{run}/{name}")
        write_durably(after / _CHANGE, change.model_dump_json())
        for name in change.moves:
            self._link(name, self._SHARED_LINK + name)
        self._link(f"{_SWITCH}/now", "after")

    def finish_switch(self) -> None:
        for name in filter(self._is_switching, [entry.name for entry in self.output.children()]):
            destination = self._destination(name)
            self._link(name, destination)
            # A reader may be halfway along these links, so they stay valid and point at no pruned run.
            for side in ("before", "after"):
                self._link_side(side, name, destination)

    def _link_side(self, side: str, name: str, destination: str) -> None:
        self._link(f"{_SWITCH}/{side}/{name}", destination.replace(RUNS, "../../..", 1))

    def _is_switching(self, name: str) -> bool:
        return self._target(name).startswith(self._SHARED_LINK)

    def _destination(self, name: str) -> str:
        """Return the final target of the name, relative to the output folder."""
        target = self._target(name)
        return self._target(target).replace("../../..", RUNS, 1) if self._is_switching(name) else target

    def _target(self, link: str) -> str:
        path = self._path(link)
        return str(path.readlink()) if path.is_symlink() else ""

    def _link(self, link: str, target: str) -> None:
        """Replace a link atomically, or remove it if there is no target."""
        if target:
            # The link is staged in the ledger, so a job that dies here leaves nothing beside the names.
            staged = self._path(f"{_SWITCH}/_link")
            staged.unlink(missing_ok=True)
            staged.symlink_to(target)
            staged.replace(self._path(link))
        else:
            self._path(link).unlink(missing_ok=True)
        flush((self.output / link).parent)

    def _path(self, link: str) -> Path:
        return (self.output / link).local_path


class PointerNames(PublishedNames):
    """Each name is a folder with an empty file `_pointer-<number>-<run folder>`. The highest number counts.

    No way to replace a file is atomic on both HDFS and object stores, but creating one can be. So a change
    takes effect when `_change.json` appears, and that file overrides the pointers until they are rewritten.
    """

    def run_of(self, name: str) -> str | None:
        change = self.pending()
        return (change and change.moves.get(name)) or self._pointer_run(name)

    def is_foreign(self, name: str) -> bool:
        location = self.output / name
        if not location.is_folder():
            return location.exists()
        return any(not fnmatchcase(entry.name, _POINTER) for entry in location.children())

    def commit(self, change: Change) -> None:
        staged = self._switch / _CHANGE
        staged.write_text(change.model_dump_json())
        self._change.parent.make_folder()
        staged.rename(self._change)
        self.finish_switch()

    def finish_switch(self) -> None:
        change = self.pending()
        for name, run in change.moves.items() if change else ():
            earlier = self._pointers(name)
            number = int(earlier[-1].name.split("-")[1]) + 1 if earlier else 1
            if self._pointer_run(name) != run:
                (self.output / name / f"_pointer-{number:010d}-{run}").write_text("")
            for pointer in self._pointers(name)[:-1]:
                pointer.delete()

    def _pointer_run(self, name: str) -> str | None:
        pointers = self._pointers(name)
        return pointers[-1].name.split("-", 2)[2] if pointers else None

    def _pointers(self, name: str) -> list[Location]:
        return (self.output / name).children(_POINTER)


def names_in(output: Location) -> PublishedNames:
    return SymlinkNames(output) if output.is_local else PointerNames(output)


def resolve(spark: SparkSession, path: str) -> Location:
    """Return the run's own folder for a published table or model. Its contents never change.

    Args:
        spark: The session whose Hadoop configuration reaches `path`.
        path: A published name, such as `hdfs:///out/recommendations`. A plain copy resolves to itself.

    Returns:
        The folder. Its `for_reader` is the path to give to `spark.read`.

    Raises:
        DataError: Nothing is published at `path`.
    """
    return resolve_location(Location(spark, path))


def resolve_location(name: Location) -> Location:
    """Do the same as `resolve`, for a `Location`."""
    folder = follow(name)
    if not folder.children():
        raise DataError(
            f"There is no table or model at {name.shown}: {folder.shown} is missing, empty or not a folder. "
            "Check the path, or run the job that publishes it."
        )
    return folder


def follow(name: Location) -> Location:
    """Return the target of a symlink or a pointer, which may not exist. Any other path is its own target."""
    folder = name.real()
    # A local folder has pointers when it is a download of a whole output folder.
    pointers = PointerNames(folder.parent)
    is_name = folder.children(_POINTER) or not folder.children()
    run = pointers.run_of(folder.name) if is_name else None
    return pointers.folder(run, folder.name) if run else folder
