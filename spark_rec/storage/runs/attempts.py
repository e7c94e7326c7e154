"""The attempts at one run id. One at a time is alive, and it takes over the scratch folder of a dead one."""

import itertools
import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from spark_rec.errors import SparkRecError
from spark_rec.spark.io.files import reason
from spark_rec.storage.names import RUNS
from spark_rec.storage.redaction import redact
from spark_rec.storage.runs.identity import shared_name
from spark_rec.storage.runs.leases import is_held, lease
from spark_rec.storage.runs.ledger import Ledger, housekeeping
from spark_rec.storage.runs.records import Failure, read

log = logging.getLogger(__name__)

ATTEMPT_PATIENCE_SECONDS = 120.0
WAIT_SECONDS = 300.0
"""Longer than the patience, so that a retry outwaits the lease of a dead attempt."""
_PAUSE_SECONDS = 1.0


class Attempts:
    """To the ledger, the scratch folder is a run that never finishes. Its lease is the right to attempt."""

    def __init__(self, ledger: Ledger, run_id: str) -> None:
        name = shared_name(run_id)
        self._ledger, self._run_id = ledger, run_id
        self.scratch = ledger.names.output / RUNS / f"{name}.scratch"
        self._lease = ledger.folder / f"{self.scratch.name}.started"
        self._failure = ledger.folder / f"{name}.failed"

    def is_alive(self) -> bool:
        return is_held(self._lease, ATTEMPT_PATIENCE_SECONDS)

    def has_died(self) -> bool:
        return self._lease.exists() and not self.is_alive()

    def failure(self) -> Failure | None:
        return read(Failure, self._failure)

    def note(self, error: BaseException) -> None:
        """Keep the outcome for a scheduler that does not get to see the exit code."""
        if isinstance(error, SparkRecError):
            failure = Failure(exit_code=error.exit_code, message=redact(str(error)))
        else:
            cause = reason(error) if isinstance(error, Exception) else "It was stopped"
            failure = Failure(exit_code=1, message=redact(f"{cause}."))
        with housekeeping("record the failure"):
            self._failure.write_text(failure.model_dump_json())

    @contextmanager
    def turn(self, owner: str) -> Iterator[None]:
        """Wait for any other attempt to end, and keep the next one waiting."""
        deadline = time.monotonic() + WAIT_SECONDS
        with ExitStack() as stack:
            for count in itertools.count():
                with self._ledger.lock(owner):
                    if not self.is_alive():
                        stack.enter_context(lease(self._lease))
                        break
                if time.monotonic() > deadline:
                    raise SparkRecError(
                        f"Another attempt at the run {self._run_id} is still at work. Let it end or stop it, "
                        "then try again."
                    )
                if not count:
                    log.info("Waiting for another attempt at the run %s to end", self._run_id)
                time.sleep(_PAUSE_SECONDS)
            try:
                self._failure.delete()
                yield
            finally:
                with housekeeping("delete the scratch folder"):
                    self._ledger.delete(self.scratch.name)
