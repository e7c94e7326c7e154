"""Questions about pairs of ids that only the block of the other id can answer."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from spark_rec.engine.dataflow import Blocked, exchange, map_blocks
from spark_rec.engine.ids import by_partition

Answers = tuple[np.ndarray, ...]


def score_on_owner(
    answer: Callable[[Blocked[pa.Array], Blocked[pa.Array]], Blocked[Any]],
    firsts: Blocked[pa.Array],
    seconds: Blocked[pa.Array],
) -> Blocked[Any]:
    """Answer pairs in the blocks of their first ids, and bring the answers' arrays back. Two more rounds."""
    places = map_blocks(by_partition, firsts, firsts.engine.blocks)
    inbox = exchange(map_blocks(_send_pairs, firsts, seconds, places))
    answers = answer(map_blocks(_received, inbox, 0), map_blocks(_received, inbox, 1))
    return map_blocks(_put_back, places, exchange(map_blocks(_send_answers, inbox, answers)))


def _send_pairs(firsts: pa.Array, seconds: pa.Array, places: dict[int, np.ndarray]) -> dict[int, Any]:
    return {block: (firsts.take(at), seconds.take(at)) for block, at in places.items()}


def _received(inbox: dict[int, Any], side: int) -> pa.Array:
    return pa.concat_arrays([pairs[side] for pairs in inbox.values()])


def _send_answers(inbox: dict[int, Any], answers: Answers) -> dict[int, Answers]:
    bounds = np.cumsum([len(firsts) for firsts, _ in inbox.values()])[:-1]
    return dict(zip(inbox, zip(*(np.split(each, bounds) for each in answers), strict=True), strict=True))


def _put_back(places: dict[int, np.ndarray], inbox: dict[int, Answers]) -> Answers:
    order = np.argsort(np.concatenate([places[block] for block in inbox]))
    return tuple(np.concatenate(parts)[order] for parts in zip(*inbox.values(), strict=True))
