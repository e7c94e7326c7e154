"""A driver that dies between each two steps of publishing, on any storage and with any `output.table`."""

import itertools
from contextlib import suppress
from pathlib import Path

import pytest

from spark_rec.errors import SparkRecError
from spark_rec.spark.io.files import Location
from spark_rec.storage.names import RUNS
from spark_rec.storage.runs import attempts, leases, ledger
from spark_rec.storage.runs.rollback import rollback
from spark_rec.storage.runs.verify import verify
from spark_rec.storage.settings import OutputSettings
from tests.storage.tiny import NAMES, facts, fill, publish, read, start, text_in

STEPS = [(Location, "write_text"), (Location, "rename"), (Location, "delete"), (Path, "replace")]


class Killed(BaseException):
    pass


def die_after(patch, steps, hooks=()):
    """Let this many changes reach the storage, and none after them, so that no handler can tidy up."""
    count = itertools.count()

    def mortal(change):
        def step(*args, **kwargs):
            if next(count) >= steps:
                raise Killed
            return change(*args, **kwargs)

        return step

    for owner, method in [*STEPS, *hooks]:
        patch.setattr(owner, method, mortal(getattr(owner, method)))


def expire_leases(patch):
    """The leases of a dead job lapse at once."""
    patch.setattr(leases, "LOCK_TIMEOUT_SECONDS", -60)
    patch.setattr(ledger, "RUN_TIMEOUT_SECONDS", -60)
    patch.setattr(attempts, "ATTEMPT_TIMEOUT_SECONDS", -60)
    held = leases.is_held
    # With no timeout, a job would take its own scratch folder for a dead one's.
    patch.setattr(ledger, "is_held", lambda file, timeout: ".scratch" in file.name or held(file, timeout))


def kill_at_every_step(spark, uri, monkeypatch, output=None, read_table=None, hooks=()):
    """`output` holds further `output.*` keys, and `read_table` gives the `text` column of `output.table`.

    `hooks` are further (owner, method) pairs to die at. Returns the number of steps.
    """
    expire_leases(monkeypatch)
    options, folder = {"keep": 1, **(output or {})}, Location(spark, uri)
    old, outcomes = "first", set()
    publish(spark, uri, old, **options)
    for steps in itertools.count():
        new, killed = f"night {steps}", True
        with suppress(Killed), monkeypatch.context() as patch:
            with start(spark, uri, run_id=new, **options) as run:
                fill(run, new)
                die_after(patch, steps, hooks)
                run.publish(facts(new))
            killed = False
        found = _read_in_every_way(spark, folder, {old, new}, read_table)
        outcomes.add(found == new)
        asked = OutputSettings(run_id=new, **options)
        if found == new:
            verify(folder, asked)
        else:
            with pytest.raises(SparkRecError, match=r"died|not finished"):
                verify(folder, asked)

        publish(spark, uri, new, run_id=new, **options)
        _read_in_every_way(spark, folder, {new}, read_table)
        verify(folder, asked)
        old = new
        if not killed:
            break
    assert outcomes == {False, True}
    left = {child.name: files for child in (folder / RUNS).children() if (files := _files(child))}
    assert list(left) == ["_ledger", run.record.folder], left
    return steps


def _files(location):
    """SeaweedFS goes on listing a folder for a while after its last object is deleted."""
    if not location.is_folder():
        return [location.name] * location.exists()
    return [name for child in location.children() for name in _files(child)]


def kill_a_rollback_at_every_step(spark, uri, monkeypatch, output=None, read_table=None, hooks=()):
    expire_leases(monkeypatch)
    options, folder = output or {}, Location(spark, uri)
    publish(spark, uri, "good", **options)
    outcomes = set()
    for steps in itertools.count():
        asked, killed = OutputSettings(run_id=f"bad {steps}", **options), True
        publish(spark, uri, "bad", run_id=asked.run_id, **options)
        with suppress(Killed), monkeypatch.context() as patch:
            die_after(patch, steps, hooks)
            rollback(folder, asked)
            killed = False
        outcomes.add(_read_in_every_way(spark, folder, {"good", "bad"}, read_table))
        rollback(folder, asked)
        _read_in_every_way(spark, folder, {"good"}, read_table)
        if not killed:
            break
    assert outcomes == {"good", "bad"}
    return steps


def _read_in_every_way(spark, folder, allowed, read_table):
    """The text that all the names share. A reader of the table or of bare pointers gets a whole one."""
    [text] = set(read(spark, str(folder)))
    assert text in allowed
    for name in () if folder.is_local else NAMES:
        run = (folder / name).children()[-1].name.split("-", 2)[2]
        assert text_in(folder / RUNS / run / name) in allowed
    if read_table:
        assert read_table() in [[text] for text in allowed]
    return text
