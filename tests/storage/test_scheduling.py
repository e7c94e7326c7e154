"""Run ids, backfills, rollback and verify."""

import os
import re
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spark_rec.errors import ConfigError, DataError, GateError, SparkRecError
from spark_rec.spark.io.files import Location
from spark_rec.storage.manifest import manifest_in
from spark_rec.storage.names import resolve
from spark_rec.storage.runs import attempts, verify
from spark_rec.storage.runs import run as runs
from spark_rec.storage.runs.identity import date_in, new_folder, shared_name
from spark_rec.storage.runs.local import LocalLocation
from spark_rec.storage.runs.rollback import rollback
from spark_rec.storage.settings import OutputSettings
from tests.storage.killing import Killed, die_after, expire_leases, kill_a_rollback_at_every_step
from tests.storage.tiny import entries, facts, fill, publish, read, run_folders, start, text_in

AIRFLOW = "scheduled__2026-01-01T00:00:00+00:00"


def undo(folder, run_id=None, to=None):
    return rollback(LocalLocation(folder), OutputSettings(run_id=run_id), to)


def check(folder, run_id=None, max_age=None):
    return "\n".join(verify.verify(LocalLocation(folder), OutputSettings(run_id=run_id), max_age))


@given(st.text(min_size=1))
def test_any_id_gives_safe_names(run_id):
    for name in (new_folder(run_id), shared_name(run_id)):
        assert re.fullmatch(r"[0-9A-Za-z][0-9A-Za-z_-]{0,80}", name)


@pytest.mark.parametrize(
    ("run_id", "date"),
    [
        (AIRFLOW, "2026-01-01T00:00:00+00:00"),
        ("manual__2026-01-01T09:30:01.123456+02:00", "2026-01-01T09:30:01.123456+02:00"),
        ("recs_2026-01-31_try2", "2026-01-31"),
        ("nightly-20260131", "20260131"),
        ("20260131T030000Z", "20260131T030000Z"),
        ("2026-13-45", None),
        ("application_1767225600000_0042", None),
        ("a20260131f", None),
    ],
)
def test_the_date_in_an_id(run_id, date):
    assert date_in(run_id) == date


def test_a_finished_run_is_not_repeated_even_once_pruned(spark, store):
    first = publish(spark, store.uri, "first", run_id=AIRFLOW, settings={"model.rank": 8})
    assert manifest_in(resolve(spark, f"{store.uri}/lists"))["run_id"] == AIRFLOW
    assert publish(spark, store.uri, "again", run_id=AIRFLOW, settings={"model.rank": "8"}) == first
    assert read(spark, store.uri) == ["first", "first"]
    later = publish(spark, store.uri, "later", keep=1)
    incidental = {"spark.master": "yarn", "engine.mode": "rounds", "input.password": "x", "gates.min_rows": 2}
    publish(spark, store.uri, "again", run_id=AIRFLOW, settings={"model.rank": 8, **incidental})
    assert (read(spark, store.uri), run_folders(store)) == (["later", "later"], {later})
    assert "pruned" in verify.verify(Location(spark, store.uri), OutputSettings(run_id=AIRFLOW))[0]
    with pytest.raises(ConfigError, match=r"model\.rank was 8 and is now 9"):
        publish(spark, store.uri, "again", run_id=AIRFLOW, settings={"model.rank": 9})
    with pytest.raises(ConfigError, match="was lists and is now model"):
        publish(spark, store.uri, "again", ["model"], run_id=AIRFLOW, settings={"model.rank": 8})


def test_ids_that_look_alike_or_like_paths_are_distinct_runs(spark, tmp_path):
    output = tmp_path / "deep" / "out"
    ids = ["a:b", "a/b", "A:B", "../../escape", "_ledger", "*", "夜", "x" * 249 + "1", "x" * 249 + "2"]
    for run_id in ids:
        publish(spark, output, run_id, ["lists"], run_id=run_id)
        assert read(spark, output, ["lists"]) == [run_id]
    assert (entries(tmp_path), entries(tmp_path / "deep")) == (["deep"], ["out"])


def test_a_failed_attempt_is_reported_and_can_be_retried_with_other_settings(spark, tmp_path):
    with pytest.raises(GateError), start(spark, tmp_path, run_id="n", settings={"seed": 1}):
        with pytest.raises(SparkRecError, match="at work"):
            check(tmp_path, "n")
        raise GateError("Too few rows in s3a://key:hush@bucket.")
    with pytest.raises(SparkRecError, match=r"Too few rows in s3a://key:\*\*\*@") as failure:
        check(tmp_path, "n")
    assert failure.value.exit_code == 4
    assert entries(tmp_path / "_runs") == ["_ledger"]
    publish(spark, tmp_path, "new", run_id="n", settings={"seed": 2})
    assert "published from the run n" in check(tmp_path, "n")
    with pytest.raises(SparkRecError, match="No run other has finished"):
        check(tmp_path, "other")


def test_a_retry_gets_the_scratch_folder_of_a_dead_attempt_and_none_of_its_tables(spark, store, monkeypatch):
    with suppress(Killed), monkeypatch.context() as patch, start(spark, store.uri, run_id="n") as dead:
        (dead.scratch / "journal").write_text("round 7")
        (dead.location("lists") / "stale.parquet").write_text("")
        die_after(patch, 0)
    expire_leases(monkeypatch)
    with start(spark, store.uri, run_id="n") as retry:
        assert (retry.scratch / "journal").read_text() == "round 7"
        assert not retry.location("lists").exists()
        fill(retry, "new")
        record = retry.publish(facts("new"))
    assert run_folders(store) == {record.folder}


def test_a_second_live_attempt_waits_and_then_has_nothing_to_do(spark, store, monkeypatch):
    monkeypatch.setattr(attempts, "_PAUSE_SECONDS", 0.05)
    with ThreadPoolExecutor() as pool, start(spark, store.uri, run_id="n") as first:
        with monkeypatch.context() as patch, pytest.raises(SparkRecError, match="still at work"):
            patch.setattr(attempts, "WAIT_SECONDS", -1)
            publish(spark, store.uri, "second", run_id="n")
        second = pool.submit(publish, spark, store.uri, "second", run_id="n")
        assert not wait([second], 0.3).done
        assert first.scratch.exists()
        fill(first, "first")
        first.publish(facts("first"))
    assert second.result() == first.record.folder
    assert read(spark, store.uri) == ["first", "first"]


def test_an_attempt_that_was_taken_for_dead_does_not_publish_over_its_successor(
    spark, mount, tmp_path, monkeypatch
):
    uri = f"{mount}/{tmp_path.name}"
    monkeypatch.setattr(attempts, "ATTEMPT_TIMEOUT_SECONDS", -60)
    with start(spark, uri, run_id="n") as silent:
        fill(silent, "silent")
        successor = publish(spark, uri, "successor", run_id="n")
        assert silent.publish(facts("silent")).folder == successor
    assert read(spark, uri) == ["successor", "successor"]
    assert entries(tmp_path / "_runs") == ["_ledger", successor]


@pytest.mark.parametrize(
    ("options", "switches"),
    [
        ({"run_id": "2026-01-04"}, False),
        ({"run_id": "2026-01-05T01:00:00+02:00"}, False),
        ({"run_id": "2026-01-09", "as_of": "2026-01-04"}, False),
        ({"settings": {"input.until": "2026-01-04"}}, False),
        ({"backfill": True}, False),
        ({"run_id": "2026-01-04", "backfill": False}, True),
        ({"run_id": "2026-01-05-again"}, True),
        ({"run_id": "2026-01-06"}, True),
    ],
)
def test_a_backfill_is_kept_and_displaces_nothing(spark, tmp_path, options, switches):
    publish(spark, tmp_path, "dated", run_id="2026-01-05")
    publish(spark, tmp_path, "by hand")
    folder = publish(spark, tmp_path, "other", keep=1, **options)
    assert read(spark, tmp_path) == ["other" if switches else "by hand"] * 2
    assert text_in(LocalLocation(tmp_path / "_runs" / folder / "lists")) == "other"


def test_a_table_with_no_date_yields_to_all_but_an_old_as_of(spark, tmp_path):
    publish(spark, tmp_path, "undated")
    publish(spark, tmp_path, "old", as_of="2020-01-01")
    assert read(spark, tmp_path) == ["undated"] * 2
    publish(spark, tmp_path, "yesterday", as_of=datetime.now(UTC) - timedelta(1))
    assert read(spark, tmp_path) == ["yesterday"] * 2


def test_a_date_in_the_future_freezes_nothing_and_a_day_is_not_before_its_hours(spark, tmp_path):
    for run_id in ("job-20991203", "manual__2026-01-05T00:30:00+00:00", "2026-01-05"):
        publish(spark, tmp_path, run_id, run_id=run_id)
        assert read(spark, tmp_path) == [run_id] * 2
    with pytest.raises(ConfigError, match="future"):
        publish(spark, tmp_path, "typo", as_of="2099-01-05")


def test_going_back_to_a_run_also_undoes_the_models_trained_since(spark, tmp_path):
    publish(spark, tmp_path, "good", run_id="good")
    publish(spark, tmp_path, "bad", ["model"])
    undo(tmp_path, to="good")
    publish(spark, tmp_path, "next")
    undo(tmp_path)
    assert read(spark, tmp_path) == ["good", "good"]


def test_a_run_that_is_overtaken_by_a_later_one_becomes_a_backfill(spark, store):
    with start(spark, store.uri, run_id="2026-01-04") as slow:
        fill(slow, "slow")
        assert not slow.is_backfill()
        publish(spark, store.uri, "later", run_id="2026-01-05")
        assert slow.publish(facts("slow")).state == "backfill"
    assert read(spark, store.uri) == ["later", "later"]


def test_a_late_table_is_published_beside_a_newer_model(spark, tmp_path):
    publish(spark, tmp_path, "newer", run_id="2026-01-05")
    publish(spark, tmp_path, "late", ["others", "model"], run_id="2026-01-04")
    assert read(spark, tmp_path, ["others", "model"]) == ["late", "newer"]


def test_rollback_walks_back_past_backfills_and_bad_runs(spark, tmp_path):
    for day in (11, 12, 13, 1, 2, 3):
        publish(spark, tmp_path, str(day), run_id=f"2026-01-{day:02}")
    assert "a backfill" in check(tmp_path, "2026-01-03")
    for _ in range(2):
        undo(tmp_path, "2026-01-13")
        publish(spark, tmp_path, "again", run_id="2026-01-13")
        assert read(spark, tmp_path) == ["12", "12"]
    with pytest.raises(GateError, match="rolled back"):
        check(tmp_path, "2026-01-13")
    publish(spark, tmp_path, "14", run_id="2026-01-14")
    for day in ("12", "11"):
        undo(tmp_path)
        assert read(spark, tmp_path) == [day, day]
    with pytest.raises(DataError, match="nothing to go back to"):
        undo(tmp_path)
    with pytest.raises(DataError, match="has been pruned"):
        undo(tmp_path, to="2026-01-01")
    with pytest.raises(ConfigError, match="use --to"):
        undo(tmp_path, "2026-01-03")
    for day in (14, 3):
        undo(tmp_path, to=f"2026-01-{day:02}")
        assert read(spark, tmp_path) == [str(day)] * 2


def test_rollback_undoes_only_what_the_latest_run_did(spark, tmp_path):
    publish(spark, tmp_path, "both")
    publish(spark, tmp_path, "trained", ["model"])
    publish(spark, tmp_path, "bad")
    undo(tmp_path)
    assert read(spark, tmp_path) == ["both", "trained"]


@pytest.mark.slow
def test_a_kill_at_any_step_of_a_rollback(spark, store, monkeypatch):
    kill_a_rollback_at_every_step(spark, store.uri, monkeypatch)


@pytest.mark.parametrize(
    ("file", "cut"),
    [("lists/part.parquet", True), ("lists/part.parquet", False), ("model/users/part.parquet", False)],
)
def test_a_damaged_run_fails_verify_and_is_not_rolled_back_to(spark, tmp_path, file, cut):
    part = tmp_path / "_runs" / publish(spark, tmp_path, "old") / file
    check(tmp_path)
    os.truncate(part, 20) if cut else part.unlink()
    with pytest.raises(DataError, match=r"damaged|0 of its 1 rows"):
        check(tmp_path)
    publish(spark, tmp_path, "new")
    with pytest.raises(DataError, match=r"damaged|0 of its 1 rows"):
        undo(tmp_path)
    assert read(spark, tmp_path) == ["new", "new"]


def test_verify_notices_a_stale_or_missing_table(spark, tmp_path, monkeypatch):
    for command in (check, undo):
        with pytest.raises(SparkRecError, match="Nothing is published"):
            command(tmp_path / "out")
    assert not entries(tmp_path)
    publish(spark, tmp_path, "old")
    check(tmp_path, max_age=1)
    later = time.time() + 7200
    monkeypatch.setattr(time, "time", lambda: later)
    with pytest.raises(GateError, match=r"2\.0 hours ago"):
        check(tmp_path, max_age=1)


class Mirror:
    """An `output.table` in memory."""

    shown, broken, run = "db.lists", False, None

    def check(self):
        pass

    def publish(self, folder, run_id):
        if self.broken:
            raise SparkRecError("The database is down.")
        self.text, self.run = text_in(folder), run_id

    def run_id(self):
        return self.run


def test_a_table_follows_the_names(spark, tmp_path, monkeypatch):
    mirror, options = Mirror(), OutputSettings(table="db.lists")
    for module in (runs, verify):
        monkeypatch.setattr(module, "open_sink", lambda spark, _, name: mirror if name == "lists" else None)
    for day in (2, 3, 1):
        publish(spark, tmp_path, str(day), run_id=f"2026-01-0{day}")
    assert mirror.text == "3"
    mirror.broken = True
    with pytest.raises(SparkRecError, match="down"):
        publish(spark, tmp_path, "4")
    mirror.broken = False
    for command in (check, undo):
        with pytest.raises(ConfigError, match=r"also published lists to db\.lists"):
            command(tmp_path)
    assert read(spark, tmp_path) == ["3", "3"]
    rollback(Location(spark, tmp_path), options)
    assert [mirror.text, *read(spark, tmp_path)] == ["2"] * 3
    mirror.run = "another"
    with pytest.raises(DataError, match="has the rows of another"):
        verify.verify(Location(spark, tmp_path), options)


def write_first_layout(spark, store, texts):
    """An output folder as the first release wrote it, with empty ledger files and no `switch` folder."""
    output = Location(spark, store.uri)
    for day, text in enumerate(texts, 1):
        folder = f"2026010{day}T031500Z-5f1c09ab"
        with start(spark, store.disk.parent / f"{store.disk.name}-source") as run:
            fill(run, text)
            run.publish(facts(text))
        (output / "_runs" / "_ledger").make_folder()
        run.location("lists").parent.local_path.rename(store.disk / "_runs" / folder)
        for kind in ("started", "finished"):
            (file := store.disk / "_runs" / "_ledger" / f"{folder}.{kind}").touch()
            os.utime(file, (day, day))
    for name in run.names:
        if output.is_local:
            (store.disk / name).symlink_to(f"_runs/{folder}/{name}")
        else:
            (output / name / f"_pointer-{day:010d}-{folder}").write_text("")
    return output


def test_an_output_folder_of_the_first_release_keeps_working(spark, store):
    output = write_first_layout(spark, store, ["a", "b", "c"])
    assert read(spark, store.uri) == ["c", "c"]
    assert "20260103T031500Z-5f1c09ab" in verify.verify(output, OutputSettings())[0]
    publish(spark, store.uri, "d")
    assert len(run_folders(store)) == 3
    for text in ("c", "b"):
        rollback(output, OutputSettings())
        assert read(spark, store.uri) == [text, text]
