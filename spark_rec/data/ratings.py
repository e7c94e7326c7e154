"""A table of interactions with plain column names, ready for its one scan."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, StringType

from spark_rec.data import values
from spark_rec.data.clean_text import CleanText
from spark_rec.data.ids import cast_ids, id_column
from spark_rec.data.names import feedback_hint
from spark_rec.data.profile import FLAW, Flaw
from spark_rec.data.roles import rating_roles
from spark_rec.data.settings import InputSettings
from spark_rec.data.table import Table, column


@dataclass(frozen=True)
class Ratings:
    rows: DataFrame
    """`user`, `item`, and where they are needed `value`, `time`, `context` and `flaw`, for `screen`."""
    columns: dict[str, str]
    """The source column of each role."""
    key: str = "input.path"
    clean: CleanText | None = None
    """A faster way to the same rows, if none of them turns out to have a flaw."""

    @property
    def types(self) -> dict[str, DataType]:
        return {role: self.rows.schema[role].dataType for role in ("user", "item")}

    def cast(self, types: Mapping[str, DataType]) -> "Ratings":
        """These ratings with ids of the given types. A row whose id has no equal there is skipped."""
        own = self.types
        ids = {
            role: cast_ids(F.col(role), own[role], kind) for role, kind in types.items() if kind != own[role]
        }
        if not ids:
            return self
        flaws = [F.col(FLAW)] if FLAW in self.rows.columns else []
        for role, cast in ids.items():
            lost = cast.isNull() & (F.col(role).cast("string") != "")
            flaws.append(F.when(lost, _flaw(Flaw.FOREIGN_ID, F.col(role))))
        return replace(self, rows=self.rows.withColumns({**ids, FLAW: F.coalesce(*flaws)}), clean=None)


def prepare_ratings(table: Table, settings: InputSettings, timed: bool = False) -> Ratings:
    """Give the columns their roles and types. With `timed`, any timestamp is read. Runs no Spark job."""
    roles = rating_roles(table, settings, timed)
    selected = {role: id_column(table, roles[role]) for role in ("user", "item")}
    # `screen` finds null ids and NaN itself. These are the flaws that only the source row shows.
    flaws = []
    if table.encoding:
        line = table.broken_line(roles[role] for role in ("user", "item", "rating") if role in roles)
        flaws.append(F.when(line.isNotNull(), _flaw(Flaw.BROKEN_LINE, line)))

    def flag(flaw: Flaw, condition: Column, name: str) -> None:
        shown = F.concat_ws(
            ", ", *(column(each).cast("string") for each in (roles["user"], roles["item"], name))
        )
        flaws.append(F.when(condition, _flaw(flaw, shown)))

    if name := roles.get("rating"):
        value = selected["value"] = values.number(table, name, settings)
        if isinstance(table.types[name], StringType):
            flag(Flaw.BAD_VALUE, value.isNull(), name)
        if settings.scale:
            low, high = (F.lit(end).cast("float") for end in settings.scale)
            flag(Flaw.OFF_SCALE, ~F.isnan(value) & ~value.between(low, high), name)
        additive = (settings.declared_feedback or feedback_hint(name)) == "counts"
        timed |= (settings.duplicates or ("sum" if additive else "latest")) == "latest"
    if timed and (name := roles.get("timestamp")):
        time = selected["time"] = values.time(table, name, settings)
        if isinstance(table.types[name], StringType):
            flag(Flaw.BAD_TIME, time.isNull() & (column(name) != ""), name)
    if settings.context:
        selected["context"] = values.context(table, settings.context)
    if flaws:
        selected[FLAW] = F.coalesce(*flaws)
    rows, clean = table.frame.select(*(each.alias(name) for name, each in selected.items())), None
    if table.clean and not (settings.scale or settings.decimal or settings.date_format or settings.context):
        sources = {"user": "user", "item": "item", "value": "rating", "time": "timestamp"}
        clean = table.clean.of_roles({name: roles[sources[name]] for name in selected if name != FLAW})
    return Ratings(rows, roles, table.key, clean)


def _flaw(flaw: Flaw, sample: Column) -> Column:
    return F.concat(F.lit(flaw.code), F.substring(sample.cast("string"), 1, 120))
