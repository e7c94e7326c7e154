"""What needs no server. tests/integration/ publishes to each kind of table."""

import pytest

from spark_rec.errors import ConfigError
from spark_rec.storage.settings import OutputSettings
from spark_rec.storage.sinks import open_sink

URL = "jdbc:postgresql://127.0.0.1/shop?password=sesame"


def test_each_table_has_its_own_name_and_the_model_has_none(spark):
    settings = OutputSettings(table=f"{URL}#Shop.top_{{name}}")
    assert open_sink(spark, settings, "audiences").shown == "shop.top_audiences"
    assert open_sink(spark, settings, "model") is None


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"table": "default.lists"}, "would end with this job"),
        ({"table": "lists", "format": "iceberg"}, "connector"),
        ({"table": "lists; drop table orders"}, "table's name"),
        ({"table": URL}, "End it with #table"),
        ({"table": f"{URL}#lists"}, "no JDBC driver"),
        ({"table": f"{URL}#lists", "format": "delta"}, "Remove it"),
        ({"table": "jdbc:mysql://127.0.0.1/shop#lists"}, "only jdbc:postgresql"),
    ],
)
def test_a_table_that_cannot_be_published_is_refused_before_any_work(spark, settings, message):
    with pytest.raises(ConfigError, match=message) as caught:
        open_sink(spark, OutputSettings(**settings), "lists").check()
    assert "sesame" not in str(caught.value)
