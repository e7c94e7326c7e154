"""Two ways to handle a failure of the storage: stop with a clear error, or warn and go on."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from spark_rec.errors import ConfigError
from spark_rec.spark.io.files import STORAGE_ERRORS, reason
from spark_rec.storage.redaction import redact

log = logging.getLogger(__name__)


@contextmanager
def writing_to(folder: str, remedy: str) -> Iterator[None]:
    """Raise a ConfigError that names `folder` and `remedy` if the file system fails in the block."""
    try:
        yield
    except STORAGE_ERRORS as error:
        raise ConfigError(f"Cannot write to {folder}: {reason(error)}. {remedy}") from None


@contextmanager
def best_effort(task: str, remedy: str = "") -> Iterator[None]:
    """Only warn if the block fails. Cleanup must neither fail a published run nor hide why a run failed."""
    try:
        yield
    except Exception as error:
        log.warning("Could not %s: %s%s", task, redact(reason(error)), remedy and f". {remedy}")
