"""The `report` section of the job file."""

from pydantic import Field, field_validator

from spark_rec.settings import Settings


class ReportSettings(Settings):
    section = "report."

    enabled: bool = True
    """Write an HTML report of each evaluation and each published run."""
    path: str | None = None
    """The .html file for the report of `evaluate`, or for a copy of a run's. Only an earlier report is
    replaced. Default: a new file under ./spark-rec-reports, and no copy."""
    sample_users: int = Field(4, ge=0, le=100)
    """How many users the report shows with their history and list. With 0 it shows none."""

    @field_validator("path")
    @classmethod
    def _is_a_page(cls, path: str | None) -> str | None:
        if path is not None and not path.lower().endswith((".html", ".htm")):
            raise ValueError("Name a file that ends in .html")
        return path
