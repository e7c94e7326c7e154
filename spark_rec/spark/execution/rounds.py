"""The engine of the `rounds` mode, which runs on the driver and turns steps into Spark stages."""

import pickle
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import lru_cache, partial, reduce
from typing import Any
from weakref import WeakSet

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import IntegerType, LongType

from spark_rec.engine.dataflow import Blocked, Engine, Source, T
from spark_rec.spark.execution.checkpoints import WeakCheckpoint, as_partitioned
from spark_rec.spark.execution.plan import INDEX, Node, Round, plan_rounds
from spark_rec.spark.execution.private_session import PrivateSession, in_session
from spark_rec.spark.execution.serialization import SCHEMA, Message, pack, partition_keys, unpack
from spark_rec.spark.execution.stores import CELLS, NOTES, Store, engine_session, read_chunks
from spark_rec.spark.execution.workers import cogroup_in_arrow, freeze_after_tasks, map_in_arrow
from spark_rec.spark.io.scan import Scan

# A checkpoint costs a query and a shuffle, and a longer chain costs more to plan and to repeat after a loss.
_ROUNDS_PER_CHECKPOINT = 10
_SLOT_STEP = 1 << 20


class RoundsEngine(Engine):
    """Steps are lazy, and run when a result is needed. A Blocked value or a Source holds a `Node`."""

    def __init__(self, spark: SparkSession, blocks: int, task_memory: int) -> None:
        super().__init__(blocks, task_memory)
        self.spark = spark
        self._held: WeakSet[Blocked[Any]] = WeakSet()
        self._stores: dict[Store, WeakSet[Node]] = {}
        self._exported: set[Node] = set()
        self._sessions: dict[int, PrivateSession] = {}
        self._index = Node("stored", INDEX)
        self._slot = INDEX

    @property
    def session(self) -> PrivateSession:
        """The session in which the engine's own queries run."""
        if self.blocks not in self._sessions:
            self._sessions[self.blocks] = engine_session(self.spark, self.blocks)
        return self._sessions[self.blocks]

    def branch(self) -> "RoundsEngine":
        """Return an engine with stores of its own, which can also `hold` the nodes that are stored so far."""
        branch = RoundsEngine(self.spark, self.blocks, self.task_memory)
        branch._slot, branch._sessions = self._slot, self._sessions
        return branch

    def new_slot(self) -> int:
        """Return an unused slot. The numbers just above it are free too, for the results of a single task."""
        self._slot += _SLOT_STEP
        return self._slot

    def cores(self) -> int:
        """Return the number of cores of the executors that have started."""
        return self.spark.sparkContext.defaultParallelism

    def read(
        self, scan: Scan, convert: Callable[[pa.Table], tuple[T, Any]], narrow: bool
    ) -> tuple[Source[T], list[Any]]:
        node = Node("stored", self.new_slot())
        store = read_chunks(scan, node.slot, convert, narrow)
        self.adopt(store, [node])
        self.release_unused()
        return Source(node), store.fetch([NOTES])[NOTES]

    def run(self, program: Callable[..., T], *args: Any) -> T:
        result = program(self, *args)
        self.checkpoint()
        return result

    def hold(self, node: Node) -> Blocked[Any]:
        """Return a Blocked value for `node`. Checkpoints store the node as long as that value is alive."""
        value: Blocked[Any] = Blocked(self, node)
        self._held.add(value)
        return value

    def index(self) -> Blocked[int]:
        return self.hold(Node("map", self.new_slot(), int, (self._index,)))

    def map_blocks(self, function: Callable[..., T], *args: Any) -> Blocked[T]:
        nodes = tuple(arg.content if isinstance(arg, Blocked) else arg for arg in args)
        return self.hold(Node("map", self.new_slot(), function, nodes))

    def exchange(self, outboxes: Blocked[Mapping[int, T]]) -> Blocked[dict[int, T]]:
        return self.hold(Node("exchange", self.new_slot(), args=(outboxes.content,)))

    def scatter(self, source: Source[Any], split: Callable[[Any], Mapping[int, T]]) -> Blocked[list[T]]:
        return self.hold(Node("scatter", self.new_slot(), split, (source,)))

    def collect(self, *values: Blocked[Any]) -> list[list[Any]]:
        nodes = [value.content for value in values]

        def fetched() -> list[list[Any]]:
            self._compute([node.slot for node in nodes if node.kind != "stored"])
            return [list(node.store.fetch([node.slot])[node.slot]) for node in nodes]

        return self._request(fetched, "collect", nodes)

    def checkpoint(self) -> None:
        self._request(lambda: self._compute([]), "checkpoint")

    def caught_up(self) -> bool:
        def none_left() -> bool:
            if max((node.round for node in self._pending()), default=0) >= _ROUNDS_PER_CHECKPOINT:
                self._compute([])
            return not self._pending()

        return self._request(none_left, "caught up")

    def export(self, value: Blocked[Any]) -> DataFrame:
        """Return a value's cells as a DataFrame of the caller's session, which is readable until `close`."""
        self.checkpoint()
        node = value.content
        self._exported.add(node)
        return in_session(self.spark, node.store.cells([node.slot]))

    def disown_exports(self) -> list[WeakCheckpoint]:
        """Hand the exported stores over to their DataFrames, so that `close` does not release them."""
        stores = {node.store for node in self._exported} & self._stores.keys()
        self._exported.clear()
        for store in stores:
            del self._stores[store]
        return [store.checkpoint.weak() for store in stores]

    def adopt(self, store: Store, nodes: Collection[Node]) -> None:
        """Record that `nodes` are in `store`."""
        for node in nodes:
            node.stored_in(store)
        self._stores[store] = WeakSet(nodes)

    def release_unused(self) -> None:
        """Release the stores that nothing refers to any more."""
        for store in [store for store, nodes in self._stores.items() if not nodes]:
            del self._stores[store]
            store.checkpoint.release()

    def close(self) -> None:
        """Release everything that is stored."""
        while self._stores:
            self._stores.popitem()[0].checkpoint.release()

    def _request(self, compute: Callable[[], T], *about: Any) -> T:
        """Compute a result for the program. `ResumingEngine` journals it, and identifies it by `about`."""
        answer = compute()
        self.release_unused()
        return answer

    def _pending(self) -> list[Node]:
        return [value.content for value in self._held if value.content.kind != "stored"]

    def _compute(self, fetch: list[int]) -> None:
        if wanted := self._pending():
            self._store(partial(self._chain, wanted), wanted, fetch)

    def _store(self, cells: Callable[[], DataFrame], nodes: list[Node], fetch: list[int]) -> None:
        """Store `cells` as the values of `nodes`. Each cell must already be in the partition of its block."""
        store = Store(self.session.adopt(cells()), [INDEX, *fetch], partitioned=True)
        self.adopt(store, nodes)
        store.checkpoint.drop_shuffles()

    def _chain(self, wanted: list[Node]) -> DataFrame:
        rounds, nodes = plan_rounds(wanted)
        placeholders = partial(_placeholders(self.spark, self.blocks).toDF, *SCHEMA.names)
        stores = {node.slot: node.store for node in nodes if node.store is not None}
        moving = [self._scattered(node) for node in nodes if node.kind == "scatter"]
        for step in rounds:
            reads = defaultdict(list)
            for slot in step.reads & stores.keys():
                reads[stores[slot]].append(slot)
            # A cogroup has two sides. The largest store stays in place, and the rest is shuffled to it.
            by_size = sorted(reads, key=lambda store: sum(store.sizes[slot] for slot in reads[store]))
            frames = [store.cells(reads[store]) for store in by_size]
            staying = frames.pop() if frames else placeholders()
            arriving = reduce(DataFrame.union, moving + frames or [placeholders()])
            moving = [cogroup_in_arrow(staying, arriving, "key", _task(step, self.blocks), CELLS)]
        return moving[0]

    def _scattered(self, node: Node) -> DataFrame:
        chunks: Node = node.args[0].content
        split = partial(_split_chunks, node.function, node.slot, self.blocks)
        return map_in_arrow(chunks.store.cells([chunks.slot]), split, CELLS)


@lru_cache(1)
def _placeholders(spark: SparkSession, blocks: int) -> DataFrame:
    """Return one placeholder cell for each block, to stand in for an empty side of a cogroup."""
    block, nothing = F.col("id").cast(IntegerType()), F.lit(pickle.dumps(None))
    key, slot = F.get(F.lit(partition_keys(blocks)), block), F.lit(INDEX).cast(LongType())
    cells = spark.range(blocks, numPartitions=blocks).select(
        key, block, slot, "id", F.lit(0), F.lit(1), nothing
    )
    return as_partitioned(cells.toDF(*SCHEMA.names))


def _task(step: Round, blocks: int) -> Callable[[pa.Table, pa.Table], pa.Table]:
    def run(staying: pa.Table, arriving: pa.Table) -> pa.Table:
        freeze_after_tasks()
        block = (staying if len(staying) else arriving)["block"][0].as_py()
        messages = unpack(staying.to_batches() + arriving.to_batches())
        return pa.Table.from_batches(pack(step.run(block, messages), blocks), SCHEMA)

    return run


def _split_chunks(
    split: Any, slot: int, blocks: int, batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    pieces = (
        Message(block, slot, chunk.sender, piece)
        for chunk in unpack(batches)
        for block, piece in split(chunk.value).items()
    )
    return pack(pieces, blocks)
