"""Flushes local files to disk. Other file systems keep a file once it is closed."""

import os
from pathlib import Path

from spark_rec.spark.io.files import Location


def flush(location: Location) -> None:
    """Make a file, or a folder's own entries, survive a power cut."""
    if location.is_local:
        _fsync(location.local_path)


def flush_tree(location: Location) -> None:
    """Make a folder and all that it holds survive a power cut. Spark's writers do not flush."""
    if location.is_local:
        for path in (*location.local_path.rglob("*"), location.local_path):
            _fsync(path)


def write_durably(file: Location, text: str) -> None:
    file.write_text(text)
    flush(file)
    flush(file.parent)


def _fsync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
