from types import SimpleNamespace

import pytest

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


@pytest.fixture
def load(spark):
    """Takes a path or a DataFrame through the whole layer."""

    def load(source, **options):
        settings = InputSettings(**options)
        table = Table.of(source) if hasattr(source, "schema") else read_table(spark, str(source), settings)
        ratings = prepare_ratings(table, settings)
        with reading(), overriding(spark, {"spark.sql.legacy.javaCharsets": "true"}):
            good, profile = screen(ratings.rows.toArrow())
        feedback = settle_feedback(profile, ratings, settings)
        rows = list(zip(*good.to_pydict().values(), strict=True))
        return SimpleNamespace(rows=rows, profile=profile, feedback=feedback, ratings=ratings)

    return load
