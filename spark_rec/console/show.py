"""Prints some rows of a published table."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from spark_rec.console.tables import print_table
from spark_rec.data.names import role_of
from spark_rec.errors import DataError
from spark_rec.spark.io.files import Location
from spark_rec.spark.session.builder import open_session
from spark_rec.spark.types import column
from spark_rec.storage.manifest import TABLES, manifest_in, table_of
from spark_rec.storage.names import resolve_location
from spark_rec.storage.runs.local import LocalLocation

_BECAUSE = {"items": "Because you liked {}.", "users": "Because similar users liked it: {}."}
_USERS, _ROWS = 3, 20


def show(folder: str, users: Sequence[str] = ()) -> None:
    """Print the given users' rows, or the first few, from an output folder or from one of its tables."""
    if "://" in folder:
        with open_session({}) as spark:
            _show(Location(spark, folder), users)
    else:
        _show(LocalLocation(folder), users)


def _show(folder: Location, users: Sequence[str]) -> None:
    table = resolve_location(next((folder / name for name in TABLES if (folder / name).exists()), folder))
    if not table.children("*.parquet") or not (name := table_of(manifest := manifest_in(table))):
        raise DataError(
            f"{folder.shown} holds no table of lists or predictions. Name the folder that was given to "
            "--output of a command such as recommend."
        )
    rows = _read(table, manifest, users)
    if users and not rows:
        raise DataError(f"{folder.shown} has no rows for {', '.join(users)}. Check the id's spelling.")
    title = f"{manifest[name]['rows']:,} {name} by {manifest['model']['name']}, {manifest['published_at']}"
    header = list(rows[0]) if rows else []
    if "rank" in header and name != "predictions":
        shown = list(users) or list(dict.fromkeys(str(row[header[0]]) for row in rows))[:_USERS]
        rows = sorted(
            (row for row in rows if str(row[header[0]]) in shown),
            key=lambda row: (row[header[0]], row["rank"]),
        )
    if sentence := _BECAUSE.get(manifest[name].get("because")):
        rows = [row | {"because": _as_sentence(sentence, row["because"])} for row in rows]
    print_table(header, (list(row.values()) for row in rows), title)


def _as_sentence(sentence: str, ids: Sequence[Any]) -> str:
    if not ids:
        return ""
    *others, last = map(str, ids)
    return sentence.format(f"{', '.join(others)} and {last}" if others else last)


def _read(table: Location, manifest: dict[str, Any], users: Sequence[str]) -> list[dict[str, Any]]:
    """Return the rows to show. A local table is read without Spark, so that it shows at once."""
    if table.is_local:
        files = ds.dataset(table.local_path)
        key, limit = _key(manifest, files.schema.names)
        if users:
            return files.to_table(filter=pc.field(key).cast(pa.string()).isin(users)).to_pylist()
        return files.head(limit).to_pylist()
    frame = table.spark.read.parquet(table.for_reader)
    key, limit = _key(manifest, frame.columns)
    rows = frame.where(column(key).cast("string").isin(list(users))) if users else frame.limit(limit)
    return [row.asDict() for row in rows.collect()]


def _key(manifest: dict[str, Any], columns: list[str]) -> tuple[str, int]:
    """Return the column that `--user` matches, and how many rows to read if no user is given."""
    if "predictions" in manifest:
        return next((name for name in columns if role_of(name) == "user"), columns[0]), _ROWS
    return columns[0], _USERS * manifest["settings"]["recommend"]["top_n"]
