"""What a column's name says about its role."""

import re
from typing import Literal

_ID_STEMS = {
    "user": "user u usr customer cust member visitor reviewer account client shopper buyer viewer listener "
    "reader subscriber profile person player student",
    "item": "item i product prod movie film book artist song track album article video game sku asin isbn "
    "stock business anime joke recipe content listing venue course show app post offer",
}
_ID_SUFFIXES = ("id|uuid|key|idx|index", "no|nr|num|number|code|", "name|title")
_PLAIN_ROLES = {"user", "usr", "customer", "cust", "item", "product", "prod", "sku", "asin", "isbn", "rating"}
_ATTRIBUTES = {"name", "title", "description", "category", "genre", "genres", "tags", "type", "brand"}
_ATTRIBUTES |= {"author", "price", "year", "age", "gender", "country", "city", "email", "reason"}
_ATTRIBUTES |= {"following", "dest"}
_RATINGS = {"rating", "ratings", "stars", "star", "overall", "grade"}
_COUNTS = {"count", "counts", "cnt", "plays", "playcount", "quantity", "qty", "units", "clicks", "views"}
_COUNTS |= {"listens", "purchases", "visits", "frequency", "freq", "playtime"}
_VALUES = {"weight", "value", "score", "rate", "vote", "strength", "preference", "label", "liked"}
_TIMES = {"timestamp", "ts", "datetime", "date", "time", "epoch", "at", "tstamp"}
_WEAK_TIMES = {"created", "updated"}
_PLAIN_TIMES = {"eventtime", "eventdate", "eventts", "eventdatetime"}
_EVENTS = r"(event|action|behaviou?r|interaction|activity)(type|name|kind)|event|action|behaviou?r"
_LINK_ENDS = {
    "from": {"truster", "trustor", "source", "src", "from", "follower"},
    "to": {"friend", "trustee", "trusted", "target", "dst", "to", "followee", "followed", "contact"},
}
_AGGREGATES = {"avg", "average", "mean", "predicted", "helpful"}
_NEVER_VALUES = {"id", "no", "number", "code", "key", "index", "unnamed", "price", "age", "rank"}
_NEVER_VALUES |= {"year", "month", "week", "day", "hour", "dt", "part", "partition", "bucket", "shard"}
_USUAL_EVENTS = {
    1.0: "view viewed viewitem pageview productview itemview detail pv click clicked selectitem visit open "
    "play played listen watch watched read",
    3.0: "cart addtocart addcart addedtocart addtobasket basket begincheckout checkout wishlist "
    "addtowishlist fav favorite favourite collect save bookmark like liked share comment follow",
    5.0: "purchase purchased buy bought order ordered transaction booking download rate rating review",
    0.0: "removefromcart removecart removefromwishlist impression viewitemlist viewcart unlike unfollow",
    -1.0: "dislike disliked thumbsdown downvote notinterested hide block skip return returned refund cancel",
}
EVENT_WEIGHTS = {name: weight for weight, names in _USUAL_EVENTS.items() for name in names.split()}


def plain_type(name: str) -> str:
    """Return the form in which types are compared: `Add to cart`, `addToCart` and `add_to_cart` are one."""
    return re.sub(r"[\s_-]+", "", name.lower())


def words(name: str) -> list[str]:
    """`userId`, `USER_ID` and `User ID` are all ["user", "id"]. Numbers are dropped."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def fit(name: str, role: str) -> int:
    """Return how well a name suits a role under `input.columns`: 0 for not at all, and more for better."""
    parts = words(name)
    joined = "".join(parts)
    if role in _ID_STEMS:
        stems = _ID_STEMS[role].replace(" ", "|")
        for rank, suffix in enumerate(_ID_SUFFIXES):
            if match := re.fullmatch(f"({stems})(?:{suffix})", joined):
                # "user" beats "account_id", and any id beats a name.
                return 1 if rank == 2 else 3 - rank + 2 * (match[1] == role)
        return 0
    if role == "timestamp":
        if "timestamp" in joined:
            return 3
        return (
            2
            if joined in _TIMES | _PLAIN_TIMES
            else int(bool((_TIMES | _WEAK_TIMES) & {*parts}) or parts[1:][-1:] == ["on"])
        )
    if role == "event":
        match = re.fullmatch(_EVENTS, joined)
        return 0 if match is None else 2 if match[2] else 1
    if (_AGGREGATES | _NEVER_VALUES - {"number", "no"}) & {*parts} or not parts:
        return 0
    for rank, known in ((6, _RATINGS), (4, _COUNTS), (2, _VALUES)):
        if joined in known:
            return rank
        if parts[-1] in known:
            return rank - 1
    return 0


def role_of(name: str) -> str | None:
    return next((role for role in ("user", "item", "rating", "timestamp", "event") if fit(name, role)), None)


def is_id_label(name: str) -> bool:
    """Return whether only a column is called so, as with `order_id` or `Song Title`, and unlike `book`."""
    stems, suffixes = " ".join(_ID_STEMS.values()).split(), "|".join(_ID_SUFFIXES).split("|")
    labels = {stem + suffix for stem in stems if len(stem) > 1 for suffix in suffixes if suffix}
    return words(name)[-1:] == ["id"] or "".join(words(name)) in labels | {"uid", "iid"}


def id_label_pattern(role: str) -> str:
    """Return a pattern for the usual names of a column of user or item ids, such as `product_id`."""
    stems = "|".join(stem for stem in _ID_STEMS[role].split() if len(stem) > 1)
    return rf"(?:{stems})[ _-]?(?:id|uuid|no|number|code)|{role}"


def is_plain_role(name: str) -> bool:
    """Return whether it is the general word for a role, which no user or item is likely to have as an id."""
    return name.lower() in _PLAIN_ROLES


def is_attribute(name: str) -> bool:
    """Return whether it is a usual name of a column that has no role."""
    return name.lower() in _ATTRIBUTES


def link_end(name: str) -> str | None:
    """Return `from` or `to` if a name says which end of a link its column holds."""
    return next((end for end, known in _LINK_ENDS.items() if known & {*words(name)}), None)


def feedback_hint(name: str) -> Literal["ratings", "counts"] | None:
    """Return the feedback that a value column's name implies. Names such as `weight` imply none."""
    parts = words(name) or [""]
    said = {parts[-1], "".join(parts)}
    return "ratings" if said & _RATINGS else "counts" if said & _COUNTS else None


def may_be_feedback(name: str) -> bool:
    """Return False for the numbers that often ride along with events, such as a price or an order id."""
    is_id = name.lower().endswith("id") or role_of(name) in _ID_STEMS
    return not (_NEVER_VALUES & {*words(name)} or is_id or is_placeholder(name))


def is_placeholder(name: str) -> bool:
    """Return True for the names that Spark and pandas give to columns that have none."""
    return re.fullmatch(r"(_c|_)?\d+", name) is not None
