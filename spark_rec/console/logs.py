"""Progress on stderr: bars on a terminal, and plain lines anywhere else."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from spark_rec.progress import listening
from spark_rec.storage.redaction import redact

_SECONDS_BETWEEN_LINES = 5


@contextmanager
def showing_progress() -> Iterator[None]:
    handler = _BarHandler() if sys.stderr.isatty() else _LineHandler()
    try:
        with listening(handler):
            yield
    finally:
        handler.close()


def _text(record: logging.LogRecord) -> str:
    return ("Warning: " if record.levelno >= logging.WARNING else "") + redact(record.getMessage())


class _LineHandler(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.INFO)
        self._last = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        if "done" not in vars(record) or time.monotonic() - self._last >= _SECONDS_BETWEEN_LINES:
            self._last = time.monotonic()
            print(time.strftime("%H:%M:%S"), _text(record), file=sys.stderr, flush=True)


class _BarHandler(logging.Handler):
    """Shows a bar for the current stage, and prints the other records above it."""

    def __init__(self) -> None:
        from rich import progress
        from rich.console import Console

        super().__init__()
        self._bars = progress.Progress(
            progress.SpinnerColumn(),
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.fields[note]}", markup=False),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )
        self._bars.start()

    def emit(self, record: logging.LogRecord) -> None:
        extra, tasks = vars(record), self._bars.task_ids
        if "done" in extra:
            if tasks:
                self._bars.update(
                    tasks[-1], completed=extra["done"], total=extra["total"], note=extra["note"]
                )
            return
        if "seconds" in extra and tasks:
            self._bars.remove_task(tasks[-1])
        elif "stage" in extra:
            self._bars.add_task(extra["stage"], total=None, note="")
        if record.levelno >= logging.INFO:
            self._bars.console.print(_text(record), markup=False, highlight=False, emoji=False)

    def close(self) -> None:
        self._bars.stop()
        super().close()
