"""What `spark-submit` was given. It starts the JVM, and the JVM starts this process."""

import os
from contextlib import closing
from typing import Any
from urllib.parse import unquote

_FILE_LISTS = "spark.files", "spark.yarn.dist.files"


def is_submitted() -> bool:
    return "PYSPARK_GATEWAY_PORT" in os.environ


def shipped_file(name: str) -> bytes | None:
    """Return the content of the file that `--files` ships under this name, which on YARN may follow a `#`."""
    if not is_submitted():
        return None
    # The command line imports this module before it knows whether Spark will be needed.
    from pyspark import SparkConf, SparkContext

    SparkContext._ensure_initialized()
    jvm: Any = SparkContext._jvm
    conf = SparkConf()
    for entry in ",".join(conf.get(key, "") for key in _FILE_LISTS).split(","):
        address, _, alias = entry.partition("#")
        if name == unquote(alias or address.rpartition("/")[2]):
            path = jvm.org.apache.hadoop.fs.Path(jvm.java.net.URI(address))
            hadoop = jvm.org.apache.spark.deploy.SparkHadoopUtil.get().conf()
            with closing(path.getFileSystem(hadoop).open(path)) as stream:
                return bytes(stream.readAllBytes())
    return None
