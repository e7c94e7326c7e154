"""Creates a folder atomically, for a model that is saved outside a run."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager

from pyspark.sql import SparkSession

from spark_rec.errors import ConfigError
from spark_rec.spark.io.files import Location
from spark_rec.storage.failures import writing_to
from spark_rec.storage.runs.durability import flush, flush_tree


@contextmanager
def replace_folder(spark: SparkSession, path: str) -> Iterator[Location]:
    """Yield a folder to fill, then rename it to `path`, which must be new or an empty folder.

    No file system swaps two plain folders atomically, and a loaded model may still be reading the old
    one, so an earlier model is never replaced.
    """
    target = Location(spark, path).real()
    _refuse_occupied(target)
    staged = target.parent / f"_saving-{secrets.token_hex(4)}"
    with writing_to(target.parent.shown, "Save to a folder that this user can write to."):
        staged.make_folder()
    try:
        yield staged
        flush_tree(staged)
        _refuse_occupied(target)
        target.delete(recursive=False)
        staged.rename(target)
        flush(target.parent)
    finally:
        staged.delete()


def _refuse_occupied(target: Location) -> None:
    if target.exists() and (not target.is_folder() or target.children()):
        raise ConfigError(f"{target.shown} already exists. Save to a new path, or delete that one first.")
