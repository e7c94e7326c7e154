"""The JSON documents in the ledger. Their fields are part of the stored format."""

from typing import Literal, TypeVar

from pydantic import BaseModel

from spark_rec.errors import DataError
from spark_rec.spark.io.files import STORAGE_ERRORS, Location

T = TypeVar("T", bound=BaseModel)


class Record(BaseModel, frozen=True, defer_build=True):
    """A finished run."""

    folder: str
    """The name of its folder under `_runs/`."""
    run_id: str
    names: list[str]
    """What the run wrote: its table, if any, and then its model."""
    finished: float
    """The time in epoch seconds. It is later than that of every earlier run, even if clocks disagree."""
    state: Literal["published", "backfill", "rolled back"] = "published"
    as_of: str | None = None
    """The run's date. A run that has none takes over that of the tables that it displaces."""
    settings: dict[str, str] | None = None
    tables: dict[str, str] = {}
    """The `output.table` of each name that has one."""

    @property
    def main(self) -> str:
        return self.names[0] if self.names else ""


class Change(BaseModel, frozen=True, defer_build=True):
    """A publication or a rollback, which takes effect atomically."""

    moves: dict[str, str]
    """The run folder that each name will point at."""
    records: list[Record]


class Failure(BaseModel, frozen=True, defer_build=True):
    """How the last attempt at a run ended."""

    exit_code: int
    message: str


def read_json(kind: type[T], file: Location) -> T | None:
    """Parse the file, or return None if it is missing or empty. Another job may delete it at any moment."""
    try:
        text = file.read_text() if file.exists() else ""
    except STORAGE_ERRORS:
        if file.exists():
            raise
        return None
    try:
        return kind.model_validate_json(text) if text else None
    except ValueError:
        raise DataError(f"{file.shown} is damaged. Restore it, or delete it.") from None
