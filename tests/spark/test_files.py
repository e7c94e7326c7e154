from pathlib import Path

import pytest

from spark_rec.errors import ConfigError
from spark_rec.spark.io.files import Location


@pytest.mark.parametrize("name", ["a b", "100%", "a%20b", "[1]", "*", "#1", "Zoë", "{a,b}", "a\\b", "08:00"])
def test_names_are_literal(spark, tmp_path, name):
    file = Location(spark, tmp_path / name) / "text"
    file.write_text("Zoë")
    assert (tmp_path / name / "text").read_text(encoding="utf-8") == file.read_text() == "Zoë"
    assert file.exists()
    assert Location(spark, str(file)).local_path == tmp_path / name / "text"
    assert [child.name for child in Location(spark, tmp_path).children()] == [name]
    file.parent.delete()
    assert not any(tmp_path.iterdir())


def test_readers_get_the_literal_path(spark, tmp_path):
    for name in ("a[1]*", "a1b"):
        (tmp_path / name).write_text(name)
    location = Location(spark, tmp_path / "a[1]*")
    assert spark.read.text(location.for_reader).collect() == [("a[1]*",)]
    assert [match.name for match in location.matches()] == ["a1b"]


def test_relative_paths_and_the_root(spark):
    assert Location(spark, "08:00.csv").local_path == Path.cwd() / "08:00.csv"
    assert str(Location(spark, "file:///a/b/").parent) == "file:/a"
    assert str(Location(spark, "/a").parent) == "file:/"
    assert str(Location(spark, "/") / "a") == "file:/a"


@pytest.mark.parametrize("path", ["", "nosuchscheme:///a"])
def test_an_unusable_path_is_a_config_error(spark, path):
    with pytest.raises(ConfigError, match="Cannot open the path"):
        Location(spark, path)


def test_delete_does_not_follow_links(spark, tmp_path):
    (tmp_path / "kept").mkdir()
    (tmp_path / "kept" / "file").write_text("")
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "link").symlink_to("../kept")
    Location(spark, tmp_path / "run").delete()
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["file", "kept"]


def test_rename_never_moves_into_an_existing_folder(spark, tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "b").mkdir()
    with pytest.raises(FileExistsError):
        Location(spark, tmp_path / "a").rename(Location(spark, tmp_path / "b"))
