import os


def test_a_later_jvm_does_not_inherit_the_options_of_this_one(spark):
    given = spark._jvm.System.getenv("SPARK_SUBMIT_OPTS")
    assert "-Xmn256m" in given and "-Xmn256m" not in os.environ.get("SPARK_SUBMIT_OPTS", "")
