"""The splits: which one suits the data, what it holds out, and how to say so."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, each
from spark_rec.engine.splits import cut_in_time, divide, mark_after, mark_pairs, mark_per_user, mark_users
from spark_rec.errors import DataError
from spark_rec.evaluation.settings import EvaluateSettings, Split

_DATES = (1e8, 1e11)  # the epoch seconds that are shown as dates; others may only order the rows


class Sides(NamedTuple):
    train: Blocked[Block]
    test: Blocked[Block]
    newcomers: Blocked[Block] | None = None
    """The other rows of users who are held out of training."""
    cut: float | None = None
    """The time of a cut in time."""


@dataclass(frozen=True)
class Splitter:
    kind: Split
    records: Blocked[Block]
    timed: bool
    settings: EvaluateSettings
    seed: int
    cut: float = 0.0
    reason: str = ""
    """Why the default is not the cut in time."""

    @classmethod
    def of(cls, records: Blocked[Block], timed: bool, settings: EvaluateSettings, seed: int) -> "Splitter":
        kind = settings.split
        if kind in ("latest", "leave-last", "time") and not timed:
            raise DataError(
                f"evaluate.split={kind} needs the time of the rows, and most have none. Name the column "
                "with input.columns.timestamp, or choose a split such as per-user."
            )
        chosen = cls(kind or "random", records, timed, settings, seed)
        if not timed or kind not in (None, "time"):
            return chosen
        cut = cut_in_time(records, settings.test_share)
        if cut is None:
            if kind:
                raise DataError(
                    "All rows have the same time, so there is no cut. Choose another evaluate.split."
                )
            return replace(chosen, reason="all rows have the same time")
        if kind is None:
            users = each(_users_after, records, cut).total()
            if 2 * users["known"] <= users["all"]:
                few = f"{users['known']:,} of {users['all']:,}"
                reason = f"after a cut in time only {few} test users have a history"
                return replace(chosen, kind="latest", reason=reason)
        return replace(chosen, kind="time", cut=cut)

    def __str__(self) -> str:
        share, last = f"{self.settings.test_share * 100:g}%", self.settings.last
        which = f"the latest {share}" if self.timed else f"a random {share}"
        held = {
            "random": f"a random {share} of the (user, item) pairs",
            "per-user": f"a random {share} of each user's items",
            "latest": f"the latest {share} of each user's items",
            "leave-last": "each user's latest " + (f"{last} items" if last > 1 else "item"),
            "time": f"the rows after {_spelled(self.cut)}",
            "users": f"{share} of the users, who are folded in without {which} of their items",
            "k-fold": f"each of {self.settings.folds} random folds of the (user, item) pairs in turn",
        }
        return f"{self.kind}, holding out {held[self.kind]}" + f" ({self.reason})" * bool(self.reason)

    def sides(self) -> Iterator[Sides]:
        """One for each fold. Only several folds keep all the records alive while they are in use."""
        if self.kind != "k-fold":
            return iter([self._once()])
        edges = np.linspace(0, 1, self.settings.folds + 1)
        marks = (each(mark_pairs, self.records, low, high, self.seed) for low, high in pairwise(edges))
        return (Sides(*divide(self.records, held)) for held in marks)

    def _once(self) -> Sides:
        records, share, seed = self.records, self.settings.test_share, self.seed
        if self.kind == "users":
            train, others = divide(records, each(mark_users, records, share, seed))
            known, test = divide(others, each(mark_per_user, others, share, None, self.timed, seed))
            return Sides(train, test, known)
        if self.kind == "random":
            marks = each(mark_pairs, records, 0, share, seed)
        elif self.kind == "time":
            return Sides(*divide(records, each(mark_after, records, self.cut)), cut=self.cut)
        else:
            most = self.settings.last if self.kind == "leave-last" else None
            marks = each(mark_per_user, records, share, most, self.kind != "per-user", seed)
        return Sides(*divide(records, marks))


def _users_after(block: Block, cut: float) -> Counter[str]:
    later = block.matrix.row_sums(mark_after(block, cut))
    return Counter(all=int((later > 0).sum()), known=int(((later > 0) & (later < block.matrix.sizes)).sum()))


def _spelled(time: float) -> str:
    if _DATES[0] < time < _DATES[1]:
        return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M:%S} UTC"
    return f"time {time:.15g}"
