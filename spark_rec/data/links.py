"""Which columns of a table of social links hold the user, the friend and the weight."""

from spark_rec.data.names import fit, link_end, words
from spark_rec.data.roles import holds_times, listing
from spark_rec.data.settings import ColumnSettings, InputSettings
from spark_rec.data.table import InputTable
from spark_rec.errors import DataError


def link_settings(table: InputTable, settings: InputSettings) -> InputSettings:
    """Return settings under which links read as interactions, with the friend in the place of the item."""
    names = [name for name in table.own_columns if table.header or table.head.get(name, True)]
    if table.header:
        weight = next((name for name in names if fit(name, "rating") or words(name) == ["trust"]), None)
        ids = [name for name in names if name != weight and not fit(name, "timestamp")]
        friend = next((name for name in ids if link_end(name) == "to"), None)
        user = next((name for name in ids if link_end(name) == "from"), None)
        if friend is None:
            # Beside `followed` it is the one who follows, and otherwise the one who is followed.
            friend = next((name for name in ids if "following" in words(name)), None)
        if user is None:
            user = next((name for name in ids if name != friend and fit(name, "user")), None)
        ids = [name for name in ids if name != friend]
        free = [name for name in ids if name != user]
        if len(free) == (user is None) + (friend is None):
            user = user or free.pop(0)
            friend = friend or free.pop(0)
    else:
        user, friend, weight, *_ = *names, None, None, None
        if weight and holds_times(table, weight):
            weight = None
    if user is None or friend is None:
        raise DataError(
            f"Cannot tell who links to whom in {table.key}: {listing(table)}. Name two `user` and `friend`."
        )
    return InputSettings(
        columns=ColumnSettings(user=user, item=friend, rating=weight or "", timestamp="", event=""),
        feedback="counts" if weight else "events",
        duplicates="max",
        decimal=settings.decimal,
        max_malformed=settings.max_malformed,
    )
