"""The `recommend`, `predict` and `similar` sections of the job file."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from spark_rec.settings import Settings

_NOT_FOR = {
    "audiences": ("explain", "max_per"),
    "similar_items": ("users", "exclude_seen", "fallback", "explain", "context"),
    "similar_users": ("allow", "deny", "exclude_seen", "fallback", "explain", "context", "max_per"),
}
"""The keys that do not apply to each table, such as a cap on items in a list of users."""


class RecommendSettings(Settings):
    section = "recommend."

    top_n: int = Field(10, ge=1, le=10_000)
    """The length of each list."""
    exclude_seen: bool = True
    """Leave out the items in the user's history."""
    users: str | None = None
    """A table of the users to serve. Default: every user of the input."""
    allow: str | None = None
    """A table of the only items that may be recommended, or of (user, item) pairs: each user's own."""
    deny: str | None = None
    """A table of items that nobody gets, or of (user, item) pairs."""
    fallback: bool = True
    """Fill short lists, and those of users that the model does not know, with popular items."""
    explain: bool = False
    """Add the column `because`: the user's own items, or the neighbors, that contributed most."""
    context: dict[str, str] = {}
    """The context of every list, such as {time = "Weekend"}. Columns of a users table come first."""
    max_per: dict[str, Annotated[int, Field(ge=1)]] = {}
    """The most items in a list that may share a value of a column of `input.items`, such as {brand = 2}."""

    @field_validator("context", mode="before")
    @classmethod
    def _as_text(cls, given: Any) -> Any:
        return {name: str(value) for name, value in given.items()} if isinstance(given, dict) else given

    def not_for(self, table: str) -> dict[str, Any]:
        """Return the keys that are set but have no meaning for `table`, each with its default."""
        defaults = {key: type(self).model_fields[key].default for key in _NOT_FOR.get(table, ())}
        return {key: default for key, default in defaults.items() if getattr(self, key) != default}


class SimilarSettings(Settings):
    section = "similar."

    of: Literal["items", "users"] = "items"
    """Whether to compare `items` or `users`."""


class PredictSettings(Settings):
    section = "predict."

    pairs: str | None = None
    """A table of the (user, item) pairs to score. Its other columns are kept."""
