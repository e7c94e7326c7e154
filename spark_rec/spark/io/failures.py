"""Input errors that surface inside Spark, reworded for the user."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException

from spark_rec.errors import DataError

JvmError = Py4JJavaError
"""What a call into the JVM raises, unless PySpark has an exception of its own for it."""

_OPEN, _CLOSE = "<bad-input>", "</bad-input>"
_UNREADABLE = re.compile(r"FAILED_READ_FILE|CANNOT_READ_FILE_FOOTER|FileFormatException")


@contextmanager
def in_task() -> Iterator[None]:
    """Carry a DataError from a task through the JVM, which keeps only an exception's text, to `reading`."""
    try:
        yield
    except DataError as error:
        raise OSError(f"{_OPEN}{error}{_CLOSE}") from None


def unreadable(file: str, cause: object) -> DataError:
    first_line = str(cause).strip().partition("\n")[0]
    return DataError(
        f"Cannot read {file}: {first_line}\n"
        "It is damaged, still being written, or unlike the other files. Replace it or move it away."
    )


def root_cause(error: Exception) -> str:
    """Return the first line of the innermost exception in a Java stack trace."""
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
        if not _UNREADABLE.search(trace) or "OutOfMemoryError" in trace:
            raise
        file = re.search(r"(?:reading file|footer for file:?) (\S+?)\.?\s", trace)
        raise unreadable(f"{file[1] if file else 'a file'} of {key}", root_cause(error)) from None
