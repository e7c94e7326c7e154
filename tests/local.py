"""The package's programs on the thread engine, with no JVM: how most model tests run."""

import copy
from dataclasses import replace
from typing import get_args

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from spark_rec.data.settings import InputSettings
from spark_rec.dataset.contexts import CONTEXT_MARK
from spark_rec.dataset.features import ColumnStats, Feature, FeatureTable
from spark_rec.dataset.feedback import Feedback
from spark_rec.dataset.history import History
from spark_rec.dataset.side_data import SideData, SideTables
from spark_rec.dataset.trimming import Window
from spark_rec.engine.blocks import NO_TIME, Entries
from spark_rec.engine.dataflow import Source
from spark_rec.engine.ids import encode
from spark_rec.engine.sizing import Sketch
from spark_rec.engine.tables import Table
from spark_rec.engine.threads import ThreadEngine
from spark_rec.metrics.definitions import Metric
from spark_rec.metrics.measure import Rules, measure
from spark_rec.models import REGISTRY, model_class
from spark_rec.models.fitted import fit
from spark_rec.ranking.caps import Caps
from spark_rec.ranking.contexts import Contexts
from spark_rec.ranking.filters import Filters
from spark_rec.ranking.predictions import Pairs
from spark_rec.ranking.settings import RecommendSettings
from spark_rec.settings import duration, moment

STARS = Feedback("ratings", (1.0, 5.0), 3.5)
EVENTS = Feedback("events")
COUNTS = Feedback("counts")


def frame(rows):
    """A pandas frame from one, or from tuples of user, item and perhaps value and time."""
    if isinstance(rows, pd.DataFrame):
        return rows.rename(columns={"rating": "value"})
    return pd.DataFrame(rows, columns=["user", "item", "value", "time"][: len(rows[0])])


def arrow(rows):
    table = pa.Table.from_pandas(frame(rows), preserve_index=False)
    plain = [pa.string() if pa.types.is_large_string(kind) else kind for kind in table.schema.types]
    return table.cast(pa.schema(zip(table.column_names, plain, strict=True)))


def history(rows, feedback=STARS, chunks=1, repeats=None, **settings):
    """Events as the reader hands them over. `settings` are keys under `input.` that trim or weigh them.

    Times are epoch seconds. The columns `seen` and `basket` are optional, and so is `value` for events.
    """
    rows, given = frame(rows), InputSettings(**settings)
    if given.until:
        rows = rows[~(rows["time"] >= moment(given.until))]
    if feedback.kind == "events" and "seen" not in rows:
        rows = rows.drop(columns="value", errors="ignore")
    table = arrow(rows)
    parts = [_events(table.take(part)) for part in np.array_split(np.arange(len(table)), chunks)]
    types = {role: table[role].type for role in ("user", "item")}
    size = sum(map(Sketch.of, parts), Sketch()).size()
    repeats = repeats or ("latest" if feedback.kind == "ratings" else "sum")
    window = Window()
    if given.time_keys:
        now, span = max(float(rows["time"].max()), feedback.now or 0), duration(given.since or "")
        since = now - span if span else moment(given.since) if given.since else -np.inf
        window = Window(since, duration(given.half_life or ""), now, span)
    return History(
        Source(parts),
        replace(feedback, half_life=given.half_life, now=window.now),
        repeats,
        types,
        size,
        {},
        timed="time" in rows and 2 * rows["time"].count() > len(rows),
        window=window,
        minimums=(given.min_user_rows, given.min_item_rows),
        signals_only="seen" not in rows and not ("value" in rows and rows["value"].isna().any()),
    )


def _events(table):
    (users, rows), (items, columns) = encode(table["user"]), encode(table["item"])
    readers = {
        "value": lambda cells: cells.to_numpy().astype(np.float32),
        "time": lambda cells: cells.fill_null(NO_TIME).to_numpy().astype(np.float64),
        "context": lambda cells: cells.combine_chunks().dictionary_encode(),
        "seen": lambda cells: cells.to_numpy(),
        "basket": lambda cells: cells.combine_chunks().dictionary_encode(),
    }
    values, times, contexts, seen, baskets = (
        read(table[name]) if name in table.column_names else None for name, read in readers.items()
    )
    return Entries(users, items, rows, columns, values, times, contexts, seen=seen, baskets=baskets)


def situated(rows, names):
    """With the columns `names` joined into `context`. One that is not there counts as missing."""
    rows = frame(rows)
    if not names:
        return rows
    parts = rows.reindex(columns=list(names)).astype(object).fillna("").astype(str)
    joined = [CONTEXT_MARK.join(row) for row in parts.itertuples(index=False)]
    return rows.drop(columns=list(names), errors="ignore").assign(context=pd.Series(joined, rows.index, str))


def feature_table(role, rows, known=None):
    """Numbers are numeric columns, and anything else holds categories, with `|` between several."""
    table = arrow(rows)
    names = [feature.column for feature in known] if known is not None else table.column_names[1:]
    columns, features = {"id": table[0]}, []
    for at, name in enumerate(names):
        if pd.api.types.is_numeric_dtype(rows[name]):
            columns[str(at)] = numbers = rows[name].to_numpy(float)
            features.append(ColumnStats.of(numbers).feature(name))
        else:
            columns[str(at)] = pc.split_pattern(table[name], "|")
            features.append(Feature(name))
    if titled := "title" in table.column_names:
        columns["title"] = table["title"]
    return FeatureTable(role, Source([pa.table(columns)]), tuple(known or features), titled)


def extra_tables(links=None, users=None, items=None, context=(), described=None):
    if links is not None:
        rows = links if isinstance(links, pd.DataFrame) else frame(links)
        rows = rows.set_axis(["user", "item", "value"][: rows.shape[1]], axis=1)
        links = history(rows, COUNTS if "value" in rows else EVENTS, repeats="max")
        links = replace(links, summary={"rows_kept": len(rows), "skipped": {}})
    tables = (
        None if rows is None else feature_table(role, rows, described and described.get(role))
        for role, rows in (("user", users), ("item", items))
    )
    return SideTables(links, *tables, tuple(context))


def to_pandas(output):
    tables = [table for part in output.parts.collect() for table in output.as_rows(part)]
    return pa.concat_tables(tables).to_pandas() if tables else pd.DataFrame(columns=output.schema.names)


class Local:
    """A model fitted to `rows`, with pandas frames in and out. `earlier` is another, to start from.

    `links` has the columns user, friend and perhaps weight. `users` and `items` have the id first.
    """

    def __init__(
        self,
        model,
        rows,
        feedback=STARS,
        blocks=2,
        threads=1,
        seed=0,
        task_memory=1 << 30,
        chunks=1,
        earlier=None,
        links=None,
        users=None,
        items=None,
        context=(),
        **settings,
    ):
        self.engine = earlier.engine if earlier else ThreadEngine(blocks, task_memory, threads)
        self.feedback = feedback
        self.context = tuple(context)
        tables = replace(
            extra_tables(links, users, items, context), new_items="min_item_rows" not in settings
        )
        rows = situated(rows, context)
        fitted = fit(
            self.engine,
            model,
            history(rows, feedback, chunks, **settings),
            seed,
            earlier and earlier.fitted,
            tables,
        )
        self.fitted = replace(fitted, given=SideData(context=self.context))
        self.trained = self.fitted.trained
        self._types = arrow(rows).schema

    @property
    def users(self):
        """The user table of all blocks, sorted by id."""
        return Table.concat(self.trained.users.collect()).sorted()

    @property
    def items(self):
        return Table.concat(self.trained.items.collect()).sorted()

    def given(self, links=None, users=None, items=None):
        """This model as if it were loaded with new links or features."""
        other = copy.copy(self)
        tables = extra_tables(links, users, items, self.context, self.trained.extras.described)
        other.fitted = self.fitted.with_extras(tables, None)
        other.trained = other.fitted.trained
        return other

    def recommend(self, top_n=10, ratings=None, *args, **options):
        rules = self.rules(*args, top_n=top_n, **options)
        output = self.fitted.recommend(self._history(ratings), rules.settings, rules.filters)
        return to_pandas(output).sort_values(["user", "rank"], ignore_index=True)

    def rules(self, users=None, allow=None, deny=None, items=None, **options):
        """`deny` holds items, or (user, item) pairs. `items` has the columns of `max_per`."""
        if deny is not None:
            pairs = [each if isinstance(each, tuple) else (None, each) for each in deny]
            deny = self._source(user=[u for u, _ in pairs], item=[i for _, i in pairs])
            deny.content[0] = deny.content[0].append_column("everyone", deny.content[0]["user"].is_null())
        filters = Filters(
            None if users is None else self._source(user=users),
            None if allow is None else self._source(item=allow),
            deny,
        )
        if limits := options.get("max_per"):
            table = feature_table("item", items, [Feature(name) for name in limits])
            filters = replace(
                filters, caps=Caps(table, {f"item.{name}": cap for name, cap in limits.items()})
            )
        if names := self.trained.extras.context:
            wanted = options.get("context", {})
            default = CONTEXT_MARK.join(str(wanted.get(name, "")) for name in names)
            filters = replace(filters, contexts=Contexts(default))
        return Rules(RecommendSettings(**options), filters)

    def lists(self, *args, **options):
        """{user: [item, ...]}"""
        return {user: list(rows["item"]) for user, rows in self.recommend(*args, **options).groupby("user")}

    def predict(self, pairs, ratings=None):
        """`prediction` and `source`, in the order of the pairs."""
        pairs = situated(pairs, self.trained.extras.context)
        source = self._source(user=list(pairs["user"]), item=list(pairs["item"]))
        source.content[0] = source.content[0].add_column(0, "0", pa.array(range(len(pairs)), pa.int64()))
        if self.trained.extras.context:
            source.content[0] = source.content[0].append_column("context", arrow(pairs)["context"])
        position = pa.field("position", pa.int64())
        output = self.fitted.predict(
            self._history(ratings), Pairs(source, [position], False, bool(self.trained.extras.context))
        )
        return to_pandas(output).sort_values("position", ignore_index=True).drop(columns="position")

    def measure(self, test, *metrics):
        blocks = history(situated(test, self.context), self.feedback).records(self.engine)
        return measure(self.trained, self.fitted.history, blocks, [Metric.parse(name) for name in metrics])

    def _history(self, rows):
        return None if rows is None else history(situated(rows, self.context), self.feedback)

    def _source(self, **ids):
        return Source(
            [pa.table({role: pa.array(each, self._types.field(role).type) for role, each in ids.items()})]
        )


def needed(model, rows):
    """Rows and extras for a model that needs some: links within a parity, or a context that means nothing."""
    rows = frame(rows)
    if model.needs == "links":
        users = np.unique(rows["user"])
        steps = [np.roll(users[parity::2], -step) for step in (1, 2) for parity in (0, 1)]
        own = [users[parity::2] for _ in (1, 2) for parity in (0, 1)]
        return rows, {"links": pd.DataFrame({"user": np.concatenate(own), "friend": np.concatenate(steps)})}
    if model.needs == "context":
        pairs = pd.util.hash_pandas_object(rows[["user", "item"]], index=False)
        return rows.assign(place=np.array(["home", "out", ""])[pairs % 3]), {"context": ["place"]}
    return rows, {}


def equipped(model, rows, *args, **options):
    """`Local`, with what the model needs."""
    rows, extras = needed(model, rows)
    return Local(model, rows, *args, **extras, **options)


def cells(blocked):
    """{(row id, column id): value} of all the blocks."""
    return {
        (block.ids[row].as_py(), block.column_ids[column].as_py()): value
        for block in blocked.collect()
        for row, column, value in zip(
            block.matrix.entry_rows(), block.matrix.indices, block.matrix.data, strict=True
        )
    }


def variants(*keys):
    """{label: (model class, settings)}: every model's defaults, then each other choice of these settings."""
    found = {}
    for name in REGISTRY:
        kind = model_class(name)
        found[name] = kind, {}
        for key in sorted(kind.model_fields.keys() & set(keys)):
            field = kind.model_fields[key]
            found |= {
                f"{name}-{value}": (kind, {key: value})
                for value in get_args(field.annotation)
                if isinstance(value, str) and value != field.default
            }
    return found
