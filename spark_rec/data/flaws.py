"""Whether a scanned table has few enough flawed rows to be used, and what to say of them."""

import logging

from spark_rec.data.profile import Flaw, Profile
from spark_rec.data.ratings import Ratings
from spark_rec.data.settings import InputSettings
from spark_rec.errors import DataError

log = logging.getLogger(__name__)

_REMEDIES = {
    Flaw.BROKEN_LINE: "Check the quoting and input.separator; set input.multiline=true if fields span lines.",
    Flaw.BAD_VALUE: "Check input.columns.rating and input.decimal, or set input.feedback=events.",
    Flaw.OFF_SCALE: "Check input.scale.",
}
"""The flaws that make a row malformed. An empty id is ordinary: a guest's order has one."""


def check_rows(profile: Profile, key: str, settings: InputSettings) -> None:
    if not profile.rows_read:
        raise DataError(f"{key} is empty: it has no rows. Check the step that writes it.")
    malformed = {flaw: rows for flaw, rows in profile.skipped.items() if flaw in _REMEDIES}
    total = sum(malformed.values())
    if total > settings.max_malformed * profile.rows_read:
        causes = "".join(f"\n  {_describe(profile, flaw)}. {_REMEDIES[flaw]}" for flaw in malformed)
        raise DataError(
            f"{total:,} of the {profile.rows_read:,} rows of {key} are malformed:{causes}\n"
            f"Mend them, or raise input.max_malformed from {settings.max_malformed:g} to skip them."
        )
    if not profile.rows:
        causes = "".join(f"\n  {_describe(profile, flaw)}" for flaw in profile.skipped)
        raise DataError(f"{key} has no usable row:{causes}\nCheck input.columns and the step that writes it.")


def check_times(profile: Profile, ratings: Ratings, settings: InputSettings) -> None:
    found = _describe(profile, Flaw.BAD_TIME)
    if profile.flaws[Flaw.BAD_TIME] > settings.max_malformed * profile.rows_read:
        raise DataError(
            f"The dates in the column {ratings.columns['timestamp']!r} of {ratings.key} are ambiguous or "
            f"in an unknown form: {found}. Set input.date_format, such as dd/MM/yyyy or MM/dd/yyyy HH:mm."
        )
    log.warning("Kept with no time: %s", found)


def warn_of_skipped(profile: Profile) -> None:
    for flaw in profile.skipped:
        log.warning("Skipped %s", _describe(profile, flaw))


def _describe(profile: Profile, flaw: Flaw) -> str:
    rows = profile.flaws[flaw]
    samples = " | ".join(repr(sample.strip()) for sample in profile.samples[flaw])
    return f"{rows:,} row{'s' * (rows != 1)} ({flaw.value}), such as {samples}"
