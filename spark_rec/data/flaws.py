"""Whether a scanned table has few enough flawed rows to be used, and what to say of them."""

import logging
from collections.abc import Iterable

from spark_rec.data.profile import Profile, Reason
from spark_rec.data.settings import InputSettings
from spark_rec.data.table import TableSource
from spark_rec.errors import DataError

log = logging.getLogger(__name__)

_MALFORMED = {
    Reason.BROKEN_LINE: "Check the quoting, input.separator and input.multiline.",
    Reason.BAD_VALUE: "Check input.columns.rating and input.decimal, or set input.feedback=events.",
    Reason.OFF_SCALE: "Check input.scale.",
}
# An empty id is ordinary, up to a point: a guest's order has one.
_LOST = (*_MALFORMED, Reason.NO_USER, Reason.NO_ITEM, Reason.FOREIGN_ID, Reason.NO_TYPE)
_MOST_LOST = 0.5


def check_rows(profile: Profile, origin: TableSource, settings: InputSettings) -> None:
    """Rows that `input.where` or `input.until` leaves out do not exist, so no share counts them."""
    key, skipped = origin.key, profile.skipped
    if not profile.rows_read:
        raise DataError(f"{key} is empty: it has no rows. Check the step that writes it.")
    rows = profile.rows_read - skipped[Reason.WHERE] - skipped[Reason.UNTIL]
    if (malformed := sum(skipped[reason] for reason in _MALFORMED)) > settings.max_malformed * rows:
        raise DataError(
            f"{malformed:,} of the {rows:,} rows of {key} are malformed:"
            f"{_causes(profile, origin, _MALFORMED)}\n"
            f"Mend them, or raise input.max_malformed from {settings.max_malformed:g} to skip them."
        )
    if not profile.rows:
        raise DataError(
            f"{key} has no usable row:{_causes(profile, origin, Reason)}\n"
            "Check those settings, input.columns and the step that writes it."
        )
    if (lost := sum(skipped[reason] for reason in _LOST)) > max(_MOST_LOST, settings.max_malformed) * rows:
        raise DataError(
            f"{lost:,} of the {rows:,} rows of {key} cannot be used:{_causes(profile, origin, _LOST)}\n"
            "Check input.columns. If those rows are meant to be left out, say so with input.where, as in "
            "`user_id is not null`."
        )


def log_skipped(profile: Profile, origin: TableSource) -> None:
    for reason in filter(profile.skipped.__getitem__, Reason):
        level = logging.WARNING if reason in _LOST else logging.INFO
        log.log(level, "Skipped %s", describe(profile, origin, reason))


def _causes(profile: Profile, origin: TableSource, reasons: Iterable[Reason]) -> str:
    found = filter(profile.skipped.__getitem__, reasons)
    return "".join(
        f"\n  {describe(profile, origin, reason)}. {_MALFORMED.get(reason, '')}".rstrip() for reason in found
    )


def describe(profile: Profile, origin: TableSource, reason: Reason) -> str:
    rows = profile.bad_times if reason is Reason.BAD_TIME else profile.skipped[reason]
    places = profile.places(reason, origin)
    where = f", {'first ' * (rows > len(places))}at {'; '.join(places)}" if places else ""
    return f"{rows:,} row{'s' * (rows != 1)} ({reason.value}){where}"
