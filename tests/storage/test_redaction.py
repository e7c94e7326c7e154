import pytest

from spark_rec.storage.redaction import redact


@pytest.mark.parametrize(
    "text",
    [
        "s3a://key:<ab/c+d>@bucket/ratings",
        "Cannot open postgresql://ann:<p@ss>@db/shop for ann@example.org",
        "https://<abc123>@example.org/ratings.csv",
        "jdbc:postgresql://db:5432/shop?user=ann&password=<p@ss>&ssl=true",
        "jdbc:sqlserver://db;user=ann;Password=<{a;b}>;encrypt=true",
        "jdbc:oracle:thin:ann/<tiger>@db:1521/shop",
        "wasbs://box@account.example.org/a?sv=1&sig=<a%2Fb>",
        "--set spark.hadoop.fs.s3a.secret.key=<ab/cd> --top-n 5",
        "-Djavax.net.ssl.keyStorePassword=<'a b'> -Xmx1g",
        "jdbc:postgresql://db/shop?password=<a;b>&ssl=true",
        "jdbc:postgresql://db/shop?password=<a#b>#public.ratings",
        "Authorization: Bearer <abc.def-1> was refused",
        '{"user": "ann", "password": "<a \\"b>", "port": 1}',
        "{'fs.s3a.secret.key': '<ab/cd>'}",
        "db.pass=<hush> passes=3",
        "hdfs://namenode:8020/home/ann@example.org/ratings",
        "/data/token=7/ratings.csv design=3 signal=4",
    ],
)
def test_only_the_marked_secret_leaves_the_text(text):
    before, _, rest = text.partition("<")
    secret, _, after = rest.partition(">")
    assert redact(before + secret + after) == before + ("***" if secret else "") + after


def test_secret_keys_are_hidden_at_any_depth():
    settings = {
        "spark": {"spark.hadoop.fs.s3a.access.key": "a", "fs.azure.account.key.x": 1, "master": "local"},
        "paths": ("s3a://key:hush@bucket", 3, None),
    }
    assert redact(settings) == {
        "spark": {
            "spark.hadoop.fs.s3a.access.key": "***",
            "fs.azure.account.key.x": "***",
            "master": "local",
        },
        "paths": ["s3a://key:***@bucket", 3, None],
    }
    assert settings["spark"]["spark.hadoop.fs.s3a.access.key"] == "a"
