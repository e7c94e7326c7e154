"""The one piece of code that parses and checks a table of interactions, whatever its format."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import types as T

from spark_rec.data.names import id_label_pattern
from spark_rec.data.parsing import values
from spark_rec.data.parsing.ids import IdColumn
from spark_rec.data.parsing.times import READINGS, Reading, TimeParser, Times
from spark_rec.data.profile import SAMPLES, Profile, Reason, tally
from spark_rec.data.readers.where import WHERE, scan_where
from spark_rec.data.roles import TEMPORAL, Roles
from spark_rec.data.settings import InputSettings
from spark_rec.data.table import InputTable, TableSource
from spark_rec.dataset.calendar import Calendar
from spark_rec.errors import DataError
from spark_rec.settings import moment
from spark_rec.spark.io.scan import Scan, positions


class ParsedEvents(NamedTuple):
    """The usable rows of one batch, before the facts about the whole table are known."""

    users: pa.Array
    items: pa.Array
    values: np.ndarray | None
    """Float32, with NaN for "seen, not rated"."""
    times: Times | None
    contexts: pa.DictionaryArray | None
    types: pa.DictionaryArray | None
    baskets: pa.DictionaryArray | None


class Findings(NamedTuple):
    """What a task tells the driver of one batch."""

    profiles: dict[Reading, Profile]
    votes: Counter[str]
    marks: values.Marks


@dataclass(frozen=True)
class EventParser:
    origin: TableSource
    roles: Roles
    user: IdColumn
    item: IdColumn
    settings: InputSettings
    times: TimeParser

    @classmethod
    def of(
        cls, table: InputTable, roles: Roles, settings: InputSettings, types: Mapping[str, pa.DataType]
    ) -> "EventParser":
        """`types` are those that the ids must have, if the rows go with a model or with another table."""
        user, item = (IdColumn.of(table, roles.columns[role], types.get(role)) for role in ("user", "item"))
        for role, name in roles.columns.items():
            kinds = {"rating": T.NumericType | T.BooleanType, "timestamp": T.NumericType | TEMPORAL}.get(
                role, T.AtomicType
            )
            if not isinstance(table.types[name], kinds | T.StringType | T.NullType):
                key = "input.context" if role.startswith("context") else f"input.columns.{role}"
                raise DataError(
                    f"The column {name!r} of {table.key} holds {table.types[name].simpleString()}, which "
                    f"does not suit {key}. Name another."
                )
        # The password stays on the driver.
        settings = settings.model_copy(update={"path": None, "password": None})
        return cls(table.origin, roles, user, item, settings, time_parser(table, settings))

    def scan(self, table: InputTable) -> Scan:
        names = list(self.roles.columns.values())
        ids = [name for role, name in self.roles.columns.items() if role in ("user", "item", "basket")]
        return scan_where(table, names, ids, self.settings) if self.settings.where else table.scan(names)

    def parse(self, rows: pa.Table) -> tuple[ParsedEvents, Findings]:
        """Return the rows that are usable under some reading of their times, and what was found."""
        columns, settings = self.roles.columns, self.settings
        required = [columns[role] for role in ("user", "item", "rating", "event") if role in columns]
        broken = self.origin.broken(rows, required)
        left_out = Counter[Reason]()
        if WHERE in rows.column_names:
            wanted = rows[WHERE].to_numpy() | broken
            left_out[Reason.WHERE] = int((~wanted).sum())
            rows, broken = rows.filter(wanted), broken[wanted]
        (users, no_user), (items, no_item) = self.user.read(rows), self.item.read(rows)
        if self.origin.separator:
            self._refuse_second_header(rows)
        flaws = {Reason.BROKEN_LINE: broken, Reason.NO_USER: no_user, Reason.NO_ITEM: no_item}
        if users.null_count or items.null_count:
            flaws[Reason.FOREIGN_ID] = users.is_null().to_numpy(False) | items.is_null().to_numpy(False)
        numbers, marks = None, values.Marks()
        if "rating" in columns:
            found, marks = values.numbers(_blanked(rows[columns["rating"]], broken), settings.decimal)
            with np.errstate(over="ignore"):
                numbers = found.astype(np.float32)
            numbers[np.isin(numbers, np.array(settings.unrated, np.float32))] = np.nan
            flaws[Reason.BAD_VALUE] = np.isinf(numbers)
            if settings.scale:
                low, high = np.array(settings.scale, np.float32)
                flaws[Reason.OFF_SCALE] = (numbers < low) | (numbers > high)
        times, votes = None, Counter[str]()
        if "timestamp" in columns:
            times, votes = self.times.parse(_blanked(rows[columns["timestamp"]], broken))
        context = [name for role, name in columns.items() if role.startswith("context")]
        labels = (
            values.categories(rows[columns[role]]) if role in columns else None
            for role in ("event", "basket")
        )
        parsed = ParsedEvents(
            users, items, numbers, times, values.contexts(rows, context) if context else None, *labels
        )

        screened: dict[int, tuple[np.ndarray, Profile]] = {}
        for own in times.values() if times else [None]:
            if id(own) not in screened:
                kept, profile = self._screen(rows, parsed, own, flaws)
                screened[id(own)] = kept, replace(profile, skipped=profile.skipped + left_out)
        profiles = {reading: screened[id(times[reading] if times else None)][1] for reading in READINGS}
        usable = np.logical_or.reduce([kept for kept, _ in screened.values()])
        return parsed if usable.all() else _taken(parsed, np.flatnonzero(usable)), Findings(
            profiles, votes, marks
        )

    def _refuse_second_header(self, rows: pa.Table) -> None:
        """Files that were concatenated may name, and order, their columns differently."""
        label = f"(?i)^(?:{id_label_pattern('user')}|{id_label_pattern('item')})$"
        for name in (self.item.name, self.user.name):
            if pc.all(pc.ascii_is_decimal(rows[name])).as_py():
                return
            rows = rows.filter(pc.match_substring_regex(rows[name], label))
        if found := positions(rows, np.ones(len(rows), bool), 1):
            raise DataError(
                f"{self.origin.key} has a second header, unlike its first, at {self.origin.place(found[0])}. "
                "Export its parts alike."
            )

    def _screen(
        self, rows: pa.Table, parsed: ParsedEvents, times: np.ndarray | None, flaws: dict[Reason, np.ndarray]
    ) -> tuple[np.ndarray, Profile]:
        """Return which rows are kept, and their profile. A row with several flaws counts under the first."""
        if times is not None and self.settings.until:
            flaws = {Reason.UNTIL: np.isfinite(times) & (times >= moment(self.settings.until))} | flaws
        kept, skipped, samples = np.ones(len(rows), bool), Counter[Reason](), {}
        for reason, marked in flaws.items():
            if marked.any() and (marked := marked & kept).any():
                skipped[reason], samples[reason] = int(marked.sum()), positions(rows, marked, SAMPLES)
                kept &= ~marked
        some = slice(None) if kept.all() else kept
        types = None if parsed.types is None else parsed.types.filter(kept)
        profile = replace(
            tally(int(kept.sum()), None if parsed.values is None else parsed.values[some], types),
            skipped=skipped,
            samples=samples,
        )
        if times is None:
            return kept, profile
        if (unreadable := np.isinf(times) & kept).any():
            samples[Reason.BAD_TIME] = positions(rows, unreadable, SAMPLES)
        return kept, replace(profile, calendar=Calendar.of(times[some]), bad_times=int(unreadable.sum()))


def time_parser(table: InputTable, settings: InputSettings) -> TimeParser:
    """Times with no zone are UTC, as in the settings, unless the session has been given a zone."""
    return TimeParser(settings.date_format, table.spark.conf.get("spark.sql.session.timeZone", None) or "UTC")


def _blanked(cells: pa.ChunkedArray, broken: np.ndarray) -> pa.ChunkedArray:
    """The cells of a broken line may belong to other columns, so they are no evidence of anything."""
    return pc.if_else(broken, None, cells) if broken.any() else cells


def _taken(parsed: ParsedEvents, rows: np.ndarray) -> ParsedEvents:
    shared = {id(own): own[rows] for own in (parsed.times or {}).values()}
    times = parsed.times and {reading: shared[id(own)] for reading, own in parsed.times.items()}
    columns: Any = parsed._replace(times=None)
    return ParsedEvents._make(None if cells is None else cells.take(rows) for cells in columns)._replace(
        times=times
    )
