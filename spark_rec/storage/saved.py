"""Saved models: `model.json`, and Parquet tables keyed by the users' own ids."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession
from pyspark.sql.types import StructType

from spark_rec.data.readers.columnar import frame_scan
from spark_rec.data.settings import InputSettings
from spark_rec.dataset.dataset import DatasetStats
from spark_rec.dataset.features import Feature
from spark_rec.dataset.feedback import Feedback
from spark_rec.dataset.side_data import SideSchema, union
from spark_rec.engine.blocks import Block, Entries, build_blocks
from spark_rec.engine.dataflow import Blocked, Engine, Source, map_blocks
from spark_rec.engine.sizing import Size
from spark_rec.engine.tables import Table, build_table
from spark_rec.errors import DataError
from spark_rec.models import model_class
from spark_rec.models.base import Model, TrainedModel, inspect_tables
from spark_rec.ranking.output import Output
from spark_rec.spark.execution.runner import Runner
from spark_rec.spark.io.failures import reading
from spark_rec.spark.io.files import Location
from spark_rec.spark.types import arrow_type, spark_schema
from spark_rec.storage.ensemble_columns import flattened, unflattened
from spark_rec.storage.names import resolve

FORMAT_VERSION = 1
_DESCRIPTION = "model.json"
_ROLES = {"users": "user", "items": "item"}
_ROWS_PER_BATCH = 1 << 14


def model_tables(
    trained: TrainedModel, history: Blocked[Block] | None = None, history_rows: int = 0
) -> dict[str, Output]:
    """Return what a saved model holds besides `model.json`, by folder. `history` has `history_rows` rows."""
    trained, tables = flattened(trained), {}
    for name, role in _ROLES.items():
        tables[name] = _output(
            getattr(trained, name), trained.schemas[name], role, getattr(trained.shape, name)
        )
    for name, table in trained.tables.items():
        tables[name] = _output(table, trained.schemas[name], "id", trained.table_rows[name])
    if history:
        schema = pa.schema({**trained.types, "value": pa.float32(), "seen": pa.bool_()})
        tables["history"] = Output(history, _history_rows, schema, {"rows": history_rows})
    return tables


def _output(table: Blocked[Table], schema: Table, key: str, rows: int) -> Output:
    summary = {"rows": rows, "vectors": schema.widths}
    return Output(table, partial(_table_rows, key), schema.to_arrow(key).schema, summary)


def _table_rows(role: str, table: Table) -> Iterator[pa.Table]:
    for first in range(0, len(table), _ROWS_PER_BATCH):
        yield table.take(np.arange(first, min(first + _ROWS_PER_BATCH, len(table)))).to_arrow(role)


def _history_rows(block: Block) -> Iterator[pa.Table]:
    users, items, values = block.matrix.entry_rows(), block.matrix.indices, block.matrix.data
    seen = np.ones(len(users), bool) if block.seen is None else block.seen
    for first in range(0, len(users), 16 * _ROWS_PER_BATCH):
        part = slice(first, first + 16 * _ROWS_PER_BATCH)
        yield pa.table(
            {
                "user": block.ids.take(users[part]),
                "item": block.column_ids.take(items[part]),
                "value": values[part],
                "seen": seen[part],
            }
        )


def _history_entries(rows: pa.Table) -> Entries:
    """Every pair of a history that was saved without the column `seen` counts as seen."""
    seen = rows["seen"].to_numpy() if "seen" in rows.column_names else None
    return replace(Entries.of(rows), seen=None if seen is None or seen.all() else seen)


def describe(trained: TrainedModel) -> dict[str, Any]:
    """Return a model's settings and what it was trained on, for `model.json` and for manifests."""
    return {
        "name": trained.model.name,
        "settings": trained.model.model_dump(mode="json"),
        "seed": trained.seed,
        "feedback": asdict(trained.feedback),
        "duplicates": trained.repeats,
        "shape": asdict(trained.shape),
        "training": trained.training,
        "context": list(trained.context),
        "features": {role: list(map(asdict, found)) for role, found in trained.side_schema.features.items()},
    }


def write_description(folder: Location, trained: TrainedModel, tables: dict[str, Output]) -> None:
    """Write `model.json`. Call this after the tables are written: the file marks the model as complete."""
    listed = {
        name: table.summary | {"schema": spark_schema(table.schema).jsonValue()}
        for name, table in tables.items()
    }
    description = {
        "format_version": FORMAT_VERSION,
        **describe(trained),
        "min_ratings": trained.min_ratings,
        "shared": flattened(trained).shared,
        "tables": listed,
    }
    (folder / _DESCRIPTION).write_text(json.dumps(description, indent=2) + "\n")


@dataclass(frozen=True)
class ModelFiles:
    """The files of a saved model, which Spark has read and which are not yet in blocks."""

    model: Model
    feedback: Feedback
    shape: DatasetStats
    types: dict[str, pa.DataType]
    description: dict[str, Any]
    sources: dict[str, Source[pa.Table]]
    side_schema: SideSchema

    @property
    def size(self) -> Size:
        return Size(self.shape.interactions, self.shape.users, self.shape.items)

    def completing(self, settings: InputSettings) -> InputSettings:
        """Return the settings for new histories, which are read as the model's own were."""
        context, half_life = list(self.side_schema.context) or settings.context, self.feedback.half_life
        return settings.model_copy(update={"context": context, "half_life": settings.half_life or half_life})

    def restore(self, engine: Engine) -> tuple[TrainedModel, Blocked[Block] | None]:
        """Build the model's blocks, and those of its history if that was read."""
        facts = self.description
        tables = {
            name: build_table(
                engine, source, partial(Table.from_arrow, widths=facts["tables"][name]["vectors"])
            )
            for name, source in self.sources.items()
            if name != "history"
        }
        history = None
        if source := self.sources.get("history"):
            seen = build_blocks(engine, source, "sum", _history_entries)
            history = map_blocks(
                lambda block, users: block.rows(union(block.ids, users.ids)), seen, tables["users"]
            )
        schemas, rows = inspect_tables(self.model, tables)
        saved = TrainedModel(
            model=self.model,
            seed=facts["seed"],
            feedback=self.feedback,
            repeats=facts["duplicates"],
            shape=self.shape,
            side_schema=self.side_schema,
            users=tables.pop("users"),
            items=tables.pop("items"),
            tables=tables,
            schemas=schemas,
            table_rows={name: rows[name] for name in tables},
            shared=facts["shared"],
            training=facts.get("training", {}),
            min_ratings=facts.get("min_ratings", 0),
        )
        return unflattened(saved), history


def read_model(runner: Runner, path: str, history: bool = False) -> ModelFiles:
    """Read a saved model and check that it is whole. `history` also reads any histories saved with it."""
    folder, description = _open(runner.spark, path)
    try:
        tables = {
            name: table for name, table in description["tables"].items() if history or name != "history"
        }
        schemas = {name: StructType.fromJson(table["schema"]) for name, table in tables.items()}
        types = {role: arrow_type(schemas[name][role].dataType) for name, role in _ROLES.items()}
        model = model_class(description["name"])(**description["settings"])
        feedback, shape = Feedback(**description["feedback"]), DatasetStats(**description["shape"])
        feedback = replace(feedback, scale=feedback.scale and (feedback.scale[0], feedback.scale[1]))
        features = {
            role: tuple(Feature(**column) for column in columns)
            for role, columns in description.get("features", {}).items()
        }
        side_schema = SideSchema(tuple(description.get("context", ())), features)
    except (KeyError, TypeError, ValueError) as error:
        raise DataError(f"{_DESCRIPTION} in {path} is damaged or from a newer spark-rec: {error}") from None
    sources = {}
    for name, table in tables.items():
        rows = 0
        if (folder / name).exists():
            with reading(f"the model at {path}"):
                frame = runner.spark.read.schema(schemas[name]).parquet((folder / name).for_reader)
                sources[name], rows, _ = runner.read_rows(frame_scan(frame))
        if rows != table["rows"]:
            raise DataError(
                f"{path}/{name} has {rows:,} of its {table['rows']:,} rows. Copy the model again, whole."
            )
    return ModelFiles(model, feedback, shape, types, description, sources, side_schema)


def _open(spark: SparkSession, path: str) -> tuple[Location, dict[str, Any]]:
    folder = resolve(spark, path)
    if not (folder / _DESCRIPTION).exists():
        raise DataError(
            f"{path} is not a saved model: it has no {_DESCRIPTION}. Name the `model` folder of an output."
        )
    try:
        description = json.loads((folder / _DESCRIPTION).read_text())
        newer = description["format_version"] > FORMAT_VERSION
    except (KeyError, TypeError, ValueError) as error:
        raise DataError(f"{_DESCRIPTION} in {path} is damaged: {error}. Copy the model again.") from None
    if newer:
        raise DataError(
            f"{path} has format version {description['format_version']}. Upgrade spark-rec to open it."
        )
    return folder, description
