"""Checks that a run finished and that what it published is complete, without changing anything."""

import json
import time
from collections.abc import Iterable

from spark_rec.errors import ConfigError, DataError, GateError, SparkRecError
from spark_rec.spark.io.files import STORAGE_ERRORS, Location, reason
from spark_rec.storage.manifest import manifest_in
from spark_rec.storage.redaction import redact
from spark_rec.storage.runs.attempts import Attempts
from spark_rec.storage.runs.ledger import Ledger
from spark_rec.storage.runs.records import Record
from spark_rec.storage.settings import OutputSettings
from spark_rec.storage.sinks import Sink, open_sink

_REMEDY = "Roll back, or run the job again under a new id."


def verify(output: Location, options: OutputSettings, max_age: float | None = None) -> list[str]:
    """Check the run `options.run_id`, or else every published name. Return a line for each check.

    `max_age` is in hours.
    """
    ledger = Ledger(output)
    if options.run_id:
        record = _finished(ledger, options.run_id)
        if not ledger.is_kept(record):
            _check_age(record, max_age)
            return [f"The run {record.run_id} finished, and has since been pruned."]
        checked = dict.fromkeys(record.names, record)
    else:
        checked = ledger.published()
    if not checked:
        raise SparkRecError(f"Nothing is published in {output.shown}. Check the path, and the job's log.")
    # A model that is trained weekly may serve daily tables.
    for name in [name for name in checked if name != "model"] or checked:
        _check_age(checked[name], max_age)
    lines = []
    for name, record in checked.items():
        folder = ledger.names.folder(record.folder, name)
        check_row_counts(folder)
        if ledger.names.run_of(name) == record.folder:
            lines.append(f"{name} is whole, and published from the run {record.run_id}: {folder.shown}")
            lines += [
                _check_sink(sink, record) for sink in sinks_of(output, options, record, [name]).values()
            ]
        else:
            fate = "a backfill" if record.state == "backfill" else "displaced by another run"
            lines.append(f"{name} of the run {record.run_id} is whole, and {fate}: {folder.shown}")
    return lines


def check_row_counts(folder: Location) -> None:
    """Compare the rows in the Parquet footers of a table or a model with those that its run wrote."""
    if not folder.is_folder():
        raise DataError(f"{folder.shown} is missing. {_REMEDY}")
    manifest = manifest_in(folder)
    try:
        if folder.name == "model":
            tables = json.loads((folder / "model.json").read_text())["tables"]
            expected = [(folder / name, table["rows"]) for name, table in tables.items()]
        else:
            expected = [(folder, manifest[folder.name]["rows"])]
        found = [table.parquet_rows() for table, _ in expected]
    except (*STORAGE_ERRORS, KeyError, ValueError) as error:
        raise DataError(f"{folder.shown} is damaged: {reason(error)}. {_REMEDY}") from None
    for (table, rows), count in zip(expected, found, strict=True):
        if count != rows:
            raise DataError(f"{table.shown} has {count:,} of its {rows:,} rows. {_REMEDY}")


def sinks_of(
    output: Location, options: OutputSettings, record: Record, names: Iterable[str]
) -> dict[str, Sink]:
    """Return the sinks that a run published these names to. Only the job's own settings can open them."""
    sinks = {}
    for name in record.tables.keys() & set(names):
        sink = open_sink(output.spark, options, name) if options.table else None
        if sink is None or redact(sink.shown) != record.tables[name]:
            raise ConfigError(
                f"The run {record.run_id} also published {name} to {record.tables[name]}. "
                "Pass its job file, or set output.table as it did."
            )
        sinks[name] = sink
    return sinks


def _finished(ledger: Ledger, run_id: str) -> Record:
    attempts = Attempts(ledger, run_id)
    # An attempt leaves its record or its failure before it stops being alive.
    alive = attempts.is_alive()
    if record := ledger.find(run_id):
        if record.state == "rolled back":
            raise GateError(f"The run {run_id} finished, and was rolled back. Run the job under a new id.")
        return record
    if failure := attempts.failure():
        error = SparkRecError(
            f"The run {run_id} failed with exit code {failure.exit_code}: {failure.message}"
        )
        error.exit_code = failure.exit_code
        raise error
    if alive:
        raise SparkRecError(f"The run {run_id} has not finished: it is at work, or has only just died.")
    if attempts.has_died():
        raise SparkRecError(f"The run {run_id} died before it published. Run it again with the same id.")
    raise SparkRecError(
        f"No run {run_id} has finished in {ledger.output.shown}. Check the id and the job's log."
    )


def _check_age(record: Record, max_age: float | None) -> None:
    age = (time.time() - record.finished) / 3600
    if max_age is not None and age > max_age:
        raise GateError(
            f"The run {record.run_id} finished {age:,.1f} hours ago, which is more than {max_age:g}. "
            "Check the log of the job that should have replaced it."
        )


def _check_sink(sink: Sink, record: Record) -> str:
    if (shown := sink.run_id()) != record.folder:
        raise DataError(
            f"{sink.shown} has the rows of {shown or 'no run'}, not of {record.folder}, as after a job died "
            "while it published. Run that job again."
        )
    return f"{sink.shown} has the rows of that run."
