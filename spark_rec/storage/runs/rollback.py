"""Switches the names of an output folder back to a run that is kept."""

import logging

from spark_rec.errors import ConfigError, DataError
from spark_rec.spark.io.files import Location
from spark_rec.storage.failures import writing_to
from spark_rec.storage.runs.identity import new_folder
from spark_rec.storage.runs.ledger import Ledger
from spark_rec.storage.runs.records import Change, Record
from spark_rec.storage.runs.verify import check_row_counts, sinks_of
from spark_rec.storage.settings import OutputSettings
from spark_rec.storage.sinks import Sink

log = logging.getLogger(__name__)

Targets = dict[str, Record]
"""The run that each name will point at."""


def rollback(output: Location, options: OutputSettings, to: str | None = None) -> list[str]:
    """Undo the run `options.run_id` or else the latest, or restore `to`. Return a line for each name."""
    ledger = Ledger(output)
    if not ledger.folder.exists():
        raise DataError(
            f"Nothing is published in {output.shown}. Name the folder that was given to --output."
        )
    remedy = "Check its permissions and free space, and see `spark-rec verify` for what is published."
    with writing_to(f"the output folder {output.shown}", remedy), ledger.lock(new_folder(None)):
        if to is not None:
            targets, undone = _plan_restore(ledger, _find(ledger, to))
        elif (bad := _run_to_undo(ledger, options.run_id)).state == "rolled back" and options.run_id:
            return [f"The run {bad.run_id} is already rolled back."]
        else:
            targets, undone = _plan_undo(ledger, bad), [bad]
        _switch(ledger, options, targets, undone)
    return [f"{name} is now from the run {record.run_id}." for name, record in targets.items()]


def _run_to_undo(ledger: Ledger, run_id: str | None) -> Record:
    if run_id:
        return _find(ledger, run_id)
    live = [record for name, record in ledger.published().items() if name == record.main or not record.names]
    if not live:
        raise DataError(f"Nothing is published in {ledger.output.shown}, so there is nothing to undo.")
    return max(live, key=lambda record: record.finished)


def _plan_undo(ledger: Ledger, bad: Record) -> Targets:
    """Return, for each name that points at the bad run, the last good run that wrote that name."""
    names = [name for name, record in ledger.published().items() if record.folder == bad.folder]
    if not names:
        raise ConfigError(
            f"No name leads to the run {bad.run_id}, so it cannot be undone. To go back to a run, use --to. "
            + _describe_kept(ledger)
        )
    targets = {name: run for run in ledger.published_before(bad) for name in names if name in run.names}
    if not targets or (bad.main in names and bad.main not in targets):
        raise DataError(
            f"No run before {bad.run_id} is kept, so there is nothing to go back to. Run the job again on "
            f"good data; output.keep sets how many runs stay. {_describe_kept(ledger)}"
        )
    for name in set(names) - targets.keys():
        log.warning("No earlier run has %s, so it stays as it is.", name)
    return targets


def _plan_restore(ledger: Ledger, target: Record) -> tuple[Targets, list[Record]]:
    if not ledger.is_kept(target):
        raise DataError(f"The run {target.run_id} has been pruned. {_describe_kept(ledger)}")
    later = [run for run in ledger.kept() if run.main in target.names and run.finished > target.finished]
    return dict.fromkeys(target.names, target), [run for run in later if run.state == "published"]


def _switch(ledger: Ledger, options: OutputSettings, targets: Targets, undone: list[Record]) -> None:
    records = {run.folder: run.model_copy(update={"state": "rolled back"}) for run in undone}
    sinks: dict[str, Sink] = {}
    ledger.names.refuse_foreign(targets)
    for name, target in targets.items():
        check_row_counts(ledger.names.folder(target.folder, name))
        current = ledger.current(name)
        owner = current if current and name in current.tables else target
        sinks |= sinks_of(ledger.output, options, owner, [name])
        tables = records.get(target.folder, target).tables | (
            {name: owner.tables[name]} if name in sinks else {}
        )
        records[target.folder] = target.model_copy(update={"state": "published", "tables": tables})
    for sink in sinks.values():
        sink.check()
    moves = {name: target.folder for name, target in targets.items()}
    ledger.apply(Change(moves=moves, records=list(records.values())), sinks)


def _find(ledger: Ledger, run_id: str) -> Record:
    if record := ledger.find(run_id):
        return record
    raise ConfigError(f"No run {run_id} has finished in {ledger.output.shown}. {_describe_kept(ledger)}")


def _describe_kept(ledger: Ledger) -> str:
    runs = [f"{run.run_id} ({run.state})".removesuffix(" (published)") for run in ledger.kept()]
    return f"These runs are kept, oldest first: {', '.join(runs) or 'none'}."
