"""Which column holds the user, the item, the rating, the timestamp and the event type."""

import re
import shlex
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from pyspark.sql import types as T

from spark_rec.data.names import (
    EVENT_WEIGHTS,
    feedback_hint,
    fit,
    is_attribute,
    may_be_feedback,
    plain_type,
    role_of,
    words,
)
from spark_rec.data.readers.dialect import ONE_PAIR_PER_ROW
from spark_rec.data.settings import InputSettings
from spark_rec.data.table import InputTable
from spark_rec.errors import DataError
from spark_rec.settings import nearest

TEMPORAL = T.DateType | T.TimestampType | T.TimestampNTZType

_NUMBER = re.compile(r"[+-]?[\d.,]+")
_DATE = re.compile(
    r"\d{1,4}([-/.])\w{1,3}\1\d{1,4}([ T,]|$)|(\w+,? )?(\d\d? \w{3,9}|\w{3,9} \d\d?),? \d{4}\b"
)
_DIGIT_TIME = re.compile(r"\d{9,19}(\.\d*)?|(19|20)\d\d[01]\d[0-3]\d")
_LIST = re.compile(r"\[.*,.*\]|\w*\d+([ ,;|] ?\w*\d+){2,}")
# The ids of Amazon's products and reviewers, of IMDb's titles, and addresses.
_LOOKS = {"user": re.compile(r"A[0-9A-Z]{9,20}|.+@.+"), "item": re.compile(r"B0[0-9A-Z]{8}|tt\d+")}
_SHAPE = (
    "Expected a row per user and item (user, item, rating, timestamp), not a matrix with a column per item."
)


@dataclass(frozen=True)
class Roles:
    columns: dict[str, str]
    """The column of each role. `user` and `item` are always there."""
    time_is_guessed: bool = False
    """Whether only a word in its name suggests the timestamp, as in `time_spent`, so its values must too."""


def find_roles(
    table: InputTable, settings: InputSettings, timed: bool = False, optional: Collection[str] = ()
) -> Roles:
    """Give the columns their roles, or stop once and name every key that is needed.

    Doubt about the timestamp stops the job only if it is `timed`, or if the latest of two ratings wins. The
    table may lack the columns that the settings name for the `optional` roles.
    """
    context = (_required_column(table, name, "input.context names") for name in settings.context)
    finder = _Finder(table, settings, {f"context {at}": name for at, name in enumerate(context, 1)})
    for role, name in settings.columns.model_dump(exclude_none=True).items():
        spare = role in optional and name and not declared_column(table, name)
        if name and not spare:
            found = _required_column(table, name, f"input.columns.{role} is")
            if found in finder.roles.values():
                raise DataError(
                    f"input.columns gives two roles to the column {found!r}. Name one for each role."
                )
            finder.roles[role] = found
    finder.by_name(timed) if table.header else finder.by_position()
    roles, feedback = finder.roles, settings.declared_feedback
    if (
        "item" in roles
        and not settings.columns.item
        and _mostly(table.head.get(roles["item"], ()), _LIST.fullmatch)
    ):
        raise DataError(f"The column {roles['item']!r} of {table.key} holds several ids. {ONE_PAIR_PER_ROW}")
    if feedback == "events":
        roles.pop("rating", None)
    elif (feedback or settings.unrated) and "rating" not in roles:
        finder.doubts.append(
            f"The job asks for {feedback or 'input.unrated'}, but no column holds values. Name it with "
            "input.columns.rating, or set input.feedback=events."
        )
    if finder.doubts:
        raise finder.refusal()
    guessed = "timestamp" in roles and not settings.columns.timestamp and table.header
    return Roles(roles, guessed and fit(roles["timestamp"], "timestamp") < 2)


def _required_column(table: InputTable, name: str, setting: str) -> str:
    if (found := declared_column(table, name)) is None:
        advice = nearest(name, table.types) if table.header else "With no header, give a position from 1."
        raise DataError(f"{setting} {name!r}, but {table.key} has no such column. {advice}")
    return found


def declared_column(table: InputTable, name: str) -> str | None:
    """Return the column that a setting names, forgiving letter case and outer spaces."""
    names = list(table.types)
    if not table.header and name.isdigit():
        return names[int(name) - 1] if 0 < int(name) <= len(names) else None
    if name in names:
        return name
    return next((own for own in names if own.strip().lower() == name.strip().lower()), None)


def named_column(table: InputTable, role: str, candidates: Collection[str]) -> str | None:
    """Return the candidate whose name suits the role best. A tie is for the user to settle."""
    if len(best := _best_named(role, candidates)) > 1:
        raise DataError(f"The columns of {table.key} are unclear. {_tie(role, best)}")
    return best[0] if best else None


def _best_named(role: str, candidates: Collection[str]) -> list[str]:
    fits = {name: fit(name, role) for name in candidates}
    return [name for name, score in fits.items() if score == max(fits.values()) > 0]


def _tie(role: str, names: list[str]) -> str:
    either = " or ".join(map(repr, names))
    return f"The {role} column could be {either}. Name one with input.columns.{role}."


def listing(table: InputTable) -> str:
    names = list(table.types)
    return f"its columns are {', '.join(map(repr, names[:12]))}{', ...' if len(names) > 12 else ''}"


def unclear_value(name: str) -> str:
    return (
        f"Cannot tell whether the column {name!r} is feedback. Set input.feedback to ratings (with "
        "input.scale) or counts to use it, or to events to ignore it."
    )


def _mostly(values: Sequence[str], test: Callable[[str], object]) -> bool:
    return 2 * sum(bool(test(value)) for value in values) > len(values)


def holds_dates(table: InputTable, name: str) -> bool:
    return isinstance(table.types[name], TEMPORAL) or _mostly(table.head.get(name, ()), _DATE.match)


def holds_times(table: InputTable, name: str) -> bool:
    return holds_dates(table, name) or _mostly(table.head.get(name, ()), _DIGIT_TIME.fullmatch)


def _holds_numbers(table: InputTable, name: str) -> bool:
    is_typed = isinstance(table.types[name], T.NumericType)
    return is_typed or _mostly(table.head.get(name, ()), _NUMBER.fullmatch)


class _Finder:
    """Fills in `roles`. Where it has to guess, it notes the doubt and the key that would settle it."""

    def __init__(self, table: InputTable, settings: InputSettings, roles: dict[str, str]) -> None:
        self.table, self.settings, self.roles = table, settings, roles
        self.doubts: list[str] = []
        self.guesses: dict[str, str] = {}

    def refusal(self) -> DataError:
        if "rating" in self.guesses and not self.settings.declared_feedback:
            head = self.table.head.get(self.roles["rating"], ())
            is_large = any(len(value.partition(".")[0]) > 2 for value in head)
            hint = feedback_hint(self.roles["rating"]) or ("counts" if is_large or not head else "ratings")
            feedback = [f"input.feedback={hint}"]
        else:
            feedback = []
        keys = [f"input.columns.{role}={name}" for role, name in self.guesses.items()] + feedback
        line = " ".join(f"--set {shlex.quote(key)}" for key in keys)
        shown = listing(self.table) if self.table.header else "it has no header, so its columns count from 1"
        advice = f"\nIf this is right, add it to the command:\n  {line}" if line else ""
        causes = "".join(f"\n  {doubt}" for doubt in self.doubts)
        return DataError(f"The columns of {self.table.key} are unclear: {shown}.{causes}{advice}")

    def _free(self) -> list[str]:
        taken = self.roles.values()
        table = self.table
        names = table.types if table.header else [n for n in table.own_columns if table.head.get(n, True)]
        return [name for name in names if name not in taken]

    def _is_open(self, role: str) -> bool:
        return role not in self.roles and getattr(self.settings.columns, role) != ""

    def _guess(self, role: str, name: str | None, doubt: str | None = None) -> None:
        self.doubts += [doubt] if doubt else []
        if name:
            self.roles[role] = name
            self.guesses[role] = name if self.table.header else str(list(self.table.types).index(name) + 1)

    def _take_best(self, role: str, candidates: Collection[str]) -> None:
        best = _best_named(role, candidates) if self._is_open(role) else []
        if len(best) > 1:
            self._guess(role, best[0], _tie(role, best))
        elif best:
            self.roles[role] = best[0]

    def by_name(self, timed: bool) -> None:
        table, feedback = self.table, self.settings.declared_feedback
        for role in ("user", "item", *["rating"] * (feedback != "events")):
            self._take_best(role, self._free())
        self._take_best(
            "event", [n for n in self._free() if isinstance(table.types[n], T.StringType | T.IntegralType)]
        )
        if missing := [role for role in ("user", "item") if role not in self.roles]:
            keys = " or ".join(f"input.columns.{role}" for role in missing)
            self.doubts.append(f"No name tells which is {keys}. {_SHAPE}")
            # One word of a longer name, such as `user_id:token`, is enough for a guess.
            for role in filter(self._is_open, (*missing, *["rating"] * (feedback != "events"), "timestamp")):
                self._guess(
                    role, next((n for n in self._free() if any(fit(w, role) for w in words(n))), None)
                )
            for role in filter(self._is_open, missing):
                self._guess(
                    role, next((n for n in self._free() if not (role_of(n) or is_attribute(n))), None)
                )
        if self._is_open("event") and (name := next(filter(self._holds_event_types, self._free()), None)):
            self._guess(
                "event",
                name,
                f'The column {name!r} seems to hold event types. If not, set input.columns.event="".',
            )
        if self._is_open("rating") and feedback != "events":
            self._unnamed_value()
        if self._is_open("timestamp"):
            settles = "rating" in self.roles and (feedback or feedback_hint(self.roles["rating"])) not in (
                "counts",
                "events",
            )
            self._timestamp(timed or settles or self.settings.duplicates == "latest")

    def _holds_event_types(self, name: str) -> bool:
        head = list(map(plain_type, self.table.head.get(name, ())))
        return len(EVENT_WEIGHTS.keys() & set(head)) > 1 and _mostly(head, EVENT_WEIGHTS.__contains__)

    def _unnamed_value(self) -> None:
        """A lone column of numbers may be the feedback, so it is neither used nor ignored in silence."""
        table, feedback = self.table, self.settings.declared_feedback
        numbers = [
            n
            for n in self._free()
            if n not in table.partitions
            and _holds_numbers(table, n)
            and may_be_feedback(n)
            and not holds_times(table, n)
        ]
        # With no head to look at, the scan tells whether a column such as `play_time` holds times.
        least = {name: 1 if not feedback and name not in table.head else 2 for name in numbers}
        if len(numbers := [name for name in numbers if fit(name, "timestamp") < least[name]]) == 1:
            if feedback:
                self.roles["rating"] = numbers[0]
            else:
                self._guess("rating", numbers[0], unclear_value(numbers[0]))

    def _timestamp(self, needed: bool) -> None:
        """A name that only mentions time, such as `upload_date`, must be the only column of times."""
        table, free = self.table, self._free()
        named = [name for name in free if self._may_be_timestamp(name)]
        # In a DataFrame, a column of text called `time` may as well say "weekend".
        named = [
            n for n in named if n in table.head or table.types[n] != T.StringType() or words(n) != ["time"]
        ] or named
        # A folder's date is often only the day on which its files were written.
        best = _best_named("timestamp", [name for name in named if name not in table.partitions] or named)
        if len(best) == 1 and (fit(best[0], "timestamp") < 2 or best[0] in table.partitions):
            best += [
                n
                for n in free
                if n not in (*best, *table.partitions) and holds_times(table, n) and may_be_feedback(n)
            ]
        if len(best) == 1:
            self.roles["timestamp"] = best[0]
        elif best and needed:
            self._guess("timestamp", best[-1], _tie("timestamp", best))

    def _may_be_timestamp(self, name: str) -> bool:
        table, score = self.table, fit(name, "timestamp")
        if name not in table.head:
            return score > 0 and isinstance(table.types[name], T.StringType | T.NumericType | TEMPORAL)
        return (
            score == 3
            or (score > 0 and holds_times(table, name))
            or (score == 2 and _holds_numbers(table, name))
        )

    def by_position(self) -> None:
        table, declared = self.table, set(self.roles)
        count = len(self._free()) + sum(not role.startswith("context") for role in declared)
        if count < 2:
            raise DataError(
                f"{table.key} has one column, but needs a user and an item on each line. "
                "If it has them, set input.separator to what lies between."
            )
        too_many = count - len(declared & {"event", "basket"}) > 4
        if too_many and {"user", "item"} <= declared:
            return
        for role in filter(self._is_open, ("user", "item")):
            if not self._free():
                raise DataError(f"input.columns leaves no column of {table.key} for the {role}. {_SHAPE}")
            self.roles[role] = self._free()[0]
        words_left = [
            n
            for n in self._free()
            if n in table.head and not (_holds_numbers(table, n) or holds_times(table, n))
        ]
        numbers = [name for name in self._free() if name not in words_left]
        times = [name for name in numbers if holds_times(table, name)][-1:]
        if self._is_open("timestamp") and (times := times or numbers[self._is_open("rating") :][:1]):
            self.roles["timestamp"] = times[0]
        wants_value = self._is_open("rating") and self.settings.feedback != "events"
        if wants_value and (numbers := [name for name in numbers if name in self._free()]):
            self.roles["rating"] = numbers[0]
        if too_many:
            self.doubts.append(
                f"It has {count} columns. {_SHAPE} If its first row names them, set input.header=true."
            )
        elif words_left and wants_value:
            self.doubts.append(f"Column {words_left[0]} holds text, where a rating or a count is expected.")
            if "rating" not in self.roles:
                self.doubts[-1] += (
                    " If it holds event types, set input.columns.event, and otherwise input.feedback=events."
                )
        if (
            not declared & {"user", "item"}
            and self._looks_like("user", "item")
            and self._looks_like("item", "user")
        ):
            self.doubts.append("The first column seems to hold the items, and the second the users.")
            self.roles["user"], self.roles["item"] = self.roles["item"], self.roles["user"]
        for role in self.roles.keys() - declared if self.doubts else ():
            self._guess(role, self.roles[role])
        self.guesses = {role: self.guesses[role] for role in self.roles if role in self.guesses}

    def _looks_like(self, role: str, other: str) -> bool:
        """Return whether the ids in the column of `role` are spelled like those of `other`, as `sku17` is."""
        head = self.table.head.get(self.roles[role], ())
        return _mostly(head, lambda value: fit(value, other) or _LOOKS[other].fullmatch(value))
