"""Run one command and measure its wall time and the peak memory of its process tree."""

import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.run import ROOT

POLL_SECONDS = 0.2
GROWTH = 1.05
LINGER_SECONDS = 10


class RunError(Exception):
    """A run could not be made."""


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_bytes: int
    log: str
    failure: str | None


class MemoryWatch(threading.Thread):
    """Follows the summed proportional set size (PSS) of a process tree.

    PSS counts a shared page once, but reading it walks the page tables. Resident size is nearly free to
    read, so that is polled, and PSS is read only when it has grown by a step since the last reading.
    """

    def __init__(self, pid: int) -> None:
        super().__init__(daemon=True)
        self.root = psutil.Process(pid)
        self.tree = {self.root}
        self.peak_bytes = 0
        self.finished = threading.Event()

    def run(self) -> None:
        next_reading = 0.0
        while not self.finished.wait(POLL_SECONDS):
            # A process that ends in mid-sample costs that sample only.
            with suppress(psutil.Error):
                earlier, self.tree = self.tree, {self.root, *self.root.children(recursive=True)}
                # A child that has not reached exec yet reports all of its parent's memory again.
                settled = self.tree & earlier
                resident = sum(process.memory_info().rss for process in settled)
                if resident > next_reading:
                    proportional = sum(process.memory_full_info().pss for process in settled)
                    self.peak_bytes = max(self.peak_bytes, proportional)
                    next_reading = resident * GROWTH


def measure(command: Sequence[str], env: Mapping[str, str], logs: Path, limit: float) -> Measurement:
    """A command that is still running after `limit` seconds is killed."""
    # Files, because a pipe stays open until the last grandchild exits.
    stdout, stderr = logs / "stdout.log", logs / "stderr.log"
    with stdout.open("w") as out, stderr.open("w") as err:
        start = time.perf_counter()
        child = subprocess.Popen(command, env=env, cwd=ROOT, stdin=subprocess.DEVNULL, stdout=out, stderr=err)
        watch = MemoryWatch(child.pid)
        watch.start()
        # `wait` with a timeout polls, which would blur the time.
        alarm = threading.Timer(limit, end_tree, [watch.root])
        alarm.daemon = True
        alarm.start()
        code = child.wait()
        seconds = time.perf_counter() - start
    alarm.cancel()
    watch.finished.set()
    watch.join()
    # A JVM outlives its Python parent for a moment, and must not overlap the next run.
    deadline = time.monotonic() + LINGER_SECONDS
    while (lingering := list(filter(_is_working, watch.tree))) and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)
    for process in lingering:
        end_tree(process)
    failure = f"over {limit:g} s" if seconds >= limit else "failed" if code else None
    log = "".join(file.read_text(errors="replace") for file in (stdout, stderr))
    return Measurement(seconds, watch.peak_bytes, log, failure)


def _is_working(process: psutil.Process) -> bool:
    """An orphan that has ended can wait seconds to be reaped."""
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def end_tree(root: psutil.Process) -> None:
    """Kill a process and all that it has started, as the loss of their machine would."""
    with suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
        root.suspend()
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        root.wait(LINGER_SECONDS)
