"""Resuming a run from the last checkpoint of a driver that was lost.

Programs are deterministic, so the new driver replays the same program from its start. Its steps stay pending,
and its requests for results are answered from the journal, until it reaches the old driver's last checkpoint.
The values that it then holds are read from that checkpoint's files. No model needs code for this.

A recorded result is used only if the trace up to it is unchanged. The trace covers the source, the libraries'
versions, the rows that were read, the layout, and every step with its function and constants.
"""

import gc
import logging
import pickle
import sys
from base64 import b64decode, b64encode
from collections import deque
from collections.abc import Callable, Collection
from functools import reduce
from typing import Any

import numba
import numpy as np
import pyarrow as pa
import scipy
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from spark_rec.engine.dataflow import Blocked, Source, T
from spark_rec.engine.ids import keys_of
from spark_rec.kernels.hashing import mix
from spark_rec.shipping import code_digest
from spark_rec.spark.execution.checkpoints import reopened
from spark_rec.spark.execution.journal import Call, Journal, traced
from spark_rec.spark.execution.plan import Node
from spark_rec.spark.execution.rounds import RoundsEngine
from spark_rec.spark.execution.stores import CELLS
from spark_rec.spark.io.files import STORAGE_ERRORS, Location
from spark_rec.spark.io.scan import POSITION, Scan

log = logging.getLogger(__name__)

_CHANGED = "the input, the settings or the software has changed"
_DAMAGED = "its checkpoint cannot be read"


class _CannotResume(BaseException):
    """This derives from BaseException so that it unwinds the program past the program's own handlers."""


class ResumingEngine(RoundsEngine):
    """A rounds engine that keeps a journal in `folder`, which is the same for every attempt at one run.

    Spark must have a checkpoint folder.
    """

    def __init__(self, spark: SparkSession, folder: Location) -> None:
        super().__init__(spark, 1, 0)
        self._folder = folder
        versions = [library.__version__ for library in (numba, np, pa, scipy)]
        self._trace = traced(code_digest(), sys.version_info[:2], spark.version, versions)
        self._journal: Journal | None = None
        self._replaying: deque[Call] = deque()
        self._unsaved: list[Call] = []

    def cores(self) -> int:
        """Return the cores that the first attempt found, so that the number of blocks stays the same."""
        file = self._folder / "cores"
        if not (file.exists() and file.read_text().isdigit()):
            file.write_text(str(super().cores()))
        return int(file.read_text())

    def read(
        self, scan: Scan, convert: Callable[[pa.Table], tuple[T, Any]], narrow: bool
    ) -> tuple[Source[T], list[Any]]:
        """Read the rows, and add the sum of their hashes to the trace, since no order changes that sum."""

        def summed(table: pa.Table) -> tuple[T, tuple[Any, int]]:
            chunk, note = convert(table)
            rows = table.select([name for name in table.column_names if name not in POSITION])
            return chunk, (
                note,
                sum(int(_hashes(batch.to_struct_array()).sum()) for batch in rows.to_batches()),
            )

        source, notes = super().read(scan, summed, narrow)
        total = sum(part for _, part in notes) % 2**64
        self._trace = traced(self._trace, str(scan.schema.types), convert, total)
        return source, [note for note, _ in notes]

    def hold(self, node: Node) -> Blocked[Any]:
        self._trace = traced(self._trace, node, node.kind, node.function, node.args)
        return super().hold(node)

    def run(self, program: Callable[..., T], *args: Any) -> T:
        start = self._slot, traced(self._trace, self.blocks, self.task_memory)
        folder = self._folder / str(self._slot)
        try:
            return self._attempt(Journal(folder), start, program, args)
        except _CannotResume as cause:
            log.warning("An earlier attempt at this run is not resumed, because %s.", str(cause))
        for value in [value for value in self._held if value.content.slot > start[0]]:
            self._held.remove(value)
        folder.delete()
        return self._attempt(Journal(folder), start, program, args)

    def _attempt(self, journal: Journal, start: tuple[int, str], program: Callable[..., T], args: Any) -> T:
        self._slot, self._trace = start
        self._journal, self._replaying, self._unsaved = journal, deque(journal.calls), []
        try:
            result = super().run(program, *args)
            if self._replaying:
                raise _CannotResume(_CHANGED)
            return result
        finally:
            self._journal = None

    def _request(self, compute: Callable[[], T], *about: Any) -> T:
        if self._journal is None:
            return super()._request(compute)
        self._trace = traced(self._trace, *about)
        if self._replaying:
            call = self._replaying.popleft()
            if call.trace != self._trace:
                raise _CannotResume(_CHANGED)
            if not self._replaying:
                self._reopen(self._journal)
        else:
            self._unsaved.append(call := Call(self._trace, b64encode(pickle.dumps(compute())).decode()))
            if not self._pending():
                self._save(self._journal)
                # Stores are released after the save, so the last whole entry names only files that exist.
                self.release_unused()
        return pickle.loads(b64decode(call.answer))

    def _save(self, journal: Journal) -> None:
        stores = {
            store.checkpoint.file: [[node.slot, store.sizes[node.slot]] for node in nodes]
            for store, nodes in self._stores.items()
            if nodes and store.checkpoint.file
        }
        journal.append(self._unsaved, stores)
        self._unsaved = []

    def _reopen(self, journal: Journal) -> None:
        gc.collect()  # A value that only a cycle holds may have been dropped before the checkpoint.
        nodes = self._pending()
        wanted = {node.slot for node in nodes}
        sizes = {slot: size for store in journal.stores.values() for slot, size in store if slot in wanted}
        if sizes.keys() != wanted:
            raise _CannotResume(_DAMAGED)
        if nodes:
            try:
                self._store(lambda: self._cells(journal, wanted), nodes, [])
            except (*STORAGE_ERRORS, PySparkException):
                raise _CannotResume(_DAMAGED) from None
            if any(node.store.sizes[node.slot] != sizes[node.slot] for node in nodes):
                raise _CannotResume(_DAMAGED)
        log.info("Resumed from the last checkpoint of an earlier attempt")

    def _cells(self, journal: Journal, wanted: Collection[int]) -> DataFrame:
        frames = [
            reopened(self.spark, file, CELLS).where(F.col("slot").isin(slots))
            for file, store in journal.stores.items()
            if (slots := [slot for slot, _ in store if slot in wanted])
        ]
        return reduce(DataFrame.union, frames).repartition(self.blocks, "key")


def _hashes(values: pa.Array) -> np.ndarray:
    """Return a hash of each value, however deeply it is nested."""
    kind, keys = values.type, mix(values.is_null().to_numpy(zero_copy_only=False).astype(np.uint64))
    if pa.types.is_map(kind):
        return _hashes(values.cast(pa.list_(pa.struct([kind.key_field, kind.item_field]))))
    if pa.types.is_struct(kind):
        return reduce(lambda total, field: mix(total ^ _hashes(field)), values.flatten(), keys)
    if pa.types.is_list(kind):
        lengths = values.value_lengths().fill_null(0).to_numpy()
        rows = np.repeat(np.arange(len(values)), lengths)
        positions = np.arange(len(rows)) - (lengths.cumsum() - lengths)[rows]
        np.add.at(keys, rows, mix(_hashes(values.flatten()) + positions.astype(np.uint64)))
        return keys
    if pa.types.is_floating(kind) or pa.types.is_temporal(kind):
        values = values.view(pa.type_for_alias(f"int{kind.bit_width}"))
    return keys ^ keys_of(values)
