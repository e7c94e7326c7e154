"""Published names, such as `DIR/recommendations`, each of which leads to `DIR/_runs/<run folder>/<name>`.

All the names that a `Change` moves switch in one step. Between changes, each leads straight to its run.
"""

import os
import re
from abc import ABC, abstractmethod
from fnmatch import fnmatchcase
from pathlib import Path

from pyspark.sql import SparkSession

from spark_rec.errors import DataError
from spark_rec.spark.io.files import Location
from spark_rec.storage.runs.durability import flush, write_durably
from spark_rec.storage.runs.records import Change, read

RUNS = "_runs"
LEDGER = f"{RUNS}/_ledger"
_SWITCH = f"{LEDGER}/switch"
_CHANGE = "_change.json"
_POINTER = "_pointer-[0-9]*-*"


class Names(ABC):
    """The entries of an output folder, and the atomic way to change which runs they lead to."""

    def __init__(self, output: Location) -> None:
        self.output = output
        self._switch = output / _SWITCH
        self._change = self._switch / "now" / _CHANGE

    @abstractmethod
    def run_of(self, name: str) -> str | None:
        """The folder of the run that the name leads to, if any."""

    @abstractmethod
    def is_foreign(self, name: str) -> bool:
        """Whether something that we did not write has this name."""

    @abstractmethod
    def commit(self, change: Change) -> None:
        """Move the names. The change is `pending` from the very step that moves them."""

    @abstractmethod
    def straighten(self) -> None:
        """Have each name lead straight to its run, however far a `commit` came."""

    def pending(self) -> Change | None:
        """The change that has taken effect, and that the ledger's own files may not show yet."""
        return read(Change, self._change)

    def forget(self) -> None:
        """End the pending change."""
        self._change.delete()
        flush(self._change.parent)

    def runs(self) -> dict[str, str]:
        """Every name that leads to a run, also those that a user has renamed."""
        return {entry.name: run for entry in self.output.children() if (run := self.run_of(entry.name))}

    def folder(self, run: str, name: str) -> Location:
        return self.output / RUNS / run / name


class Links(Names):
    """Relative symbolic links, so that the output folder can be moved or mounted elsewhere.

    During a change, its names detour through the link `switch/now`. That leads to the folder `before`,
    with links to the old runs, until one rename turns it to `after`, with links to the new.
    """

    _DETOUR = f"{_SWITCH}/now/"

    def run_of(self, name: str) -> str | None:
        match = re.fullmatch(rf"{RUNS}/([^/]+)/[^/]+", self._destination(name))
        return match[1] if match else None

    def is_foreign(self, name: str) -> bool:
        return os.path.lexists(self._path(name)) and not (self.run_of(name) or self._detours(name))

    def commit(self, change: Change) -> None:
        before, after = self._switch / "before", self._switch / "after"
        before.make_folder()
        after.make_folder()
        self._link(f"{_SWITCH}/now", "before")
        for name, run in change.moves.items():
            self._lay("before", name, self._destination(name))
            self._lay("after", name, f"{RUNS}/{run}/{name}")
        write_durably(after / _CHANGE, change.model_dump_json())
        for name in change.moves:
            self._link(name, self._DETOUR + name)
        self._link(f"{_SWITCH}/now", "after")

    def straighten(self) -> None:
        for name in filter(self._detours, [entry.name for entry in self.output.children()]):
            destination = self._destination(name)
            self._link(name, destination)
            # The detour stays good for a reader who is halfway along it, and leads to no pruned run.
            for side in ("before", "after"):
                self._lay(side, name, destination)

    def _lay(self, side: str, name: str, destination: str) -> None:
        self._link(f"{_SWITCH}/{side}/{name}", destination.replace(RUNS, "../../..", 1))

    def _detours(self, name: str) -> bool:
        return self._target(name).startswith(self._DETOUR)

    def _destination(self, name: str) -> str:
        """Where the name leads in the end, from the output folder."""
        target = self._target(name)
        return self._target(target).replace("../../..", RUNS, 1) if self._detours(name) else target

    def _target(self, link: str) -> str:
        path = self._path(link)
        return str(path.readlink()) if path.is_symlink() else ""

    def _link(self, link: str, target: str) -> None:
        """Replace a link in one step, or remove it if there is no target."""
        if target:
            # The new link starts out of sight, so a job that dies here leaves nothing beside the names.
            staged = self._path(f"{_SWITCH}/_link")
            staged.unlink(missing_ok=True)
            staged.symlink_to(target)
            staged.replace(self._path(link))
        else:
            self._path(link).unlink(missing_ok=True)
        flush((self.output / link).parent)

    def _path(self, link: str) -> Path:
        return (self.output / link).local_path


class Pointers(Names):
    """Each name is a folder with an empty file `_pointer-<number>-<run folder>`. The highest number counts.

    No way to replace a file is atomic on both HDFS and object stores, but a new one can appear whole. So a
    change takes effect when its own file appears, and overrules the pointers until they have caught up.
    """

    def run_of(self, name: str) -> str | None:
        change = self.pending()
        return (change and change.moves.get(name)) or self._pointed(name)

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
        self.straighten()

    def straighten(self) -> None:
        change = self.pending()
        for name, run in change.moves.items() if change else ():
            earlier = self._pointers(name)
            number = int(earlier[-1].name.split("-")[1]) + 1 if earlier else 1
            if self._pointed(name) != run:
                (self.output / name / f"_pointer-{number:010d}-{run}").write_text("")
            for pointer in self._pointers(name)[:-1]:
                pointer.delete()

    def _pointed(self, name: str) -> str | None:
        pointers = self._pointers(name)
        return pointers[-1].name.split("-", 2)[2] if pointers else None

    def _pointers(self, name: str) -> list[Location]:
        return (self.output / name).children(_POINTER)


def names_in(output: Location) -> Names:
    return Links(output) if output.is_local else Pointers(output)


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
    pointers = Pointers(folder.parent)
    is_name = folder.children(_POINTER) or not folder.children()
    run = pointers.run_of(folder.name) if is_name else None
    return pointers.folder(run, folder.name) if run else folder
