"""The `single` mode, which runs a whole program inside one Spark task, with threads over its blocks.

The program's arguments and result may hold Blocked values and Sources at any depth. They are pickled as
numbers, and their parts travel beside the pickle as cells.
"""

import io
import pickle
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any

import pyarrow as pa
from pyspark.cloudpickle import CloudPickler
from pyspark.sql import DataFrame

from spark_rec.engine.dataflow import Blocked, Source, T
from spark_rec.engine.threads import ThreadEngine
from spark_rec.errors import SparkRecError
from spark_rec.progress import listening
from spark_rec.spark.execution.log_relay import LogRelay, TaskLog
from spark_rec.spark.execution.plan import Node
from spark_rec.spark.execution.rounds import RoundsEngine
from spark_rec.spark.execution.serialization import Message, pack, unpack
from spark_rec.spark.execution.stores import CELLS, NOTES, Store
from spark_rec.spark.execution.workers import map_in_arrow


def run_single(driver: RoundsEngine, threads: int, local: bool, program: Callable[..., T], *args: Any) -> T:
    """Return `program(engine, *args)`, with the Blocked values in it stored and handed to `driver`."""
    call, inputs = _dumps((program, args))
    nodes: list[Node] = [value.content for value in inputs]
    reads = defaultdict(list)
    for node in nodes:
        reads[node.store].append(node.slot)
    cells = reduce(DataFrame.union, [store.cells(slots) for store, slots in reads.items()])

    with LogRelay(live=local) as relay:
        layout = [(node.slot, isinstance(value, Source)) for node, value in zip(nodes, inputs, strict=True)]
        task = _Task(call, layout, driver.new_slot(), driver.blocks, driver.task_memory, threads, relay.path)
        store = Store(map_in_arrow(driver.session.adopt(cells).coalesce(1), task.run, CELLS), [NOTES])
        [(answer, count, records)] = store.fetch([NOTES])[NOTES]
        relay.finish(records)

    outputs = [Node("stored", task.first_slot + number) for number in range(count)]
    driver.adopt(store, outputs)
    result, error = _loads(answer, inputs + [driver.hold(node) for node in outputs])
    if error:
        raise error
    return result


@dataclass
class _Task:
    call: bytes
    inputs: list[tuple[int, bool]]
    """The slot of each value in the call, and whether it is a Source."""
    first_slot: int
    blocks: int
    task_memory: int
    threads: int
    log_path: str | None

    def run(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        engine = ThreadEngine(self.blocks, self.task_memory, self.threads)
        parts = defaultdict(list)
        for message in sorted(unpack(batches), key=lambda message: message[:3]):
            parts[message.slot].append(message.value)
        inputs: list[Any] = [
            Source(parts[slot]) if source else Blocked(engine, parts[slot]) for slot, source in self.inputs
        ]

        task_log = TaskLog(self.log_path)
        program, args = _loads(self.call, inputs)
        outcome: tuple[Any, SparkRecError | None]
        try:
            with listening(task_log):
                outcome = program(engine, *args), None
        except SparkRecError as error:
            outcome = None, error
        answer, values = _dumps(outcome, inputs)

        outputs = values[len(inputs) :]
        for slot, value in enumerate(outputs, self.first_slot):
            messages = (Message(block, slot, block, part) for block, part in enumerate(value.content))
            yield from pack(messages, self.blocks)
        yield from pack([Message(0, NOTES, 0, (answer, len(outputs), task_log.records))])


def with_values(holder: T, change: Callable[[list[Any]], list[Any]]) -> T:
    """Return a copy of `holder` in which `change` has replaced the Blocked values, at any depth."""
    data, values = _dumps(holder)
    return _loads(data, change(values))


def _dumps(value: Any, known: list[Any] | None = None) -> tuple[bytes, list[Any]]:
    """Return the pickle, and the Blocked values and Sources that it refers to by position, `known` first."""
    numbers = {item: number for number, item in enumerate(known or [])}

    class Pickler(CloudPickler):
        def persistent_id(self, item: Any) -> int | None:
            return numbers.setdefault(item, len(numbers)) if isinstance(item, Blocked | Source) else None

    Pickler(file := io.BytesIO()).dump(value)
    return file.getvalue(), list(numbers)


def _loads(data: bytes, values: list[Any]) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, number: int) -> Any:
            return values[number]

    return Unpickler(io.BytesIO(data)).load()
