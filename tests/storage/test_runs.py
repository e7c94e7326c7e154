import platform
import shutil
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
import pytest

import spark_rec
from spark_rec.errors import ConfigError, DataError, GateError, SparkRecError
from spark_rec.spark.io.files import Location
from spark_rec.storage.manifest import manifest_in
from spark_rec.storage.names import names_in, resolve
from tests.storage.killing import kill_at_every_step
from tests.storage.tiny import NAMES, entries, facts, fill, publish, read, run_folders, start


def test_publishing_switches_names_and_writes_manifests(spark, store):
    publish(spark, store.uri, "old")
    with start(spark, store.uri) as run:
        fill(run, "new")
        (run.scratch / "checkpoint").write_text("")
        assert read(spark, store.uri) == ["old", "old"]
        settings = {"spark.hadoop.fs.s3a.secret.key": "hush", "path": Path("a.csv")}
        run.publish({"text": "new", "rows": np.int64(3), "loss": float("nan"), "settings": settings})
    assert read(spark, store.uri) == ["new", "new"]
    assert entries(store.disk) == ["_runs", *NAMES]
    assert entries(store.disk / "_runs" / run.id) == list(NAMES)

    manifest = manifest_in(resolve(spark, f"{store.uri}/model"))
    assert (manifest["run_id"], manifest["rows"], manifest["loss"]) == (run.id, 3, None)
    assert manifest["path"] == f"{store.uri}/_runs/{run.id}/model"
    assert manifest["settings"] == {"spark.hadoop.fs.s3a.secret.key": "***", "path": "a.csv"}
    assert manifest["versions"].pop("java")[0].isdigit()
    assert manifest["versions"] == {
        "spark_rec": spark_rec.__version__,
        "spark": spark.version,
        "python": platform.python_version(),
    }


def test_a_moved_output_folder_and_a_copied_table_resolve(spark, store):
    publish(spark, f"{store.uri}/out", "old")
    moved = (store.disk / "out").rename(store.disk / "moved")
    assert read(spark, moved) == ["old", "old"]
    copy = shutil.copytree(resolve(spark, f"{moved}/model").local_path, store.disk / "copy")
    assert resolve(spark, str(copy)).local_path == copy
    with pytest.raises(DataError, match="no table or model at"):
        resolve(spark, f"{store.uri}/out/model")
    with pytest.raises(DataError, match=r"has no _manifest\.json"):
        manifest_in(resolve(spark, str(moved)))


def test_a_run_that_fails_leaves_nothing(spark, store):
    first = publish(spark, store.uri, "old")
    with pytest.raises(GateError, match="did not write model"), start(spark, store.uri) as run:
        (run.location("lists") / "part.parquet").write_text("")
        (run.scratch / "checkpoint").write_text("")
        run.publish({})
    assert read(spark, store.uri) == ["old", "old"]
    assert run_folders(store) == {first}
    assert not list(store.disk.rglob(f"*{run.id}*"))


@pytest.mark.parametrize("earlier", [True, False])
def test_a_full_disk_just_before_the_switch_changes_nothing(spark, store, monkeypatch, earlier):
    kept = {publish(spark, store.uri, "old")} if earlier else set()
    replace = Path.replace

    def full_disk(*_):
        raise OSError("No space left on device")

    def replace_but_not_with_after(link, target):
        return (full_disk if link.readlink().name == "after" else replace)(link, target)

    monkeypatch.setattr(Location, "rename", full_disk)
    monkeypatch.setattr(Path, "replace", replace_but_not_with_after)
    with pytest.raises(SparkRecError, match="A disk is full"):
        publish(spark, store.uri, "new")
    assert run_folders(store) == kept
    if earlier:
        assert read(spark, store.uri) == ["old", "old"]
    else:
        assert entries(store.disk) == ["_runs"]


@pytest.mark.parametrize("store", ["file", pytest.param("viewfs", marks=pytest.mark.slow)], indirect=True)
def test_a_kill_at_any_step_leaves_the_tables_of_one_run_and_a_retry_succeeds(spark, store, monkeypatch):
    kill_at_every_step(spark, store.uri, monkeypatch)


def test_a_renamed_name_keeps_its_run(spark, tmp_path):
    publish(spark, tmp_path, "january", keep=1)
    (tmp_path / "model").rename(tmp_path / "model-january")
    publish(spark, tmp_path, "february", keep=1)
    assert read(spark, tmp_path, ["model-january", *NAMES]) == ["january", "february", "february"]
    publish(spark, tmp_path, "march", keep=1)
    assert all(path.exists() for path in tmp_path.rglob("*")), "no link is broken"


def test_pruning_spares_recent_published_live_and_foreign_runs(spark, store):
    trained = publish(spark, store.uri, "model", ["model"])
    foreign = store.disk / "_runs" / "20200101T000000Z-00000000"
    foreign.mkdir()
    with start(spark, store.uri, ["lists"]) as live:
        fill(live, "live")
        later = [publish(spark, store.uri, "lists", ["lists"]) for _ in range(4)]
        assert run_folders(store) == {trained, foreign.name, live.id, *later[1:]}
        live.publish({"text": "live"})
    assert read(spark, store.uri) == ["live", "model"]
    assert run_folders(store) == {trained, foreign.name, live.id, *later[2:]}


def test_pruning_leaves_what_others_have_put_into_a_run(spark, store):
    old = store.disk / "_runs" / publish(spark, store.uri, "old")
    mine = [old / "lists" / "_notes.txt", old / "model" / "users" / "export" / "part.parquet", old / "a.csv"]
    for file in mine:
        file.parent.mkdir(exist_ok=True)
        file.write_text("mine")
    for text in ("new", "newer"):
        last = publish(spark, store.uri, text, keep=1)
        assert {path for path in old.rglob("*") if path.is_file()} == set(mine)
    assert run_folders(store) == {old.name, last}
    assert not list(store.disk.glob(f"_runs/_ledger/{old.name}*"))


def test_a_second_job_waits_while_the_first_switches(spark, store, monkeypatch):
    kind = type(names_in(Location(spark, store.uri)))
    commit, rivals = kind.commit, []

    with start(spark, store.uri) as first, start(spark, store.uri) as second, ThreadPoolExecutor() as pool:

        def give_way(names, change):
            if not rivals:
                rivals.append(pool.submit(second.publish, facts("second")))
                assert not wait(rivals, 0.5).done
            commit(names, change)

        monkeypatch.setattr(kind, "commit", give_way)
        fill(first, "first")
        fill(second, "second")
        first.publish(facts("first"))
        rivals[0].result()
    assert read(spark, store.uri) == ["second", "second"]


@pytest.mark.parametrize("file", ["model", "model/notes.txt"])
def test_a_name_that_we_did_not_write_is_refused(spark, store, file):
    mine = store.disk / file
    mine.parent.mkdir(exist_ok=True)
    mine.write_text("mine")
    with pytest.raises(ConfigError, match="not a name that spark-rec published"):
        publish(spark, store.uri, "new")
    assert entries(store.disk) == ["model"]
    assert mine.read_text() == "mine"


def test_a_foreign_link_is_refused_even_if_broken(spark, tmp_path):
    (tmp_path / "model").symlink_to("elsewhere")
    with pytest.raises(ConfigError, match="not a name that spark-rec published"):
        publish(spark, tmp_path, "new")


def test_an_unwritable_output_is_refused(spark, store):
    (store.disk / "file").write_text("")
    with pytest.raises(ConfigError, match="Cannot write to the output folder"):
        publish(spark, f"{store.uri}/file/out", "new")


@pytest.mark.parametrize("run_id", [None, "night"])
def test_a_published_table_is_refused_as_an_output(spark, tmp_path, run_id):
    publish(spark, tmp_path, "old", run_id=run_id)
    with pytest.raises(ConfigError, match="inside an earlier run"):
        publish(spark, tmp_path / "model", "new")


@pytest.fixture
def inputs(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "a.csv").write_text("")
    (tmp_path / "alias").symlink_to("data")
    return tmp_path


@pytest.mark.parametrize(
    ("source", "output", "cause"),
    [
        ("data/a.csv", "data", "holds the input"),
        ("data", "data/", "holds the input"),
        ("alias/a.csv", "data", "holds the input"),
        ("data/a.csv", "alias", "holds the input"),
        ("{data,other}/*.csv", "data", "holds the input"),
        ("data", "data/deep/out", "inside the input"),
        ("data/*", "data/out", "inside the input"),
        ("data/*/*", "data/out", "inside the input"),
    ],
)
def test_an_output_that_overlaps_an_input_is_refused(spark, inputs, source, output, cause):
    with pytest.raises(ConfigError, match=cause):
        publish(spark, f"{inputs}/{output}", "new", inputs=[f"{inputs}/{source}"])
    assert entries(inputs / "data") == ["a.csv"]


@pytest.mark.parametrize("output", ["data/out", "dat", "_runs/trial-20260101/out"])
def test_an_output_beside_the_inputs_is_accepted(spark, inputs, output):
    sources = [f"{inputs}/data/{name}" for name in ("a.csv", "*.csv", "[")]
    publish(spark, inputs / output, "new", inputs=[*sources, "table:db.ratings", "jdbc:h2:mem:ratings"])
    assert read(spark, inputs / output) == ["new", "new"]
