"""Stopping a job at once on Ctrl-C, or when a scheduler terminates it."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from pyspark.sql import SparkSession

_PAUSE = 0.05  # seconds between cancellations


@contextmanager
def stoppable(spark: SparkSession) -> Iterator[None]:
    """On a signal, cancel Spark's jobs until one fails, so that the run unwinds and removes its files.

    An exception raised from the handler could land inside py4j, which may swallow it or be left waiting on
    its connection. Only a second signal takes that risk.
    """
    received: list[int] = []
    unwound = threading.Event()

    def cancel() -> None:
        while not unwound.wait(_PAUSE):
            spark.sparkContext.cancelAllJobs()

    canceling = threading.Thread(target=cancel, daemon=True)

    def stop(number: int, frame: object) -> None:
        if received:
            raise KeyboardInterrupt
        received.append(number)
        canceling.start()

    before = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    except BaseException:
        if not received:
            raise
        sys.exit(128 + received[0])
    finally:
        unwound.set()
        if received:
            canceling.join()
        for number, handler in before.items():
            signal.signal(number, handler)
