"""Leases, which show that a job is alive, and the publishing lock. A killed job's lease expires by itself.

A job keeps rewriting its lease, and counts as dead once that heartbeat is stale. A local lease is also
locked. A lock that is held proves that the job lives, but a free one proves little: on many mounts, FUSE
among them, a lock is seen only through the mount that took it. So the lease names its lock's scope, and only
a job in the same scope takes a free lock for a death without waiting for the heartbeat.
"""

import fcntl
import hashlib
import itertools
import logging
import os
import random
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from spark_rec.spark.io.files import STORAGE_ERRORS, Location
from spark_rec.storage.failures import best_effort

log = logging.getLogger(__name__)

RENEW_SECONDS = 30.0
LOCK_TIMEOUT_SECONDS = 300.0
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


@contextmanager
def lease(file: Location) -> Iterator[None]:
    """Create `file` and keep it held for the block. The file stays afterward."""
    with ExitStack() as stack:
        if file.is_local:
            heartbeat = partial(_write_scope, stack.enter_context(_file_lock(file)))
        else:
            heartbeat = partial(file.write_text, "")
        heartbeat()
        done = threading.Event()
        renewal = threading.Thread(target=_renew, args=(file, heartbeat, done), daemon=True)
        renewal.start()
        try:
            yield
        finally:
            done.set()
            renewal.join()


def is_held(file: Location, timeout: float) -> bool:
    """Return whether a job holds the lease, judging by its lock or else by a heartbeat within `timeout`."""
    try:
        if file.is_local:
            with file.local_path.open("rb") as stream:
                fcntl.flock(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
                if stream.read() == _lock_scope(stream.fileno()):
                    return False
        return time.time() - file.modified() < timeout
    except STORAGE_ERRORS:
        # Locked or unreadable counts as held, so that doubt never deletes a live job's files.
        return file.exists()


@contextmanager
def publishing_lock(folder: Location, owner: str) -> Iterator[None]:
    """Wait until no other job is in this block for `folder`.

    Object stores have no lock, and a mount's may not reach other hosts. So a job leaves a claim, and goes
    ahead if it then lists no other. Of two jobs, the one that lists later sees the other's claim.
    """
    claim = folder / f"{owner}.claim"
    with ExitStack() as stack:
        if folder.is_local:
            # Jobs that do share a lock queue on it, so their claims never collide.
            stack.enter_context(_file_lock(folder / "lock"))
        for attempt in itertools.count():
            if attempt == 1:
                log.info("Waiting for another job to publish; a dead job's lock expires within five minutes")
            try:
                with lease(claim):
                    others = [file for file in folder.children("*.claim") if file.name != claim.name]
                    if not any(is_held(other, LOCK_TIMEOUT_SECONDS) for other in others):
                        yield
                        return
            finally:
                # A claim that stays expires by itself.
                with best_effort(f"remove {claim.name}"):
                    claim.delete()
            time.sleep(random.uniform(0.05, 1.0))


@contextmanager
def _file_lock(file: Location) -> Iterator[int]:
    descriptor = os.open(file.local_path, os.O_WRONLY | os.O_CREAT, 0o666)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield descriptor
    finally:
        os.close(descriptor)


def _lock_scope(descriptor: int) -> bytes:
    """Return a digest that is equal for two open files only if each sees the other's lock.

    A kernel keeps locks by device and inode, and each FUSE mount is a device of its own. Containers share
    their host's boot id, as they share its locks. Outside Linux, the host's name stands in for it.
    """
    kernel = _BOOT_ID.read_text() if _BOOT_ID.exists() else socket.gethostname()
    status = os.fstat(descriptor)
    return hashlib.sha256(f"{kernel} {status.st_dev} {status.st_ino}".encode()).hexdigest().encode()


def _write_scope(descriptor: int) -> None:
    os.pwrite(descriptor, _lock_scope(descriptor), 0)
    # A mount may keep a write from other hosts until it is flushed.
    os.fsync(descriptor)


def _renew(file: Location, heartbeat: Callable[[], None], done: threading.Event) -> None:
    while not done.wait(RENEW_SECONDS):
        with best_effort(f"renew {file.name}"):
            heartbeat()
