"""The package and the job file reach executors that have neither, and that have no home to write to."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import suppress
from pathlib import Path

import numba
import pytest
from pandas.testing import assert_frame_equal

from benchmarks.cluster import WORKERS, as_user, standalone
from tests.integration.submitting import ROOT, lists_in, local_lists, submitted
from tests.samples import random_ratings

USER = "nobody" if os.geteuid() == 0 else None
# On a plain path, unlike in the environment itself, the link to this checkout is not followed.
LIBRARIES = str(Path(numba.__file__).parents[1])
KEYS = {"model.name": "baseline", "engine.mode": "rounds", "engine.blocks": 2}


def bare_python():
    """This Python's version, with none of our packages, where `USER` may run it."""
    for python in sys._base_executable, f"/usr/bin/python{sysconfig.get_python_version()}":
        with suppress(OSError, subprocess.CalledProcessError):
            subprocess.run(
                [python, "-c", f"import os; os.listdir({LIBRARIES!r})"], check=True, **as_user(USER)
            )
            return python
    pytest.skip(f"{USER} can run no Python of this version that can read {LIBRARIES}")


@pytest.fixture(scope="module")
def cluster():
    variables = {"HOME": "/nonexistent", "PYSPARK_PYTHON": bare_python(), "NUMBA_DEBUG_CACHE": "1"}
    # No other user can enter pytest's folders.
    with tempfile.TemporaryDirectory() as name:
        shutil.chown(folder := Path(name), USER or os.geteuid())
        (folder / "shipped").mkdir()
        shutil.copy(ROOT / "jobs" / "recommend.py", folder)
        random_ratings().rename(columns={"value": "rating"}).to_parquet(folder / "ratings")
        lines = [f"{key} = {value!r}" for key, value in keys_in(folder).items()]
        (folder / "shipped" / "nightly.toml").write_text("\n".join(lines))
        with standalone(folder, variables, USER) as started:
            yield started


def keys_in(folder):
    return KEYS | {"input.path": str(folder / "ratings")}


def archive(cluster, name):
    file = cluster.folder / "shipped" / name
    subprocess.run([sys.executable, "-m", "spark_rec", "archive", file], check=True)
    return file


@pytest.fixture
def kernels_saved(cluster, spark, tmp_path):
    """Run the job and check its table. Gives the files of the kernels that each executor has cached."""

    def run(options, driver_path):
        output, earlier = cluster.folder / tmp_path.name, cluster.executor_logs()
        job = "--files", "shipped/nightly.toml", "recommend.py", "nightly.toml", "--output", output
        with submitted(
            cluster, tmp_path / "log", *options, *job, user=USER, PYTHONPATH=driver_path
        ) as driver:
            driver.finish()
        assert "<style>" in next(output.glob("recommendations/*.html")).read_text()
        local = local_lists(spark, keys_in(cluster.folder), tmp_path / "local")
        assert_frame_equal(lists_in(output), local, check_exact=True)
        logs = [log for log in cluster.executor_logs() if not any(map(log.startswith, earlier))]
        saved = [re.findall(r"data saved to '(.*)'", log) for log in logs]
        assert len(saved) == WORKERS
        assert all(files and len(files) == len(set(files)) for files in saved)
        return saved

    return run


def test_py_files_compile_once_in_each_executors_own_folder(cluster, kernels_saved):
    options = ["--py-files", archive(cluster, "spark-rec.zip")]
    options += ["--conf", f"spark.executorEnv.PYTHONPATH={LIBRARIES}"]
    saved = kernels_saved(options, LIBRARIES)
    assert len({re.search("blockmgr-[^/]*", file)[0] for files in saved for file in files}) == WORKERS


def test_an_archive_is_all_that_a_bare_python_needs(cluster, kernels_saved):
    options = ["--archives", f"{archive(cluster, 'spark-rec.tar.gz')}#env"]
    options += ["--conf", "spark.executorEnv.PYTHONPATH=env"]
    installed = os.pathsep.join([str(archive(cluster, "driver.zip")), LIBRARIES])
    saved = kernels_saved(options, installed)
    beside_source = re.compile(r"env/spark_rec/kernels/(\w+/)?__pycache__")
    assert [file for files in saved for file in files if not beside_source.search(file)] == []
