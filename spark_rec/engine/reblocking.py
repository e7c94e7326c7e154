"""Moving a model's tables and histories into another number of blocks."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from spark_rec.engine.blocks import NO_TIME, Block, Entries
from spark_rec.engine.dataflow import Blocked, Engine, Source, each
from spark_rec.engine.tables import Table


def reblocked(engine: Engine, sources: Sequence[Source[Table | Block]]) -> list[Blocked[Any]]:
    """Return each source's rows in the engine's blocks. The chunks of a source must share no id."""
    return [each(_joined, engine.scatter(source, partial(_split, engine.blocks))) for source in sources]


def _split(blocks: int, part: Table | Block) -> dict[int, Any]:
    if isinstance(part, Table):
        return part.split(blocks)
    times = None if part.times is None else np.nan_to_num(part.times, nan=NO_TIME)
    return replace(part.entries(), times=times, contexts=part.contexts, weights=part.weights).split(blocks)


def _joined(pieces: list[Any]) -> Table | Block:
    if isinstance(pieces[0], Entries):
        # No entry is repeated, so the mean keeps every value.
        return Block.assemble(pieces, "mean", timed=True)
    return Table.concat(pieces).sorted()
