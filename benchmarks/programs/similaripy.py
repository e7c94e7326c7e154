"""similaripy."""

import similaripy

from benchmarks.program import CORES, Paths, stopwatch
from benchmarks.programs.frames import read_events


def cosine(paths: Paths, neighbors: int) -> None:
    events, _, _ = read_events(paths.train)
    with stopwatch():
        similaripy.cosine(events.T, k=neighbors, verbose=False, num_threads=CORES)
