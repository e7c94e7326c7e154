"""Delimited text and JSON Lines. The head of one file gives the schema, so no Spark job runs."""

import codecs
import json
import logging
import operator
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from typing import Any

from pyspark.sql import Column, DataFrame, DataFrameReader
from pyspark.sql import functions as F
from pyspark.sql.types import (
    ArrayType,
    BooleanType,
    DataType,
    DoubleType,
    LongType,
    StringType,
    StructField,
    StructType,
)

from spark_rec.data.clean_text import CleanText
from spark_rec.data.dialect import PADDING, Dialect, has_quoted_line_breaks, sniff
from spark_rec.data.failures import LONGEST_FIELD, refuse, wrong_encoding
from spark_rec.data.names import fit
from spark_rec.data.settings import InputSettings
from spark_rec.data.table import CORRUPT, Table, column
from spark_rec.errors import DataError
from spark_rec.jvm.scans import mounted_files

log = logging.getLogger(__name__)

HEAD_BYTES = 128 * 1024
"""Also the longest field that the csv module reads."""

_JSON_OBJECT = re.compile(r'^\s*\[?\s*\{\s*"[^"]+"\s*:', re.MULTILINE)
_COMPARED = 12
_MAX_COLUMNS = 1000
_SMALL_FILE = 16 * 1024 * 1024
# Java knows an encoding by Python's name for it, except for these.
_JAVA_NAMES = {
    "utf-8-sig": "utf-8",
    "utf-16-le": "utf-16le",
    "utf-16-be": "utf-16be",
    "utf-32-le": "utf-32le",
    "utf-32-be": "utf-32be",
    "mac-roman": "MacRoman",
    "cp932": "ms932",
    "cp949": "ms949",
    "cp950": "ms950",
    "cp874": "ms874",
    "iso2022_jp": "iso2022jp",
}


@dataclass(frozen=True)
class TextFiles:
    """Text files at `path`, with the head and size of the first."""

    reader: DataFrameReader
    path: str
    head: bytes
    size: int
    settings: InputSettings
    key: str

    def read(self) -> Table:
        text = self._decoded_head()
        if not text.strip(' \t\r\n,;"'):
            raise DataError(f"{self.key} is empty: {self.path}. Check the step that writes it.")
        is_json = _JSON_OBJECT.search("\n".join(text.lstrip().splitlines()[:3]))
        return self._json_lines(text) if is_json else self._delimited(text)

    @property
    def _charset(self) -> str:
        name = codecs.lookup(self.settings.encoding).name
        return _JAVA_NAMES.get(name, name)

    @property
    def _wide_charset(self) -> bool:
        """Whether a line break is not the one byte at which Hadoop cuts a file into lines."""
        return "\n".encode(self.settings.encoding).removeprefix(codecs.BOM_UTF8) != b"\n"

    def _decoded_head(self) -> str:
        """The whole lines of the head."""
        encoding, whole = self.settings.encoding, len(self.head) < HEAD_BYTES
        try:
            text = codecs.getincrementaldecoder(encoding)().decode(self.head, final=whole)
        except UnicodeError as error:
            line = self.head.count(b"\n", 0, getattr(error, "start", 0)) + 1
            raise DataError(wrong_encoding(f"Line {line} of {self.key}", encoding)) from None
        if "\0" in text:
            raise DataError(wrong_encoding(self.key, encoding))
        text = text.removeprefix("\ufeff")
        if whole:
            return text
        end = max(text.rfind("\n"), text.rfind("\r"))
        if end < 0:
            raise DataError(
                f"The first line of {self.key} is longer than {HEAD_BYTES // 1024} KB. "
                "Expected a line per user and item, as CSV or JSON Lines."
            )
        return text[: end + 1]

    def _load(self, source: str, types: dict[str, DataType], **options: Any) -> DataFrame:
        fields = [StructField(name, kind) for name, kind in {**types, CORRUPT: StringType()}.items()]
        if self._charset != "utf-8":
            options["encoding"] = self._charset
        reader = self.reader.options(mode="PERMISSIVE", columnNameOfCorruptRecord=CORRUPT, **options)
        return reader.load(self.path, source, StructType(fields))

    def _delimited(self, text: str) -> Table:
        dialect = sniff(text, self.settings, self.key)
        names = dialect.names
        if len(names) > _MAX_COLUMNS:
            raise DataError(
                f"{self.key} has {len(names):,} columns. Expected a row per user and item, not a column per "
                "item: unpivot a wide matrix first."
            )
        multiline = self.settings.multiline
        if multiline is None:
            # A small file loses nothing by being read in one task, in case a line break comes later.
            breaks = has_quoted_line_breaks(text, dialect.separator)
            multiline = breaks or (breaks is not None and '"' in text and self.size < _SMALL_FILE)
        # Spark takes a multiline file's first line end for all. Trimming removes the CR of a CRLF instead.
        whole_file = {"multiLine": True, "lineSep": "\n" if "\n" in text or "\r" not in text else "\r"}
        for title in dialect.titles:
            log.info("Passing over a title row of %s: %s", self.key, " ".join(title).strip())
        frame = self._load(
            "csv",
            dict.fromkeys(names, StringType()),
            sep=dialect.separator.replace("\\", "\\\\"),
            escape='"',
            ignoreLeadingWhiteSpace=True,
            ignoreTrailingWhiteSpace=True,
            # A parser that skips columns does not notice a line with too many.
            columnPruning=False,
            maxCharsPerColumn=LONGEST_FIELD,
            **(whole_file if multiline or self._wide_charset else {}),
        )
        head = {
            name: [row[at] for row in dialect.rows if any(row[at : at + 1])] for at, name in enumerate(names)
        }
        clean = None if multiline else self._clean(frame, dialect)
        frame, has_header = frame.where(self._is_data(dialect, names)), dialect.header is not None
        return Table(frame, self.key, has_header, self.settings.encoding, dialect.separator, head, clean)

    def _clean(self, frame: DataFrame, dialect: Dialect) -> CleanText | None:
        if self._charset != "utf-8" or dialect.titles or dialect.separator not in (",", ";", "\t", "|"):
            return None
        if not (files := mounted_files(frame)) or frame.columns != [*dialect.names, CORRUPT]:
            return None
        cores = frame.sparkSession.sparkContext.defaultParallelism
        return CleanText(files, dialect.separator, dialect.header, dialect.names, cores)

    def _is_data(self, dialect: Dialect, names: list[str]) -> Column:
        """False for blank rows, titles and headers, in every file and wherever files were concatenated."""
        # Each call is a round trip to the JVM, and the first columns tell such rows apart.
        cells = [F.btrim(column(name), F.lit(PADDING)) for name in names[:_COMPARED]]

        def equals(row: list[str]) -> Column:
            texts = row + [""] * len(cells)
            same = (F.ifnull(cell, F.lit("")) == text for cell, text in zip(cells, texts, strict=False))
            return reduce(operator.and_, same)

        is_data = F.coalesce(*map(column, names)).isNotNull()
        for title in dialect.titles:
            is_data &= ~equals(title)
        if not dialect.header:
            return is_data
        known = [text for text in dialect.header if text]
        named = [at for at, text in enumerate(dialect.header[:_COMPARED]) if text] or [0]
        is_header = cells[named[0]].isin(known)
        if len(named) > 1:
            # Every row takes this test, and trimming only spaces is far faster.
            is_header = F.trim(column(names[named[1]])).isin(known) & is_header
        reordered = refuse(
            f"The files of {self.key} order their columns differently: one starts with {', '.join(known)}, "
            "another with ",
            F.concat_ws(", ", *cells),
            ". Export them alike.",
        )
        return is_data & F.when(
            is_header, F.when(equals(dialect.header), False).otherwise(reordered)
        ).otherwise(True)

    def _json_lines(self, text: str) -> Table:
        values: dict[str, list[Any]] = defaultdict(list)
        for line in re.split("[\r\n]", text):
            # The scan counts the lines that are no JSON objects.
            with suppress(ValueError, AttributeError):
                for name, value in json.loads(line).items():
                    values[name] += [] if value is None else [value]
        if not values or text.lstrip().startswith("[") or self._wide_charset:
            raise DataError(
                f"{self.key} is JSON, but not JSON Lines. Write one object on each line, in UTF-8: "
                "`jq -c '.[]'` does that for an array."
            )
        types = {name: self._json_type(name, found) for name, found in values.items()}
        head = {name: [str(value) for value in found if value != ""] for name, found in values.items()}
        return Table(self._load("json", types), self.key, encoding=self.settings.encoding, head=head)

    def _json_type(self, name: str, values: list[Any]) -> DataType:
        """The type of a field. Spark reads any value as a string, so that is the type in case of doubt."""
        kinds = set(map(type, values))
        if kinds == {bool}:
            return BooleanType()
        if kinds == {list} and not any(isinstance(each, dict | list) for found in values for each in found):
            fractions = any(isinstance(each, float) for found in values for each in found)
            return ArrayType(DoubleType() if fractions else StringType())
        if not kinds or kinds - {int, float} or any(abs(value) >= 2**63 for value in values):
            return StringType()
        # Ratings and times that are whole in the head may have fractions later.
        columns = self.settings.columns
        measured = (
            name in (columns.rating, columns.timestamp) or fit(name, "rating") or fit(name, "timestamp")
        )
        return DoubleType() if float in kinds or measured else LongType()
