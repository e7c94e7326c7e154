"""Every test here is marked `integration`. A server starts when a test first asks for it."""

import os
from pathlib import Path

import pytest

from tests.integration import servers
from tests.integration.sessions import documented, jars, metastore, session

pytest.register_assert_rewrite("tests.integration.promises")

S3_KEYS = {"AWS_ACCESS_KEY_ID": "tests-access-key", "AWS_SECRET_ACCESS_KEY": "tests-secret-key"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.integration)


@pytest.fixture(scope="session")
def s3_port():
    return servers.free_ports(1)[0]


@pytest.fixture(scope="session")
def spark(tmp_path_factory, s3_port):
    folder, [driver] = tmp_path_factory.mktemp("spark"), jars("servers", "postgresql*")
    options = {
        **documented("s3.toml", S3_ENDPOINT=f"http://{servers.HOST}:{s3_port}", **S3_KEYS),
        **metastore(folder),
        # As with --packages, the driver is not on the class path that the JVM starts with.
        "spark.jars": driver,
        "spark.driver.extraClassPath": os.pathsep.join(jar for jar in jars("servers") if jar != driver),
    }
    with session(folder, options) as opened:
        yield opened


@pytest.fixture(scope="session")
def hdfs(spark, tmp_path_factory):
    with servers.hdfs(spark, tmp_path_factory.mktemp("hdfs")) as uri:
        yield uri


@pytest.fixture(scope="session")
def s3(tmp_path_factory, s3_port):
    with servers.seaweedfs(tmp_path_factory.mktemp("s3"), s3_port, *S3_KEYS.values()) as uri:
        yield uri


@pytest.fixture(scope="session")
def postgres():
    with servers.postgresql("p@ss word&#%+1") as server:
        yield server
