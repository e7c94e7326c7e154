"""The record of the runs in an output folder. Only a run that is recorded here is ever deleted."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from spark_rec.spark.io.files import Location
from spark_rec.storage.failures import best_effort
from spark_rec.storage.names import LEDGER, RUNS, names_in
from spark_rec.storage.runs.contents import delete_contents
from spark_rec.storage.runs.durability import write_durably
from spark_rec.storage.runs.identity import slug
from spark_rec.storage.runs.leases import is_held, publishing_lock
from spark_rec.storage.runs.records import Change, Record, read_json
from spark_rec.storage.sinks import Sink

RUN_TIMEOUT_SECONDS = 24 * 3600.0


class Ledger:
    """`_runs/_ledger/` holds `<folder>.started` for each folder under `_runs/`, and `<folder>.finished` once
    its run has finished. `<folder>.contents` lists what the run wrote.

    `.started` is created before the folder and deleted after it, so no crash leaves an unrecorded folder. The
    `.finished` of a run that was given an id is never deleted.
    """

    def __init__(self, output: Location) -> None:
        self.output = output
        self.names = names_in(output)
        self.folder = output / LEDGER
        self._runs = output / RUNS

    @contextmanager
    def lock(self, owner: str) -> Iterator[None]:
        """Hold the publishing lock, after completing any change that a dead job had committed."""
        self.folder.make_folder()
        with publishing_lock(self.folder, owner):
            self._complete_pending()
            yield

    def record(self, folder: str) -> Record | None:
        change, file = self.names.pending(), self.folder / f"{folder}.finished"
        for record in change.records if change else ():
            if record.folder == folder:
                return record
        return (read_json(Record, file) or self._infer_record(folder, file)) if file.exists() else None

    def kept(self) -> list[Record]:
        """Return the finished runs that are not pruned, oldest first."""
        return sorted(filter(None, map(self.record, self._started())), key=lambda record: record.finished)

    def is_kept(self, record: Record) -> bool:
        return (self.folder / f"{record.folder}.started").exists()

    def current(self, name: str) -> Record | None:
        """Return the run that a name points at."""
        folder = self.names.run_of(name)
        return (self.record(folder) or self._infer_record(folder, self._runs)) if folder else None

    def published(self) -> dict[str, Record]:
        """Return the run of each name, apart from the names that a user has renamed."""
        runs = {name: self.current(name) for name in self.names.runs()}
        return {name: run for name, run in runs.items() if run and (name in run.names or not run.names)}

    def published_before(self, later: Record) -> list[Record]:
        """Return the kept runs before `later`, oldest first, without backfills and rolled-back runs."""
        return [run for run in self.kept() if run.state == "published" and run.finished < later.finished]

    def find(self, run_id: str) -> Record | None:
        """Return the finished run of this id, pruned or not."""
        change, stem = self.names.pending(), slug(run_id)
        folders = [file.name.removesuffix(".finished") for file in self.folder.children(f"{stem}*.finished")]
        records = [*(change.records if change else ()), *map(self.record, folders)]
        return next((record for record in records if record and record.run_id == run_id), None)

    def apply(self, change: Change, sinks: Mapping[str, Sink]) -> None:
        """Switch the tables of `sinks` and then the names, or neither after an error. Hold the lock first."""
        earlier = {name: self.names.run_of(name) for name in change.moves.keys() & sinks.keys()}
        moved = []
        try:
            for name in earlier:
                sinks[name].publish(self.names.folder(change.moves[name], name), change.moves[name])
                moved.append(name)
            self.names.commit(change)
        except BaseException:
            with best_effort("restore output.table"):
                for name in moved if self.names.pending() is None else ():
                    if run := earlier[name]:
                        sinks[name].publish(self.names.folder(run, name), run)
            with best_effort("clean up the published names"):
                self._complete_pending()
            raise
        with best_effort("bring the ledger up to date"):
            self._complete_pending()

    def prune(self, keep: int | None = None) -> None:
        """Delete what dead jobs left and, if `keep` is given, all older runs. Hold the lock first."""
        records = self.kept()
        spared = set(self.names.runs().values())
        for main in {record.main for record in records}:
            runs = [record for record in records if record.main == main]
            # Backfills and bad runs never crowd out the runs that a rollback goes back to.
            for group in (runs, [record for record in runs if record.state == "published"]):
                spared.update(record.folder for record in (group[-keep:] if keep else group))
        finished = {record.folder for record in records}
        for folder, started in self._started().items():
            if folder not in spared and (folder in finished or not is_held(started, RUN_TIMEOUT_SECONDS)):
                self.delete(folder)

    def delete(self, folder: str) -> None:
        """Delete a folder under `_runs/`, unless a catalog table reads from it."""
        if (self._runs / folder).children("_pin-*"):
            return
        record = self.record(folder)
        delete_contents(self._runs / folder, self.folder / f"{folder}.contents")
        finished = ["finished"] if record and record.run_id == folder else []
        # The listing goes last, because a folder that is in the ledger without one is deleted whole.
        for kind in ("claim", *finished, "started", "contents"):
            (self.folder / f"{folder}.{kind}").delete()

    def _complete_pending(self) -> None:
        self.names.finish_switch()
        if change := self.names.pending():
            for record in change.records:
                write_durably(self.folder / f"{record.folder}.finished", record.model_dump_json())
            self.names.clear_pending()

    def _infer_record(self, folder: str, stamp: Location) -> Record:
        """Describe a run from its folder, for when its `.finished` is empty or was deleted."""
        names = [entry.name for entry in (self._runs / folder).children("[a-z]*") if entry.name != "scratch"]
        names.sort(key=lambda name: name == "model")
        return Record(folder=folder, run_id=folder, names=names, finished=stamp.modified())

    def _started(self) -> dict[str, Location]:
        files = self.folder.children("[0-9A-Za-z]*.started")
        return {file.name.removesuffix(".started"): file for file in files}
