from dataclasses import dataclass
from pathlib import Path

import pytest


@dataclass
class Store:
    """One temporary folder, as the code under test names it and as the test finds it on disk."""

    uri: str
    disk: Path


@pytest.fixture(scope="module")
def mount(spark, tmp_path_factory):
    """A Hadoop file system that is not `file:` and needs no server."""
    key = "fs.viewfs.mounttable.store.link./tmp"
    spark.conf.set(key, tmp_path_factory.getbasetemp().as_uri())
    yield "viewfs://store/tmp"
    spark.conf.unset(key)


@pytest.fixture(params=["file", "viewfs"])
def store(request, tmp_path, mount):
    return Store(str(tmp_path) if request.param == "file" else f"{mount}/{tmp_path.name}", tmp_path)
