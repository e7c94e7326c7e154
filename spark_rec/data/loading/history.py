"""The one scan of a table of interactions, and the facts about the whole table that are decided from it."""

import logging
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from spark_rec.data.flaws import check_rows, describe, log_skipped
from spark_rec.data.meaning import settle_feedback
from spark_rec.data.names import may_be_feedback
from spark_rec.data.parsing import values
from spark_rec.data.parsing.events import EventParser, Findings
from spark_rec.data.parsing.times import Reading, Times, choose_reading
from spark_rec.data.profile import Profile, Reason, RowKind
from spark_rec.data.readers.where import explaining_condition
from spark_rec.data.roles import Roles, find_roles, listing, unclear_value
from spark_rec.data.settings import InputSettings
from spark_rec.data.signals import (
    Signal,
    apply_signals,
    is_plain,
    signal_of,
    with_event_types,
    without_dropped,
)
from spark_rec.data.table import InputTable
from spark_rec.dataset.calendar import Calendar
from spark_rec.dataset.feedback import Feedback
from spark_rec.dataset.history import History
from spark_rec.dataset.trimming import Window
from spark_rec.engine.blocks import NO_TIME, Entries
from spark_rec.engine.ids import encode
from spark_rec.engine.sizing import Size, Sketch
from spark_rec.errors import DataError
from spark_rec.settings import duration, moment
from spark_rec.spark.execution.runner import Runner
from spark_rec.spark.io.failures import reading

log = logging.getLogger(__name__)

Chunk = tuple[Entries, Times | None]


def read_history(
    runner: Runner,
    table: InputTable,
    settings: InputSettings,
    feedback: Feedback | None = None,
    types: Mapping[str, pa.DataType] | None = None,
    timed: bool = False,
) -> History:
    """Scan `table`. Rows that go with a model, or test it, are given its `feedback` and id `types`.

    With `timed`, the events keep their times even where no setting needs them.
    """
    if feedback:
        unrated = [] if feedback.kind == "events" else settings.unrated or feedback.unrated
        settings = settings.model_copy(
            update={"feedback": feedback.kind, "like_at": feedback.like_at, "unrated": unrated}
        )
    clocked = timed or bool(settings.time_keys)
    roles = find_roles(table, settings, clocked, ("timestamp", "event", "basket") if feedback else ())
    parser = EventParser.of(table, roles, settings, types or {})
    columns = roles.columns
    may_settle = "rating" in columns and settings.duplicates in (None, "latest")
    with reading(table.key), explaining_condition(settings):
        source, notes = runner.read(
            parser.scan(table), partial(_parse, parser, clocked or may_settle), narrow=True
        )

    findings = [found for found, _ in notes]
    time_reading = choose_reading(sum((found.votes for found in findings), Counter()))
    profile = sum((found.profiles[time_reading or Reading()] for found in findings), Profile())
    if "rating" in columns:
        values.check_marks(
            values.merged_marks([found.marks for found in findings]), columns["rating"], table.key
        )
    check_rows(profile, table.origin, settings)
    found, signals = _meaning(table, columns, profile, settings, feedback)
    repeats = settings.duplicates or ("latest" if found.kind == "ratings" else "sum")
    calendar = _calendar(
        table, roles, profile, settings, time_reading, clocked or (may_settle and repeats == "latest")
    )
    until = moment(settings.until) if settings.until else np.inf
    window = _window(settings, calendar, profile, table.key, until, found.now)
    timed = timed and 2 * calendar.rows > profile.rows
    profile = without_dropped(profile, signals)
    check_rows(profile, table.origin, settings)
    size = replace(sum((sketch for _, sketch in notes), Sketch()).size(), rows=profile.rows)
    if not (table.header or feedback or settings.columns.user or settings.columns.item):
        _check_order(size, table.key)

    found = replace(found, half_life=settings.half_life, now=window.now if settings.time_keys else None)
    summary = {
        "columns": columns,
        **profile.summary(table.origin),
        **calendar.summary(),
        **window.summary(until),
    }
    log_skipped(profile, table.origin)
    _log_read(table.key, profile.rows, found, summary)
    # Rows that go with a model are few, and every one of them counts.
    minimums = (1, 1) if feedback else (settings.min_user_rows, settings.min_item_rows)
    decode = _Decoder(signals, found.kind != "events", time_reading if calendar.rows else None, until)
    id_types = {"user": parser.user.target, "item": parser.item.target}
    return History(
        source,
        found,
        repeats,
        id_types,
        size,
        summary,
        timed,
        window,
        minimums,
        decode,
        is_plain(signals.values()),
    )


def _parse(parser: EventParser, keep_times: bool, rows: pa.Table) -> tuple[Chunk, tuple[Findings, Sketch]]:
    parsed, findings = parser.parse(rows)
    (users, row_codes), (items, column_codes) = (
        encode(pa.chunked_array([ids])) for ids in (parsed.users, parsed.items)
    )
    entries = Entries(
        users,
        items,
        row_codes,
        column_codes,
        parsed.values,
        contexts=parsed.contexts,
        types=parsed.types,
        baskets=parsed.baskets,
    )
    return (entries, parsed.times if keep_times else None), (findings, Sketch.of(entries))


@dataclass(frozen=True)
class _Decoder:
    """Applies to a stored chunk what was decided for the whole table."""

    signals: dict[RowKind, Signal]
    valued: bool
    reading: Reading | None
    until: float

    def __call__(self, chunk: Chunk) -> Entries:
        entries, readings = chunk
        amounts, seen, kept = apply_signals(
            self.signals, self.valued, len(entries.rows), entries.values, entries.types
        )
        times = None
        if readings and self.reading is not None:
            times = readings[self.reading]
            times = times if (known := np.isfinite(times)).all() else np.where(known, times, NO_TIME)
            if self.until < np.inf:
                kept = (times < self.until) & (True if kept is None else kept)
        entries = replace(entries, values=amounts, times=times, seen=seen)
        return entries if kept is None or kept.all() else entries.take(np.flatnonzero(kept)).trimmed()


def _meaning(
    table: InputTable,
    columns: Mapping[str, str],
    profile: Profile,
    settings: InputSettings,
    known: Feedback | None,
) -> tuple[Feedback, dict[RowKind, Signal]]:
    feedback = settle_feedback(profile, columns.get("rating"), table.key, settings, known)
    if typed := any(kind.type for kind in profile.kinds):
        feedback = with_event_types(
            feedback, profile, settings, f"column {columns['event']!r} of {table.key}"
        )
    elif (settings.events or settings.target) and not known:
        raise DataError(
            f"input.events and input.target need event types, and {table.key} has none: {listing(table)}. "
            "Name their column with input.columns.event."
        )
    return feedback, {kind: signal_of(kind, feedback, typed) for kind in sorted(profile.kinds)}


def _calendar(
    table: InputTable,
    roles: Roles,
    profile: Profile,
    settings: InputSettings,
    chosen: Reading | None,
    needed: bool,
) -> Calendar:
    """Return how the times are spread. Unclear ones stop the job if they are `needed`, or count as none."""
    if (name := roles.columns.get("timestamp")) is None:
        return Calendar()
    if roles.time_is_guessed and profile.calendar.rows and not profile.calendar.has_dates:
        if "rating" not in roles.columns and not settings.feedback and may_be_feedback(name):
            raise DataError(f"The columns of {table.key} are unclear. {unclear_value(name)}")
        return Calendar()
    unreadable = describe(profile, table.origin, Reason.BAD_TIME)
    if chosen is None or profile.bad_times > settings.max_malformed * profile.rows_read:
        cause = (
            "may start with the day or with the month"
            if chosen is None
            else f"are in an unknown form: {unreadable}"
        )
        problem = (
            f"The dates in the column {name!r} of {table.key} {cause}. "
            "Set input.date_format, such as dd/MM/yyyy or MM/dd/yyyy HH:mm."
        )
        if needed:
            raise DataError(problem)
        log.info("%s This job does not need them.", problem)
        return Calendar()
    if profile.bad_times:
        log.warning("Kept with no time: %s", unreadable)
    return profile.calendar


def _window(
    settings: InputSettings, calendar: Calendar, profile: Profile, key: str, until: float, then: float | None
) -> Window:
    """`then` is the present of the model that the rows go with, and time does not run back from it."""
    if not settings.time_keys:
        return Window()
    rows, untimed = profile.rows + profile.skipped[Reason.UNTIL], profile.rows - calendar.rows
    if untimed > settings.max_malformed * rows or not calendar.rows:
        raise DataError(
            f"{settings.time_keys[0]} needs the time of each row, but {untimed:,} of the "
            f"{rows:,} rows of {key} have none. Name the column with input.columns.timestamp."
        )
    if not calendar.has_dates:
        raise DataError(
            f"{settings.time_keys[0]} needs dates or epoch times, but the times of {key} are other "
            "numbers, such as a spreadsheet's day counts. Export them as ISO dates."
        )
    now, span = min(until, max(calendar.latest(), then or 0)), duration(settings.since or "")
    since = now - span if span else moment(settings.since) if settings.since else -np.inf
    return Window(since, duration(settings.half_life or ""), now, span)


def _check_order(size: Size, key: str) -> None:
    """With no header, only the order says which ids are the users'. The counts are within about 5%."""
    if size.rows >= 50 and size.items > 0.9 * size.rows and size.users < size.rows / 2:
        raise DataError(
            f"{key} has no header, and nearly every id in its second column occurs once, which is unlike "
            "items. If the items come first, add:\n  --set input.columns.user=2 --set input.columns.item=1\n"
            "If the users do, add --set input.columns.user=1."
        )


def _log_read(key: str, rows: int, feedback: Feedback, summary: Mapping[str, Any]) -> None:
    kind: str = feedback.kind
    if feedback.scale:
        kind = f"ratings from {feedback.scale[0]:g} to {feedback.scale[1]:g}, with likes {feedback.likes}"
    columns = ", ".join(f"{role}: {name}" for role, name in summary["columns"].items())
    times = ", dated from {first} to {last}".format_map(summary["times"]) if "times" in summary else ""
    log.info(
        "Read %s rows%s as %s (%s)%s",
        f"{rows:,}",
        "" if key == "input.path" else f" of {key}",
        kind,
        columns,
        times,
    )
    if blank := summary.get("rows_without_value"):
        log.info("%s of those rows have no value", f"{blank:,}")
    if feedback.events and "event" in summary["columns"]:
        weights = ", ".join(f"{name} {weight:g}" for name, weight in feedback.events.items())
        log.info(
            "The weights of the events are %s, and the target is %s", weights, " or ".join(feedback.target)
        )
