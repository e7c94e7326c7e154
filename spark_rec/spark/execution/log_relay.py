"""Relaying a single task's log to the driver, live in local mode and otherwise when the task ends."""

import json
import logging
import tempfile
import threading
from pathlib import Path
from typing import Any

_FIELDS = ("name", "levelno", "levelname", "stage", "seconds", "done", "total", "note")


class TaskLog(logging.Handler):
    """The handler in the task, which keeps the records and also appends them to the file at `path`."""

    def __init__(self, path: str | None) -> None:
        super().__init__()
        self.path = path
        self.records: list[dict[str, Any]] = []

    def emit(self, record: logging.LogRecord) -> None:
        entry = {key: value for key, value in vars(record).items() if key in _FIELDS}
        self.records.append(entry | {"msg": record.getMessage()})
        if self.path:
            with Path(self.path).open("a") as file:
                print(json.dumps(self.records[-1]), file=file)


class LogRelay:
    """The relay on the driver, which logs each record once, from the file or from the task's result."""

    def __init__(self, live: bool) -> None:
        self._live = live
        self._logged = 0
        self._done = threading.Event()
        self._follower = threading.Thread(target=self._follow, daemon=True)

    def __enter__(self) -> "LogRelay":
        self._file = tempfile.NamedTemporaryFile("r", prefix="spark-rec-")
        self.path = self._file.name if self._live else None
        self._follower.start()
        return self

    def __exit__(self, *failure: object) -> None:
        self.finish([])
        self._file.close()

    def finish(self, records: list[dict[str, Any]]) -> None:
        self._done.set()
        self._follower.join()
        for entry in records[self._logged :]:
            self._log(entry)

    def _follow(self) -> None:
        unread = ""
        while not self._done.wait(0.1):
            *lines, unread = (unread + self._file.read()).split("\n")
            for line in lines:
                self._log(json.loads(line))

    def _log(self, entry: dict[str, Any]) -> None:
        self._logged += 1
        logger = logging.getLogger(entry["name"])
        if logger.isEnabledFor(entry["levelno"]):
            logger.handle(logging.makeLogRecord(entry))
