import json
import os
import signal
import subprocess
import sys
import traceback

import pytest

from spark_rec import pipeline
from spark_rec.data.readers.sources import read_table
from spark_rec.data.settings import InputSettings
from spark_rec.errors import ConfigError, DataError, GateError
from spark_rec.spark.io.database import Transaction
from spark_rec.storage.sinks.postgresql import PostgresTable
from tests.integration.promises import EVENTS, LISTS, CopyPromises, Target, job, pairs
from tests.integration.servers import running, wait_for
from tests.integration.sessions import CONF, jars


class PostgresTarget(Target):
    def __init__(self, spark, folder, server):
        super().__init__(spark, folder)
        self.server = server

    @property
    def output(self):
        return {"table": f"{self.server.url()}#{self.name}", "password": self.server.password}

    def read(self, *columns):
        rows = map(json.loads, self.server.sql(f"SELECT to_json(t) FROM {self.name} t"))
        return sorted(tuple(row[name] for name in columns) for row in rows)

    def occupy(self):
        self.server.sql(f"CREATE TABLE {self.name} AS SELECT 'theirs' AS text")

    def source(self):
        values = ", ".join(map(str, EVENTS))
        self.server.sql(f'CREATE TABLE {self.name}_events ("user", item) AS VALUES {values}')
        return f"{self.server.url()}#{self.name}_events", {"input.password": self.server.password}

    def staging_tables(self):
        return self.server.sql("SELECT tablename FROM pg_tables WHERE tablename ~ '^_spark_rec'")


@pytest.fixture
def target(spark, tmp_path, postgres):
    postgres.sql("DROP SCHEMA IF EXISTS shop CASCADE; CREATE SCHEMA shop")
    return PostgresTarget(spark, tmp_path, postgres)


class TestPostgresTable(CopyPromises):
    hooks = [(PostgresTable, "_load"), (Transaction, "execute"), (Transaction, "commit")]

    def test_a_kill_between_any_two_steps(self, spark, target, tmp_path, monkeypatch):
        super().test_a_kill_between_any_two_steps(spark, target, tmp_path, monkeypatch)
        assert target.staging_tables() == []


def test_grants_views_indexes_and_comments_last(target, postgres):
    first = target.publish({"text": ["old"], "rank": [1]})
    postgres.sql(
        f"""CREATE ROLE website; GRANT USAGE ON SCHEMA shop TO website;
        GRANT SELECT ON {target.name} TO website;
        CREATE VIEW shop.best AS SELECT text FROM {target.name} WHERE rank = 1;
        CREATE INDEX by_rank ON {target.name} (rank);
        COMMENT ON TABLE {target.name} IS 'Ann''s. spark-rec: lists of run {first}';"""
    )
    second = target.publish({"text": ["new", "worse"], "rank": [1, 2]})
    assert postgres.sql("SELECT * FROM shop.best") == ["new"]
    assert postgres.sql(f"SET ROLE website; SELECT count(*) FROM {target.name}") == ["2"]
    assert postgres.sql("SELECT to_regclass('shop.by_rank')") == ["shop.by_rank"]
    comment = postgres.sql(f"SELECT obj_description('{target.name}'::regclass)")
    assert comment == [f"Ann's. spark-rec: lists of run {second}"]
    assert target.staging_tables() == []


@pytest.fixture
def subscribe(postgres):
    """Publishes all tables. Calling it starts a subscriber in the database `replica`, with these tables."""

    def start(tables):
        postgres.sql("SELECT pg_create_logical_replication_slot('replica', 'pgoutput')")
        postgres.sql(
            f"""CREATE SCHEMA shop; {tables};
            CREATE SUBSCRIPTION replica CONNECTION $${postgres.address()}$$ PUBLICATION everything
              WITH (create_slot = false)""",
            "replica",
        )

    postgres.sql("CREATE DATABASE replica; CREATE PUBLICATION everything FOR ALL TABLES")
    yield start
    postgres.sql("DROP SUBSCRIPTION IF EXISTS replica", "replica")
    postgres.sql("DROP PUBLICATION everything; DROP DATABASE replica WITH (FORCE)")


@pytest.mark.parametrize(
    ("change", "identity"),
    [
        ("", "f"),
        # The first release left its tables like this.
        ("REPLICA IDENTITY DEFAULT", "f"),
        ("REPLICA IDENTITY DEFAULT, ADD PRIMARY KEY (rank)", "d"),
    ],
)
def test_a_subscriber_to_all_tables_gets_each_night_and_no_staging(
    target, postgres, subscribe, monkeypatch, change, identity
):
    target.name = 'shop."Top lists"'
    target.publish({"text": ["first"], "rank": [1]})
    if change:
        postgres.sql(f"ALTER TABLE {target.name} {change}")
    subscribe(f"CREATE TABLE {target.name} (text text, rank bigint {'PRIMARY KEY' * (identity == 'd')})")
    load, published = PostgresTable._load, set()

    def load_and_look(*arguments):
        load(*arguments)
        published.update(postgres.sql("SELECT tablename FROM pg_publication_tables"))

    monkeypatch.setattr(PostgresTable, "_load", load_and_look)
    for night in ("second", "third"):
        target.sink().check()
        target.publish({"text": [night, night], "rank": [1, 2]})
        assert target.read("text") == [(night,), (night,)]
    query = f"SELECT text FROM {target.name}"
    wait_for(lambda: postgres.sql(query, "replica") == ["third", "third"], "the subscriber")
    assert published == {"Top lists"}
    assert postgres.sql(f"SELECT relreplident FROM pg_class WHERE oid = '{target.name}'::regclass") == [
        identity
    ]


def test_a_long_read_neither_holds_up_a_publish_nor_sees_it(target, postgres):
    target.publish({"text": ["old"]})
    with subprocess.Popen(
        postgres.psql(), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as reader:
        query = f"SELECT text FROM {target.name};"
        print(f"BEGIN ISOLATION LEVEL REPEATABLE READ; {query}", file=reader.stdin, flush=True)
        assert reader.stdout.readline() == "old\n"
        target.publish({"text": ["new"]})
        assert reader.communicate(f"{query} COMMIT; {query}")[0].split() == ["old", "new"]


def test_rows_that_a_repeated_task_loads_twice_stop_the_swap(target, monkeypatch):
    target.publish({"text": ["old"]})
    load = PostgresTable._load
    monkeypatch.setattr(PostgresTable, "_load", lambda sink, rows, name: load(sink, rows.union(rows), name))
    with pytest.raises(GateError, match="2 rows reached PostgreSQL instead of 1"):
        target.publish({"text": ["new"]})
    assert target.read("text") == [("old",)]
    assert target.staging_tables() == []


def test_names_stay_text(spark, target, postgres):
    target.name, odd = 'SHOP."Top ""10""; it\'s ?"', 'a" text); --'
    for text in ("old", "new"):
        target.publish({odd: [text], "nested": [{"x": 1}]})
    assert target.read(odd, "nested") == [("new", '{"x":1}')]
    table = read_table(spark, target.output["table"], InputSettings(password=postgres.password))
    assert list(table.types) == [odd, "nested"]


def test_a_query_gives_the_input_and_no_other_table(spark, target, postgres):
    source, _ = target.source()
    query = f"SELECT * FROM {target.name}_events WHERE item = 'a' -- the best seller"
    settings = InputSettings(query=query, password=postgres.password)
    assert pairs(read_table(spark, postgres.url(), settings).scan(["user", "item"]).frame) == [
        (1, "a"),
        (2, "a"),
    ]
    assert pairs(read_table(spark, source, settings, "recommend.deny").scan(["user", "item"]).frame) == EVENTS


def test_a_user_without_rights_is_refused_before_any_work(target, postgres):
    postgres.sql("CREATE ROLE visitor LOGIN PASSWORD 'guest'; GRANT USAGE ON SCHEMA shop TO visitor")
    with pytest.raises(ConfigError, match="permission denied"):
        target.sink(table=f"{postgres.url('visitor')}#shop.lists", password="guest").check()


def test_a_refused_password_is_not_repeated(spark, target, postgres):
    url = f"{postgres.url()}&password=open sesame#shop.lists"
    with pytest.raises(DataError, match="authentication failed") as reading:
        read_table(spark, url, InputSettings())
    with pytest.raises(ConfigError, match="authentication failed") as writing:
        target.sink(table=url, password=None).check()
    assert "sesame" not in "".join(traceback.format_exception(reading.value, limit=0))
    assert "sesame" not in "".join(traceback.format_exception(writing.value, limit=0))


def test_a_process_killed_inside_the_swap(spark, target, postgres, tmp_path):
    (source, keys), output = target.source(), tmp_path / "out"
    pipeline.recommend(spark, job(source, output, **keys, **target.keys))
    postgres.sql(
        f"""CREATE VIEW orders AS
          SELECT "user" AS customer_id, item AS product_id, now() AS placed_at FROM {target.name}_events;
        CREATE FUNCTION shop.stall() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(300); END';
        CREATE TRIGGER stall AFTER INSERT ON {target.name} EXECUTE FUNCTION shop.stall();
        ALTER ROLE postgres SET client_connection_check_interval = 100;"""
    )
    changes = {
        "input.path": postgres.url(),
        "output.path": output,
        "output.table": target.output["table"],
        "model.name": "popular",
        "spark.jars.packages": "",
        "spark.jars": jars("servers", "postgresql*")[0],
        "spark.log.level": "INFO",
    }
    command = [sys.executable, "-m", "spark_rec", "recommend", CONF / "postgresql.toml"]
    command += [f"--set={key}={value}" for key, value in changes.items()]
    environment = os.environ | {"PGPASSWORD": postgres.password, "XDG_CACHE_HOME": str(tmp_path)}
    stalled = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
    with running(command, tmp_path / "log", env=environment, start_new_session=True) as process:
        wait_for(lambda: process.poll() is not None or postgres.sql(stalled), "the swap", 600)
        assert process.poll() is None, (tmp_path / "log").read_text()[-2000:]
        assert target.read("user", "item") == LISTS
        os.killpg(process.pid, signal.SIGKILL)
    postgres.sql(f"DROP TRIGGER stall ON {target.name}")
    assert target.read("user", "item") == LISTS
    assert len(target.staging_tables()) == 1

    pipeline.recommend(spark, job(source, output, **keys, **target.keys, **{"recommend.top_n": 2}))
    assert len(target.read("user")) == 5
    assert target.staging_tables() == []
    written = [tmp_path / "log", *output.rglob("*.json"), *output.glob("_runs/_ledger/*.finished")]
    assert not [file for file in written if postgres.password in file.read_text()]
