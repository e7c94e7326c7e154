"""The engine that runs on the driver and turns steps into Spark stages."""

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
from spark_rec.spark.execution.checkpoints import WeakCheckpoint, as_placed
from spark_rec.spark.execution.plan import INDEX, Node, Round, plan_rounds
from spark_rec.spark.execution.private_session import PrivateSession, in_session
from spark_rec.spark.execution.serialization import SCHEMA, Message, pack, partition_keys, unpack
from spark_rec.spark.execution.stores import CELLS, NOTES, Store, engine_session, read_chunks
from spark_rec.spark.execution.workers import cogroup_in_arrow, map_in_arrow, settle_in
from spark_rec.spark.io.scan import Scan

# A checkpoint costs a query and a shuffle, and a longer chain costs more to plan and to repeat after a loss.
_ROUNDS_PER_CHECKPOINT = 10
_SLOT_STEP = 1 << 20


class RoundsEngine(Engine):
    """The content of a Blocked value or a Source is its `Node`. Steps wait until a result is asked for."""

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
        """Where the engine's own queries run."""
        if self.blocks not in self._sessions:
            self._sessions[self.blocks] = engine_session(self.spark, self.blocks)
        return self._sessions[self.blocks]

    def branch(self) -> "RoundsEngine":
        """Return an engine with stores of its own, which can also `hold` the nodes that are stored so far."""
        branch = RoundsEngine(self.spark, self.blocks, self.task_memory)
        branch._slot, branch._sessions = self._slot, self._sessions
        return branch

    def new_slot(self) -> int:
        """An unused slot. The numbers just above it are free too, for a single task to number its results."""
        self._slot += _SLOT_STEP
        return self._slot

    def cores(self) -> int:
        """Those of the executors that have started."""
        return self.spark.sparkContext.defaultParallelism

    def read(
        self, scan: Scan, convert: Callable[[pa.Table], tuple[T, Any]], narrow: bool
    ) -> tuple[Source[T], list[Any]]:
        node = Node("stored", self.new_slot())
        store = read_chunks(scan, node.slot, convert, narrow)
        self.adopt(store, [node])
        self.sweep()
        return Source(node), store.fetch([NOTES])[NOTES]

    def run(self, program: Callable[..., T], *args: Any) -> T:
        result = program(self, *args)
        self.checkpoint()
        return result

    def hold(self, node: Node) -> Blocked[Any]:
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

        return self._answer(fetched, "collect", nodes)

    def checkpoint(self) -> None:
        self._answer(lambda: self._compute([]), "checkpoint")

    def caught_up(self) -> bool:
        def none_left() -> bool:
            if max((node.round for node in self._waiting()), default=0) >= _ROUNDS_PER_CHECKPOINT:
                self._compute([])
            return not self._waiting()

        return self._answer(none_left, "caught up")

    def export(self, value: Blocked[Any]) -> DataFrame:
        """A value's cells in the caller's session, which stay readable until `close`."""
        self.checkpoint()
        node = value.content
        self._exported.add(node)
        return in_session(self.spark, node.store.cells([node.slot]))

    def disown_exports(self) -> list[WeakCheckpoint]:
        """Leave the exported stores to their DataFrames, so that `close` spares them."""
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

    def sweep(self) -> None:
        """Release the stores that nothing refers to any more."""
        for store in [store for store, nodes in self._stores.items() if not nodes]:
            del self._stores[store]
            store.checkpoint.release()

    def close(self) -> None:
        """Release everything that is stored."""
        while self._stores:
            self._stores.popitem()[0].checkpoint.release()

    def _answer(self, question: Callable[[], T], *about: Any) -> T:
        """Everything that a program learns from the engine comes through here. `about` names the question."""
        answer = question()
        self.sweep()
        return answer

    def _waiting(self) -> list[Node]:
        return [value.content for value in self._held if value.content.kind != "stored"]

    def _compute(self, fetch: list[int]) -> None:
        if wanted := self._waiting():
            self._store(partial(self._chain, wanted), wanted, fetch)

    def _store(self, cells: Callable[[], DataFrame], nodes: list[Node], fetch: list[int]) -> None:
        """The `cells` must be in their blocks' partitions, where the last round of a chain leaves them."""
        store = Store(self.session.adopt(cells()), [INDEX, *fetch], placed=True)
        self.adopt(store, nodes)
        store.checkpoint.drop_shuffles()

    def _chain(self, wanted: list[Node]) -> DataFrame:
        rounds, nodes = plan_rounds(wanted)
        anchors = partial(_anchors(self.spark, self.blocks).toDF, *SCHEMA.names)
        stores = {node.slot: node.store for node in nodes if node.store is not None}
        moving = [self._scattered(node) for node in nodes if node.kind == "scatter"]
        for step in rounds:
            reads = defaultdict(list)
            for slot in step.reads & stores.keys():
                reads[stores[slot]].append(slot)
            # A cogroup has two sides. The store with the most to give stays put, and the rest travels to it.
            by_size = sorted(reads, key=lambda store: sum(store.sizes[slot] for slot in reads[store]))
            frames = [store.cells(reads[store]) for store in by_size]
            staying = frames.pop() if frames else anchors()
            arriving = reduce(DataFrame.union, moving + frames or [anchors()])
            moving = [cogroup_in_arrow(staying, arriving, "key", _task(step, self.blocks), CELLS)]
        return moving[0]

    def _scattered(self, node: Node) -> DataFrame:
        chunks: Node = node.args[0].content
        split = partial(_split_chunks, node.function, node.slot, self.blocks)
        return map_in_arrow(chunks.store.cells([chunks.slot]), split, CELLS)


@lru_cache(1)
def _anchors(spark: SparkSession, blocks: int) -> DataFrame:
    """One cell for each block, in place of a side that has nothing to bring."""
    block, nothing = F.col("id").cast(IntegerType()), F.lit(pickle.dumps(None))
    key, slot = F.get(F.lit(partition_keys(blocks)), block), F.lit(INDEX).cast(LongType())
    cells = spark.range(blocks, numPartitions=blocks).select(
        key, block, slot, "id", F.lit(0), F.lit(1), nothing
    )
    return as_placed(cells.toDF(*SCHEMA.names))


def _task(step: Round, blocks: int) -> Callable[[pa.Table, pa.Table], pa.Table]:
    def run(staying: pa.Table, arriving: pa.Table) -> pa.Table:
        settle_in()
        block = (staying if len(staying) else arriving)["block"][0].as_py()
        parcels = unpack(staying.to_batches() + arriving.to_batches())
        return pa.Table.from_batches(pack(step.run(block, parcels), blocks), SCHEMA)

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
