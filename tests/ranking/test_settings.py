"""Keys under `recommend.` that have no meaning for the table that is asked for."""

import pytest

import spark_rec as sr
from spark_rec.config import load_job
from spark_rec.pipeline import tables
from tests.local import Local
from tests.samples import random_ratings

KEYS = ["users=u.csv", "allow=a.csv", "explain=true", "max_per.brand=2"]


@pytest.mark.parametrize(
    ("command", "of", "named", "read"),
    [
        ("recommend", "items", [], ["users", "allow"]),
        ("audiences", "items", ["explain", "max_per"], ["users", "allow"]),
        ("similar", "items", ["users", "explain"], ["allow"]),
        ("similar", "users", ["allow", "explain", "max_per"], ["users"]),
    ],
)
def test_a_command_names_each_key_that_is_for_another_table(command, of, named, read, monkeypatch, caplog):
    monkeypatch.setattr(tables, "publish", lambda spark, job, query, paths: paths)
    job = load_job(None, [f"similar.of={of}", *(f"recommend.{key}" for key in KEYS)])
    paths = getattr(tables, command)(None, job)
    assert [message.split()[0] for message in caplog.messages] == [f"recommend.{key}" for key in named]
    assert [key for key, path in paths.items() if path] == [f"recommend.{key}" for key in read]


def test_a_call_refuses_an_argument_that_is_for_another_table():
    local = Local(sr.ItemKNN(), random_ratings())
    with pytest.raises(sr.ConfigError, match="no explain"):
        local.ask("audiences", explain=True)
