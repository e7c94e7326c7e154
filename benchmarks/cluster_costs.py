"""Submit a job to a new two-executor cluster, and find what it costs there."""

import json
import tempfile
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

from benchmarks.cluster import standalone
from benchmarks.process import Measurement, MemoryWatch, measure
from benchmarks.results import Record


def measure_on_cluster(
    command: list[str], env: Mapping[str, str], output: Path, limit: float
) -> tuple[Measurement, Record]:
    """The driver's figures, and the cluster's. `command` starts with `spark-submit`."""
    events = output / "events"
    events.mkdir()
    log = {"enabled": "true", "dir": events.as_uri(), "compress": "false", "rolling.enabled": "false"}
    options = [word for key, value in log.items() for word in ("--conf", f"spark.eventLog.{key}={value}")]
    watches: dict[int, MemoryWatch] = {}
    with (
        tempfile.TemporaryDirectory(dir=output.parent, ignore_cleanup_errors=True) as folder,
        standalone(Path(folder), env) as cluster,
        ThreadPoolExecutor(1) as pool,
    ):
        driver = pool.submit(
            measure, [command[0], *options, *command[1:]], cluster.environment, output, limit
        )
        while wait([driver], timeout=1).not_done:
            for pid in {executor.pid for executor in cluster.executors()} - watches.keys():
                watches[pid] = MemoryWatch(pid)
                watches[pid].start()
    for watch in watches.values():
        watch.finished.set()
    if driver.result().failure:
        return driver.result(), {}
    largest = max(watch.peak_bytes for watch in watches.values())
    return driver.result(), {"executor_gb": round(largest / 1e9, 2), **_traffic(next(events.glob("app-*")))}


def _traffic(event_log: Path) -> Record:
    with event_log.open() as lines:
        tasks = [json.loads(line) for line in lines if line.startswith('{"Event":"SparkListenerTaskEnd"')]
    metrics = [task["Task Metrics"] for task in tasks if "Task Metrics" in task]
    shuffled = sum(each["Shuffle Write Metrics"]["Shuffle Bytes Written"] for each in metrics)
    return {
        "shuffled_gb": round(shuffled / 1e9, 2),
        "results_mb": round(sum(each["Result Size"] for each in metrics) / 1e6, 1),
        "failed_tasks": sum(task["Task Info"]["Failed"] for task in tasks),
    }
