import os
import sys

import psutil

from benchmarks.process import measure
from benchmarks.runner import logged
from spark_rec.console.logs import showing_progress
from spark_rec.progress import stage


def test_stages_are_read_from_the_lines_that_a_job_logs(capsys):
    with showing_progress(), stage("Training item-knn"):
        pass
    assert list(logged(capsys.readouterr().err)["stages"]) == ["Training item-knn"]


def test_a_run_past_its_limit_is_killed_with_its_children(tmp_path):
    measured = measure(["sh", "-c", "sleep 60 & echo $!; wait"], os.environ, tmp_path, limit=0.5)
    assert measured.failure == "over 0.5 s"
    child = int(measured.log)
    assert not psutil.pid_exists(child) or psutil.Process(child).status() == psutil.STATUS_ZOMBIE


def test_an_exit_code_is_a_failure(tmp_path):
    assert measure([sys.executable, "-c", "exit(3)"], os.environ, tmp_path, limit=60).failure == "failed"
