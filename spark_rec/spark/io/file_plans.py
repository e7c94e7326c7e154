"""What a DataFrame's plan tells of the files behind it, so that tasks may read those themselves."""

from pathlib import Path
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from spark_rec.spark.io.files import local_path
from spark_rec.spark.scala import items

_PARQUET = "org.apache.spark.sql.execution.datasources.parquet.ParquetFileFormat"
_MOST_FILES = 1000  # the driver looks at each
# Java and Arrow agree on these casts, and none of them can fail.
_WHOLE = "tinyint", "smallint", "int", "bigint"
_CASTS = {"float": (*_WHOLE, "float", "double"), "bigint": _WHOLE}


def parquet_columns(frame: DataFrame) -> tuple[list[Path], list[tuple[str, str]]]:
    """Return the files of a frame that is no more than some columns of a few mounted Parquet files.

    With them come the name and the type, in the files, of each column of the frame.
    """
    plan = frame._jdf.queryExecution().optimizedPlan()
    leaf, columns = (plan.child(), plan.projectList()) if _is(plan, "Project") else (plan, plan.output())
    if not _reads_files(leaf) or _class_of((relation := leaf.relation()).fileFormat()) != _PARQUET:
        return [], []
    partitions = {name.lower() for name in relation.partitionSchema().fieldNames()}
    found = (_source(*both) for both in zip(items(columns), frame.schema, strict=True))
    sources = [source for source in found if source and source[0].lower() not in partitions]
    return (_files(frame, relation), sources) if len(sources) == len(frame.schema) else ([], [])


def filter_text(filtered: DataFrame) -> str:
    """Return the analyzed condition of a frame that `where` has made."""
    plan = filtered._jdf.queryExecution().analyzed()
    return str(plan.condition().toString() if _is(plan, "Filter") else plan.toString())


def only_reads_files(frame: DataFrame) -> bool:
    """Return whether a frame is no more than some columns of files, so that a look at it computes nothing."""
    plan = frame._jdf.queryExecution().optimizedPlan()
    if not _is(plan, "Project"):
        return _reads_files(plan)
    columns = (column.child() if _is(column, "Alias") else column for column in items(plan.projectList()))
    return _reads_files(plan.child()) and all(_is(column, "AttributeReference") for column in columns)


def _reads_files(plan: Any) -> bool:
    return _is(plan, "LogicalRelation") and _class_of(plan.relation()).endswith(".HadoopFsRelation")


def _files(frame: DataFrame, relation: Any) -> list[Path]:
    jvm = frame.sparkSession._jvm
    options = getattr(jvm, "org.apache.spark.sql.catalyst.FileSourceOptions")(relation.options())
    if options.ignoreCorruptFiles() or options.ignoreMissingFiles():
        return []
    no_filters, files = getattr(getattr(jvm, "scala.collection.immutable.Nil$"), "MODULE$"), list[Path]()
    for folder in items(relation.location().listFiles(no_filters, no_filters)):
        if len(files) + folder.files().size() > _MOST_FILES:
            return []
        for file in items(folder.files()):
            if not (path := file.getPath().toString()).startswith("file:"):
                return []
            files.append(local_path(path))
    return files


def _source(column: Any, result: T.StructField) -> tuple[str, str] | None:
    column = column.child() if _is(column, "Alias") else column
    cast = _is(column, "Cast")
    column = column.child() if cast else column
    if not _is(column, "AttributeReference") or column.metadata().contains("parquet.field.id"):
        return None
    kind = column.dataType().catalogString()
    return (
        None if cast and kind not in _CASTS.get(result.dataType.simpleString(), ()) else (column.name(), kind)
    )


def _is(node: Any, name: str) -> bool:
    return bool(node.nodeName() == name)


def _class_of(value: Any) -> str:
    return str(value.getClass().getName())
