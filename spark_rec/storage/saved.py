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
from spark_rec.dataset.side_data import SideData, union
from spark_rec.engine.blocks import Block, Entries, build_blocks
from spark_rec.engine.dataflow import Blocked, Engine, Source, map_blocks
from spark_rec.engine.sizing import Size
from spark_rec.engine.tables import Table, build_table
from spark_rec.errors import DataError
from spark_rec.models import model_class
from spark_rec.models.base import Model
from spark_rec.models.trained import TrainedModel, checked
from spark_rec.ranking.output import Output
from spark_rec.spark.execution.runner import Runner
from spark_rec.spark.io.failures import reading
from spark_rec.spark.io.files import Location
from spark_rec.spark.types import arrow_type, spark_schema
from spark_rec.storage.names import resolve

FORMAT_VERSION = 1
_DESCRIPTION = "model.json"
_ROLES = {"users": "user", "items": "item"}
_ROWS_PER_BATCH = 1 << 14


def model_tables(
    trained: TrainedModel, history: Blocked[Block] | None = None, history_rows: int | None = None
) -> dict[str, Output]:
    """What a saved model holds besides `model.json`, by folder. With `history_rows`, that includes them."""
    tables = {}
    for (name, role), blank in zip(_ROLES.items(), trained.schemas, strict=True):
        rows = getattr(trained.shape, name)
        tables[name] = _output(getattr(trained, name), blank, role, trained.types[role], rows)
    for name, table in trained.tables.items():
        tables[name] = _output(
            table, trained.table_schemas[name], "id", pa.string(), trained.table_rows[name]
        )
    if history_rows is not None and history:
        schema = pa.schema({**trained.types, "value": pa.float32(), "seen": pa.bool_()})
        tables["history"] = Output(history, _history_rows, schema, {"rows": history_rows})
    return tables


def _output(table: Blocked[Table], blank: Table, key: str, kind: pa.DataType, rows: int) -> Output:
    schema = blank.to_arrow(key).schema.set(0, pa.field(key, kind))
    return Output(table, partial(_table_rows, key), schema, {"rows": rows, "vectors": blank.widths})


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
    """A model's settings and what it was trained on, for `model.json` and for manifests."""
    return {
        "name": trained.model.name,
        "settings": trained.model.model_dump(mode="json"),
        "seed": trained.seed,
        "feedback": asdict(trained.feedback),
        "duplicates": trained.repeats,
        "shape": asdict(trained.shape),
        "training": trained.training,
        "context": list(trained.extras.context),
        "features": {role: list(map(asdict, found)) for role, found in trained.extras.described.items()},
    }


def write_description(folder: Location, trained: TrainedModel, tables: dict[str, Output]) -> None:
    """Call it once the tables are written: a folder with this file is a whole model."""
    listed = {
        name: table.summary | {"schema": spark_schema(table.schema).jsonValue()}
        for name, table in tables.items()
    }
    description = {
        "format_version": FORMAT_VERSION,
        **describe(trained),
        "shared": trained.shared,
        "tables": listed,
    }
    (folder / _DESCRIPTION).write_text(json.dumps(description, indent=2) + "\n")


@dataclass(frozen=True)
class Saved:
    """A saved model, read by Spark and not yet in blocks."""

    model: Model
    feedback: Feedback
    shape: DatasetStats
    types: dict[str, pa.DataType]
    description: dict[str, Any]
    sources: dict[str, Source[pa.Table]]
    extras: SideData

    @property
    def size(self) -> Size:
        return Size(self.shape.interactions, self.shape.users, self.shape.items)

    def completing(self, settings: InputSettings) -> InputSettings:
        """Settings for new histories, which are read as the model's own were."""
        context, half_life = list(self.extras.context) or settings.context, self.feedback.half_life
        return settings.model_copy(update={"context": context, "half_life": settings.half_life or half_life})

    def restore(self, engine: Engine) -> tuple[TrainedModel, Blocked[Block] | None]:
        facts = self.description
        tables = {
            name: build_table(
                engine, source, partial(Table.from_arrow, widths=facts["tables"][name]["vectors"])
            )
            for name, source in self.sources.items()
            if name != "history"
        }
        users, items, history = tables.pop("users"), tables.pop("items"), None
        if source := self.sources.get("history"):
            seen = build_blocks(engine, source, "sum", _history_entries)
            history = map_blocks(lambda block, table: block.rows(union(block.ids, table.ids)), seen, users)
        trained = TrainedModel(
            self.model, self.feedback, self.shape, facts["seed"], users, items, facts["shared"], ()
        )
        trained = replace(trained, training=facts.get("training", {}), tables=tables, extras=self.extras)
        return replace(checked(trained), types=self.types, repeats=facts["duplicates"]), history


def read_model(runner: Runner, path: str, history: bool = False) -> Saved:
    """With `history`, also the histories that the model was saved with, if any."""
    folder, description = _open(runner.spark, path)
    try:
        tables = {name: each for name, each in description["tables"].items() if history or name != "history"}
        schemas = {name: StructType.fromJson(table["schema"]) for name, table in tables.items()}
        types = {role: arrow_type(schemas[name][role].dataType) for name, role in _ROLES.items()}
        model = model_class(description["name"])(**description["settings"])
        feedback, shape = Feedback(**description["feedback"]), DatasetStats(**description["shape"])
        feedback = replace(feedback, scale=feedback.scale and (feedback.scale[0], feedback.scale[1]))
        described = {
            role: tuple(Feature(**each) for each in found)
            for role, found in description.get("features", {}).items()
        }
        extras = SideData(context=tuple(description.get("context", ())), described=described)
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
    return Saved(model, feedback, shape, types, description, sources, extras)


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
