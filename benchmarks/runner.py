"""Make a run, and return its record."""

import os
import re
import subprocess
from collections import Counter
from datetime import date
from pathlib import Path
from string import Template

import pandas as pd

from benchmarks.cluster_costs import measure_on_cluster
from benchmarks.machine import describe_machine, peer_version
from benchmarks.process import RunError, measure
from benchmarks.program import COMPUTE, Paths, steps_in
from benchmarks.results import Record
from benchmarks.run import ROOT, Run
from benchmarks.scoring import SCORERS
from benchmarks.workspace import Workspace

REPEAT_BELOW_SECONDS = 35
# A machine's first job asks for the JVM's class archive, and its second writes it.
_WARM_UPS = 2
_CACHES = ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME")
_STAGE = re.compile(r"^\d\d:\d\d:\d\d ([A-Z][^:\n]*): (\d+\.\d+) s$", re.MULTILINE)
_ENGINE = re.compile(r"Engine: (\w+), (\d+) block")


def record_of(run: Run, workspace: Workspace, repeats: int) -> Record:
    """The median of `repeats` runs, if it is one to repeat."""
    facts: Record = {"date": date.today().isoformat(), "machine": describe_machine()}
    if run.package:
        try:
            facts["version"] = peer_version(run)
        except (OSError, subprocess.CalledProcessError):
            raise RunError(f"{run.who} is not installed: `make benchmark` installs the peers") from None
    records = [_warm(run, workspace)]
    if run.repeated and records[0].get("seconds", REPEAT_BELOW_SECONDS) < REPEAT_BELOW_SECONDS:
        records += [_warm(run, workspace) for _ in range(repeats - 1)]
    if failed := [record for record in records if "failure" in record]:
        return failed[0] | facts
    records.sort(key=lambda record: record["seconds"])
    if len(records) > 1:
        facts["repeats"] = [record["seconds"] for record in records]
    if run.scored:
        table = pd.read_parquet(workspace.output(run) / run.scored)
        quality = SCORERS[run.scored](table, pd.read_parquet(workspace.table(run.table)[1]))
        facts["quality"] = {metric: round(value, 5) for metric, value in quality.items()}
    return records[len(records) // 2] | facts


def _warm(run: Run, workspace: Workspace) -> Record:
    """A run of ours that fills a cache was its own warm-up. No time goes to warming what is warm."""
    for _ in range(1 + _WARM_UPS):
        before = _cached()
        record = _once(run, workspace.prepare(run))
        if run.package or run.cold or workspace.trial or "failure" in record or _cached() <= before:
            break
        print(f"  {record['seconds']:.1f} s, but it filled a cache", flush=True)
    return record


def _cached() -> set[object]:
    """The compiled kernels, and the JVM's class archives."""
    kernels, home = (os.environ.get(variable) for variable in _CACHES)
    compiled = Path(kernels or ROOT / "spark_rec").rglob("*.nbc")
    archives = Path(home or Path.home() / ".cache", "spark-rec").glob("classes-*")
    return {*((file, file.stat().st_mtime) for file in compiled), *archives}


def _once(run: Run, paths: Paths) -> Record:
    places = paths._asdict() | {"folder": paths.train.parent}
    command = [Template(word).substitute(places) for word in run.command]
    if run.cluster:
        measured, record = measure_on_cluster(command, run.env, paths.output, run.limit)
    else:
        measured, record = measure(command, _environment(run, paths.output), paths.output, run.limit), {}
    steps = steps_in(measured.log)
    if measured.failure:
        print(*measured.log.splitlines()[-12:], f"The logs are in {paths.output}", sep="\n")
        record["failure"] = measured.failure
    else:
        record["seconds"] = steps.pop(COMPUTE, round(measured.seconds, 2))
    details = {"peak_gb": round(measured.peak_bytes / 1e9, 2), "steps": steps, **logged(measured.log)}
    return record | {key: value for key, value in details.items() if value != {}}


def logged(log: str) -> Record:
    """The stages and the layout that a job reported. Only some commands and interfaces write a manifest."""
    stages: Counter[str] = Counter()
    for stage, seconds in _STAGE.findall(log):
        stages[stage] = round(stages[stage] + float(seconds), 1)
    engine = _ENGINE.search(log)
    return {"stages": dict(stages)} | ({"mode": engine[1], "blocks": int(engine[2])} if engine else {})


def _environment(run: Run, output: Path) -> dict[str, str]:
    environment = {
        # A limit that the caller's shell has would help some programs and hinder others.
        **{name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")},
        "PATH": f"{run.bin}{os.pathsep}{os.environ['PATH']}",
        "PYSPARK_PYTHON": str(run.bin / "python"),
        "SPARK_LOCAL_IP": "127.0.0.1",
        **run.env,
    }
    for variable in _CACHES if run.cold else ():
        (output / variable).mkdir()
        environment[variable] = str(output / variable)
    return environment
