"""The attempts at one run id. Only one runs at a time, and it inherits a dead attempt's scratch folder."""

import itertools
import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from spark_rec.errors import SparkRecError
from spark_rec.spark.io.files import reason
from spark_rec.storage.failures import best_effort
from spark_rec.storage.names import RUNS
from spark_rec.storage.redaction import redact
from spark_rec.storage.runs.identity import shared_name
from spark_rec.storage.runs.leases import is_held, lease
from spark_rec.storage.runs.ledger import Ledger
from spark_rec.storage.runs.records import Failure, read_json

log = logging.getLogger(__name__)

ATTEMPT_TIMEOUT_SECONDS = 120.0
WAIT_SECONDS = 300.0
"""How long a retry waits. It exceeds the timeout, so that a dead attempt's lease expires meanwhile."""
_PAUSE_SECONDS = 1.0


class Attempts:
    """The ledger treats the scratch folder as a run that never finishes. The live attempt holds its lease."""

    def __init__(self, ledger: Ledger, run_id: str) -> None:
        name = shared_name(run_id)
        self._ledger, self._run_id = ledger, run_id
        self.scratch = ledger.output / RUNS / f"{name}.scratch"
        self._lease = ledger.folder / f"{self.scratch.name}.started"
        self._failure = ledger.folder / f"{name}.failed"

    def is_alive(self) -> bool:
        return is_held(self._lease, ATTEMPT_TIMEOUT_SECONDS)

    def has_died(self) -> bool:
        return self._lease.exists() and not self.is_alive()

    def failure(self) -> Failure | None:
        return read_json(Failure, self._failure)

    def record_failure(self, error: BaseException) -> None:
        """Save the error for `verify`, because a scheduler may never see the exit code."""
        if isinstance(error, SparkRecError):
            failure = Failure(exit_code=error.exit_code, message=redact(str(error)))
        else:
            cause = reason(error) if isinstance(error, Exception) else "It was stopped"
            failure = Failure(exit_code=1, message=redact(f"{cause}."))
        with best_effort("record the failure"):
            self._failure.write_text(failure.model_dump_json())

    @contextmanager
    def exclusive(self, owner: str) -> Iterator[None]:
        """Wait for any other attempt to end, and hold the lease for the block."""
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
                with best_effort("delete the scratch folder"):
                    self._ledger.delete(self.scratch.name)
