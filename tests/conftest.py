import os
from pathlib import Path

import pytest
from hypothesis import settings

from spark_rec.spark.session.builder import open_session

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    options = {
        "spark.master": "local[2,2]",  # two cores, and two attempts at each task
        "spark.driver.memory": "2g",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",
    }
    with open_session(options) as session:
        yield session


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data sets, with `exports/` and `splits/`."""
    folder = os.environ.get("SPARK_REC_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("SPARK_REC_DATA does not name the public data sets")
    return Path(folder)
