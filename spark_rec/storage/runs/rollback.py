"""Switching the names of an output folder back to a run that is kept."""

import logging

from spark_rec.errors import ConfigError, DataError
from spark_rec.spark.io.files import STORAGE_ERRORS, Location, reason
from spark_rec.storage.runs.identity import new_folder
from spark_rec.storage.runs.ledger import Ledger
from spark_rec.storage.runs.records import Change, Record
from spark_rec.storage.runs.verify import check_whole, published, sinks_of
from spark_rec.storage.settings import OutputSettings
from spark_rec.storage.sinks import Sink

log = logging.getLogger(__name__)

Targets = dict[str, Record]
"""For a name, the run that it is to lead to."""


def rollback(output: Location, options: OutputSettings, to: str | None = None) -> list[str]:
    """Undo the run `options.run_id` or else the latest, or go `to` a run. Returns a line for each name."""
    ledger = Ledger(output)
    if not ledger.folder.exists():
        raise DataError(
            f"Nothing is published in {output.shown}. Name the folder that was given to --output."
        )
    try:
        with ledger.lock(new_folder(None)):
            if to is not None:
                targets, undone = _going_to(ledger, _find(ledger, to))
            elif (bad := _to_undo(ledger, options.run_id)).state == "rolled back" and options.run_id:
                return [f"The run {bad.run_id} is already rolled back."]
            else:
                targets, undone = _before(ledger, bad), [bad]
            _switch(ledger, options, targets, undone)
    except STORAGE_ERRORS as error:
        raise ConfigError(
            f"Cannot write to the output folder {output.shown}: {reason(error)}. Check its permissions and "
            "free space, and see `spark-rec verify` for what is published."
        ) from None
    return [f"{name} is now from the run {record.run_id}." for name, record in targets.items()]


def _to_undo(ledger: Ledger, run_id: str | None) -> Record:
    if run_id:
        return _find(ledger, run_id)
    live = [record for name, record in published(ledger).items() if name == record.main or not record.names]
    if not live:
        raise DataError(f"Nothing is published in {ledger.names.output.shown}, so there is nothing to undo.")
    return max(live, key=lambda record: record.finished)


def _before(ledger: Ledger, bad: Record) -> Targets:
    """Each name that leads to the bad run goes to the last good run that has it."""
    names = [name for name, record in published(ledger).items() if record.folder == bad.folder]
    if not names:
        raise ConfigError(
            f"No name leads to the run {bad.run_id}, so it cannot be undone. To go back to a run, use --to. "
            + _choices(ledger)
        )
    earlier = [each for each in ledger.kept() if each.state == "published" and each.finished < bad.finished]
    targets = {name: each for each in earlier for name in names if name in each.names}
    if not targets or (bad.main in names and bad.main not in targets):
        raise DataError(
            f"No run before {bad.run_id} is kept, so there is nothing to go back to. Run the job again on "
            f"good data; output.keep sets how many runs stay. {_choices(ledger)}"
        )
    for name in set(names) - targets.keys():
        log.warning("No earlier run has %s, so it stays as it is.", name)
    return targets


def _going_to(ledger: Ledger, target: Record) -> tuple[Targets, list[Record]]:
    if not ledger.is_kept(target):
        raise DataError(f"The run {target.run_id} has been pruned. {_choices(ledger)}")
    later = [each for each in ledger.kept() if each.main in target.names and each.finished > target.finished]
    return dict.fromkeys(target.names, target), [each for each in later if each.state == "published"]


def _switch(ledger: Ledger, options: OutputSettings, targets: Targets, undone: list[Record]) -> None:
    records = {each.folder: each.model_copy(update={"state": "rolled back"}) for each in undone}
    sinks: dict[str, Sink] = {}
    for name, target in targets.items():
        if ledger.names.is_foreign(name):
            raise ConfigError(f"{name} is not a name that spark-rec published. Move it away first.")
        check_whole(ledger.names.folder(target.folder, name))
        current = ledger.current(name)
        owner = current if current and name in current.tables else target
        sinks |= sinks_of(ledger.names.output, options, owner, [name])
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
    raise ConfigError(f"No run {run_id} has finished in {ledger.names.output.shown}. {_choices(ledger)}")


def _choices(ledger: Ledger) -> str:
    runs = [f"{each.run_id} ({each.state})".removesuffix(" (published)") for each in ledger.kept()]
    return f"These runs are kept, oldest first: {', '.join(runs) or 'none'}."
