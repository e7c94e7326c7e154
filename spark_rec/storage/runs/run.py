"""A run writes into a folder of its own, and then publishes by switching names over to it."""

import re
import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import Any, Self

from pyspark.sql import SparkSession

from spark_rec.errors import ConfigError, GateError, SparkRecError
from spark_rec.settings import moment
from spark_rec.spark.io.files import Location
from spark_rec.storage.failures import best_effort, writing_to
from spark_rec.storage.manifest import write_manifest
from spark_rec.storage.names import LEDGER, RUNS
from spark_rec.storage.redaction import redact
from spark_rec.storage.runs.attempts import Attempts
from spark_rec.storage.runs.contents import record_contents
from spark_rec.storage.runs.durability import flush, flush_tree
from spark_rec.storage.runs.identity import date_in, fingerprint, is_before, new_folder
from spark_rec.storage.runs.leases import lease
from spark_rec.storage.runs.ledger import Ledger
from spark_rec.storage.runs.overlap import refuse_overlap
from spark_rec.storage.runs.records import Change, Record
from spark_rec.storage.settings import OutputSettings
from spark_rec.storage.sinks import open_sink

_NO_SPACE = re.compile(r"No space left on device|Disk quota exceeded|DSQuotaExceededException")
# A nightly run often stands for the day before.
_LAG_SECONDS = 2 * 86_400


class Run:
    """One job's use of an output folder. A run that ends without publishing leaves no tables behind.

    with Run(spark, OutputSettings(path="out"), inputs=["ratings.csv"], names=["recommendations"]) as run:
        if not run.record:
            write_outputs(runner, [(lists, run.location("recommendations"))])
            run.publish({"recommendations": lists.summary})
    """

    def __init__(
        self,
        spark: SparkSession,
        output: OutputSettings,
        inputs: Iterable[str],
        names: Iterable[str],
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        """`names` lists what the run publishes, the table first. `settings` are the job's, by dotted key."""
        assert output.path is not None
        self.output = Location(spark, output.path)
        self.ledger = Ledger(self.output)
        self.names = list(names)
        self._folder = self.output / RUNS / new_folder(output.run_id)
        self.id = output.run_id or self._folder.name
        self._attempts = Attempts(self.ledger, self.id) if output.run_id else None
        self.scratch = self._attempts.scratch if self._attempts else self._folder / "scratch"
        self.as_of = _run_date(output, (settings or {}).get("input.until"))
        self.record: Record | None = None
        """It is set once the run has finished, in this attempt or in an earlier one."""
        self._options, self._inputs = output, list(inputs)
        self._settings = fingerprint({**(settings or {}), "the command's table": self.names[0]})
        self._sinks = {name: sink for name in self.names if (sink := open_sink(spark, output, name))}

    def __enter__(self) -> Self:
        outer = re.match(rf".*/(?={RUNS}/[^/]+-[0-9a-f]{{8}})", str(self.output.real()))
        if outer and Location(self.output.spark, outer[0] + LEDGER).exists():
            raise ConfigError(
                f"The output folder {self.output.shown} lies inside an earlier run, and would be pruned "
                "with it. Name the folder that holds the tables, not a table."
            )
        for path in self._inputs:
            refuse_overlap(self.output, self.names, str(path))
        remedy = (
            "Choose a folder with free space that this user can write to; a local one must allow "
            "symbolic links."
        )
        with writing_to(f"the output folder {self.output.shown}", remedy), ExitStack() as stack:
            self.ledger.names.refuse_foreign(self.names)
            if self._attempts:
                stack.enter_context(self._attempts.exclusive(self._folder.name))
                self.record = self._finished_attempt()
            if not self.record:
                stack.push(self._report_failure)
                stack.callback(self._clean_up)
                self._start(stack)
            self._exit = stack.pop_all()
        return self

    def __exit__(self, *failure: Any) -> None:
        self._exit.__exit__(*failure)

    def location(self, name: str) -> Location:
        """Return where this run writes the table or folder that it publishes as `name`."""
        return self._folder / name

    def is_backfill(self) -> bool:
        """Return whether the run is to be kept without switching any name to it."""
        return bool(self._options.backfill) or self._is_outdated(self.names[0])

    def publish(self, manifest: Mapping[str, Any], backfill: bool = False) -> Record:
        """Give each name's folder its manifest, switch the names over, and prune old runs.

        Pass what `is_backfill` returned earlier, so that a run that skipped gates as a backfill stays one.
        """
        for name in self.names:
            folder = self.location(name)
            if not folder.is_folder():
                raise GateError(f"The run did not write {name}, so nothing was published.")
            write_manifest(folder, self.id, {**manifest, "as_of": self.as_of})
            flush_tree(folder)
        flush(self._folder)
        flush(self._folder.parent)
        record_contents(self._folder, self.ledger.folder / f"{self._folder.name}.contents")
        with self.ledger.lock(self._folder.name):
            self.ledger.names.refuse_foreign(self.names)
            # If this attempt missed its heartbeats, another may have finished the run meanwhile.
            self.record = self._finished_attempt() if self._attempts else None
            if self.record is None:
                change = self._change(backfill or self.is_backfill())
                self.ledger.apply(change, self._sinks)
                [self.record] = change.records
            with best_effort("prune old runs"):
                self.ledger.prune(self._options.keep)
        return self.record

    def _start(self, stack: ExitStack) -> None:
        for sink in self._sinks.values():
            sink.check()
        # A local lease exists a moment before it is held, and nobody may prune in that moment.
        with self.ledger.lock(self._folder.name):
            # The leftovers of a dead job may be what fills the disk.
            with best_effort("delete what dead jobs left"):
                self.ledger.prune()
            stack.enter_context(lease(self.ledger.folder / f"{self._folder.name}.started"))
        self._folder.make_folder()
        self.scratch.make_folder()
        if self.output.is_local:
            # Some mounts have no symbolic links, which is better learned now than after training.
            probe = (self._folder / "link").local_path
            probe.symlink_to(".")
            probe.unlink()

    def _finished_attempt(self) -> Record | None:
        """Return the record of this run id if it has finished. Raise if it had other settings."""
        record = self.ledger.find(self.id)
        if record is None or record.settings is None or record.settings == self._settings:
            return record
        old, new = record.settings, self._settings
        differences = "; ".join(
            f"{key} was {old.get(key, 'not set')} and is now {new.get(key, 'not set')}"
            for key in sorted(old.keys() | new.keys())
            if old.get(key) != new.get(key)
        )
        raise ConfigError(
            f"The run {self.id} has already finished in {self.output.shown} with other settings: "
            f"{differences}. Give this job a new --run-id."
        )

    def _is_outdated(self, name: str) -> bool:
        if self.as_of is None or self._options.backfill is False:
            return False
        if (current := self.ledger.current(name)) is None:
            return False
        if current.as_of:
            return is_before(self.as_of, current.as_of)
        # The time of writing says little about a table's data, so only --as-of is compared with it.
        return bool(self._options.as_of) and moment(self.as_of) < current.finished - _LAG_SECONDS

    def _change(self, backfill: bool) -> Change:
        # Another command may have left a newer model beside an older table.
        moved = [] if backfill else [name for name in self.names if not self._is_outdated(name)]
        dates = [record.as_of for record in map(self.ledger.current, moved) if record and record.as_of]
        record = Record(
            folder=self._folder.name,
            run_id=self.id,
            names=self.names,
            finished=max([time.time(), *(run.finished + 0.001 for run in self.ledger.kept())]),
            state="backfill" if backfill else "published",
            as_of=self.as_of or max(dates, key=moment, default=None),
            settings=self._settings,
            tables={name: redact(sink.shown) for name, sink in self._sinks.items()},
        )
        return Change(moves=dict.fromkeys(moved, record.folder), records=[record])

    def _clean_up(self) -> None:
        with best_effort("clean up after the run"):
            # The ledger is asked, because an error may come just after the step that publishes.
            if self.ledger.record(self._folder.name):
                (self._folder / "scratch").delete()
            else:
                self.ledger.delete(self._folder.name)

    def _report_failure(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            return
        full = None
        if not isinstance(error, SparkRecError) and (match := _NO_SPACE.search(str(error))):
            full = SparkRecError(
                f"A disk is full ({match[0]}), so the run stopped. The published tables are whole. Free "
                f"space in {self.output.shown} or in Spark's spark.local.dir, or lower output.keep, then "
                "run the job again."
            )
        if self._attempts:
            self._attempts.record_failure(full or error)
        if full:
            raise full from None


def _run_date(output: OutputSettings, until: str | None) -> str | None:
    """Return the run's date. It is never in the future, which would make backfills of the following runs."""
    horizon = time.time() + _LAG_SECONDS
    if output.as_of and moment(output.as_of) > horizon:
        raise ConfigError(f"output.as_of is {output.as_of}, which lies in the future. Check --as-of.")
    dates = output.as_of, date_in(output.run_id or ""), until
    return next((date for date in dates if date and moment(date) <= horizon), None)
