"""Repartitioning a model's tables and histories into another number of blocks."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from spark_rec.engine.blocks import Block, Entries
from spark_rec.engine.dataflow import Blocked, Engine, Source, map_blocks
from spark_rec.engine.tables import Table


def reblocked(engine: Engine, sources: Sequence[Source[Table | Block]]) -> list[Blocked[Any]]:
    """Return each source's rows in the engine's blocks. The chunks of a source must share no id."""
    return [map_blocks(_joined, engine.scatter(source, partial(_split, engine.blocks))) for source in sources]


def _split(blocks: int, part: Table | Block) -> dict[int, Any]:
    if isinstance(part, Table):
        return part.split(blocks)
    return replace(part.entries(), contexts=part.contexts, weights=part.weights, seen=part.seen).split(blocks)


def _joined(pieces: list[Any]) -> Table | Block:
    if isinstance(pieces[0], Entries):
        # No entry is repeated, so the mean keeps every value.
        return Block.assemble(pieces, "mean")
    return Table.concat(pieces).sorted()
