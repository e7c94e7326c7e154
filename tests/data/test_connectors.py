import pytest
from hypothesis import given
from hypothesis import strategies as st

from spark_rec.data.readers.jdbc import Address
from spark_rec.data.readers.sources import read_table
from spark_rec.data.readers.sql_names import name_parts, quoted
from spark_rec.data.settings import InputSettings
from spark_rec.errors import ConfigError, DataError

URL = "jdbc:postgresql://127.0.0.1/shop?password=sesame"


@given(st.lists(st.text(min_size=1), min_size=1, max_size=3), st.sampled_from('"`'))
def test_any_quoted_name_reads_back(parts, mark):
    assert name_parts(quoted(*parts, mark=mark), "output.table") == parts


def test_postgresql_folds_only_what_is_not_quoted():
    assert Address(f'{URL}#Shop."Top.10"', None, "input.path").parts == ["shop", "Top.10"]


@pytest.mark.parametrize(
    ("path", "query", "message"),
    [
        (URL, None, "End it with #schema.table"),
        (f"{URL}#ratings", "select 1", "not both"),
        (f"{URL}#ratings; drop table orders", None, "table's name"),
        ("jdbc:postgresql://ann:sesame@127.0.0.1/shop#ratings", None, "input.password"),
        (f"{URL}%#ratings", None, "input.password"),
        (f"{URL}#ratings", None, "no JDBC driver"),
        ("jdbc:unknown:shop;password=sesame#ratings", None, "no JDBC driver"),
        ("jdbc:unknown:shop#ratings, orders", None, "plain name"),
        ("ratings.csv", "select 1", "needs a JDBC URL"),
    ],
)
def test_refusals_name_the_remedy_and_no_password(spark, path, query, message):
    with pytest.raises(ConfigError, match=message) as caught:
        read_table(spark, path, InputSettings(query=query))
    assert "sesame" not in str(caught.value)


@pytest.mark.parametrize(
    ("log", "path", "message"),
    [
        ("_delta_log/0.json", "lake/events", "conf/delta.toml"),
        ("_delta_log/0.json", "lake/events/*", "Name its folder alone"),
        ("_delta_log/0.json", "lake", "Name its folder alone"),
        ("metadata/v1.metadata.json", "lake/events", "table:catalog"),
    ],
)
def test_the_files_of_a_table_format_are_never_read_as_they_are(load, write, tmp_path, log, path, message):
    write("user,item\n1,deleted\n", "lake/events/data/part.csv")
    write("{}", f"lake/events/{log}")
    with pytest.raises(DataError, match=message):
        load(tmp_path / path)
