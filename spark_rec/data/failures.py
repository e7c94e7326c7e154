"""Input errors that surface inside Spark, reworded for the user."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import Column
from pyspark.sql import functions as F

from spark_rec.errors import ConfigError, DataError

LONGEST_FIELD = 1 << 20
"""In characters. Past it, a quote that never closes is likelier than a real value."""

_OPEN, _CLOSE = "<bad-input>", "</bad-input>"
_DAMAGED = "It is damaged, still being written, or unlike the other files. Replace it or move it away."
_BAD_PATTERN = re.compile(
    r"INVALID_DATETIME_PATTERN|DATETIME_PATTERN_RECOGNITION|DATETIME_WEEK_BASED_PATTERN"
)
_UNREADABLE = re.compile(
    r"FAILED_READ_FILE|CANNOT_READ_FILE_FOOTER|MALFORMED_CSV_RECORD|TextParsingException|FileFormatException"
)


def refuse(*parts: str | Column) -> Column:
    """An expression that stops the scan. `reading` raises its parts as the message of a DataError."""
    texts = (
        F.lit(part) if isinstance(part, str) else part.cast("string") for part in (_OPEN, *parts, _CLOSE)
    )
    return F.raise_error(F.concat_ws("", *texts))


def unreadable(file: str, error: Exception) -> OSError:
    """For a task to raise, so that `reading` names the file."""
    cause = str(error).strip().partition("\n")[0]
    return OSError(f"{_OPEN}Cannot read {file}: {cause}\n{_DAMAGED}{_CLOSE}")


def wrong_encoding(where: str, encoding: str) -> str:
    return (
        f"{where} is not {encoding} text. Set input.encoding to the file's encoding, such as cp1252 or "
        "latin-1 for a Western European export, or utf-16 for Excel's Unicode text."
    )


def root_cause(error: Exception) -> str:
    """The first line of the innermost exception in a Java stack trace."""
    innermost = _trace(error).rpartition("Caused by: ")[2]
    return re.sub(r"^An error occurred while calling .*\n: ", "", innermost).strip().partition("\n")[0][:300]


def _trace(error: Exception) -> str:
    return f"{error}\n{getattr(error, '_stackTrace', None) or ''}"


@contextmanager
def reading(key: str = "input.path") -> Iterator[None]:
    """Turn the input's faults into DataError while Spark scans it. Other failures pass through."""
    try:
        yield
    except (Py4JJavaError, PySparkException) as error:
        trace = _trace(error)
        if refusal := re.search(f"{_OPEN}(.*?){_CLOSE}", trace, re.DOTALL):
            raise DataError(refusal[1]) from None
        if _BAD_PATTERN.search(trace):
            raise ConfigError(
                "input.date_format is not a Spark datetime pattern. Write it like dd/MM/yyyy HH:mm:ss."
            ) from None
        if "exceeds the maximum number of characters" in trace:
            raise DataError(
                f"A field of {key} is longer than {LONGEST_FIELD:,} characters. "
                "Look for a quote that is never closed, or leave that column out of the export."
            ) from None
        if re.search(r"INVALID_PARAMETER_VALUE.CHARSET|UnsupportedCharsetException", trace):
            raise ConfigError(f"Java does not know this input.encoding. Save {key} as UTF-8.") from None
        if not _UNREADABLE.search(trace) or "OutOfMemoryError" in trace:
            raise
        file = re.search(r"(?:reading file|footer for file:?) (\S+?)\.?\s", trace)
        name = file[1] if file else "a file"
        raise DataError(f"Cannot read {name} of {key}: {root_cause(error)}\n{_DAMAGED}") from None
