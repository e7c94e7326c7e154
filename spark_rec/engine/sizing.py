"""Choosing the mode and the number of blocks from the size of the data."""

import math
from dataclasses import dataclass, field

import numpy as np

from spark_rec.engine.blocks import Entries
from spark_rec.engine.ids import keys_of
from spark_rec.engine.settings import EngineSettings

_SKETCH = 512  # hashes kept to estimate a distinct count, to within about 5%
_BYTES_PER_ROW = 56  # at the peak of building a block, with its values and times
_COPIES = 4  # of a factor row: serialized, unpickled, in place, and updated
_ROWS_PER_BLOCK = 10_000  # below this, another block costs more than its core gains
_ROWS_PER_TASK = 15_000_000  # above this, a cluster's other cores make up for the cost of rounds


def _no_keys() -> np.ndarray:
    return np.empty(0, np.uint64)


@dataclass(frozen=True)
class Size:
    rows: int
    users: float
    items: float

    def at_least(self, other: "Size") -> "Size":
        return Size(max(self.rows, other.rows), max(self.users, other.users), max(self.items, other.items))

    def task_bytes(self, blocks: int, rank: int) -> float:
        """Estimate a task's peak memory, for its entries, its own factors and the factors routed to it."""
        factor_rows = (self.users + self.items) / blocks + min(
            max(self.users, self.items), self.rows / blocks
        )
        return self.rows / blocks * _BYTES_PER_ROW + factor_rows * 4 * rank * _COPIES


@dataclass(frozen=True)
class Sketch:
    """A row count with k-minimum-values sketches, which estimate the numbers of distinct users and items."""

    rows: int = 0
    user_keys: np.ndarray = field(default_factory=_no_keys)
    item_keys: np.ndarray = field(default_factory=_no_keys)

    @classmethod
    def of(cls, chunk: Entries) -> "Sketch":
        return cls() + cls(len(chunk.rows), keys_of(chunk.row_ids), keys_of(chunk.column_ids))

    def __add__(self, other: "Sketch") -> "Sketch":
        users, items = _smallest(self.user_keys, other.user_keys), _smallest(self.item_keys, other.item_keys)
        return Sketch(self.rows + other.rows, users, items)

    def size(self) -> Size:
        return Size(self.rows, _distinct(self.user_keys), _distinct(self.item_keys))


def _smallest(keys: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.union1d(keys, np.sort(others)[:_SKETCH])[:_SKETCH]


def _distinct(smallest: np.ndarray) -> float:
    return len(smallest) if len(smallest) < _SKETCH else (_SKETCH - 1) * 2.0**64 / float(smallest[-1])


def list_width(top_n: int) -> int:
    """Return the rank whose factors take as much memory as a list, which doubles while it is merged."""
    return 2 * top_n


@dataclass(frozen=True)
class EngineLayout:
    mode: str
    blocks: int
    task_memory: int


def choose_layout(
    settings: EngineSettings, size: Size, rank: int, cores: int, machine_memory: int | None
) -> EngineLayout:
    """Return the mode and the number of blocks, as the settings give them or else from the data's size.

    `machine_memory` is given only in local mode, where one task may use every core and half of the memory.
    """
    budget = int(settings.task_memory_mb * 2**20)
    mode = settings.mode
    if mode == "auto":
        small = machine_memory is not None or size.rows <= _ROWS_PER_TASK
        room = budget if machine_memory is None else machine_memory / 2
        mode = "single" if small and size.task_bytes(1, rank) <= room else "rounds"
    blocks = settings.blocks
    if blocks is None:
        blocks = min(cores, math.ceil(max(size.rows, 1) / _ROWS_PER_BLOCK))
        while size.task_bytes(blocks, rank) > budget and blocks < size.rows / _ROWS_PER_BLOCK:
            blocks += cores
    return EngineLayout(mode, blocks, budget)
