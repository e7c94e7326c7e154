"""Early stopping: how many iterations a validation slice of the training rows asks for."""

import logging
from collections.abc import Callable
from itertools import islice
from typing import TYPE_CHECKING, Any

from spark_rec.dataset.dataset import Dataset, only_likes
from spark_rec.engine.dataflow import map_blocks
from spark_rec.errors import DataError
from spark_rec.metrics.definitions import Metric
from spark_rec.metrics.measure import measure
from spark_rec.models.base import Parameters
from spark_rec.models.training import Initializer, Iterative, Loop

if TYPE_CHECKING:
    from spark_rec.models.trained import TrainedModel

log = logging.getLogger(__name__)

_SALT = 7919  # so that the slice is not the one that `evaluate` has taken out with the same seed


def validate(
    model: Iterative, data: Dataset, seed: int, assemble: Callable[[Dataset, Parameters], "TrainedModel"]
) -> dict[str, Any]:
    """The `metric`, its `values` after each epoch on the slice, and the `best` number of epochs."""
    assert model.patience is not None
    rest, held = data.split(model.validation_share, seed + _SALT)
    rest, ranks = rest.with_side_data(model.uses), model.learns == "likes"
    judged = map_blocks(only_likes, held, data.feedback) if ranks else held
    if not (rest.shape.likes if ranks else rest.shape.interactions) or not (
        map_blocks(lambda block: len(block.matrix.indices), judged).total()
    ):
        raise DataError(
            "The input is too small to set a validation slice aside. "
            "Remove model.patience, or change model.validation_share."
        )
    metric = Metric.parse("ndcg@10" if ranks else "rmse")
    loop, values, best = Loop(model, data.engine), [], 0
    for epoch in islice(model.epochs(rest, seed, Initializer(rest)), model.iterations):
        loop.waiting.append(epoch.loss)
        loop.collect()
        values.append(measure(assemble(rest, epoch.learned()), rest.history, held, [metric])[str(metric)])
        best = 1 + values.index(max(values) if ranks else min(values))
        if len(values) - max(best, model.warm_up) >= model.patience:
            break
    log.info("The validation slice asks for %d iterations, with %s %.4f", best, metric, values[best - 1])
    return {"metric": str(metric), "values": values, "best": best}
