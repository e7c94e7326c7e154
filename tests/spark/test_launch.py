import os
import re
from pathlib import Path

import pytest

import spark_rec
from spark_rec.spark.session import builder


def test_a_later_jvm_does_not_inherit_the_options_of_this_one(spark):
    given = spark._jvm.System.getenv("SPARK_SUBMIT_OPTS")
    assert "-Xmn256m" in given and "-Xmn256m" not in os.environ.get("SPARK_SUBMIT_OPTS", "")


@pytest.mark.parametrize(("master", "level"), [("local[2]", "OFF"), ("spark://127.0.0.1:7077", "WARN")])
def test_sparks_warnings_are_on_for_a_cluster(spark, master, level):
    assert builder._settings({"spark.master": master}, {}, submitted=False).get("spark.log.level") == level


def test_only_the_spark_package_calls_the_jvm():
    private = re.compile(r"\._j(vm|df|sc|gd|c|sparkSession)\b|\._gateway\b|pyspark\.sql\.pandas")
    root = Path(spark_rec.__file__).parent
    callers = {
        file.relative_to(root).parts[0] for file in root.rglob("*.py") if private.search(file.read_text())
    }
    assert callers == {"spark"}
