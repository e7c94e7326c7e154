"""The operations on partitioned data, in which every model is written once for both engines.

A program is a function that takes an `Engine`. Its data are `Blocked` values, which have one part in each
block, as an RDD has partitions. `map_blocks` computes new parts from the parts in the same block, `exchange`
shuffles messages between blocks, and `Engine.collect` brings small parts back to the program. On Spark, each
exchange starts a new stage, which is called a round.

A function given to `map_blocks` may run late, more than once and on another machine. It must be pure, leave
its arguments unchanged, and return errors as values for the program to raise.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any, Generic, NoReturn, TypeVar

T = TypeVar("T")


@dataclass(eq=False)
class Blocked(Generic[T]):
    """A distributed value, with one part of type `T` in each block."""

    engine: "Engine"
    content: Any
    """The engine's own record of the parts."""

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "A block function cannot hold a Blocked value: pass it to `map_blocks` as an argument."
        )

    def collect(self) -> list[T]:
        return self.engine.collect(self)[0]

    def total(self) -> T:
        """Collect the parts, and return their sum in block order."""
        return sum_of(self.collect())


@dataclass(eq=False)
class Source(Generic[T]):
    """The chunks of an input table, which has been read but not yet partitioned into blocks."""

    content: Any


class Engine(ABC):
    """An engine runs a program's steps. All engines give the same results, and differ only in speed."""

    def __init__(self, blocks: int, task_memory: int) -> None:
        self.blocks = blocks
        self.task_memory = task_memory

    def rows_that_fit(self, rank: int) -> int:
        """Return how many factor rows one long row, or one tile of the catalog, may bring into a task."""
        return max(1, self.task_memory // 4 // (4 * max(rank, 1)))

    @abstractmethod
    def index(self) -> Blocked[int]:
        """Return a value whose part in each block is the number of that block."""

    @abstractmethod
    def map_blocks(self, function: Callable[..., T], *args: Any) -> Blocked[T]: ...

    @abstractmethod
    def exchange(self, outboxes: Blocked[Mapping[int, T]]) -> Blocked[dict[int, T]]: ...

    @abstractmethod
    def scatter(self, source: Source[Any], split: Callable[[Any], Mapping[int, T]]) -> Blocked[list[T]]:
        """Shuffle a source into blocks. `split` cuts a chunk into {block: piece}. Pieces have no order."""

    @abstractmethod
    def collect(self, *values: Blocked[Any]) -> list[list[Any]]:
        """Return the parts of each value, in block order. Use this only for parts of a bounded size."""

    @abstractmethod
    def checkpoint(self) -> None:
        """Compute and store every value that the program still holds.

        Call it after building something large that many later steps read, which would otherwise
        travel through each of their exchanges.
        """

    @abstractmethod
    def caught_up(self) -> bool:
        """At the end of a loop body, checkpoint if many steps are pending. Return whether none is left."""


def map_blocks(function: Callable[..., T], *args: Any) -> Blocked[T]:
    """Call `function` in every block, with that block's part of each Blocked argument."""
    return next(arg for arg in args if isinstance(arg, Blocked)).engine.map_blocks(function, *args)


def exchange(outboxes: Blocked[Any]) -> Blocked[dict[int, Any]]:
    """Deliver each block's {destination: message} as {sender: message}, sorted by sender, in one round."""
    return outboxes.engine.exchange(outboxes)


def all_gather(parts: Blocked[T]) -> Blocked[list[T]]:
    """Give every block all the parts, in block order."""
    blocks = parts.engine.blocks
    inboxes = exchange(map_blocks(lambda part: dict.fromkeys(range(blocks), part), parts))
    return map_blocks(lambda inbox: list(inbox.values()), inboxes)


def all_reduce(parts: Blocked[T]) -> Blocked[T]:
    """Give every block the sum of the parts, with no trip to the driver."""
    return map_blocks(sum_of, all_gather(parts))


def sum_of(parts: Iterable[T]) -> T:
    return reduce(add, parts)
