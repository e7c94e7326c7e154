"""The files of a table: which they are, what their folders' names add, and whether they agree."""

import re
from collections import ChainMap
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar, cast
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import types as T

from spark_rec.data.table import InputTable
from spark_rec.errors import DataError
from spark_rec.spark.io.failures import root_cause, unreadable
from spark_rec.spark.io.files import STORAGE_ERRORS, Location
from spark_rec.spark.io.scan import FILE, Batches, Scan
from spark_rec.spark.types import arrow_type

_THREADS = 16  # the driver mostly waits for an object store
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_SCHEME = re.compile(r"^[^/:]+:(//[^/]*)?")

Found = TypeVar("Found")


@dataclass(frozen=True)
class File:
    location: Location
    size: int
    name: str
    """The path from the folder that the user named."""

    @property
    def partitions(self) -> dict[str, str | None]:
        """The values in the names of its folders, such as `day=1`."""
        pairs = (folder.split("=", 1) for folder in self.name.split("/")[:-1] if "=" in folder[1:])
        return {unquote(key): None if value == _NULL_PARTITION else unquote(value) for key, value in pairs}


def list_files(location: Location, path: str, key: str) -> list[File]:
    """Return the non-empty files in and below a path, or else below its matches as a glob, by name."""
    if location.exists():
        root, matches = str(location if location.is_folder() else location.parent), [location]
    else:
        root, matches = re.split(r"/[^/]*[*?\[{]", str(location))[0], location.matches()
    if not matches:
        raise DataError(f"{key} does not exist: {path}. Check the path and the step that writes it.")
    with ThreadPoolExecutor(_THREADS) as pool:
        level = [entry for found in pool.map(Location.entries, matches) for entry in found]
        # A folder that the user names is read whatever its name, but a glob passes over hidden ones.
        hidden = [str(match) + "/" for match in matches if match is not location and _is_hidden(match)]
        for match in matches:
            _refuse_table_files(match, key)
        files, passed_over = [], False
        while level:
            for entry, _ in level:
                _refuse_table_files(entry, key)
            shown = [e for e in level if not _is_hidden(e[0]) and not str(e[0]).startswith(tuple(hidden))]
            passed_over |= len(shown) < len(level)
            files += [File(entry, size, str(entry)[len(root) :].lstrip("/")) for entry, size in shown if size]
            folders = [entry for entry, size in shown if size is None]
            level = [entry for found in pool.map(Location.entries, folders) for entry in found]
    if location.children("_spark_metadata"):
        # The folder of a streaming query also holds the files of its failed tasks.
        committed = set(map(unquote, location.spark.read.text(location.for_reader).inputFiles()))
        committed = {_SCHEME.sub("", uri) for uri in committed}
        files = [file for file in files if _SCHEME.sub("", str(file.location)) in committed]
    if not files:
        note = " Names that start with _ or a period are passed over." * passed_over
        raise DataError(f"{key} is empty: {path}.{note} Check the step that writes it.")
    # The matches of a glob may overlap.
    return sorted({file.name: file for file in files}.values(), key=lambda file: file.name)


def _is_hidden(entry: Location) -> bool:
    name = entry.name
    return name.startswith(".") or (name.startswith("_") and "=" not in name) or name.endswith("._COPYING_")


def refuse_table_part(file: File, key: str) -> None:
    """Refuse a Parquet file of a Delta, Iceberg or Hudi table whose own folder the path did not take in."""
    folder = file.location.parent
    marks = folder.children(".hoodie*")
    while "=" in folder.name or folder.name == "data":
        folder = folder.parent
    for entry in [
        *marks,
        *filter(Location.is_folder, (folder / n for n in ("_delta_log", "metadata", ".hoodie"))),
    ]:
        _refuse_table_files(entry, key)


def _refuse_table_files(entry: Location, key: str) -> None:
    if entry.name == "_delta_log":
        kind, remedy = "a Delta", f"Name its folder alone: {entry.parent.shown}."
    elif entry.name == "metadata" and entry.children("*.metadata.json"):
        kind, remedy = "an Iceberg", "Name it as table:catalog.db.name."
    elif entry.name.startswith(".hoodie"):
        kind, remedy = "a Hudi", "Name it as table:db.name."
    else:
        return
    raise DataError(f"{key} takes in the files of {kind} table, with its deleted rows. {remedy}")


def for_each_file(inspect: Callable[[File], Found], files: Sequence[File]) -> list[Found]:
    """Look at every file from the driver, several at a time."""

    def guarded(file: File) -> Found:
        try:
            return inspect(file)
        except (*STORAGE_ERRORS, EOFError, pa.ArrowException) as error:
            raise unreadable(file.location.shown, root_cause(error)) from None

    with ThreadPoolExecutor(_THREADS) as pool:
        return list(pool.map(guarded, files))


def head_rows(files: Sequence[File]) -> int:
    """Return how many rows of each file go into the table's head."""
    return max(20, 2000 // len(files))


def file_numbers(files: Sequence[File]) -> Callable[[str], int]:
    """Return a function, for tasks, from Spark's `_metadata.file_path` to the file's place in `files`."""
    numbers = {_SCHEME.sub("", str(file.location)): number for number, file in enumerate(files)}
    return lambda uri: numbers[_SCHEME.sub("", unquote(uri))]


def all_columns(columns: Sequence[Collection[str]]) -> list[str]:
    """Return the names that any file has, each in its first spelling. Letter case does not count."""
    names: dict[str, str] = {}
    for own in dict.fromkeys(map(tuple, columns)):
        # Within one file, names that differ only in case are two columns.
        new = [name for name in own if name.lower() not in map(str.lower, names)]
        names |= dict.fromkeys(new, "")
    return list(names)


def spelled_as(name: str, own: Collection[str]) -> str | None:
    """Return a file's own spelling of a column's name, if it has that column."""
    return (
        name
        if name in own
        else next((spelling for spelling in own if spelling.lower() == name.lower()), None)
    )


def require_columns(
    names: Sequence[str], files: Sequence[File], columns: Sequence[Collection[str]], key: str
) -> None:
    """Stop unless every file has each of the columns to read. The files may differ in others."""
    for name in names:
        found = [spelled_as(name, own) is not None for own in columns]
        if not all(found):
            lacking, having = files[found.index(False)], files[found.index(True)]
            raise disagreement(key, f"{having.name} has the column {name!r}, and {lacking.name} does not")


def disagreement(key: str, how: str) -> DataError:
    return DataError(f"The files of {key} disagree: {how}. Export them alike, or move one of them away.")


def with_partitions(table: InputTable, files: Sequence[File]) -> InputTable:
    """Add a column for each key in the folders' names. A file outside such a folder has null there."""
    by_file = [file.partitions for file in files]
    names = [name for name in all_columns(by_file) if spelled_as(name, table.types) is None]
    texts = {name: [own.get(spelled_as(name, own) or name) for own in by_file] for name in names}
    types = {name: _partition_type(values) for name, values in texts.items()}

    def scan(wanted: Sequence[str]) -> Scan:
        added = {
            name: pa.array(texts[name], pa.string()).cast(arrow_type(types[name]))
            for name in wanted
            if name in types
        }
        if not added:
            return table.scan(wanted)
        inner = table.scan([*(name for name in wanted if name not in added), FILE])
        assert inner.batches is not None
        all_types = {**inner.types, **{name: types[name] for name in added}}
        return replace(inner, types=all_types, batches=partial(_add_partitions, inner.batches, added))

    head = {name: [value for value in dict.fromkeys(texts[name]) if value] for name in names}
    return (
        replace(
            table,
            types=table.types | types,
            scan=scan,
            head=ChainMap(head, cast(dict[str, list[str]], table.head)),
            partitions=names,
        )
        if names
        else table
    )


def _partition_type(values: Sequence[str | None]) -> T.DataType:
    """Whole numbers are numbers only if that keeps every spelling: `007` is text."""
    given = [value for value in values if value is not None]
    if not all(re.fullmatch("0|-?[1-9][0-9]{0,17}", value) for value in given):
        return T.StringType()
    return T.IntegerType() if all(abs(int(value)) < 2**31 for value in given) else T.LongType()


def _add_partitions(
    batches: Batches, by_file: Mapping[str, pa.Array], rows: Iterator[pa.RecordBatch]
) -> Iterator[pa.Table]:
    for table in batches(rows):
        for name, values in by_file.items():
            table = table.append_column(name, pc.take(values, table[FILE]))
        yield table
