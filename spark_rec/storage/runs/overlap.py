"""Keeps a job's output apart from its inputs."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase

from spark_rec.errors import ConfigError
from spark_rec.spark.io.files import STORAGE_ERRORS, Location


def refuse_overlap(output: Location, names: Sequence[str], path: str) -> None:
    """Raise if `output` holds the input at `path`, or if that input would include a published name."""
    if path.startswith(("table:", "jdbc:")):
        return
    given = Location(output.spark, path)
    is_glob = not given.exists()
    folders = list(_spellings(output))
    sources = [given]
    if is_glob:
        # A malformed glob is the reader's to report.
        with suppress(*STORAGE_ERRORS):
            sources += given.matches()
    for source in (spelling for match in sources for spelling in _spellings(match)):
        for folder in folders:
            if source[: len(folder)] == folder:
                raise ConfigError(
                    f"The output folder {output.shown} holds the input {path}. "
                    "Choose an output folder of its own."
                )
            # A glob may match nothing of the output until the first run has published.
            if folder[: len(source)] == source or (
                is_glob and any(_glob_covers(source, [*folder, name]) for name in names)
            ):
                raise ConfigError(
                    f"The output folder {output.shown} lies inside the input {path}, so the next run would "
                    "read this run's tables. Choose an output folder outside the input."
                )


def _spellings(location: Location) -> Iterator[list[str]]:
    """Yield the path's parts, as written and with symlinks followed."""
    for text in {str(location), str(location.real())}:
        yield text.rstrip("/").split("/")


def _glob_covers(glob: list[str], path: list[str]) -> bool:
    return len(glob) <= len(path) and all(map(fnmatchcase, path, glob))
