"""What a driver leaves for the one that may take its place, and how that one knows the program as its own."""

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
    """One question from the program to the engine."""

    trace: str
    """The digest of all that the program had read and done by then."""
    answer: str
    """A pickle, in Base64."""


class Journal:
    """A numbered file for each checkpoint, with the calls since the one before and the stores it leaves."""

    def __init__(self, folder: Location) -> None:
        self._folder = folder
        self._entries = 0
        self.calls: list[Call] = []
        self.stores: dict[str, list[list[int]]] = {}
        """For the files of each store, its slots with their sizes."""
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
    """`trace`, continued by `values`. It is the same in every process that runs the same source."""
    _Tracer(file := io.BytesIO()).dump((trace, values))
    return hashlib.sha256(file.getbuffer()).hexdigest()


class _Tracer(CloudPickler):
    """Leaves out what differs between processes: object identities, the order of sets, and file names."""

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
