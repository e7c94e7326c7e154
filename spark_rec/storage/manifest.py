"""`_manifest.json`: how a table was made. Parquet readers skip names that start with an underscore."""

import json
import platform
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import numpy as np
from pydantic_core import to_json, to_jsonable_python

import spark_rec
from spark_rec.environment import is_referenced
from spark_rec.errors import DataError
from spark_rec.spark.io.files import Location, java_version
from spark_rec.storage.redaction import mask, redact

MANIFEST = "_manifest.json"
TABLES = ("recommendations", "predictions", "audiences", "similar_items", "similar_users")


def write_manifest(folder: Location, run_id: str, facts: Mapping[str, Any]) -> None:
    """Write `facts` without secrets, and add the run's id, the folder's path and the versions in use."""
    manifest = redact(to_jsonable_python(facts, fallback=_plain))
    # Readers rely on the path, so it is not altered for resembling the secret of some other setting.
    hides_output = is_referenced("output.path", facts.get("settings", {}).get("output", {}).get("path"))
    manifest |= {
        "run_id": run_id,
        "path": redact(folder.shown) if hides_output else mask(folder.shown),
        "published_at": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": {
            **manifest.get("versions", {}),
            "spark_rec": spark_rec.__version__,
            "spark": folder.spark.version,
            "python": platform.python_version(),
            "java": java_version(folder.spark),
        },
    }
    (folder / MANIFEST).write_text(to_json(manifest, indent=2, inf_nan_mode="null").decode() + "\n")


def table_of(manifest: Mapping[str, Any]) -> str | None:
    """Return which of `TABLES` the run wrote, or None if it only trained."""
    return next((name for name in TABLES if name in manifest), None)


def manifest_in(folder: Location) -> dict[str, Any]:
    file = folder / MANIFEST
    if not file.exists():
        raise DataError(
            f"{folder.shown} has no {MANIFEST}. Name a table that spark-rec published, or a full copy."
        )
    try:
        return json.loads(file.read_text())
    except ValueError as error:
        raise DataError(f"{file.shown} is damaged ({error}). Restore it or run the job again.") from None


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else str(value)
