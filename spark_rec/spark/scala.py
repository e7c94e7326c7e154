"""Working with Scala's values through Py4J."""

from collections.abc import Iterator
from typing import Any


def items(sequence: Any) -> Iterator[Any]:
    """Iterate over a Scala sequence."""
    each = sequence.iterator()
    return (each.next() for _ in range(sequence.size()))


def copied(value: Any, *curried: Any, **changes: Any) -> Any:
    """Copy an instance of a case class with some fields changed, whichever others this Spark gives it.

    `curried` are the arguments of the class's second parameter list, if it has one.
    """
    fields = {value.productElementName(at): value.productElement(at) for at in range(value.productArity())}
    return value.copy(*(fields | changes).values(), *curried)
