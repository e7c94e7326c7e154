"""Which column holds the user, the item, the rating and the timestamp."""

import re
from collections.abc import Callable, Collection, Sequence

from pyspark.sql.types import DateType, NumericType, StringType, TimestampNTZType, TimestampType

from spark_rec.data.names import feedback_hint, fit, may_be_feedback, words
from spark_rec.data.settings import InputSettings
from spark_rec.data.table import Table
from spark_rec.errors import DataError
from spark_rec.settings import nearest

TEMPORAL = DateType | TimestampType | TimestampNTZType

_NUMBER = re.compile(r"[+-]?[\d.,]+")
_TIME = re.compile(r"\d{9,19}(\.\d*)?|\d{1,4}([-/.])\w{1,3}\2\d{1,4}.*|.*[A-Za-z]{3}.* \d{4}.*")
_SHAPE = (
    "Expected a row per user and item (user, item, rating, timestamp), not a matrix with a column per item"
)


def rating_roles(table: Table, settings: InputSettings, timed: bool = False) -> dict[str, str]:
    """The column of each role that the feedback needs. `user` and `item` are always there.

    With `timed`, the timestamp is looked for even where no repeat needs it.
    """
    context = (_required_column(table, name, "input.context names") for name in settings.context)
    roles = {f"context {at}": name for at, name in enumerate(context, 1)}
    for role, name in settings.columns.model_dump(exclude_none=True).items():
        found = _required_column(table, name, f"input.columns.{role} is")
        if found in roles.values():
            raise DataError(f"input.columns gives two roles to the column {found!r}. Name one for each role.")
        roles[role] = found
    feedback = settings.declared_feedback
    if table.header:
        _by_name(table, roles, feedback, timed)
    else:
        _by_position(table, roles)
    if feedback == "events":
        roles.pop("rating", None)
    elif feedback and "rating" not in roles:
        raise DataError(
            f"The feedback is {feedback}, but no column of {table.key} holds them: {listing(table)}. "
            "Name it with input.columns.rating, or set input.feedback=events."
        )
    return roles


def _required_column(table: Table, name: str, setting: str) -> str:
    if (found := declared_column(table, name)) is None:
        advice = nearest(name, table.types) if table.header else "With no header, give a position from 1."
        raise DataError(f"{setting} {name!r}, but {table.key} has no such column. {advice}")
    return found


def declared_column(table: Table, name: str) -> str | None:
    """The column that a setting names, forgiving letter case and outer spaces."""
    names = list(table.types)
    if not table.header and name.isdigit():
        return names[int(name) - 1] if 0 < int(name) <= len(names) else None
    if name in names:
        return name
    return next((each for each in names if each.strip().lower() == name.strip().lower()), None)


def named_column(table: Table, role: str, candidates: Collection[str]) -> str | None:
    """The candidate whose name suits the role best. A tie is for the user to settle."""
    fits = {name: fit(name, role) for name in candidates}
    best = [name for name, score in fits.items() if score == max(fits.values()) > 0]
    if len(best) > 1:
        raise DataError(
            f"Either of {' and '.join(map(repr, best))} could be the {role} column of {table.key}. "
            f"Name one with input.columns.{role}."
        )
    return best[0] if best else None


def listing(table: Table) -> str:
    names = list(table.types)
    return f"its columns are {', '.join(map(repr, names[:12]))}{', ...' if len(names) > 12 else ''}"


def _free(table: Table, roles: dict[str, str]) -> list[str]:
    return [name for name in table.types if name not in roles.values()]


def _mostly(values: Sequence[str], test: Callable[[str], object]) -> bool:
    return 2 * sum(bool(test(value)) for value in values) > len(values)


def holds_times(table: Table, name: str) -> bool:
    return isinstance(table.types[name], TEMPORAL) or _mostly(table.head.get(name, ()), _TIME.fullmatch)


def _holds_numbers(table: Table, name: str) -> bool:
    return isinstance(table.types[name], NumericType) or _mostly(table.head.get(name, ()), _NUMBER.fullmatch)


def _may_be_timestamp(table: Table, name: str) -> bool:
    """A column called `time` may as well say "weekend", so its values have a say too."""
    if name not in table.head:
        return not isinstance(table.types[name], StringType) or words(name)[-1:] != ["time"]
    score = fit(name, "timestamp")
    return score == 3 or holds_times(table, name) or (score == 2 and _holds_numbers(table, name))


def _by_name(table: Table, roles: dict[str, str], feedback: str | None, timed: bool) -> None:
    for role in ("user", "item"):
        if found := roles.get(role) or named_column(table, role, _free(table, roles)):
            roles[role] = found
        else:
            raise DataError(
                f"Cannot tell the {role} column of {table.key}: {listing(table)}. "
                f"Name it with input.columns.{role}. {_SHAPE}."
            )
    if feedback != "events":
        if found := roles.get("rating") or named_column(table, "rating", _free(table, roles)):
            roles["rating"] = found
        else:
            _unnamed_value(table, roles, feedback)
    settles = "rating" in roles and (feedback or feedback_hint(roles["rating"])) not in ("counts", "events")
    if "timestamp" not in roles and (timed or settles):
        candidates = [name for name in _free(table, roles) if _may_be_timestamp(table, name)]
        if found := named_column(table, "timestamp", candidates):
            roles["timestamp"] = found


def _unnamed_value(table: Table, roles: dict[str, str], feedback: str | None) -> None:
    """A lone column of numbers may be the feedback, so it is neither used nor ignored in silence."""
    numbers = [
        name
        for name in _free(table, roles)
        if _holds_numbers(table, name) and may_be_feedback(name)
        if not holds_times(table, name) and not fit(name, "timestamp")
    ]
    if len(numbers) != 1:
        return
    if feedback is None:
        raise DataError(
            f"Cannot tell whether the column {numbers[0]!r} of {table.key} is feedback. Set input.feedback "
            "to ratings (with input.scale) or counts to use it, or to events to ignore it."
        )
    roles["rating"] = numbers[0]


def _by_position(table: Table, roles: dict[str, str]) -> None:
    names = [name for name in table.types if table.head.get(name, True)]
    if len(names) < 2:
        raise DataError(
            f"{table.key} has one column, but needs a user and an item on each line. "
            "If it has them, set input.separator to what lies between."
        )
    if len(names) - sum(role.startswith("context") for role in roles) > 4:
        if {"user", "item"} <= roles.keys():
            return
        raise DataError(
            f"{table.key} has {len(names)} columns and no header. {_SHAPE}. If it has that shape, give "
            "positions from 1 in input.columns.user, .item and .rating, or set input.header=true."
        )
    for role in ("user", "item", "timestamp", "rating"):
        free = [name for name in names if name not in roles.values()]
        if role == "timestamp":
            free = [name for name in free if holds_times(table, name)][-1:] or [
                name for name in free[1:] if _holds_numbers(table, name)
            ]
        if free and role not in roles:
            roles[role] = free[0]
    if "item" not in roles or "user" not in roles:
        raise DataError(f"input.columns leaves no column of {table.key} for the user or the item. {_SHAPE}.")
