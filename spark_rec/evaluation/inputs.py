"""Reading the tables that `evaluate` and `tune` split into folds."""

from collections.abc import Mapping, Sequence

from spark_rec.data.loading.filters import read_filters
from spark_rec.data.loading.history import read_history
from spark_rec.data.loading.side_data import read_side_tables
from spark_rec.data.settings import InputSettings
from spark_rec.data.table import InputTable
from spark_rec.metrics.measure import Rules
from spark_rec.model_selection.folds import EvaluationInputs
from spark_rec.models.base import Model
from spark_rec.models.train import check_inputs, check_suits
from spark_rec.progress import stage
from spark_rec.ranking.settings import RecommendSettings
from spark_rec.spark.execution.runner import Runner


def read_inputs(
    runner: Runner,
    models: Sequence[Model],
    tables: Mapping[str, InputTable],
    settings: InputSettings,
    lists: RecommendSettings,
    timed: bool,
    room: float = 1,
) -> EvaluationInputs:
    """Read `tables`, which are by key, and size the blocks for `room` times the widest model."""
    for model in models:
        check_inputs(model, [*settings.side_keys, *tables])
    with stage("Reading"):
        history, held = read_history(runner, tables["input.path"], settings, timed=timed), None
        for model in models:
            check_suits(model, history.feedback)
        if test := tables.get("evaluate.test"):
            held = read_history(runner, test, settings.untrimmed(), history.feedback, history.types)
        uses = {kind for model in models for kind in model.uses}
        side_tables = read_side_tables(
            runner, tables, settings, history.types, None if "features" in uses else {}
        )
        context = side_tables.context if "context" in uses else ()
        filters = read_filters(runner, tables, settings, history.types, lists, context)
    runner.lay_out(history.size, int(room * max(model.width for model in models)))
    return EvaluationInputs(history, held, side_tables, Rules(lists, filters))
