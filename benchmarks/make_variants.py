"""Other forms of a synthetic table: with text ids, as CSV, and the histories of users whom it lacks."""

from collections.abc import Callable
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

_SCRAMBLE = 0x9E3779B97F4A7C15  # odd, so distinct numbers stay distinct
_NEWCOMERS, _UNUSED_ID = 1000, 1 << 30


def read_file(file: Path) -> pa.Table:
    return pyarrow.csv.read_csv(file) if file.suffix == ".csv" else pq.read_table(file)


def _write_file(rows: pa.Table, file: Path) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    if file.suffix == ".csv":
        pyarrow.csv.write_csv(rows, file, pyarrow.csv.WriteOptions(quoting_style="none"))
    else:
        pq.write_table(rows, file)


def _copy(table: Path, out: Path, change: Callable[[pa.Table], pa.Table], suffix: str) -> None:
    for part in ("train", "test"):
        for file in (table / part).iterdir():
            _write_file(change(read_file(file)), out / part / f"{file.stem}{suffix}")


def _with_text_ids(rows: pa.Table) -> pa.Table:
    """Ids such as `u3c6ef372fe94f82a`, which neither parse as numbers nor keep their order."""
    for at, role in enumerate(("user", "item")):
        coded = rows[role].combine_chunks().dictionary_encode()
        names = [f"{role[0]}{number * _SCRAMBLE % 2**64:016x}" for number in coded.dictionary.to_pylist()]
        rows = rows.set_column(at, role, pa.array(names).take(coded.indices))
    return rows


def write_text_ids(table: Path, out: Path) -> None:
    _copy(table, out, _with_text_ids, ".parquet")


def write_csv(table: Path, out: Path) -> None:
    _copy(table, out, lambda rows: rows, ".csv")


def write_newcomers(train: Path, out: Path) -> None:
    """The whole histories of a thousand users, under ids that the table does not have."""
    file = min(train.iterdir())
    rows = read_file(file)
    rows = rows.filter(pc.is_in(rows["user"], rows["user"].unique().sort()[:_NEWCOMERS]))
    users = rows["user"]
    if pa.types.is_string(users.type):
        renamed = pc.binary_join_element_wise("new", users, "-")
    else:
        renamed = pc.add(users, _UNUSED_ID).cast(users.type)
    _write_file(rows.set_column(0, "user", renamed), out / file.name)
