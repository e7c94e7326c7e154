from contextlib import suppress
from types import SimpleNamespace

import pytest

from spark_rec.data.clean_text import Unclean
from spark_rec.data.meaning import settle_feedback
from spark_rec.data.profile import screen
from spark_rec.data.ratings import prepare_ratings
from spark_rec.data.settings import InputSettings
from spark_rec.data.sources import Table, read_table, reading
from spark_rec.jvm.conf import overriding


@pytest.fixture
def write(tmp_path):
    """Writes text or bytes to a file, and gives its path."""

    def write(content, name="ratings.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


def by_arrow(scan):
    with suppress(Unclean):
        return [
            row for task in range(len(scan.tasks)) for rows in scan.batches(task) for row in rows.to_pylist()
        ]


@pytest.fixture
def load(spark):
    """Takes a path or a DataFrame through the whole layer. What Arrow parses must equal what Spark does."""

    def load(source, **options):
        settings = InputSettings(**options)
        table = Table.of(source) if hasattr(source, "schema") else read_table(spark, str(source), settings)
        ratings = prepare_ratings(table, settings)
        with reading(), overriding(spark, {"spark.sql.legacy.javaCharsets": "true"}):
            good, profile = screen(ratings.rows.toArrow())
        clean = by_arrow(ratings.clean) if ratings.clean else None
        if clean is not None:
            assert sorted(map(str, clean)) == sorted(map(str, good.to_pylist())) and not profile.flaws
        feedback = settle_feedback(profile, ratings, settings)
        rows = list(zip(*good.to_pydict().values(), strict=True))
        return SimpleNamespace(
            rows=rows, profile=profile, feedback=feedback, ratings=ratings, clean=clean is not None
        )

    return load
