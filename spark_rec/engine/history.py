"""A table of interactions, from its one scan to blocks of users."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import pyarrow as pa
from pyspark.sql.types import DataType

from spark_rec.data.failures import reading
from spark_rec.data.feedback import Feedback
from spark_rec.data.meaning import settle_feedback
from spark_rec.data.profile import Profile, screen
from spark_rec.data.ratings import prepare_ratings
from spark_rec.data.settings import InputSettings
from spark_rec.data.table import Table
from spark_rec.engine.blocks import Block, Entries, build_blocks, by_pair
from spark_rec.engine.dataflow import Blocked, Engine, Source, each
from spark_rec.engine.runner import Runner
from spark_rec.engine.sizing import Size, Sketch
from spark_rec.engine.trimming import Calendar, Window, with_minimums


@dataclass(frozen=True)
class History:
    """Checked rows, held by Spark, with what they mean."""

    source: Source[Entries]
    feedback: Feedback
    repeats: str
    types: dict[str, DataType]
    size: Size
    summary: dict[str, Any]
    timed: bool = False
    """Whether `records` have times."""
    window: Window = field(default_factory=Window)
    minimums: tuple[int, int] = (1, 1)
    """The fewest entries of a user, and of an item, that is trained on."""

    @property
    def trims(self) -> bool:
        """Whether `records` may lack some of the rows."""
        return self.window.trims or self.minimums != (1, 1)

    def blocks(self, engine: Engine) -> Blocked[Block]:
        """Every row, with an entry for each pair."""
        return each(by_pair, self._build(engine, Window(), False), self.repeats)

    def records(self, engine: Engine) -> Blocked[Block]:
        """The rows to learn from, with their contexts and weights, and their times if `timed`."""
        records = self._build(engine, self.window, self.timed)
        if self.window.trims:
            records = each(Block.trimmed, records)
        return records if self.minimums == (1, 1) else with_minimums(records, *self.minimums)

    def _build(self, engine: Engine, window: Window, timed: bool) -> Blocked[Block]:
        valued = self.feedback.kind != "events"
        needs_times = timed or (valued and self.repeats == "latest")

        def prepare(chunk: Entries) -> Entries:
            chunk = window.applied(chunk, timed)
            return replace(
                chunk, values=chunk.values if valued else None, times=chunk.times if needs_times else None
            )

        return build_blocks(engine, self.source, self.repeats, prepare, timed)


def read_history(
    runner: Runner,
    table: Table,
    settings: InputSettings,
    feedback: Feedback | None = None,
    types: Mapping[str, DataType] | None = None,
    timed: bool = False,
) -> History:
    """Scan `table`. Rows that go with a model, or test it, are given its `feedback` and id `types`."""
    if feedback:
        settings = settings.model_copy(update={"feedback": feedback.kind, "like_at": feedback.like_at})
    clocked = timed or bool(settings.time_keys)
    ratings = prepare_ratings(table, settings, clocked).cast(types or {})
    with reading(table.key):
        source, notes = runner.read(ratings.rows, partial(_screen, clocked), True, ratings.clean)
    profile = sum((profile for profile, _, _ in notes), Profile())
    found = settle_feedback(profile, ratings, settings, feedback)
    repeats = settings.duplicates or ("latest" if found.kind == "ratings" else "sum")
    size = sum((sketch for _, sketch, _ in notes), Sketch()).size()
    calendar = sum((calendar for _, _, calendar in notes), Calendar())
    window = Window.of(settings, calendar, profile.rows, table.key, found.now)
    found = replace(found, half_life=settings.half_life, now=window.now if settings.time_keys else None)
    summary = {"columns": ratings.columns, **profile.summary(), **window.summary()}
    # Rows that go with a model are few, and every one of them counts.
    minimums = (1, 1) if feedback else (settings.min_user_rows, settings.min_item_rows)
    timed = timed and 2 * calendar.rows > profile.rows
    return History(source, found, repeats, ratings.types, size, summary, timed, window, minimums)


def _screen(clocked: bool, rows: pa.Table) -> tuple[Entries, tuple[Profile, Sketch, Calendar]]:
    good, profile = screen(rows)
    entries = Entries.of(good)
    return entries, (profile, Sketch.of(entries), Calendar.of(entries.times if clocked else None))
