"""What a run wrote into its folder, so that pruning deletes nothing that someone else has put there."""

import json
import logging
from collections.abc import Iterator

from spark_rec.spark.io.files import Location
from spark_rec.storage.runs.durability import write_durably

log = logging.getLogger(__name__)

_SCRATCH = "scratch"


def record_contents(folder: Location, listing: Location) -> None:
    """Write the paths of all that the run's `folder` holds to the file `listing`."""
    write_durably(listing, json.dumps(list(_paths(folder))))


def delete_contents(folder: Location, listing: Location) -> None:
    """Delete the run's `folder`, except for anything that was added since `listing` was recorded."""
    try:
        written = set(json.loads(listing.read_text())) if listing.exists() else None
    except ValueError:
        # The job died while it wrote the listing, so no name has ever led to the folder.
        written = None
    if written is None:
        folder.delete()
        return
    added = [path for path in _paths(folder) if path not in written]
    if not added:
        folder.delete()
        return
    (folder / _SCRATCH).delete()
    for path in sorted(written):
        if not any(other.startswith(f"{path}/") for other in added):
            (folder / path).delete()
    log.warning(
        "Pruning left %s in %s, because spark-rec did not write it. Delete that folder when you like.",
        added[0] + (f" and {len(added) - 1:,} more" if added[1:] else ""),
        folder.shown,
    )


def _paths(folder: Location, prefix: str = "") -> Iterator[str]:
    for entry in folder.children():
        path = prefix + entry.name
        # Hadoop adds and drops checksum files as a folder is copied between file systems.
        if path != _SCRATCH and not path.endswith(".crc"):
            yield path
            # Asking whether each part file is a folder would cost an object store one request for each.
            if not path.endswith(".parquet") and not (entry.is_local and entry.local_path.is_symlink()):
                yield from _paths(entry, f"{path}/")
