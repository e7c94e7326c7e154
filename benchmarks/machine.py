"""The hardware and software behind a figure."""

import platform
import re
import subprocess
from functools import cache
from importlib.metadata import version
from pathlib import Path

import psutil

from benchmarks.program import CORES
from benchmarks.run import Run


@cache
def describe_machine() -> str:
    model = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    memory = psutil.virtual_memory().total / 1e9
    java = subprocess.check_output(["java", "--version"], text=True).split()[1]
    packages = (f"{name} {version(name)}" for name in ("spark-rec", "pyspark", "numba", "numpy", "pyarrow"))
    hardware = f"{model[1] if model else platform.machine()}, {CORES} cores, {memory:.0f} GB"
    return ", ".join([f"{hardware}; Python {platform.python_version()}", f"Java {java}", *packages])


def peer_version(peer: Run) -> str:
    code = f"from importlib.metadata import version; print(version({peer.package!r}))"
    return subprocess.check_output([peer.bin / "python", "-c", code], text=True).strip()
