"""`show` on folders that are not as a run left them."""

import json

import pandas as pd
import pytest

from spark_rec.console.show import show
from spark_rec.errors import DataError

MANIFEST = {
    "recommendations": {"rows": 1},
    "model": {"name": "ials"},
    "published_at": "today",
    "settings": {"recommend": {"top_n": 1}},
}


@pytest.fixture
def table(tmp_path):
    """In a download of an output folder from an object store, where a name is a pointer."""
    (table := tmp_path / "_runs" / "first" / "recommendations").mkdir(parents=True)
    pd.DataFrame({"user": ["ann"], "item": ["pen"], "rank": [1]}).to_parquet(table / "part.parquet")
    (table / "_manifest.json").write_text(json.dumps(MANIFEST))
    (tmp_path / "recommendations").mkdir()
    (tmp_path / "recommendations" / "_pointer-0000000001-first").touch()
    return table


def test_a_pointer_is_followed(table, tmp_path, capsys):
    show(str(tmp_path))
    assert capsys.readouterr().out.split()[-3:] == ["ann", "pen", "1"]


def test_what_cannot_be_shown_is_refused_with_the_cause(table):
    with pytest.raises(DataError, match="holds no table"):
        show(str(table.parents[1]))
    (table / "_manifest.json").write_text("{")
    with pytest.raises(DataError, match="is damaged"):
        show(str(table))
