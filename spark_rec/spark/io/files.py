"""Paths on any file system that the session's Hadoop configuration can reach."""

import copy
import io
import os
import re
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from py4j.protocol import Py4JJavaError
from pyspark.errors import IllegalArgumentException
from pyspark.sql import SparkSession

from spark_rec.errors import ConfigError

STORAGE_ERRORS = (OSError, Py4JJavaError)
"""What a failed operation on a `Location` raises."""
COMPRESSED = (".gz", ".gzip", ".bz2", ".deflate", ".lz4", ".snappy", ".zst", ".zstd")
"""How the names end of the files that Hadoop decompresses."""


class Location:
    """A literal path or URI, never a glob. `str()` gives the fully qualified form.

    `/`, `parent` and `name` work on text and make no call to the JVM. Local files are written and read
    by Python, because Hadoop starts a `chmod` process for each one and leaves a `.crc` file beside it,
    which makes the file unreadable after an edit.
    """

    def __init__(self, spark: SparkSession, path: str | os.PathLike[str]) -> None:
        self.spark = spark
        self._jvm: Any = spark._jvm
        self._conf = spark._jsparkSession.sessionState().newHadoopConf()
        self._path_class = self._java("org.apache.hadoop.fs.Path")
        text = os.path.expanduser(path)  # noqa: PTH111 - Path would fold the slashes of a URI
        try:
            # Hadoop takes the colon in a relative name such as `08:00.csv` for the end of a scheme.
            given = self._path_class(f"./{text}" if re.match(r"[^/:]*:(?!/)", text) else text)
            self._fs = given.getFileSystem(self._conf)
            self._text: str = self._fs.makeQualified(given).toString()
        except (IllegalArgumentException, Py4JJavaError) as error:
            raise ConfigError(
                f"Cannot open the path {text!r}: {reason(error)}. "
                "Check its spelling, and that Spark has the connector for its file system."
            ) from None

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return f"Location({self._text!r})"

    def __truediv__(self, name: str) -> "Location":
        return self._at(f"{self._text.rstrip('/')}/{name}")

    @property
    def name(self) -> str:
        return self._text.rpartition("/")[2]

    @property
    def parent(self) -> "Location":
        folder = self._text.rpartition("/")[0]
        return self._at(folder if re.search(r"(?<![:/])/|:/(?!/)", folder) else f"{folder}/")

    @property
    def is_local(self) -> bool:
        return self._text.startswith("file:")

    @property
    def local_path(self) -> Path:
        """The path for Python's own file functions. Only where `is_local`."""
        if not self.is_local:
            raise ValueError(f"{self} is not on the local file system")
        return local_path(self._text)

    @property
    def shown(self) -> str:
        """The form for people and for tools other than Spark: a local path has no `file:`."""
        return str(self.local_path) if self.is_local else self._text

    @property
    def for_reader(self) -> str:
        """The text for `spark.read`, which takes every path for a glob. Writers take `str()`."""
        return re.sub(r"([\\*?\[\]{}])", r"\\\1", self._text)

    def real(self) -> "Location":
        """Return this location with local symbolic links followed."""
        return self._at(f"file:{os.path.realpath(self.local_path)}") if self.is_local else self

    def exists(self) -> bool:
        return bool(self._fs.exists(self._path))

    def is_folder(self) -> bool:
        return bool(self._fs.isDirectory(self._path))

    def modified(self) -> float:
        """Return the time of the last write, in seconds since the epoch."""
        return self._fs.getFileStatus(self._path).getModificationTime() / 1000

    def children(self, pattern: str = "*") -> list["Location"]:
        """Return this folder's entries that match the glob, in order of name. A file has none."""
        if not self.is_folder():
            return []
        if self.is_local:
            # Hadoop leaves out broken links and names that it cannot parse.
            names = [entry.name for entry in self.local_path.glob(pattern)]
        else:
            names = [status.getPath().getName() for status in self._statuses(pattern)]
        return [self / name for name in sorted(names)]

    def entries(self) -> list[tuple["Location", int | None]]:
        """Return this folder's entries, or this file alone, each with its size, or None for a folder."""
        if self.is_local and not self.local_path.is_dir():
            return [(self, self.local_path.stat().st_size)]
        if self.is_local:
            found = list(self.local_path.iterdir())
            return [(self / entry.name, None if entry.is_dir() else entry.stat().st_size) for entry in found]
        return [
            (self._at(status.getPath().toString()), None if status.isDirectory() else status.getLen())
            for status in self._fs.listStatus(self._path)
        ]

    def open(self, size: int) -> Any:
        """Open this file of `size` bytes to read parts of it."""
        return self.local_path.open("rb") if self.is_local else _RemoteFile(self._fs.open(self._path), size)

    def matches(self) -> list["Location"]:
        """Return what this path finds when it is taken for a glob."""
        return [self._at(status.getPath().toString()) for status in self._fs.globStatus(self._path) or []]

    def head(self, limit: int) -> bytes:
        """Return the first `limit` bytes, decompressed by the codec that Spark picks for this file's name."""
        if self.is_local and not self.name.endswith(COMPRESSED):
            with self.local_path.open("rb") as file:
                return file.read(limit)
        codec = self._java("org.apache.hadoop.io.compress.CompressionCodecFactory")(self._conf)
        codec = codec.getCodec(self._path)
        with closing(self._fs.open(self._path)) as stream:
            return bytes((codec.createInputStream(stream) if codec else stream).readNBytes(limit))

    def read_text(self) -> str:
        if self.is_local:
            return self.local_path.read_text(encoding="utf-8")
        with closing(self._fs.open(self._path)) as stream:
            return bytes(stream.readAllBytes()).decode()

    def write_text(self, text: str) -> None:
        """Create or overwrite this file as UTF-8, with any missing folders above it."""
        if self.is_local:
            self.parent.make_folder()
            self.local_path.write_text(text, encoding="utf-8")
        else:
            with closing(self._fs.create(self._path, True)) as stream:
                stream.write(text.encode())

    def make_folder(self) -> None:
        if self.is_local:
            self.local_path.mkdir(parents=True, exist_ok=True)
        elif not self._fs.mkdirs(self._path):
            raise OSError(f"Could not create {self}")

    def rename(self, target: "Location") -> None:
        """Move to `target`, which must not exist: Hadoop would move this into a folder of that name."""
        if target.exists():
            raise FileExistsError(f"{target.shown} already exists")
        if self.is_local:
            self.local_path.rename(target.local_path)
        elif not self._fs.rename(self._path, target._path):
            raise OSError(f"Could not rename {self} to {target}")

    def delete(self, recursive: bool = True) -> None:
        """Remove this file or folder if it exists. Links inside a folder are not followed."""
        if not self._fs.delete(self._path, recursive) and self.exists():
            raise OSError(f"Could not delete {self.shown}")

    def parquet_rows(self) -> int:
        """Return the rows of the Parquet files in this folder, from their footers."""
        if self.is_local:
            try:
                return sum(pq.read_metadata(part).num_rows for part in self.local_path.glob("*.parquet"))
            except pa.ArrowInvalid as error:
                raise OSError(error) from None
        reader = self._java("org.apache.parquet.hadoop.ParquetFileReader").open
        input_file = self._java("org.apache.parquet.hadoop.util.HadoopInputFile").fromStatus
        options = self._java("org.apache.parquet.HadoopReadOptions").builder(self._conf).build()
        rows = 0
        for status in self._statuses("*.parquet"):
            with closing(reader(input_file(status, self._conf), options)) as footer:
                rows += footer.getRecordCount()
        return rows

    @cached_property
    def _path(self) -> Any:
        return self._path_class(self._text)

    def _at(self, text: str) -> "Location":
        other = copy.copy(self)
        other._text = text
        vars(other).pop("_path", None)
        return other

    def _statuses(self, pattern: str) -> Any:
        return self._fs.listStatus(self._path, self._java("org.apache.hadoop.fs.GlobFilter")(pattern))

    def _java(self, class_name: str) -> Any:
        # One round trip, where dotted access takes one for each package.
        return getattr(self._jvm, class_name)


class _RemoteFile(io.RawIOBase):
    """A Hadoop stream as a Python file."""

    def __init__(self, stream: Any, size: int) -> None:
        self._stream, self._size, self._position = stream, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        self._stream.seek(self._position)
        data = bytes(self._stream.readNBytes(size if size >= 0 else self._size))
        self._position += len(data)
        return data

    def close(self) -> None:
        if not self.closed:
            self._stream.close()
        super().close()


def local_path(qualified: str) -> Path:
    return Path(re.sub(r"^file:(//[^/]*)?", "", qualified))


def encrypts_parquet(spark: SparkSession) -> bool:
    """Return whether the session has keys for Parquet, which only Spark's own reader and writer can use."""
    return bool(spark._jsparkSession.sessionState().newHadoopConf().get("parquet.crypto.factory.class"))


def reason(error: Exception) -> str:
    """Return the cause of a storage error in one line, with no Java stack."""
    text = error.java_exception.toString() if isinstance(error, Py4JJavaError) else str(error)
    return text.partition("\n")[0].rstrip(".")


def java_version(spark: SparkSession) -> str:
    jvm: Any = spark._jvm
    return jvm.System.getProperty("java.version")
