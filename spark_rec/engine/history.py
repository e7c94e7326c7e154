"""A table of interactions, from its stored chunks to blocks of users."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from pyspark.sql.types import DataType

from spark_rec.data.feedback import Feedback
from spark_rec.engine.blocks import Block, Entries, build_blocks, by_pair
from spark_rec.engine.dataflow import Blocked, Engine, Source, each
from spark_rec.engine.sizing import Size
from spark_rec.engine.trimming import Window, with_minimums


@dataclass(frozen=True)
class History:
    """Checked rows, held by Spark, with what they mean."""

    source: Source[Any]
    feedback: Feedback
    repeats: str
    types: dict[str, DataType]
    size: Size
    summary: dict[str, Any]
    timed: bool = False
    """Whether most rows have a time."""
    window: Window = field(default_factory=Window)
    minimums: tuple[int, int] = (1, 1)
    """The fewest entries of a user, and of an item, that is trained on."""
    decode: Callable[[Any], Entries] = lambda chunk: chunk
    """Turns a stored chunk into events. Their times are float64 epoch seconds or plain positions, and rows
    that do not exist for the job are gone, with their ids."""
    signals_only: bool = True
    """Whether every event has a value other than NaN, and counts as seen."""

    @property
    def trims(self) -> bool:
        """Whether `records` may lack some of the rows."""
        return self.window.trims or self.minimums != (1, 1)

    def blocks(self, engine: Engine) -> Blocked[Block]:
        """Every row, with an entry for each pair."""
        return each(by_pair, self._build(engine, Window(), False), self.repeats)

    def records(self, engine: Engine, timed: bool = False) -> Blocked[Block]:
        """The rows to learn from, with their contexts and weights, and their times if `timed`."""
        records = self._build(engine, self.window, timed and self.timed)
        if self.window.trims:
            records = each(Block.trimmed, records)
        return records if self.minimums == (1, 1) else with_minimums(records, *self.minimums)

    def _build(self, engine: Engine, window: Window, timed: bool) -> Blocked[Block]:
        decode = self.decode

        def prepare(stored: Any) -> Entries:
            chunk = window.applied(decode(stored))
            needs_times = timed or (chunk.values is not None and repeats == "latest")
            return replace(chunk, times=chunk.times if needs_times else None, types=None, baskets=None)

        repeats = self.repeats
        return build_blocks(engine, self.source, repeats, prepare, timed)
