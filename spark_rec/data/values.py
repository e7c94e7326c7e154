"""Numbers, times and categories as Spark expressions, in any spelling. What cannot be read is null."""

import re
from collections.abc import Mapping, Sequence

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from spark_rec.data.failures import refuse
from spark_rec.data.roles import TEMPORAL, declared_column
from spark_rec.data.settings import InputSettings
from spark_rec.data.table import Table, column
from spark_rec.errors import DataError

CONTEXT_MARK = "\x1f"
"""Stands between the values of a context's columns."""

MILLISECONDS_FROM = 1e11
"""Exports that were joined may mix seconds and milliseconds; as seconds, this is the year 5138."""

_THOUSANDS = r"^[+-]?[1-9]\d{{0,2}}([{}]\d{{3}})+$"
_WHOLE = r"^(-?\d+)\.0+$"
_SPACES = " \u00a0\u202f"
_SPACED = re.compile(rf"\d{{1,3}}([{_SPACES}]\d{{3}})+([.,]\d*)?")
SIGNS = "$€£¥%"
_PRICED = re.compile(rf"-?[{SIGNS}] ?[\d.,-]+|-?[\d.,]+ ?[{SIGNS}]")
_EPOCH = r"^[+-]?\d+([.,]\d*)?([eE][+-]?\d+)?$"
_NUMERIC_DATE = re.compile(r"(\d{1,2})([-/.])(\d{1,2})\2(\d{4}|\d{2})\b")
_CLOCKS = ("[ H:mm[:ss]]", " h:mm[:ss] a")
_PLAIN_DATES = (
    "yyyy/M/d",
    "d MMM yyyy",
    "d MMMM yyyy",
    "MMM d, yyyy",
    "MMMM d, yyyy",
    "d-MMM-yyyy",
    "d-MMM-yy",
)


def number(table: Table, name: str, settings: InputSettings) -> Column:
    """The column as float32."""
    kind, cell = table.types[name], column(name)
    if isinstance(kind, T.NumericType | T.BooleanType | T.NullType):
        return cell.cast("float")
    if not isinstance(kind, T.StringType):
        raise DataError(
            f"The column {name!r} of {table.key} holds {kind.simpleString()}, not ratings or counts. "
            "Name another with input.columns.rating, or set input.feedback=events."
        )
    head = table.head.get(name, [])
    if any(map(_SPACED.fullmatch, head)):
        cell = F.translate(cell, _SPACES, "")
    if any(map(_PRICED.fullmatch, head)):
        cell = F.trim(F.translate(cell, SIGNS, ""))
    if settings.decimal:
        group = "," if settings.decimal == "." else "."
        grouped = cell.rlike(rf"^[+-]?[1-9]\d{{0,2}}([{group}]\d{{3}})+([{settings.decimal}]\d*)?$")
        plain = F.when(grouped, F.translate(cell, group, "")).when(~cell.contains(group), cell)
        return F.translate(plain, ",", ".").try_cast("float")
    unclear = refuse(
        f"The column {name!r} of {table.key} holds ",
        cell,
        ', which may be a fraction or thousands. Set input.decimal to the decimal mark, "." or ",".',
    )
    periods = _periods_may_group(head)
    marked = F.when(cell.rlike(_THOUSANDS.format(",." if periods else ",")), unclear)
    # Where both marks occur, the last is the decimal one.
    marked = marked.when(cell.rlike(r",\d{3}\."), F.translate(cell, ",", ""))
    marked = marked.when(cell.rlike(r"\.\d{3},"), F.translate(cell, ",.", "."))
    marked = marked.otherwise(F.translate(cell, ",", "."))
    return (marked if periods else F.when(cell.contains(","), marked).otherwise(cell)).try_cast("float")


def _periods_may_group(head: Sequence[str]) -> bool:
    """True for 17 and 3.148, but not for 4.5 and 3.125, nor for 4.000 and 3.125."""
    dotted = [value for value in head if "." in value and value[-1].isdigit()]
    return 0 < len(dotted) < len(head) and all(re.match(_THOUSANDS.format("."), value) for value in dotted)


def time(table: Table, name: str, settings: InputSettings) -> Column:
    """The column as int64 or float64, in an order that is the order in time."""
    kind, cell = table.types[name], column(name)
    if isinstance(kind, T.IntegralType | T.NullType):
        return cell.cast("long")
    if isinstance(kind, T.NumericType):
        return F.nanvl(cell.cast("double"), F.lit(None))
    if isinstance(kind, TEMPORAL):
        return cell.cast("timestamp").cast("double")
    if not isinstance(kind, T.StringType):
        raise DataError(
            f"The column {name!r} of {table.key} holds {kind.simpleString()}, not times. "
            "Name another with input.columns.timestamp."
        )
    head = table.head.get(name, [])
    if settings.date_format:
        return _seconds(cell, [settings.date_format], first=True)
    if head and all(value.isdigit() for value in head):
        return F.coalesce(_epoch_seconds(cell), _seconds(cell, []))
    dates = [*_numeric_date_patterns(head), *_PLAIN_DATES]
    patterns = [date + clock for date in dates for clock in _CLOCKS]
    epoch = _epoch_seconds(F.translate(cell, ",", "."))
    return F.when(cell.rlike(_EPOCH), epoch).otherwise(_seconds(cell, patterns))


def _epoch_seconds(cell: Column) -> Column:
    count = cell.try_cast("double")
    return F.when(count > MILLISECONDS_FROM, count / 1000).otherwise(count)


def _seconds(cell: Column, patterns: Sequence[str], first: bool = False) -> Column:
    """Epoch seconds of an ISO date or of one in `patterns`, which are tried `first` or last."""
    iso, spelled = [cell.try_cast("timestamp")], [F.try_to_timestamp(cell, F.lit(each)) for each in patterns]
    return F.coalesce(*(spelled + iso if first else iso + spelled)).cast("double")


def _numeric_date_patterns(head: Sequence[str]) -> list[str]:
    """The pattern of dates such as 25/04/2024, if some day above 12 shows which part comes first."""
    dates = [match for match in map(_NUMERIC_DATE.match, head) if match]
    if not dates:
        return []
    mark, year = dates[0][2], "y" * len(dates[0][4])
    month_first = any(int(date[3]) > 12 for date in dates)
    day_first = any(int(date[1]) > 12 for date in dates) or (mark == "." and not month_first)
    if day_first == month_first:
        return []
    return [mark.join(("d", "M", year) if day_first else ("M", "d", year))]


def category(table: Table, name: str) -> Column:
    """The column as text that is the same in every format: 3 for 3.0, and empty for a missing value."""
    kind, text = table.types[name], F.trim(column(name).cast("string"))
    if table.encoding:
        text = table.intact(text, "The value")
    if isinstance(kind, T.FloatType | T.DoubleType):
        text = F.when(~F.isnan(column(name)), text)
    text = F.when(F.lower(text).isin("true", "false"), F.lower(text)).otherwise(text)
    return F.ifnull(F.regexp_replace(text, _WHOLE, "$1"), F.lit(""))


def plain_category(text: str) -> str:
    """`category`, for a value in a setting."""
    text = text.strip().replace(CONTEXT_MARK, " ")
    return text.lower() if text.lower() in ("true", "false") else re.sub(_WHOLE, r"\1", text)


def context(table: Table, names: Sequence[str], defaults: Mapping[str, str] | None = None) -> Column:
    """The values of these columns, joined. A column that the table lacks counts as empty."""
    parts = []
    for name in names:
        found, default = declared_column(table, name), F.lit((defaults or {}).get(name, ""))
        value = F.translate(category(table, found), CONTEXT_MARK, " ") if found else default
        parts.append(F.when(value != "", value).otherwise(default))
    return F.concat_ws(CONTEXT_MARK, *parts)
