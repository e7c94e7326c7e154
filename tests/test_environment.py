import re

import pytest

from spark_rec import environment
from spark_rec.config import load_job
from spark_rec.errors import ConfigError
from spark_rec.spark.session import builder as session
from spark_rec.storage.redaction import redact


@pytest.fixture(autouse=True)
def forgetful(monkeypatch):
    monkeypatch.setattr(environment, "_hidden", {})
    monkeypatch.setattr(environment, "_written", {})


def test_references_are_filled_in_once_and_shown_as_written(tmp_path, monkeypatch):
    monkeypatch.setenv("KEY", 'a "b" \\1 ${OTHER}')
    (tmp_path / "job.toml").write_text(
        'input.path = "x${KEY}y"\noutput.path = "$${KEY}"\nspark.app.name = "${env:KEY}"\n'
    )
    job = load_job(str(tmp_path / "job.toml"), ["spark.hadoop.x=${KEY}"], {"output.run_id": "${KEY}"})
    assert job.input.path == 'xa "b" \\1 ${OTHER}y'
    assert (job.output.path, job.output.run_id, job.spark["spark.app.name"]) == ("${KEY}",) * 2 + (
        "${env:KEY}",
    )
    assert redact([job.input.path, f"Cannot open {job.spark['spark.hadoop.x']!r}"]) == [
        "x${KEY}y",
        "Cannot open '${KEY}'",
    ]
    assert environment.as_written("input.path", job.input.path) == "x${KEY}y"


def test_a_short_value_is_hidden_only_as_a_word(monkeypatch):
    monkeypatch.setenv("KEY", "postgres")
    load_job(None, ["spark.x=${KEY}"])
    assert redact("jdbc:postgresql://db refused 'postgres'") == "jdbc:postgresql://db refused '${KEY}'"


def test_a_missing_variable_is_named(monkeypatch):
    monkeypatch.setenv("KEY", "")
    with pytest.raises(ConfigError, match=r"input\.path refers to the environment variable KEY"):
        load_job(None, ["input.path=${KEY}"])


def test_spark_hides_a_key_whose_value_came_from_the_environment(spark, monkeypatch):
    monkeypatch.setenv("STORE_ACCESS", "an-account-key")
    options = load_job(None, ["spark.hadoop.fs.azure.account.key.shop=${STORE_ACCESS}", "spark.a=b"]).spark
    hidden = session._settings(options, {}, submitted=False).get("spark.redaction.regex")
    assert [bool(re.search(hidden, key)) for key in (*options, "spark.my.password")] == [True, False, True]
