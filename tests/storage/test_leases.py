import fcntl
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from threading import current_thread

import pytest

from spark_rec.errors import SparkRecError
from spark_rec.spark.io.files import Location
from spark_rec.storage.runs import attempts, leases
from spark_rec.storage.runs.local import LocalLocation
from tests.storage.tiny import facts, fill, publish, read, start


@contextmanager
def other_host(monkeypatch):
    """A pool whose thread acts as a job on another mount, where `flock` succeeds whoever else holds it."""
    flock, scope = fcntl.flock, leases._lock_scope

    def is_away():
        return current_thread().name.startswith("away")

    monkeypatch.setattr(fcntl, "flock", lambda *args: None if is_away() else flock(*args))
    monkeypatch.setattr(leases, "_lock_scope", lambda file: scope(file)[:: -1 if is_away() else 1])
    with ThreadPoolExecutor(1, "away") as pool:
        yield pool


def test_a_lease_is_renewed_while_held_and_lapses_after(spark, store, monkeypatch):
    monkeypatch.setattr(leases, "RENEW_SECONDS", 0.01)
    file = Location(spark, f"{store.uri}/lease")
    with other_host(monkeypatch) as away:

        def is_held():
            return away.submit(leases.is_held, file, 3600).result()

        with leases.lease(file):
            os.utime(store.disk / "lease", (0, 0))
            assert any(is_held() or time.sleep(0.02) for _ in range(1000))
        assert is_held()
        os.utime(store.disk / "lease", (0, 0))
        assert not is_held()


def test_a_free_lock_proves_a_death_only_on_the_file_that_was_locked(tmp_path):
    file = LocalLocation(tmp_path / "lease")
    with leases.lease(file):
        assert leases.is_held(file, -60)
        assert leases.is_held(LocalLocation(shutil.copy(tmp_path / "lease", tmp_path / "copy")), 3600)
    assert not leases.is_held(file, 3600)


def test_the_empty_lease_of_the_first_release_is_held_by_its_lock_or_its_age(tmp_path):
    file = LocalLocation(tmp_path / "lease")
    with file.local_path.open("a") as stream:
        fcntl.flock(stream, fcntl.LOCK_EX)
        assert leases.is_held(file, -60)
    assert leases.is_held(file, 3600)
    assert not leases.is_held(file, -60)


def test_a_job_on_another_mount_neither_deletes_nor_repeats_a_live_run(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(attempts, "WAIT_SECONDS", -1)
    with other_host(monkeypatch) as away, start(spark, tmp_path, run_id="n") as live:
        fill(live, "live")
        away.submit(publish, spark, tmp_path, "other").result()
        with pytest.raises(SparkRecError, match="still at work"):
            away.submit(publish, spark, tmp_path, "again", run_id="n").result()
        assert live.scratch.exists()
        live.publish(facts("live"))
    assert read(spark, tmp_path) == ["live", "live"]


def test_jobs_on_two_mounts_share_one_lock(tmp_path, monkeypatch):
    folder = LocalLocation(tmp_path)

    def take_lock():
        with leases.publishing_lock(folder, "second"):
            return [path.name for path in tmp_path.glob("*.claim")]

    with other_host(monkeypatch) as away:
        with leases.publishing_lock(folder, "first"):
            second = away.submit(take_lock)
            assert not wait([second], 0.3).done
        assert second.result() == ["second.claim"]
