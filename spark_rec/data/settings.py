"""The `input` section of the job file."""

from datetime import date
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from spark_rec.data.parsing.date_patterns import from_pattern
from spark_rec.errors import ConfigError
from spark_rec.settings import Settings, duration, moment


class ColumnSettings(Settings):
    """Columns by name, or by position from 1 in a file with no header."""

    section: ClassVar[str] = "input.columns."

    user: str | None = None
    """The column of user ids, where the header does not tell."""
    item: str | None = None
    """The column of item ids, where the header does not tell."""
    rating: str | None = None
    """The column of ratings or counts, where the header does not tell."""
    timestamp: str | None = None
    """The column of times, where the header does not tell. "" says that there is none."""
    event: str | None = None
    """The column of event types, where the header does not tell. "" says that there is none."""
    basket: str | None = None
    """The column of orders, invoices or visits. A split never cuts through a user's basket."""


class InputSettings(Settings):
    """Where the interactions are and what they mean."""

    section: ClassVar[str] = "input."

    path: str | None = None
    """A file, folder, glob or URI (CSV, TSV, Parquet, ORC or JSON Lines), a Delta folder, `table:db.name`
    or `jdbc:URL#table`."""
    query: str | None = None
    """A SQL query that gives the rows, where `input.path` is a JDBC URL."""
    password: str | None = Field(default=None, repr=False)
    """The password for JDBC inputs, best written as `${NAME}`. Unlike one in the URL, it needs no escapes."""
    columns: ColumnSettings = Field(default_factory=ColumnSettings)
    """The columns that hold the user, item, rating, timestamp, event type and basket."""
    where: str | None = Field(default=None, min_length=1)
    """A Spark SQL condition on the input's own columns, such as `StockCode not in ('POST', 'M')`. Other rows
    do not exist for the job."""
    feedback: Literal["ratings", "counts", "events"] | None = None
    """What a row says: a rating, a count (plays, quantities) or only that it happened. Default: inferred."""
    scale: tuple[float, float] | None = None
    """The lowest and highest rating, such as [1, 5]. Others are skipped. Default: the observed range."""
    like_at: float | None = None
    """The lowest rating that is a like. Default: anything above the middle of the scale."""
    unrated: list[float] = []
    """Values that mean "seen, not rated", such as [-1] or [0]. A blank value always means that."""
    events: dict[str, float] = {}
    """A weight for each event type, such as {view = 1, purchase = 5, dislike = -1}. 0 drops the row, and a
    negative weight only marks the item as seen. Common types have default weights."""
    target: list[str] = []
    """The event types to predict. Only these and negative events count as seen. Default: the type with the
    highest weight."""
    duplicates: Literal["latest", "sum", "mean", "max"] | None = None
    """How repeats of a user and item combine. Default: the latest rating wins; counts and events add up."""
    since: str | None = None
    """Train on rows from this ISO date or time on, or on a span before the latest row, such as `90 days`."""
    until: str | None = None
    """Run as of this ISO date or time. Rows from then on do not exist for the job."""
    half_life: str | None = None
    """The age at which a like counts half, such as `30 days`. Default: all count the same."""
    min_user_rows: int = Field(default=1, ge=1)
    """Train only on users with at least this many items."""
    min_item_rows: int = Field(default=1, ge=1)
    """Train only on items with at least this many users, and recommend no others."""
    links: str | None = None
    """A table of directed social links: user, friend and perhaps a weight."""
    users: str | None = None
    """A table with the features of users."""
    items: str | None = None
    """A table with the features and the titles of items."""
    context: list[str] = []
    """The columns of the input that tell the situation of a rating, such as ["time", "companion"]."""
    features: list[str] | None = None
    """The columns of `input.users` and `input.items` to use as features. Default: all."""
    categorical: list[str] = []
    """Feature columns whose numbers stand for categories, where neither name nor values tell."""
    encoding: str = "utf-8"
    """The encoding of text files, such as latin-1, cp1252 or utf-16."""
    separator: str | None = Field(default=None, min_length=1)
    """What separates the fields of a text file. Default: found among comma, tab, `;`, `|`, `::` and space."""
    header: bool | None = None
    """Whether each text file at `input.path` names its columns. Default: found from its first lines."""
    multiline: bool | None = None
    """Whether quoted fields hold line breaks, so one task reads each file. Default: as in its head."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark of numbers written as text. Needed only for values such as 1,234."""
    date_format: str | None = None
    """A Spark datetime pattern, such as `dd/MM/yyyy HH:mm`. Needed only for dates such as 03/04/2024."""
    max_malformed: float = Field(default=0.05, ge=0, le=1)
    """The share of malformed rows above which the job stops. Rows with an empty id count only
    toward the limit of half of the rows, which a higher value lifts."""

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "a".encode(name)
        except LookupError:
            raise ValueError("Name an encoding such as utf-8, latin-1, cp1252 or utf-16") from None
        return name

    @field_validator("context", "features", "categorical", "target", "unrated", mode="before")
    @classmethod
    def _listed(cls, names: Any) -> Any:
        if isinstance(names, str):
            return [name.strip() for name in names.split(",")]
        return [names] if isinstance(names, int | float) else names

    @field_validator("date_format")
    @classmethod
    def _date_pattern(cls, pattern: str | None) -> str | None:
        try:
            from_pattern(pattern or "yyyy")
        except ValueError:
            raise ValueError("Write a Spark datetime pattern, such as dd/MM/yyyy HH:mm:ss") from None
        return pattern

    @field_validator("since", "until", mode="before")
    @classmethod
    def _moment(cls, value: Any, info: ValidationInfo) -> Any:
        text = value.isoformat() if isinstance(value, date) else value
        if text is not None and not (info.field_name == "since" and duration(str(text))):
            try:
                moment(str(text))
            except ValueError:
                raise ValueError("Write an ISO date or time, such as 2026-03-01") from None
        return text

    @field_validator("half_life")
    @classmethod
    def _span(cls, text: str | None) -> str | None:
        if text is not None and not duration(text):
            raise ValueError("Write a number of hours, days, weeks, months or years, such as 30 days")
        return text

    @field_validator("separator")
    @classmethod
    def _spelled_separator(cls, text: str | None) -> str | None:
        return text and {"\\t": "\t", "tab": "\t", "space": " "}.get(text, text)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.feedback in ("counts", "events") and (self.scale or self.like_at is not None):
            raise ConfigError(
                f"input.scale and input.like_at describe ratings, but input.feedback is {self.feedback}. "
                "Remove them, or set input.feedback=ratings."
            )
        if self.feedback == "events" and self.unrated:
            raise ConfigError(
                "input.unrated describes values, which input.feedback=events ignores. Remove one."
            )
        if self.scale and self.scale[0] > self.scale[1]:
            raise ConfigError("input.scale takes the lowest rating first, such as [1, 5].")
        if self.scale and self.like_at is not None and self.like_at > self.scale[1]:
            raise ConfigError("input.like_at is above input.scale, so nothing would be a like. Lower it.")
        return self

    @property
    def paths(self) -> dict[str, str | None]:
        """The tables that these settings name, by key."""
        return {f"input.{key}": getattr(self, key) for key in ("path", "links", "users", "items")}

    @property
    def side_keys(self) -> list[str]:
        """The keys in use that some models cannot do without."""
        return [f"input.{key}" for key in ("links", "context") if getattr(self, key)]

    def untrimmed(self) -> Self:
        """Return the settings for a table whose every row counts in full, such as one of test rows."""
        whole = dict.fromkeys(("where", "since", "until", "half_life")) | {
            "min_user_rows": 1,
            "min_item_rows": 1,
        }
        return self.model_copy(update=whole)

    @property
    def time_keys(self) -> list[str]:
        """The keys in use that need each row's time."""
        return [f"input.{key}" for key in ("since", "until", "half_life") if getattr(self, key)]

    @property
    def declared_feedback(self) -> Literal["ratings", "counts", "events"] | None:
        """`feedback`, or `ratings` where a scale or a like threshold implies it."""
        return self.feedback or ("ratings" if self.scale or self.like_at is not None else None)
