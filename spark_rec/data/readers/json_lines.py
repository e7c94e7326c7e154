"""JSON Lines as raw columns. The head of each file tells the fields and their types."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json
from pyspark.sql import SparkSession
from pyspark.sql import types as T

from spark_rec.data.names import fit, role_of, words
from spark_rec.data.readers.files import File, disagreement, for_each_file, head_rows
from spark_rec.data.readers.text import HEAD_BYTES, ParsedBlock, text_scan
from spark_rec.data.settings import InputSettings
from spark_rec.data.table import BROKEN, InputTable, TableSource
from spark_rec.errors import DataError
from spark_rec.spark.io.scan import FILE, Scan

_OBJECT = re.compile(r'^\s*\[?\s*\{\s*"[^"]+"\s*:', re.MULTILINE)
_FEW_KEYS = 30  # up to which counting each is faster than listing all
_FEW_ROWS = 20
_KEY = re.compile(rb'"([^"\\]+)":')


def is_json(text: str) -> bool:
    return _OBJECT.search("\n".join(text.lstrip().split("\n", 3)[:3])) is not None


@dataclass(frozen=True)
class JsonLayout:
    file: str
    keys: frozenset[bytes]
    """Those in the heads of the table's files, at any depth."""
    spans_lines: bool
    skipped_lines: int = 0

    def parse(self, block: bytes, schema: pa.Schema) -> ParsedBlock:
        """Arrow refuses a whole block for one bad line or one value of another type, and Python does not."""
        self._refuse_late_fields(block)
        count = block.count(b"\n") + 1
        with suppress(pa.ArrowInvalid):
            rows = pyarrow.json.read_json(
                pa.BufferReader(block),
                pyarrow.json.ReadOptions(use_threads=False, block_size=len(block) + 1),
                pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore"),
            )
            if len(rows) == count:
                return ParsedBlock(
                    rows.append_column(BROKEN, pa.repeat(False, count)), np.arange(count), count
                )
        lines, fields = block.splitlines(), list(zip(schema.names, schema.types, strict=True))
        records = {number: _record(line, fields) for number, line in enumerate(lines) if line.strip()}
        rows = pa.Table.from_pylist(list(records.values()), schema.append(pa.field(BROKEN, pa.bool_())))
        return ParsedBlock(rows, np.array(list(records), np.int64), len(lines))

    def _refuse_late_fields(self, block: bytes) -> None:
        """Writers leave out null fields, so a rating or an event type may first appear far below the head."""
        if len(self.keys) <= _FEW_KEYS and block.count(b'":') == sum(
            block.count(b'"%b":' % key) for key in self.keys
        ):
            return
        for key in sorted({*_KEY.findall(block)} - self.keys):
            if role_of(key.decode()):
                raise DataError(
                    f"The field {key.decode()!r} first appears after the first {HEAD_BYTES // 1024} KB of "
                    f"{self.file}. Write it in every row, as null where it has no value."
                )


def _record(line: bytes, fields: list[tuple[str, pa.DataType]]) -> dict[str, Any]:
    with suppress(ValueError, AttributeError, TypeError, OverflowError, RecursionError):
        found = json.loads(line)
        return {name: _converted(found.get(name), kind) for name, kind in fields} | {BROKEN: False}
    return {BROKEN: True}


def _converted(value: Any, kind: pa.DataType) -> Any:
    """Return the value as `kind`, or raise if that would change it."""
    if value is None or (value == "" and kind != pa.string()):
        return None
    if kind == pa.string():
        return value.encode().decode() if isinstance(value, str) else json.dumps(value)
    if kind == pa.float64():
        return float(value)
    if pa.types.is_list(kind):
        return [
            _converted(element, kind.value_type)
            for element in (value if isinstance(value, list) else [value])
        ]
    if kind == pa.int64() and str(int(value)) == str(value).removesuffix(".0") and abs(int(value)) < 2**63:
        return int(value)
    if kind == pa.bool_() and isinstance(value, bool):
        return value
    raise ValueError(kind)


@dataclass(frozen=True)
class _Head:
    rows: int
    shapes: frozenset[frozenset[str]]
    """The sets of fields that its objects have."""
    kinds: dict[str, set[str]]
    """The kinds of value in each field."""
    first_records: list[dict[str, Any]]
    keys: frozenset[bytes]
    ends_in_cr: bool


def json_table(
    spark: SparkSession,
    files: Sequence[File],
    head_of: Callable[[File], str],
    settings: InputSettings,
    key: str,
) -> InputTable:
    def inspect(file: File) -> _Head:
        records, kinds = _records(text := head_of(file), file, key), defaultdict(set)
        for record in records:
            for name, value in record.items():
                kinds[name].add(_kind(value))
        shapes, keys = frozenset(map(frozenset, records)), frozenset(_KEY.findall(text.encode()))
        return _Head(len(records), shapes, kinds, records[: head_rows(files)], keys, "\n" not in text)

    heads = for_each_file(inspect, files)
    types = {
        name: _type_of(name, {kind for head in heads for kind in head.kinds.get(name, ())}, settings, key)
        for name in dict.fromkeys(name for head in heads for name in head.kinds)
    }

    def scan(wanted: Sequence[str]) -> Scan:
        names = [name for name in wanted if name != FILE]
        for name in names:
            _require_field(name, files, heads, key)
        keys = frozenset().union(*(head.keys for head in heads))
        layouts = [
            JsonLayout(file.name, keys, head.ends_in_cr) for file, head in zip(files, heads, strict=True)
        ]
        return text_scan(spark, files, layouts, settings.encoding, {name: types[name] for name in names})

    records = [record for head in heads for record in head.first_records]
    shown = {name: [str(row[name]) for row in records if row.get(name) not in (None, "")] for name in types}
    source = TableSource(key, [file.name for file in files], is_text=True)
    return InputTable(
        spark, types, scan, source, head={name: found for name, found in shown.items() if found}
    )


def _records(text: str, file: File, key: str) -> list[dict[str, Any]]:
    records = []
    for line in re.split("[\r\n]", text):
        # The scan counts the lines that are no JSON objects.
        with suppress(ValueError, TypeError):
            records.append({**json.loads(line)})
    if not records or text.lstrip().startswith("["):
        raise DataError(
            f"{file.name} of {key} is JSON, but not JSON Lines. Write one object on each line: "
            "`jq -c '.[]'` does that for an array."
        )
    return records


def _kind(value: Any) -> str:
    if isinstance(value, list):
        inner = set(map(_kind, value)) - {"NoneType"}
        return "dict" if inner - {"int", "float", "str", "bool"} else "floats" if "float" in inner else "list"
    return "str" if isinstance(value, int) and abs(value) >= 2**63 else type(value).__name__


def _type_of(name: str, kinds: set[str], settings: InputSettings, key: str) -> T.DataType:
    """Any value can be read as text, so that is the type in case of doubt."""
    kinds = kinds - {"NoneType"}
    if "dict" in kinds and role_of(name) in ("user", "item"):
        return T.StructType()
    if kinds == {"bool"}:
        return T.BooleanType()
    if kinds and kinds <= {"list", "floats"}:
        return T.ArrayType(T.DoubleType() if "floats" in kinds else T.StringType())
    if not kinds or kinds - {"int", "float"}:
        return T.StringType()
    # Ratings, times and features that are whole in the head may have fractions later.
    columns = settings.columns
    is_feature = key in ("input.users", "input.items") and name not in (columns.user, columns.item)
    measured = name in (columns.rating, columns.timestamp) or fit(name, "rating") or fit(name, "timestamp")
    is_id = role_of(name) in ("user", "item") or words(name)[-1:] == ["id"]
    return T.DoubleType() if "float" in kinds or measured or (is_feature and not is_id) else T.LongType()


def _require_field(name: str, files: Sequence[File], heads: Sequence[_Head], key: str) -> None:
    """Writers leave out null fields, so a few rows may lack one, unless another field has its role there."""
    beside = {other for head in heads for shape in head.shapes if name in shape for other in shape}
    having = next(file for file, head in zip(files, heads, strict=True) if name in head.kinds)
    for file, head in zip(files, heads, strict=True):
        if role_of(name) and name not in head.kinds and head.rows >= _FEW_ROWS:
            raise disagreement(key, f"{having.name} has the field {name!r}, and {file.name} does not")
        for other in head.kinds.keys() - beside:
            if role_of(other) == role_of(name) is not None or other.lower() == name.lower():
                raise disagreement(
                    key, f"{file.name} has rows with {other!r} where {having.name} has {name!r}"
                )
