"""Telling from a DataFrame's plan that it is no more than some columns of Parquet files."""

import json
from typing import Any, NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import types as T

_PARQUET = "org.apache.spark.sql.execution.datasources.parquet.ParquetFileFormat"
_MOST_FILES = 1000  # the driver looks at each
# Java and Arrow agree on these casts, and none of them can fail.
_CASTS = {T.FloatType(): (T.IntegralType, T.FloatType, T.DoubleType), T.LongType(): (T.IntegralType,)}


class ParquetScan(NamedTuple):
    files: list[str]
    """Qualified, as `Location` has them."""
    sources: list[T.StructField]
    """For each column of the frame, the files' column that it is, or is cast from."""


def parquet_scan(frame: DataFrame) -> ParquetScan | None:
    """None if the frame filters, computes, joins or caches anything, or has another source."""
    jvm: Any = frame.sparkSession._jvm
    plan = frame._jdf.queryExecution().optimizedPlan()
    leaf, columns = (plan.child(), plan.projectList()) if _is(plan, "Project") else (plan, plan.output())
    if not _is(leaf, "LogicalRelation"):
        return None
    relation = leaf.relation()
    if not _class_of(relation).endswith(".HadoopFsRelation") or _class_of(relation.fileFormat()) != _PARQUET:
        return None
    options = getattr(jvm, "org.apache.spark.sql.catalyst.FileSourceOptions")(relation.options())
    if options.ignoreCorruptFiles() or options.ignoreMissingFiles():
        return None
    sources = [_source(*both) for both in zip(_items(columns), frame.schema, strict=True)]
    partitions = {name.lower() for name in relation.partitionSchema().fieldNames()}
    if not all(source and source.name.lower() not in partitions for source in sources):
        return None

    no_filters, files = plan.children().take(0), []
    for folder in _items(relation.location().listFiles(no_filters, no_filters)):
        if len(files) + folder.files().size() > _MOST_FILES:
            return None
        files += [file.getPath().toString() for file in _items(folder.files())]
    return ParquetScan(files, list(filter(None, sources)))


def _source(column: Any, result: T.StructField) -> T.StructField | None:
    column = column.child() if _is(column, "Alias") else column
    cast = _is(column, "Cast")
    column = column.child() if cast else column
    if not _is(column, "AttributeReference") or column.metadata().contains("parquet.field.id"):
        return None
    kind = T._parse_datatype_json_value(json.loads(column.dataType().json())) if cast else result.dataType
    if cast and not isinstance(kind, _CASTS.get(result.dataType, ())):
        return None
    return T.StructField(column.name(), kind)


def _is(node: Any, name: str) -> bool:
    return bool(node.nodeName() == name)


def _class_of(value: Any) -> str:
    return str(value.getClass().getName())


def _items(sequence: Any) -> Any:
    each = sequence.iterator()
    return (each.next() for _ in range(sequence.size()))
