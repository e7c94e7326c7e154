"""The journal from which a restarted driver resumes, and the trace that proves it runs the same program."""

import hashlib
import io
import json
from types import FunctionType
from typing import Any, NamedTuple

from numba.extending import is_jitted
from pyspark.cloudpickle import CloudPickler

from spark_rec.spark.execution.plan import Node
from spark_rec.spark.io.files import Location


class Call(NamedTuple):
    """One request of the program to the engine, such as a `collect`, with its result."""

    trace: str
    """The digest of everything that the program had read and done before the request."""
    answer: str
    """The pickled result, in Base64."""


class Journal:
    """A folder with a numbered file for each checkpoint, which lists the new calls and the live stores."""

    def __init__(self, folder: Location) -> None:
        self._folder = folder
        self._entries = 0
        self.calls: list[Call] = []
        self.stores: dict[str, list[list[int]]] = {}
        """The slots in each store, with their sizes, by the path of the store's files."""
        while (file := folder / str(self._entries)).exists():
            try:
                calls, self.stores = json.loads(file.read_text())
            except ValueError:  # The driver died while it wrote this one, before it released anything.
                break
            self.calls += map(Call._make, calls)
            self._entries += 1

    def append(self, calls: list[Call], stores: dict[str, list[list[int]]]) -> None:
        (self._folder / str(self._entries)).write_text(json.dumps([calls, stores]))
        self._entries += 1


def traced(trace: str, *values: Any) -> str:
    """Return the digest of `trace` and `values`, which is the same in every process with the same source."""
    _Tracer(file := io.BytesIO()).dump((trace, values))
    return hashlib.sha256(file.getbuffer()).hexdigest()


class _Tracer(CloudPickler):
    """A pickler that omits what differs between processes: object identities, set order and file names."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.fast = True
        self._functions: set[FunctionType] = set()

    def persistent_id(self, item: Any) -> Any:
        match item.py_func if is_jitted(item) else item:
            case Node(slot=slot):
                return slot
            case set() | frozenset():
                return sorted(traced("", member) for member in item)
            case type():
                return item.__module__, item.__qualname__
            case FunctionType() as function:
                name = function.__module__, function.__qualname__, function.__code__.co_firstlineno
                if function in self._functions:  # A local function may hold itself.
                    return name
                self._functions.add(function)
                return name, function.__defaults__, function.__kwdefaults__, function.__closure__
        return None
