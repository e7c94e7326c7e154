"""Runs that publish one row of text, on any file system, with no Spark job."""

import json
import tempfile

import pyarrow as pa
import pyarrow.parquet as pq

from spark_rec.storage.manifest import manifest_in
from spark_rec.storage.names import resolve
from spark_rec.storage.runs.run import Run
from spark_rec.storage.settings import OutputSettings

NAMES = ("lists", "model")


def start(spark, output, names=NAMES, inputs=(), settings=None, **options):
    return Run(spark, OutputSettings(path=str(output), **options), inputs, names, settings)


def fill(run, text):
    for name in run.names:
        folder = run.location(name)
        if name == "model":
            (folder / "model.json").write_text(json.dumps({"tables": {"users": {"rows": 1}}}))
        _write_row((folder / "users" if name == "model" else folder) / "part.parquet", text)
        (folder / "_text").write_text(text)


def facts(text):
    return {"text": text, **{name: {"rows": 1} for name in ("lists", "others")}}


def publish(spark, output, text, names=NAMES, inputs=(), settings=None, **options):
    """Returns the name of the run's folder."""
    with start(spark, output, names, inputs, settings, **options) as run:
        if not run.record:
            fill(run, text)
            run.publish(facts(text))
    return run.record.folder


def read(spark, output, names=NAMES):
    return [text_in(resolve(spark, f"{output}/{name}")) for name in names]


def text_in(folder):
    """The manifest, written last, shows that the folder is whole."""
    text = (folder / "_text").read_text()
    assert manifest_in(folder)["text"] == text
    return text


def entries(folder):
    return sorted(path.name for path in folder.iterdir())


def run_folders(store):
    return set(entries(store.disk / "_runs")) - {"_ledger"}


def _write_row(file, text):
    table = pa.table({"text": [text]})
    file.parent.make_folder()
    if file.is_local:
        pq.write_table(table, file.local_path)
        return
    with tempfile.NamedTemporaryFile() as local:
        pq.write_table(table, local.name)
        stream = file._fs.create(file._path, True)
        stream.write(local.read())
        stream.close()
