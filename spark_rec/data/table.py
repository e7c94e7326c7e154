"""A table as it was read, before its columns have roles."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DataType

from spark_rec.data.failures import refuse, wrong_encoding
from spark_rec.data.names import is_placeholder

if TYPE_CHECKING:
    from spark_rec.data.clean_text import CleanText

CORRUPT = "_spark_rec_corrupt"
"""In a table read from text, the line that did not fit the columns; null for the others."""


def column(name: str) -> Column:
    """The column with exactly this name, whatever dots or backticks it holds."""
    return F.col("`" + name.replace("`", "``") + "`")


@dataclass(frozen=True)
class Table:
    frame: DataFrame
    key: str = "input.path"
    """The setting that names this table, for messages."""
    header: bool = True
    encoding: str | None = None
    """Set if the table is decoded from text. `frame` then has the column `CORRUPT`."""
    separator: str | None = None
    head: Mapping[str, list[str]] = field(default_factory=dict)
    """The first non-empty values of each column of a text file."""
    clean: "CleanText | None" = None
    """The files of `frame`, if Arrow may try to parse them."""

    @classmethod
    def of(cls, frame: DataFrame, key: str = "the DataFrame") -> "Table":
        return cls(frame, key, header=not all(map(is_placeholder, frame.columns)))

    @property
    def types(self) -> dict[str, DataType]:
        return {each.name: each.dataType for each in self.frame.schema if each.name != CORRUPT}

    def intact(self, text: Column, what: str) -> Column:
        """`text`, which stops the scan if decoding has put U+FFFD in it, as that can merge two ids."""
        garbled = refuse(f"{what} ", text, wrong_encoding(f" in {self.key}", str(self.encoding)))
        return F.when(text.contains("\ufffd"), garbled).otherwise(text)

    def broken_line(self, needed: Iterable[str]) -> Column:
        """The text of a line that cannot be trusted, else null. Only for tables decoded from text."""
        line = F.make_valid_utf8(column(CORRUPT))
        if self.separator is None:
            # The JSON parser rejects a line with bad bytes, where the CSV parser replaces them.
            return self.intact(line, "The line")
        # Some writers leave out empty fields at the end of a line, which harms nothing that is not needed.
        broken = column(list(self.head)[-1]).isNotNull()
        for name in needed:
            broken |= column(name).isNull()
        return F.when(column(CORRUPT).isNotNull() & broken, line)
