"""Writes a job's report. If the page cannot be rendered or written, the job warns and goes on."""

import logging
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pyspark.sql import SparkSession

from spark_rec.errors import ConfigError
from spark_rec.evaluation.results import Evaluation
from spark_rec.report.page import MARK, evaluation_page, run_page
from spark_rec.report.sample_data import ReportSample
from spark_rec.report.samples import UserSampler
from spark_rec.report.settings import ReportSettings
from spark_rec.spark.io.files import Location
from spark_rec.storage.failures import best_effort

log = logging.getLogger(__name__)

REPORT = "_report.html"
"""It lies beside the manifest. Parquet readers skip names that start with an underscore."""
_FOLDER = "spark-rec-reports"
_REMEDY = "See report.path and report.enabled."


class Reporter:
    """A job creates its reporter before any work, so that a bad `report.path` is refused at once."""

    def __init__(self, spark: SparkSession, settings: ReportSettings, seed: int) -> None:
        self._spark = spark
        self.sampler = UserSampler(settings.sample_users, seed) if settings.enabled else None
        """The job's program calls it to collect the report's data. It is None if there is no report."""
        self._path = Location(spark, settings.path) if settings.enabled and settings.path else None
        if self._path:
            _refuse_foreign(self._path)

    def evaluated(
        self, result: Evaluation, settings: Mapping[str, Any], seconds: Mapping[str, float]
    ) -> None:
        if self.sampler:
            with best_effort("write the report", _REMEDY):
                name = f"evaluate-{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{secrets.token_hex(4)}.html"
                file = self._path or Location(self._spark, f"file:{Path.cwd() / _FOLDER / name}")
                _save(evaluation_page(result, settings, seconds), file)

    @contextmanager
    def publishing(
        self, folder: Location, name: Location, manifest: Mapping[str, Any], sample_data: ReportSample | None
    ) -> Iterator[None]:
        """Put the report into the run's `folder`, which the body publishes as `name`."""
        page = None
        if sample_data:
            with best_effort("write the report", _REMEDY):
                (folder / REPORT).write_text(text := run_page(manifest, sample_data))
                page = text
        yield
        if page:
            # Where a name is a pointer, the files are only in the run's own folder.
            log.info("Report: %s", ((name if name.is_local else folder) / REPORT).shown)
            if self._path:
                with best_effort("write the report", _REMEDY):
                    _save(page, self._path)


def _save(page: str, file: Location) -> None:
    _refuse_foreign(file)
    file.write_text(page)
    log.info("Report: %s", file.shown)


def _refuse_foreign(file: Location) -> None:
    if file.exists() and (file.is_folder() or file.head(len(MARK)) not in (MARK.encode(), b"")):
        raise ConfigError(
            f"{file.shown} exists and is not a report of spark-rec, so it is left alone. "
            "Move it away or choose another report.path."
        )
