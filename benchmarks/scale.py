"""Run a job as rounds on a two-executor cluster with fixed memory, and record what it costs."""

import json
import os
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from benchmarks.cluster import Cluster, standalone
from benchmarks.comparison import EVENTS, job_flags
from benchmarks.process import POLL_SECONDS, Measurement, MemoryWatch, measure
from benchmarks.program import Paths
from benchmarks.runner import SMALL_TABLE
from benchmarks.workspace import Workspace

DRIVER_HEAP, EXECUTOR_HEAP = "1g", "1536m"
EXECUTOR_LIMIT_GB = 4.0
"""For an executor's JVM and its Python workers together."""


@dataclass(frozen=True)
class Scale:
    """`recommend` from events, by `spark-submit`."""

    name: str
    model: str
    table: str
    blocks: int
    settings: Sequence[str] = ()
    against: tuple[str, str, float] | None = None
    """A speed comparison of the same job, one of its peers, and the speedup that we aim for."""


def run_scale(scale: Scale, workspace: Workspace) -> dict:
    _compile_kernels(scale.model, tuple(scale.settings), workspace)
    paths = workspace.prepare(scale.table, f"scale {scale.name}")
    events = paths.output / "events"
    events.mkdir()
    log = {"enabled": "true", "dir": events.as_uri(), "compress": "false", "rolling.enabled": "false"}
    options = [word for key, value in log.items() for word in ("--conf", f"spark.eventLog.{key}={value}")]
    with tempfile.TemporaryDirectory(dir=workspace.work) as folder, standalone(Path(folder), {}) as cluster:
        command = _command(options, scale.model, scale.settings, scale.blocks, paths)
        driver, executor_bytes = _measure(command, cluster, paths.output)
    manifest = json.loads((paths.output / "recommendations" / "_manifest.json").read_text())
    figures = {
        "seconds": round(driver.seconds, 1),
        **_traffic(next(events.iterdir())),
        "driver_gb": round(driver.peak_bytes / 1e9, 2),
        "executor_gb": round(executor_bytes / 1e9, 2),
        "stages": manifest["seconds"],
    }
    print(f"  {figures}", file=sys.stderr)
    return {"kind": "scale", **vars(scale), **figures}


@cache
def _compile_kernels(model: str, settings: tuple[str, ...], workspace: Workspace) -> None:
    paths = workspace.prepare(SMALL_TABLE, "warm-up")
    flags = job_flags(model, EVENTS, "engine.mode=rounds", *settings)
    words = [sys.executable, "-m", "spark_rec", "recommend", *_filled(flags, paths)]
    measure(words, os.environ, paths.output)


def _command(options: list[str], model: str, settings: Sequence[str], blocks: int, paths: Paths) -> list[str]:
    flags = job_flags(model, EVENTS, "engine.mode=rounds", f"engine.blocks={blocks}", *settings)
    memory = "--driver-memory", DRIVER_HEAP, "--executor-memory", EXECUTOR_HEAP
    return ["spark-submit", *memory, *options, "jobs/recommend.py", *_filled(flags, paths)]


def _filled(flags: Sequence[str], paths: Paths) -> list[str]:
    return [word.format(**paths._asdict()) for word in flags]


def _measure(command: list[str], cluster: Cluster, logs: Path) -> tuple[Measurement, int]:
    """The driver's figures, and the peak memory of the largest executor."""
    watches: dict[int, MemoryWatch] = {}
    with ThreadPoolExecutor(1) as pool:
        driver = pool.submit(measure, command, cluster.environment, logs)
        while not driver.done():
            for pid in {executor.pid for executor in cluster.executors()} - watches.keys():
                watches[pid] = MemoryWatch(pid)
                watches[pid].start()
            time.sleep(5 * POLL_SECONDS)
    for watch in watches.values():
        watch.finished.set()
    return driver.result(), max(watch.peak_bytes for watch in watches.values())


def _traffic(event_log: Path) -> Mapping[str, float]:
    with event_log.open() as lines:
        tasks = [json.loads(line) for line in lines if line.startswith('{"Event":"SparkListenerTaskEnd"')]
    metrics = [task["Task Metrics"] for task in tasks if "Task Metrics" in task]
    shuffled = sum(each["Shuffle Write Metrics"]["Shuffle Bytes Written"] for each in metrics)
    return {
        "shuffled_gb": round(shuffled / 1e9, 2),
        "results_mb": round(sum(each["Result Size"] for each in metrics) / 1e6, 1),
        "failed_tasks": sum(task["Task Info"]["Failed"] for task in tasks),
    }


def scale_rows(records: Mapping[str, dict]) -> tuple[list[str], list[list[str]]]:
    """The header and the rows of the page's table."""
    header = ["Job", "Table", "Blocks", "Seconds", "Shuffled GB", "To the driver, MB", "Driver GB"]
    header += [f"Executor GB (limit {EXECUTOR_LIMIT_GB:g})", "Failed tasks", "Speedup"]
    return header, [_row(record, records) for record in records.values() if record["kind"] == "scale"]


def _row(record: dict, records: Mapping[str, dict]) -> list[str]:
    job = " ".join(f"`{word}`" for word in [record["model"], *record["settings"]])
    figures = [str(record[key]) for key in ("blocks", "seconds", "shuffled_gb", "results_mb", "driver_gb")]
    executor = f"{record['executor_gb']}" + ", **missed**" * (record["executor_gb"] > EXECUTOR_LIMIT_GB)
    speedup = ""
    if record["against"] and record["against"][0] in records:
        comparison, name, target = record["against"]
        [peer] = [peer for peer in records[comparison]["peers"] if peer["name"] == name]
        ratio = peer["seconds"] / record["seconds"]
        speedup = f"{ratio:.2f}x {name} (target {target:g}x, {'met' if ratio >= target else '**missed**'})"
    return [job, f"`{record['table']}`", *figures, executor, str(record["failed_tasks"]), speedup]
