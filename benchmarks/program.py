"""The child's side of a run: `python -m benchmarks.program MODULE:FUNCTION KEYWORDS_AS_JSON PATHS...`."""

import json
import os
import pkgutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

CORES = len(os.sched_getaffinity(0))
DRIVER_MEMORY = "4g"
TOP_N = 10
SCALE = (0.5, 5.0)
"""Of the synthetic ratings."""
COMPUTE = "compute"


class Paths(NamedTuple):
    train: Path
    test: Path
    newcomers: Path
    """Histories of users who are not in `train`."""
    output: Path
    earlier: Path
    """The output of the run that this one follows."""


@contextmanager
def stopwatch(step: str = COMPUTE) -> Iterator[None]:
    """Time a step of a program. The time of the step `compute` stands for the whole run."""
    start = time.perf_counter()
    yield
    print("\n" + json.dumps({"step": step, "seconds": round(time.perf_counter() - start, 3)}), flush=True)


def steps_in(log: str) -> dict[str, float]:
    """What `stopwatch` printed, among whatever else a library prints."""
    lines = (json.loads(line) for line in log.splitlines() if line.startswith('{"step"'))
    return {line["step"]: line["seconds"] for line in lines}


if __name__ == "__main__":
    _, function, keywords, *paths = sys.argv
    pkgutil.resolve_name(f"benchmarks.programs.{function}")(Paths(*map(Path, paths)), **json.loads(keywords))
