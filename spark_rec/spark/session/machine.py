"""What this machine offers a local session."""

import re
from pathlib import Path

import psutil
from pyspark.sql import SparkSession

_CONTAINER_LIMITS = Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")


def is_local_master(master: str) -> bool:
    return re.fullmatch(r"local(\[.*\])?", master) is not None


def is_local(spark: SparkSession) -> bool:
    return is_local_master(spark.sparkContext.master or "")


def machine_memory() -> int:
    """Return the machine's memory in bytes, or its container's limit where that is lower."""
    limits = [path.read_text().strip() for path in _CONTAINER_LIMITS if path.is_file()]
    return min([psutil.virtual_memory().total, *(int(limit) for limit in limits if limit.isdigit())])
