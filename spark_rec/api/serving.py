"""The steps of a job that give it a model: training one, or extending a saved one to new users and items.

They run on an engine. `seen` is always the blocks of the (user, item) pairs that lists leave out, as in
`History.pairs`. It is None for a saved model that came without its users' histories.
"""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from spark_rec.dataset.dataset import Dataset
from spark_rec.dataset.history import History
from spark_rec.dataset.side_columns import with_ids_of
from spark_rec.dataset.side_data import SideData, SideSchema, SideTables, union
from spark_rec.engine.blocks import Block, Entries, by_pair
from spark_rec.engine.dataflow import Blocked, Engine, map_blocks
from spark_rec.engine.ids import find
from spark_rec.engine.tables import Table, ids_of
from spark_rec.errors import ConfigError, DataError
from spark_rec.models.base import Model, TrainedModel
from spark_rec.models.fold_in import fold_in_items, fold_in_users
from spark_rec.models.train import train
from spark_rec.progress import stage

Seen = Blocked[Block] | None

_NEARLY_ALL = 0.9  # of a model's users; some will have closed their accounts


def train_on_history(
    engine: Engine,
    model: Model,
    history: History,
    side_tables: SideTables,
    seed: int,
    warm_start: TrainedModel | None,
) -> tuple[TrainedModel, Seen, SideData]:
    """Train on `history`. Return the model, the seen pairs, and the side data's schema, titles and counts."""
    if warm_start and warm_start.types != history.types:
        raise ConfigError(
            "The model in model.warm_start has ids of other types than the input. Train without it."
        )
    with stage("Building blocks"):
        records, seen = history.views(engine)
        data = Dataset.of(records, history.feedback, side_tables.blocks(seen or records), history.repeats)
    if seen:
        history.log_pairs(seen)
    else:
        history.log_counts(data.shape.users, data.shape.items, data.shape.interactions)
    if not data.shape.interactions:
        raise DataError(
            "No row is left to train on. Check input.since, input.until, input.min_user_rows and "
            "input.min_item_rows."
        )
    trained, seen = train(model, data, seed, warm_start), seen or data.history
    if model.uses & data.side_data.kinds:
        seen = map_blocks(_with_rows, seen, trained.users)
    return trained, seen, data.side_data.without_blocks()


def add_side_tables(
    trained: TrainedModel, tables: SideTables, history: History | None
) -> tuple[TrainedModel, SideData]:
    """Return a saved model with the new items of `tables`, and the side data for folding in their users."""
    if not (tables.links or tables.users or tables.items):
        return trained, SideData(schema=SideSchema(tables.context))
    pairs = history.all_pairs(trained.users.engine) if history else _empty_history(trained)
    side_data = tables.blocks(pairs, [ids_of(trained.users), ids_of(trained.items)])
    side_data = replace(side_data.used_by(trained.model.uses), schema=side_data.schema)
    if side_data.items and side_data.new_items:
        trained = fold_in_items(trained, side_data.items)
    return trained, side_data


def fold_in(
    trained: TrainedModel, seen: Seen, side_data: SideData, history: History | None, keep_others: bool
) -> tuple[TrainedModel, Seen]:
    """Return the model and the seen pairs for the users of `history` and those with only links or features.

    `keep_others` also keeps the model's users that `history` lacks.
    """
    has_side_users = side_data.links or side_data.users
    if history:
        history = replace(history, repeats=trained.repeats)
        records, seen = history.views(trained.users.engine)
        seen = seen or (map_blocks(by_pair, records, trained.repeats) if side_data.context else records)
        history.log_pairs(seen)
    elif has_side_users:
        records, keep_others = _empty_history(trained), True
    else:
        return trained, seen
    if has_side_users:
        listed = with_ids_of(ids_of(records), side_data.links, side_data.users)
        records = map_blocks(_with_newcomers, records, listed, trained.users)
    folded = fold_in_users(trained, records, keep_others, side_data)
    if seen and trained.model.uses and (history is None or (not keep_others and _has_all(seen, trained))):
        seen = map_blocks(_with_rows, seen, folded.users)
    return folded, seen


def _has_all(seen: Blocked[Block], trained: TrainedModel) -> bool:
    """Return whether these are everyone's histories. Only then is a missing user known to have none."""

    def count(block: Block, users: Table) -> np.ndarray:
        raters = users.ids.filter(users["interactions"] > 0)
        return np.array([np.count_nonzero(find(raters, block.ids) >= 0), len(raters)])

    present, raters = map_blocks(count, seen, trained.users).total()
    return bool(present >= _NEARLY_ALL * raters)


def _empty_history(trained: TrainedModel) -> Blocked[Block]:
    weights = np.empty(0, np.float32) if trained.feedback.half_life else None

    def empty_block(users: Table, items: Table) -> Block:
        none, contexts = np.empty(0, np.int32), pa.array([], pa.string()).dictionary_encode()
        entries = Entries(users.ids[:0], items.ids[:0], none, none, contexts=contexts, weights=weights)
        return Block.assemble([entries])

    return map_blocks(empty_block, trained.users, trained.items)


def _with_newcomers(records: Block, listed: pa.Array, known: Table) -> Block:
    """Add a row for each listed user with no history. One whose history `records` lacks stays as trained."""
    return records.rows(
        union(records.ids, listed.filter(known.select("interactions").lookup(listed)["interactions"] == 0))
    )


def _with_rows(seen: Block, users: Table) -> Block:
    return seen.rows(union(seen.ids, users.ids))
