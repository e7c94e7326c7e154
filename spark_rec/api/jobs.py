"""The one wiring of a job: read and check its tables, lay out the engine, get a model, and answer a query.

`read_training_job` and `read_saved_model_job` run on the driver. The job that they return is a single program
for the engine, so in single mode the histories never leave the task between training and ranking. `ask` is a
later job on a model that Spark already holds.
"""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

from spark_rec.api.arguments import Tables
from spark_rec.api.queries import Query
from spark_rec.api.serving import Seen, add_side_tables, train_on_history
from spark_rec.data.loading.history import read_history
from spark_rec.data.loading.side_data import read_side_tables
from spark_rec.data.settings import InputSettings
from spark_rec.dataset.history import History
from spark_rec.dataset.side_data import SideData, SideTables
from spark_rec.engine.dataflow import Engine
from spark_rec.engine.sizing import EngineLayout, Size
from spark_rec.errors import ConfigError
from spark_rec.models.base import Model, TrainedModel
from spark_rec.models.train import check_inputs, check_suits
from spark_rec.ranking.output import Output
from spark_rec.spark.execution.runner import Runner
from spark_rec.storage.saved import ModelFiles

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class EngineJob:
    """A job whose tables are read and checked, ready to run on an engine."""

    model: Model
    history: History | None
    side_tables: SideTables
    saved: ModelFiles | None
    """The model that is served, or the one that training starts from."""
    query: Query | None
    seed: int | None = None
    """The seed for training, or None if the saved model is served as it is."""

    @property
    def trains(self) -> bool:
        return self.seed is not None

    def lay_out(self, runner: Runner) -> EngineLayout:
        """Choose the mode and the blocks that fit the job's tables, its model and its result."""
        size = reduce(Size.at_least, [part.size for part in (self.history, self.saved) if part])
        return runner.lay_out(size, max(self.model.width, self.query.width if self.query else 0))

    def run(self, engine: Engine) -> tuple[Output | None, TrainedModel, Seen, SideData]:
        """Return the query's table, the model, the seen pairs, and the side data for a later fold-in."""
        trained, seen = self.saved.restore(engine) if self.saved else (None, None)
        history, output = self.history, None
        if self.seed is None:
            assert trained is not None
            trained, side_data = add_side_tables(trained, self.side_tables, history)
        else:
            assert history is not None
            trained, seen, side_data = train_on_history(
                engine, self.model, history, self.side_tables, self.seed, trained
            )
            history = None
        if self.query:
            output, trained, seen = self.query.answer(trained, seen, side_data, history)
        return output, trained, seen, side_data


def read_training_job(
    runner: Runner,
    model: Model,
    tables: Tables,
    settings: InputSettings,
    seed: int,
    warm_start: ModelFiles | None = None,
    query: Query | None = None,
) -> EngineJob:
    """Read the tables of a job that trains `model` on `input.path`, and perhaps answers a `query`."""
    check_inputs(model, [*settings.side_keys, *tables])
    history = read_history(runner, tables["input.path"], settings)
    if query:
        model = model.for_task(query.is_lists, not query.is_lists and history.feedback.kind == "ratings")
    check_suits(model, history.feedback)
    for kind, key in (("links", "input.links"), ("features", "input.users")):
        if key in tables and kind not in model.uses:
            log.warning("%s does not learn from %s. The default model, auto, does.", model.name, kind)
    side_tables = read_side_tables(
        runner, tables, settings, history.types, None if "features" in model.uses else {}
    )
    context = side_tables.context if "context" in model.uses else ()
    query = query and query.read(runner, tables, settings, model, history.feedback, history.types, context)
    return EngineJob(model, history, side_tables, warm_start, query, seed)


def read_saved_model_job(
    runner: Runner, saved: ModelFiles, tables: Tables, settings: InputSettings, query: Query | None = None
) -> EngineJob:
    """Read the tables of a job that serves a `saved` model. `input.path` holds the histories to fold in."""
    context = tuple(settings.context)
    check_agrees(
        {
            "input.feedback": (settings.feedback, saved.feedback.kind),
            "input.scale": (settings.scale, saved.feedback.scale),
            "input.like_at": (settings.like_at, saved.feedback.like_at),
            "input.context": (context or None, saved.side_schema.context or context),
        }
    )
    settings, history = saved.completing(settings), None
    if table := tables.get("input.path"):
        history = read_history(runner, table, settings, saved.feedback, saved.types)
    side_tables = read_side_tables(runner, tables, settings, saved.types, saved.side_schema.features)
    query = query and query.read(
        runner, tables, settings, saved.model, saved.feedback, saved.types, saved.side_schema.context
    )
    return EngineJob(saved.model, history, side_tables, saved, query)


def ask(
    runner: Runner,
    query: Query,
    tables: Tables,
    settings: InputSettings,
    trained: TrainedModel,
    seen: Seen,
    side_data: SideData,
) -> Output:
    """Answer a `query` with what an earlier job returned. `runner` is a branch of that job's runner."""
    history = None
    if table := tables.get("input.path"):
        history = read_history(runner, table, settings, trained.feedback, trained.types)
    query = query.read(
        runner, tables, settings, trained.model, trained.feedback, trained.types, trained.context
    )
    trained, seen, side_data = runner.take_over(
        (trained, seen, side_data), history.size if history else None, max(trained.model.width, query.width)
    )
    return runner.run(lambda _: query.answer(trained, seen, side_data, history)[0])


def check_agrees(settings: Mapping[str, tuple[Any, Any]]) -> None:
    """Refuse a setting that contradicts a saved model. Each key has its given value and the saved one."""
    for key, (given, saved) in settings.items():
        if not _describes(given, saved):
            raise ConfigError(
                f"{key} is {given}, but the saved model has {saved}. Remove the setting, or train again."
            )


def _describes(given: Any, saved: Any) -> bool:
    """A setting may leave open what training has filled in, also inside the members of an ensemble."""
    if isinstance(given, dict) and isinstance(saved, dict):
        return all(_describes(value, saved.get(key)) for key, value in given.items())
    if isinstance(given, list) and isinstance(saved, list):
        return len(given) == len(saved) and all(map(_describes, given, saved))
    return given is None or given == saved
