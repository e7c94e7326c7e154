"""The planner, which fuses pending steps into as few rounds as their exchanges allow.

A round is a Spark stage with one task for each block. A step runs in the first round in which its arguments
exist. A task reads stored values and messages, and writes messages. It passes a value to a later round as a
message to itself, so the rounds form a plain chain, and none is computed twice.

Every Blocked value has a number, called its slot, which labels its parts in messages and stores.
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
    """A node of the lazy plan, which says how a Blocked value is computed or where it is stored."""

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
    """A placeholder for a Blocked argument in a step that is sent to a task."""

    number: int


@dataclass
class Round:
    """The work of one stage, which `run` does for one block."""

    steps: list[tuple[int, Callable[..., Any], tuple[Any, ...]]] = field(default_factory=list)
    inboxes: dict[int, str] = field(default_factory=dict)
    """The slots that arrive as messages, each with the kind of its node."""
    sends: list[tuple[int, int]] = field(default_factory=list)
    """The slot of each outbox, and the slot that its messages arrive in."""
    carries: set[int] = field(default_factory=lambda: {INDEX})
    """The slots that each block passes on to itself in the next round."""
    reads: set[int] = field(default_factory=set)
    """The stored slots that this round reads."""

    def run(self, block: int, messages: Iterable[Message]) -> Iterator[Message]:
        arrived: defaultdict[int, dict[int, Any]] = defaultdict(dict)
        for message in messages:
            arrived[message.slot][message.sender] = message.value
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
            for destination, payload in values[outbox].items():
                yield Message(destination, slot, block, payload)


def plan_rounds(wanted: list[Node]) -> tuple[list[Round], list[Node]]:
    """Return the rounds whose last one outputs the `wanted` values, and every node that those depend on."""
    nodes = _ancestors(wanted)
    last = max(node.round for node in wanted)
    rounds = [Round() for _ in range(last + 1)]

    def need(node: Node, number: int) -> None:
        if node.kind == "stored":
            rounds[number].reads.add(node.slot)
        else:
            for between in rounds[node.round : number]:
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
    """Return the nodes and their ancestors in order of creation, which puts every node after its inputs."""
    found, todo = set(wanted), list(wanted)
    while todo:
        fresh = set(todo.pop().inputs) - found
        found |= fresh
        todo += fresh
    return sorted(found, key=lambda node: node.slot)
