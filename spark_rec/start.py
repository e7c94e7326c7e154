"""Where a job's model comes from: training, perhaps from an earlier model, or a saved model as it is."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

import pyarrow as pa

from spark_rec.config import Job
from spark_rec.data.loading.history import read_history
from spark_rec.data.loading.side_data import read_side_tables
from spark_rec.data.table import InputTable
from spark_rec.dataset.feedback import Feedback
from spark_rec.dataset.history import History
from spark_rec.dataset.side_data import SideTables
from spark_rec.engine.dataflow import Engine
from spark_rec.engine.sizing import Size
from spark_rec.errors import ConfigError
from spark_rec.models.base import Model
from spark_rec.models.fitted import Fitted, fit
from spark_rec.models.trained import check_inputs, check_suits
from spark_rec.spark.execution.runner import Runner
from spark_rec.storage.saved import Saved, read_model

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Start:
    model: Model
    history: History | None
    saved: Saved | None
    seed: int | None
    """None when the saved model is used as it is."""
    extras: SideTables

    @property
    def context(self) -> tuple[str, ...]:
        """The columns that the model knows as its context."""
        if self.seed is None and self.saved:
            return self.saved.extras.context
        return self.extras.context if "context" in self.model.uses else ()

    @property
    def types(self) -> dict[str, pa.DataType]:
        return next(each.types for each in (self.history, self.saved) if each)

    @property
    def size(self) -> Size:
        return reduce(Size.at_least, [each.size for each in (self.history, self.saved) if each])

    def fitted(self, engine: Engine) -> tuple[Fitted, History | None]:
        """The model, and the history that is still to be folded into it."""
        saved = Fitted.of(*self.saved.restore(engine)) if self.saved else None
        if self.seed is None:
            assert saved is not None
            return saved.with_extras(self.extras, self.history), self.history
        assert self.history is not None
        return fit(engine, self.model, self.history, self.seed, saved, self.extras), None


def read_start(runner: Runner, job: Job, tables: Mapping[str, InputTable], asks: str | None = None) -> Start:
    """`tables` are by key. The job `asks` for `lists` or for `ratings`, unless it only trains."""
    table = tables.get("input.path")
    if job.model.path:
        saved = read_model(runner, job.model.path)
        _check_agrees(job, saved)
        settings = saved.completing(job.input)
        history = read_history(runner, table, settings, saved.feedback, saved.types) if table else None
        extras = read_side_tables(runner, tables, settings, saved.types, saved.extras.described)
        _warn_of_scores(saved.model, saved.feedback, asks)
        return Start(saved.model, history, saved, None, extras)
    assert table is not None
    history = read_history(runner, table, job.input)
    earlier = read_model(runner, job.model.warm_start) if job.model.warm_start else None
    [model] = job.models([earlier.model.name] if earlier and not job.model.name else [])
    if asks:
        model = model.for_task(asks == "lists", asks == "ratings" and history.feedback.kind == "ratings")
    check_inputs(model, job.input.side_keys)
    check_suits(model, history.feedback)
    _warn_of_scores(model, history.feedback, asks)
    for kind, given in (("links", job.input.links), ("features", job.input.users)):
        if given and kind not in model.uses:
            log.warning("%s does not learn from %s. The default model, auto, does.", model.name, kind)
    extras = read_side_tables(
        runner, tables, job.input, history.types, None if "features" in model.uses else {}
    )
    return Start(model, history, earlier, job.seed, extras)


def _warn_of_scores(model: Model, feedback: Feedback, asks: str | None) -> None:
    if asks == "ratings" and feedback.kind == "ratings" and model.learns == "likes":
        log.warning(
            "This %s only ranks, so its predictions are scores, not ratings. For ratings, run `predict` or "
            "`train` with the default model.",
            model.name,
        )


def _check_agrees(job: Job, saved: Saved) -> None:
    """One job file can serve training and later runs, as long as it describes the saved model."""
    [asked] = job.models([job.model.name or saved.model.name])
    given, trained = asked.model_dump(exclude_unset=True), saved.model.model_dump()
    pairs = {
        "model.name": (asked.name, saved.model.name),
        **{f"model.{key}": (given[key], trained.get(key)) for key in job.hyperparameters},
        "input.feedback": (job.input.feedback, saved.feedback.kind),
        "input.scale": (job.input.scale, saved.feedback.scale),
        "input.like_at": (job.input.like_at, saved.feedback.like_at),
        "input.context": (tuple(job.input.context) or None, saved.extras.context or tuple(job.input.context)),
    }
    for key, (wanted, actual) in pairs.items():
        if not _describes(wanted, actual):
            raise ConfigError(
                f"{key} is {wanted}, but the saved model has {actual}. Remove the setting, or train again."
            )


def _describes(wanted: Any, actual: Any) -> bool:
    """A setting may leave open what training has filled in, also inside the members of a blend."""
    if isinstance(wanted, dict) and isinstance(actual, dict):
        return all(_describes(value, actual.get(key)) for key, value in wanted.items())
    if isinstance(wanted, list) and isinstance(actual, list):
        return len(wanted) == len(actual) and all(map(_describes, wanted, actual))
    return wanted is None or wanted == actual
