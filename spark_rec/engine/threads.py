"""The engine of the `single` mode, which keeps all blocks in one process and runs each step on threads."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from spark_rec.engine.dataflow import Blocked, Engine, Source, T


class ThreadEngine(Engine):
    """Steps run eagerly, and the content of a Blocked value or a Source is the list of its parts."""

    def __init__(self, blocks: int, task_memory: int, threads: int = 1) -> None:
        super().__init__(blocks, task_memory)
        self._pool = ThreadPoolExecutor(threads)

    def _map(self, function: Callable[[Any], T], values: Sequence[Any]) -> list[T]:
        return list(self._pool.map(function, values))

    def index(self) -> Blocked[int]:
        return Blocked(self, list(range(self.blocks)))

    def map_blocks(self, function: Callable[..., T], *args: Any) -> Blocked[T]:
        def call(block: int) -> T:
            return function(*(arg.content[block] if isinstance(arg, Blocked) else arg for arg in args))

        return Blocked(self, self._map(call, range(self.blocks)))

    def exchange(self, outboxes: Blocked[Mapping[int, T]]) -> Blocked[dict[int, T]]:
        return Blocked(self, self._deliver(outboxes.content))

    def scatter(self, source: Source[Any], split: Callable[[Any], Mapping[int, T]]) -> Blocked[list[T]]:
        inboxes = self._deliver(self._map(split, source.content))
        return Blocked(self, [list(inbox.values()) for inbox in inboxes])

    def _deliver(self, outboxes: list[Mapping[int, T]]) -> list[dict[int, T]]:
        inboxes: list[dict[int, T]] = [{} for _ in range(self.blocks)]
        for sender, outbox in enumerate(outboxes):
            for destination, message in outbox.items():
                inboxes[destination][sender] = message
        return inboxes

    def collect(self, *values: Blocked[Any]) -> list[list[Any]]:
        return [list(value.content) for value in values]

    def checkpoint(self) -> None:
        """Do nothing, because every value is already computed."""

    def caught_up(self) -> bool:
        return True
