"""The API's own jobs, from parsing to the table, on the thread engine: model tests with no JVM."""

import copy
from types import SimpleNamespace
from typing import get_args

import numpy as np
import pandas as pd
import pyarrow as pa

from spark_rec.api.jobs import ask, read_training_job
from spark_rec.api.queries import Query
from spark_rec.api.serving import add_side_tables
from spark_rec.data.loading.features import read_features
from spark_rec.data.loading.filters import read_filters
from spark_rec.data.loading.history import read_history
from spark_rec.data.loading.side_data import read_side_tables
from spark_rec.data.settings import InputSettings
from spark_rec.data.table import InputTable, TableSource
from spark_rec.dataset.feedback import Feedback
from spark_rec.engine.dataflow import Source
from spark_rec.engine.sizing import Size
from spark_rec.engine.tables import Table
from spark_rec.engine.threads import ThreadEngine
from spark_rec.metrics.definitions import Metric
from spark_rec.metrics.measure import Rules, measure
from spark_rec.models import REGISTRY, model_class
from spark_rec.ranking.settings import RecommendSettings
from spark_rec.spark.io.scan import Scan
from spark_rec.spark.types import spark_type
from spark_rec.storage.ensemble_columns import flattened

STARS = Feedback("ratings", (1.0, 5.0), 3.5)
EVENTS = Feedback("events")
COUNTS = Feedback("counts")


class ThreadRunner:
    """A `Runner` for the tables of `input_table`. The test chooses the layout, by making the engine."""

    def __init__(self, engine=None):
        self.engine = engine

    def read(self, scan, convert, narrow=False):
        chunks, notes = zip(*map(convert, scan.frame), strict=True)
        return Source(list(chunks)), list(notes)

    def read_rows(self, scan, convert=lambda rows: rows):
        chunks = list(map(convert, scan.frame))
        return Source(chunks), sum(map(len, scan.frame)), sum(map(len, chunks))

    def lay_out(self, size, rank):
        return None

    def take_over(self, holder, size, rank):
        return holder

    def run(self, program, *args):
        return program(self.engine, *args)


def frame(rows):
    """Return a pandas frame, given one or tuples of user, item and perhaps value and time."""
    if isinstance(rows, pd.DataFrame):
        return rows.rename(columns={"rating": "value"})
    return pd.DataFrame(rows, columns=["user", "item", "value", "time"][: len(rows[0])])


def arrow(rows):
    table = pa.Table.from_pandas(frame(rows), preserve_index=False)
    plain = [pa.string() if pa.types.is_large_string(kind) else kind for kind in table.schema.types]
    return table.cast(pa.schema(zip(table.column_names, plain, strict=True)))


def input_table(key, rows, chunks=1):
    """Open rows that are in memory, as a reader opens a file. They are scanned in this many `chunks`."""
    table = rows if isinstance(rows, pa.Table) else arrow(rows)
    types = {field.name: spark_type(field.type) for field in table.schema}
    parts = [table.take(part) for part in np.array_split(np.arange(len(table)), chunks)]

    def scan(names):
        return Scan([part.select(names) for part in parts], {name: types[name] for name in names})

    return InputTable(SimpleNamespace(conf={}), types, scan, TableSource(key))


def events_table(rows, chunks=1):
    """Open interactions. The column `seen` of `shop_events` becomes the event types that mean the same."""
    rows = frame(rows)
    if "seen" in rows:
        kinds = np.select([rows["value"].isna(), rows["seen"]], ["dislike", "purchase"], "view")
        rows = rows.drop(columns=["value", "seen"]).assign(event=kinds)
    return input_table("input.path", rows, chunks)


def input_settings(rows, feedback, **settings):
    """Return the keys under `input.` that declare this `feedback`, on a scale that holds all the `rows`."""
    rows, feedback = frame(rows), EVENTS if "seen" in frame(rows) else feedback
    declared = {"feedback": feedback.kind, "columns": {"basket": "basket"} if "basket" in rows else {}}
    if feedback.scale:
        low, high = feedback.scale
        scale = min(low, rows["value"].min()), max(high, rows["value"].max())
        declared |= {"scale": scale, "like_at": feedback.like_at}
    if "seen" in rows:
        declared["events"] = {"purchase": 5, "view": 1, "dislike": -1}
    return InputSettings(**declared | settings)


def history(rows, feedback=STARS, chunks=1, **settings):
    """Read interactions, with their times in epoch seconds. `settings` are keys under `input.`."""
    context = [name for name in frame(rows) if name.startswith("context")]
    settings = input_settings(rows, feedback, context=context, **settings)
    of_model = feedback if feedback.now else None  # Only a feedback that was read has a present.
    return read_history(ThreadRunner(), events_table(rows, chunks), settings, of_model, timed=True)


def situated(rows, names):
    """Rename the columns `names` so that `history` reads them as the context."""
    return frame(rows).rename(columns={name: f"context {name}" for name in names})


def side_tables(links=None, users=None, items=None):
    """Open the tables that are given, by key. `links` has a user, a friend and perhaps a weight."""
    if links is not None:
        links = frame(links)
        links = links.set_axis(["user", "friend", "weight"][: links.shape[1]], axis=1)
    given = {"input.links": links, "input.users": users, "input.items": items}
    return {key: input_table(key, rows) for key, rows in given.items() if rows is not None}


def feature_table(role, rows, known=None):
    table = input_table(f"input.{role}s", rows)
    return read_features(ThreadRunner(), table, InputSettings(), role, {role: arrow(rows)[0].type}, known)


def extra_tables(links=None, users=None, items=None, context=()):
    """Read side tables whose ids are integers."""
    types = dict.fromkeys(("user", "item"), pa.int64())
    tables = side_tables(links, users, items)
    return read_side_tables(ThreadRunner(), tables, InputSettings(context=context), types)


def to_pandas(output):
    tables = [table for part in output.parts.collect() for table in output.as_rows(part)]
    return pa.concat_tables(tables).to_pandas() if tables else pd.DataFrame(columns=output.schema.names)


class Local:
    """A model that is trained on `rows`, with pandas frames in and out.

    `earlier` is another `Local`, to start from. `settings` are keys under `input.`.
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
        self.runner, self.feedback = ThreadRunner(self.engine), feedback
        self.settings = input_settings(rows, feedback, context=context, **settings)
        self.tables = side_tables(links, users, items)
        tables = self.tables | {"input.path": events_table(rows, chunks)}
        saved = earlier and SimpleNamespace(size=Size(0, 0, 0), restore=lambda _: (earlier.trained, None))
        job = read_training_job(self.runner, model, tables, self.settings, seed, saved)
        job.lay_out(self.runner)
        _, self.trained, self.seen, self.side_data = self.runner.run(job.run)

    @property
    def users(self):
        """The user table of all blocks, sorted by id."""
        return Table.concat(flattened(self.trained).users.collect()).sorted()

    @property
    def items(self):
        return Table.concat(flattened(self.trained).items.collect()).sorted()

    def given(self, links=None, users=None, items=None):
        """Return this model as if it were loaded with new links or features."""
        other, trained = copy.copy(self), self.trained
        other.tables = side_tables(links, users, items)
        read = read_side_tables(
            self.runner, other.tables, self.settings, trained.types, trained.side_schema.features
        )
        other.trained, other.side_data = add_side_tables(trained, read, None)
        return other

    def ask(self, table, top_n=10, ratings=None, users=None, allow=None, deny=None, items=None, **options):
        """Return a table of lists, such as `audiences`. The filters are as in `rules`."""
        query = Query(table, RecommendSettings(top_n=top_n, **options))
        lists = self._ask(query, self._filter_tables(users, allow, deny, items), ratings)
        return lists.sort_values([lists.columns[0], "rank"], ignore_index=True)

    def recommend(self, *args, **options):
        return self.ask("recommendations", *args, **options)

    def lists(self, *args, **options):
        """Return {user: [item, ...]}."""
        return {user: list(rows["item"]) for user, rows in self.recommend(*args, **options).groupby("user")}

    def answer(self, table, settings, filters):
        """Return the `Output` of a table of lists, for filters that the test has built itself."""
        return Query(table, settings, filters).answer(self.trained, self.seen, self.side_data, None)[0]

    def rules(self, users=None, allow=None, deny=None, items=None, **options):
        """`deny` holds items, or (user, item) pairs. `items` has the columns of `max_per`."""
        lists, tables = RecommendSettings(**options), self._filter_tables(users, allow, deny, items)
        types, context = self.trained.types, self.trained.context
        return Rules(lists, read_filters(self.runner, tables, self.settings, types, lists, context))

    def predict(self, pairs, ratings=None):
        """Return `prediction` and `source`, in the order of the pairs."""
        pairs = frame(pairs).reindex(columns=["user", "item", *self.settings.context])
        table = input_table("predict.pairs", pairs.assign(position=range(len(pairs))))
        predictions = self._ask(Query("predictions"), {"predict.pairs": table}, ratings)
        return predictions.sort_values("position", ignore_index=True)[["prediction", "source"]]

    def measure(self, test, *metrics):
        trained, settings = self.trained, self.settings.untrimmed()
        held = read_history(self.runner, self._events(test), settings, trained.feedback, trained.types)
        return measure(trained, self.seen, held.records(self.engine), list(map(Metric.parse, metrics)))

    def _ask(self, query, tables, ratings):
        tables = self.tables | tables | ({} if ratings is None else {"input.path": self._events(ratings)})
        output = ask(self.runner, query, tables, self.settings, self.trained, self.seen, self.side_data)
        return to_pandas(output)

    def _events(self, rows):
        """A context column that the rows lack is blank."""
        rows = frame(rows)
        return events_table(rows.assign(**{name: "" for name in self.settings.context if name not in rows}))

    def _filter_tables(self, users, allow, deny, items):
        def ids(key, **columns):
            arrays = {role: pa.array(values, self.trained.types[role]) for role, values in columns.items()}
            return {key: input_table(key, pa.table(arrays))}

        tables = side_tables(items=items)
        if users is not None:
            tables |= ids("recommend.users", user=users)
        if allow is not None:
            tables |= ids("recommend.allow", item=allow)
        if deny is not None:
            pairs = [row if isinstance(row, tuple) else (None, row) for row in deny]
            tables |= ids("recommend.deny", user=[row[0] for row in pairs], item=[row[1] for row in pairs])
        return tables


def needed(model, rows):
    """Return the rows and any side data that the model needs: links within a parity, or a random context."""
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
    """Return a `Local` that has what the model needs."""
    rows, side_data = needed(model, rows)
    return Local(model, rows, *args, **side_data, **options)


def cells(blocked):
    """Return {(row id, column id): value} of all the blocks."""
    return {
        (block.ids[row].as_py(), block.column_ids[column].as_py()): value
        for block in blocked.collect()
        for row, column, value in zip(
            block.matrix.entry_rows(), block.matrix.indices, block.matrix.data, strict=True
        )
    }


def variants(*keys):
    """Return {label: (model class, settings)} for every model's defaults and each choice of these keys."""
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
