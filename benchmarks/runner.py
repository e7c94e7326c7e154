"""Run a speed comparison, one process at a time, and return its record."""

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from benchmarks.comparison import OUR_BIN, Ours, Peer, Speed, job_flags
from benchmarks.machine import peer_version
from benchmarks.process import Measurement, RunError, measure
from benchmarks.program import Paths, stopwatch_seconds
from benchmarks.quality import SCORERS
from benchmarks.workspace import EXTRAS, Workspace

SMALL_TABLE = "1m"
CACHE_VARIABLES = ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME")


def run_speed(speed: Speed, workspace: Workspace) -> dict:
    # A missing peer shows before any time is spent.
    versions = {peer.name: _installed_version(peer) for peer in speed.peers}
    return {
        "kind": "speed",
        "title": speed.title,
        "table": speed.table,
        "timing": speed.timing,
        "ours": [{**_time_ours(speed, ours, workspace), "targets": ours.targets} for ours in speed.ours],
        "peers": [
            {**_time_peer(speed, peer, workspace), "version": versions[peer.name]} for peer in speed.peers
        ],
    }


def small_like(table: str) -> str:
    """A table that the same command can run on, in little time."""
    return SMALL_TABLE + EXTRAS * table.endswith(EXTRAS)


def warm_class_archive(workspace: Workspace) -> None:
    """The second job on a machine writes the JVM's class archive, and the third is the first to use it."""
    for _ in range(2):
        _launch(["spark-rec", "recommend", *job_flags("ials")], workspace.prepare(SMALL_TABLE, "warm-up"), {})


def _installed_version(peer: Peer) -> str:
    if not peer.bin.is_dir():
        raise RunError(f"{peer.name} is not installed: `make benchmark` installs the peers")
    return peer_version(peer)


def _time_ours(speed: Speed, ours: Ours, workspace: Workspace) -> dict:
    paths = workspace.prepare(speed.table, f"{speed.name} {ours.name}")
    env = dict(ours.env)
    if ours.cold:
        for variable in CACHE_VARIABLES:
            cache = paths.output / variable.lower()
            cache.mkdir()
            env[variable] = str(cache)
    elif ours is speed.ours[0]:
        # The other ways to run it use the same kernels.
        _launch(ours.command, workspace.prepare(small_like(speed.table), "warm-up"), env)
    return _speed_row(speed, ours.name, paths, _launch(ours.command, paths, env))


def _time_peer(speed: Speed, peer: Peer, workspace: Workspace) -> dict:
    paths = workspace.prepare(speed.table, f"{speed.name} {peer.name}")
    return _speed_row(speed, peer.name, paths, _launch(peer.command, paths, peer.env, peer.bin))


def _speed_row(speed: Speed, name: str, paths: Paths, measured: Measurement) -> dict:
    seconds = measured.seconds if speed.timing == "whole" else stopwatch_seconds(measured.stdout)
    quality = {}
    if speed.scored:
        try:
            table = pd.read_parquet(paths.output / speed.scored)
            quality = SCORERS[speed.scored](table, pd.read_parquet(paths.test))
        except (OSError, ValueError) as error:
            raise RunError(f"the {speed.scored} of {name} cannot be scored: {error}") from error
    return _row(name, seconds, measured.peak_bytes, quality)


def _row(name: str, seconds: float, peak_bytes: int, quality: Mapping[str, float]) -> dict:
    """One line of results, shown at once because a comparison can take many minutes."""
    row = {
        "name": name,
        "seconds": round(seconds, 3),
        "peak_gb": round(peak_bytes / 1e9, 2),
        "quality": {metric: round(value, 5) for metric, value in quality.items()},
    }
    print(f"  {name}: {seconds:.1f} s, {row['peak_gb']} GB, {row['quality']}", file=sys.stderr)
    return row


def _launch(
    command: Sequence[str], paths: Paths, env: Mapping[str, str], bin_folder: Path = OUR_BIN
) -> Measurement:
    environment = {
        **os.environ,
        "PATH": f"{bin_folder}{os.pathsep}{os.environ['PATH']}",
        "PYSPARK_PYTHON": str(bin_folder / "python"),
        "SPARK_LOCAL_IP": "127.0.0.1",
        **env,
    }
    words = [word.format(**paths._asdict(), folder=paths.train.parent) for word in command]
    return measure(words, environment, logs=paths.output)
