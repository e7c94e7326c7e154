"""Each page's blocks, run in order in a scratch folder, as a reader would."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import pandas as pd
import pytest

from spark_rec.cli import cli
from tests.docs.pages import HOW_TO, PAGES, ROOT, blocks, commands

pytestmark = pytest.mark.slow

BIN = Path(sys.executable).parent
# The tests' own session and workers must not lend a process their settings.
ENVIRONMENT = {
    **{
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("SPARK_", "PYSPARK_", "PYTEST_"))
    },
    "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
    "SPARK_LOCAL_IP": "127.0.0.1",
}
RUNNABLE = [page for page in PAGES if page != HOW_TO and any(block.role == "run" for block in blocks(page))]


def run_page(page, capsys, **names):
    printed = ""
    for block in blocks(page):
        if block.role == "file":
            with Path(block.detail).open("a") as file:
                file.write(block.text)
        elif block.role == "output":
            pattern = ".*".join(map(re.escape, "".join(block.text.split()).split("...")))
            assert re.fullmatch(pattern, "".join(printed.split())), f"{block.place} differs from:\n{printed}"
        elif block.role == "run":
            if block.language == "python":
                exec(compile(block.text, block.place, "exec"), names)
            else:
                for words in commands(block.text):
                    run_command(words)
            printed = capsys.readouterr().out
    return printed


def run_command(words):
    if words[0] == "spark-rec":
        assert not cli.main(words[1:], standalone_mode=False)
    else:
        done = subprocess.run(words, env=ENVIRONMENT, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stdout + done.stderr
        print(done.stdout)


@pytest.fixture
def scratch(spark, tmp_path, monkeypatch):
    """A working folder with the files that the pages name, where commands run on the tests' session."""
    for name in ("conf", "jobs", "spark_rec"):
        (tmp_path / name).symlink_to(ROOT / name)
    ratings = shutil.copy(ROOT / "spark_rec" / "demo" / "ratings.csv", tmp_path)
    pd.read_csv(ratings).query("rating > 3")[["user", "item"]].to_parquet(tmp_path / "events.parquet")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("spark_rec.cli.job_command.standby", nullcontext)
    monkeypatch.setattr("spark_rec.spark.session.builder.open_session", lambda *_: nullcontext(spark))
    # A running JVM cannot change its folder, but Hadoop resolves relative paths from one of its own.
    hadoop = spark._jvm.org.apache.hadoop.fs
    local = hadoop.FileSystem.getLocal(spark._jsc.hadoopConfiguration())
    before = local.getWorkingDirectory()
    local.setWorkingDirectory(hadoop.Path(tmp_path.as_uri()))
    yield
    local.setWorkingDirectory(before)


@pytest.mark.parametrize("page", RUNNABLE, ids=lambda page: page.name)
def test_the_examples_run(page, scratch, spark, capsys):
    run_page(page, capsys, spark=spark)


def test_the_how_tos_model_keeps_the_contract(tmp_path, monkeypatch, capsys):
    for name in ("spark_rec", "tests", "docs"):
        shutil.copytree(ROOT / name, tmp_path / name)
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    monkeypatch.chdir(tmp_path)
    assert int(re.search(r"(\d+) passed", run_page(HOW_TO, capsys))[1]) >= 30
    assert "sr.RandomIndex" in Path("docs/settings.md").read_text()
