"""Spark's columns and types, and their equals in Arrow."""

import json
from collections.abc import Mapping
from inspect import signature

import pyarrow as pa
from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_type, to_arrow_type
from pyspark.sql.types import DataType, StructField, StructType

_SPARK_TYPE = b"spark_type"
_UTC = {"timezone": "UTC"} if "timezone" in signature(to_arrow_type).parameters else {}


def column(name: str) -> Column:
    """Return the column with exactly this name, whatever dots or backticks it holds."""
    return F.col("`" + name.replace("`", "``") + "`")


def arrow_type(kind: DataType) -> pa.DataType:
    return to_arrow_type(kind, **_UTC)  # type: ignore[arg-type]


def arrow_field(name: str, kind: DataType) -> pa.Field:
    """Return a field that remembers its type in Spark, which says more than Arrow's for a vector."""
    return pa.field(name, arrow_type(kind), metadata={_SPARK_TYPE: StructField(name, kind).json()})


def spark_type(kind: pa.DataType) -> DataType:
    """Return Spark's type for an Arrow type, or raise PySparkTypeError if it has none."""
    return from_arrow_type(kind, prefer_timestamp_ntz=True)


def spark_schema(schema: pa.Schema) -> StructType:
    return StructType(
        [
            StructField.fromJson(json.loads(remembered))
            if (remembered := (field.metadata or {}).get(_SPARK_TYPE))
            else StructField(field.name, spark_type(field.type))
            for field in schema
        ]
    )


def arrow_schema(types: Mapping[str, DataType]) -> pa.Schema:
    return pa.schema({name: arrow_type(kind) for name, kind in types.items()})


def types_of(schema: StructType) -> dict[str, DataType]:
    return {field.name: field.dataType for field in schema}
