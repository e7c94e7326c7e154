"""The lifetime of the DataFrames that the Python API hands to its caller."""

import gc
import threading
import time
import weakref
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, NoReturn

from py4j.protocol import Py4JError
from pyspark import SparkContext
from pyspark.sql import DataFrame

from spark_rec.errors import ConfigError

_PY4J_SECONDS = 1.5  # Py4J tells the JVM of dropped objects once a second.
_REST = 10  # A collection is followed by a pause this many times as long.


class Results:
    """Weak references to the DataFrames that one model has returned."""

    def __init__(self) -> None:
        self._frames: weakref.WeakSet[DataFrame] = weakref.WeakSet()
        self._finalizers: weakref.WeakKeyDictionary[object, Any] = weakref.WeakKeyDictionary()
        # This object is dropped with its model, whose own rows can then go too.
        self._finalizers[self] = _COLLECTOR.watch(self)

    def add(self, frame: DataFrame, owns_rows: bool = False) -> DataFrame:
        """Record and return `frame`. If it `owns_rows`, Spark is prompted to free them once it is dropped."""
        self._frames.add(frame)
        if owns_rows:
            self._finalizers[frame] = _COLLECTOR.watch(frame)
        return frame

    def revoke(self) -> None:
        """Make each frame raise a clear error when it is used, unless the caller has cached its rows."""
        for finalizer in list(self._finalizers.values()):
            finalizer.detach()
        for frame in list(self._frames):
            if not frame.is_cached:
                _ = frame.schema  # PySpark remembers it, so the frame can still be printed.
                frame._jdf = _Released()
        self._frames.clear()


class _Released:
    """A stand-in for a DataFrame's JVM object, which makes every query on that DataFrame raise an error."""

    def __getattr__(self, name: str) -> NoReturn:
        raise ConfigError(
            "This result was released with its model, by `unpersist` or at the end of a `with` block. "
            "Use or write it before then, or keep a copy with `result.localCheckpoint()`."
        )


class _Collector:
    """A thread that runs the JVM's garbage collector soon after a result or a model is dropped.

    Only the JVM knows whether a derived frame or a view still needs the rows, and Spark's cleaner frees them
    when a collection finds that none does. Left alone, an idle driver collects every 30 minutes.
    """

    def __init__(self) -> None:
        # Unlike a lock, this queue is safe to use in a finalizer, which may interrupt any code.
        self._dropped: SimpleQueue[None] = SimpleQueue()
        self._thread: threading.Thread | None = None
        self._starting = threading.Lock()

    def watch(self, holder: object) -> Any:
        """Return the finalizer that asks for a collection when `holder` is dropped."""
        with self._starting:
            if self._thread is None:
                self._thread = threading.Thread(target=self._serve, name="spark-rec-collector", daemon=True)
                self._thread.start()
        finalizer = weakref.finalize(holder, self._dropped.put, None)
        finalizer.atexit = False
        return finalizer

    def _serve(self) -> None:
        while True:
            self._dropped.get()
            time.sleep(_PY4J_SECONDS)  # Results that are dropped together share one collection.
            while not self._dropped.empty():
                self._dropped.get()
            # What Spark or Py4J is still letting go of during the first collection goes with the second.
            time.sleep(_REST * (_collect() + _collect()))


def _collect() -> float:
    """Collect Python's garbage and then the JVM's, and return the seconds of work that it took."""
    started = time.monotonic()
    gc.collect()  # Py4J's objects are in reference cycles.
    time.sleep(_PY4J_SECONDS)
    context: Any = SparkContext._active_spark_context
    with suppress(Py4JError, OSError):  # The session may stop at any moment.
        if context:
            context._jvm.System.gc()
    return time.monotonic() - started - _PY4J_SECONDS


_COLLECTOR = _Collector()
