"""A cached archive of Spark's loaded classes (the JVM's class data sharing), which halves its start-up.

Writing the archive takes about ten seconds, so a machine that runs one job and is thrown away never
does: the first job only leaves a mark, and the second writes the archive as its JVM ends.
"""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_KEPT = 2


@contextmanager
def class_archive(*identity: object) -> Iterator[list[str]]:
    """JVM options that use or write the archive. The JVM must end inside the block.

    `identity` is whatever decides the JVM and its class path. A JVM ignores an archive that does not fit.
    """
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "spark-rec")  # noqa: PTH111
    archive = folder / f"classes-{hashlib.sha256(repr(identity).encode()).hexdigest()[:16]}.jsa"
    mark, draft = archive.with_suffix(".wanted"), archive.with_suffix(f".{os.getpid()}.draft")
    options = []
    with suppress(OSError):
        if archive.exists():
            options = [f"-XX:SharedArchiveFile={archive}"]
        elif mark.exists():
            mark.unlink()
            options = [f"-XX:ArchiveClassesAtExit={draft}"]
        else:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            mark.touch()
    try:
        yield options
    finally:
        with suppress(OSError):
            draft.rename(archive)
            # The other drafts are those of jobs that were killed.
            older = sorted(folder.glob("*.jsa"), key=lambda file: file.stat().st_mtime)[:-_KEPT]
            for stale in [*older, *folder.glob("*.draft")]:
                stale.unlink()
