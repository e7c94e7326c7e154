import os
import subprocess
import sys
import zipfile

import pytest

from spark_rec.errors import ConfigError
from spark_rec.shipping import code_digest, write_archive

PROBE = """
import numpy as np
from spark_rec.kernels.sparse import tally
from spark_rec.shipping import code_digest

assert ".zip" in tally.__code__.co_filename
print(tally(np.array([1, 1], np.int32), 2)[1], sum(tally.stats.cache_hits.values()), code_digest())
"""


@pytest.fixture
def zipped(tmp_path):
    write_archive(file := tmp_path / "spark-rec.zip")
    return file


def test_a_zip_holds_the_source_and_the_templates_and_no_cache(zipped):
    with zipfile.ZipFile(zipped) as archive:
        names = archive.namelist()
    assert {"spark_rec/__init__.py", "spark_rec/report/templates/page.html"} <= set(names)
    assert not [name for name in names if "__pycache__" in name]
    assert list(zipped.parent.iterdir()) == [zipped]


@pytest.mark.parametrize(("name", "remedy"), [("a.jar", "must end in"), ("none/a.zip", "writable folder")])
def test_a_bad_target_is_refused(tmp_path, name, remedy):
    with pytest.raises(ConfigError, match=remedy):
        write_archive(tmp_path / name)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_from_a_zip_with_no_home_kernels_run_and_an_executors_workers_share_them(zipped, tmp_path):
    def probe(**variables):
        environment = {"HOME": os.devnull, "PYTHONPATH": str(zipped), **variables}
        command = [sys.executable, "-c", PROBE]
        return subprocess.check_output(command, env=environment, cwd=tmp_path, text=True).split()

    worker = {"SPARK_REC_WORKER": "1", "SPARK_LOCAL_DIRS": str(tmp_path / "executor")}
    assert probe() == ["2", "0", code_digest()]
    assert [probe(**worker)[1] for _ in range(2)] == ["0", "1"]
