"""What identifies a run: its id, its date and its settings."""

import hashlib
import re
import secrets
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from spark_rec.settings import moment
from spark_rec.storage.redaction import redact

_DATE = re.compile(
    r"(?<!\d)\d{4}-\d\d-\d\d(?:[T ]\d\d(?::?\d\d){0,2}(?:\.\d+)?(?:Z|[+-]\d\d:\d\d)?)?(?!\d)"
    r"|(?<![^\W_])20\d{6}(?:T\d{4}(?:\d\d)?Z?)?(?![^\W_])"
)
# These change how a job runs, where it is kept or whether it passes, and not what its tables hold.
_INCIDENTAL = re.compile(
    r"(spark|gates|report)\..*|engine\.(?!blocks$).*|output\.(path|run_id|keep)|.*\.password"
)


def slug(run_id: str) -> str:
    """Return as much of the id as is safe in any path, glob or URI. Different ids may share a slug."""
    return re.sub(r"[^0-9A-Za-z_]+", "-", run_id).strip("-_")[:64] or "run"


def new_folder(run_id: str | None) -> str:
    """Return a new name under `_runs/`, so that no two attempts ever write to the same place."""
    stem = slug(run_id) if run_id else f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}"
    return f"{stem}-{secrets.token_hex(4)}"


def shared_name(run_id: str) -> str:
    """Return the name of the files that all attempts at a run share."""
    return f"{slug(run_id)}-{hashlib.sha256(run_id.encode()).hexdigest()[:16]}"


def date_in(run_id: str) -> str | None:
    """Return the first ISO date or time in an id, such as `scheduled__2026-01-01T00:00` or `n-20260101`."""
    for text in _DATE.findall(run_id):
        with suppress(ValueError):
            moment(text)
            return text
    return None


def is_before(date: str, other: str) -> bool:
    """Return whether `date` ends before `other` starts. A date with no time stands for its whole day."""
    if len(date) <= len("2027-01-02"):
        return moment(date) + 86_400 <= moment(other)
    return moment(date) < moment(other)


def fingerprint(settings: Mapping[str, Any]) -> dict[str, str]:
    """Return the settings that affect the tables, by dotted key and without secrets.

    Values are text, because `--set model.rank=8` gives text where a job file gives a number.
    """
    return {
        key: str(value).lower() if isinstance(value, bool) else str(value)
        for key, value in redact(settings).items()
        if not _INCIDENTAL.fullmatch(key)
    }
