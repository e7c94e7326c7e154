"""Waiting steps, fused into as few rounds as their exchanges allow.

A step runs in the first round in which its arguments exist. A round is one Spark task per block. It
reads stored values and messages, and writes messages, among them messages to itself with the values
that a later round needs. So the rounds form a plain chain, and none is computed twice.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from spark_rec.spark.execution.serialization import Message

INDEX = 0
"""The slot of a block's own number. Every round passes it on, so that every block has a task."""


@dataclass(eq=False)
class Node:
    """How a Blocked value is computed, until it is stored."""

    kind: Literal["map", "exchange", "scatter", "stored"]
    slot: int
    function: Callable[..., Any] | None = None
    args: tuple[Any, ...] = ()
    store: Any = None

    def __post_init__(self) -> None:
        self.round: int = max((node.round for node in self.inputs), default=0) + (self.kind == "exchange")

    @property
    def inputs(self) -> list["Node"]:
        return [arg for arg in self.args if isinstance(arg, Node)]

    def stored_in(self, store: Any) -> None:
        self.kind, self.function, self.args, self.round, self.store = "stored", None, (), 0, store


class Slot(NamedTuple):
    """Stands for a Blocked argument in a step that is sent to a task."""

    number: int


@dataclass
class Round:
    steps: list[tuple[int, Callable[..., Any], tuple[Any, ...]]] = field(default_factory=list)
    inboxes: dict[int, str] = field(default_factory=dict)
    """The slots that arrive as messages, each with the kind of its node."""
    sends: list[tuple[int, int]] = field(default_factory=list)
    """The slot of each outbox, and the slot that its messages arrive in."""
    carries: set[int] = field(default_factory=lambda: {INDEX})
    reads: set[int] = field(default_factory=set)
    """The stored slots that it needs."""

    def run(self, block: int, parcels: Iterable[Message]) -> Iterator[Message]:
        arrived: defaultdict[int, dict[int, Any]] = defaultdict(dict)
        for parcel in parcels:
            arrived[parcel.slot][parcel.sender] = parcel.value
        values: dict[int, Any] = {}
        for slot, kind in self.inboxes.items():
            inbox = dict(sorted(arrived.pop(slot, {}).items()))
            values[slot] = inbox if kind == "exchange" else list(inbox.values())
        values |= {slot: arrived.pop(slot)[block] for slot in list(arrived)} | {INDEX: block}

        kept = self.carries | {outbox for outbox, _ in self.sends}
        last_use = {arg.number: slot for slot, _, args in self.steps for arg in args if isinstance(arg, Slot)}
        for slot, function, args in self.steps:
            values[slot] = function(*(values[arg.number] if isinstance(arg, Slot) else arg for arg in args))
            values = {
                held: value for held, value in values.items() if held in kept or last_use.get(held, 0) > slot
            }

        for slot in sorted(self.carries):
            yield Message(block, slot, block, values[slot])
        for outbox, slot in self.sends:
            for destination, message in values[outbox].items():
                yield Message(destination, slot, block, message)


def plan_rounds(wanted: list[Node]) -> tuple[list[Round], list[Node]]:
    """The rounds that leave the `wanted` values in the last one's output, and every node that they touch."""
    nodes = _ancestors(wanted)
    last = max(node.round for node in wanted)
    rounds = [Round() for _ in range(last + 1)]

    def need(node: Node, at: int) -> None:
        if node.kind == "stored":
            rounds[at].reads.add(node.slot)
        else:
            for between in rounds[node.round : at]:
                between.carries.add(node.slot)

    for node in nodes:
        if node.kind == "map":
            assert node.function is not None
            args = tuple(Slot(arg.slot) if isinstance(arg, Node) else arg for arg in node.args)
            rounds[node.round].steps.append((node.slot, node.function, args))
        elif node.kind != "stored":
            rounds[node.round].inboxes[node.slot] = node.kind
        if node.kind == "exchange":
            rounds[node.round - 1].sends.append((node.inputs[0].slot, node.slot))
        for argument in node.inputs:
            need(argument, node.round - (node.kind == "exchange"))
    for node in wanted:
        need(node, last + 1)
    return rounds, nodes


def _ancestors(wanted: list[Node]) -> list[Node]:
    """In the order of their making, which puts every node after its inputs."""
    found, todo = set(wanted), list(wanted)
    while todo:
        fresh = set(todo.pop().inputs) - found
        found |= fresh
        todo += fresh
    return sorted(found, key=lambda node: node.slot)
