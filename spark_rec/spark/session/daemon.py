"""Python workers that are ready when a local session first needs them.

A worker spends seconds on imports, and Spark starts one only when a task is already waiting. So a
standby process does those imports while the JVM starts. The daemon that Spark launches is a stub: it
hands its pipes and its environment to the standby, which forks and runs PySpark's own daemon on them.
"""

import gc
import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

_ADDRESS = "SPARK_REC_STANDBY"
_STREAMS = [0, 1, 2]
_MALLOC = {"hugetlb": 1, "mmap_threshold": 32 << 20, "trim_threshold": 128 << 20}
ALLOCATOR = {"GLIBC_TUNABLES": ":".join(f"glibc.malloc.{name}={value}" for name, value in _MALLOC.items())}
"""Keeps freed buffers for the next task. By default each is returned, and then faulted in page by page."""
ONE_BLAS_THREAD = dict.fromkeys(["OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"], "1")
"""The engine gives each of a task's cores a block, so threads inside a block would exceed those cores."""


def prefer_installed_pyspark() -> None:
    """Take Spark's zip archives off the import path where they belong to an installed PySpark.

    The code is the same, but in an archive it has no cached bytecode.
    """
    for entry in list(sys.path):
        path = Path(entry)
        archived = path.parts[-4:-1] == ("pyspark", "python", "lib") and str(path.parents[3]) in sys.path
        if archived or path.match("spark-core_*.jar"):
            sys.path.remove(entry)


@contextmanager
def standby() -> Iterator[dict[str, str]]:
    """Start the standby, and give the Spark settings that use it. Only on Linux is such a fork safe."""
    if sys.platform != "linux":
        yield {}
        return
    # Spark gives its workers these values too, and they count only at an interpreter's start.
    environment = {
        "OMP_NUM_THREADS": "1",
        "PYTHONHASHSEED": "0",
        **ONE_BLAS_THREAD,
        **ALLOCATOR,
        **os.environ,
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    # The folder is this user's alone, and is not under TMPDIR because a socket's path must be short.
    with (
        tempfile.TemporaryDirectory(prefix="spark-rec-", dir="/tmp") as folder,
        socket.socket(socket.AF_UNIX) as listener,
    ):
        listener.bind(address := f"{folder}/standby")
        listener.listen()
        command = [sys.executable, "-P", "-m", __name__, str(listener.fileno())]
        process = subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
            process_group=0,
        )
        listener.close()
        try:
            yield {
                "spark.python.daemon.module": __name__,
                # Spark starts the stub before `--py-files` are on its path.
                "spark.executorEnv.PYTHONPATH": str(Path(__file__).parents[3]),
                f"spark.executorEnv.{_ADDRESS}": address,
                "spark.python.unix.domain.socket.enabled": "true",
                "spark.python.unix.domain.socket.dir": folder,
            }
        finally:
            process.kill()
            process.communicate()


def _stand_by(listener: socket.socket) -> None:
    for module in ("pyspark.daemon", "pyspark.worker", "pandas", "spark_rec.pipeline"):
        import_module(module)
    # The first kernel to run makes Numba load its compiler.
    import_module("spark_rec.kernels.sparse").tally(import_module("numpy").zeros(1, "int32"), 1)
    # A worker collects garbage after every task, which takes a tenth of a second with all this in view.
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    # Standard input becomes readable only when the driver has gone.
    while sys.stdin not in select.select([sys.stdin, listener], [], [])[0]:
        with listener.accept()[0] as stub:
            if os.fork() == 0:
                listener.close()
                _become_daemon(stub)


def _become_daemon(stub: socket.socket) -> None:
    for stream, number in zip(socket.recv_fds(stub, 1, len(_STREAMS))[1], _STREAMS, strict=True):
        os.dup2(stream, number)
        os.close(stream)
    sys.argv, environment = json.load(stub.makefile())
    os.environ.update(environment)
    daemon: Any = import_module("pyspark.daemon")
    work = daemon.worker

    def quietly(*arguments: Any) -> Any:
        """An idle worker would print a traceback when Spark stops and closes its socket."""
        try:
            return work(*arguments)
        except BrokenPipeError:
            return 1

    daemon.worker = quietly
    daemon.manager()


def _hand_over(address: str) -> None:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(address)
        socket.send_fds(connection, [b"."], _STREAMS)
        connection.sendall(json.dumps([sys.argv, dict(os.environ)]).encode())
        connection.shutdown(socket.SHUT_WR)
        # Spark watches this process, so it lives for as long as the daemon does.
        connection.recv(1)


if __name__ == "__main__":
    if _ADDRESS in os.environ:
        _hand_over(os.environ[_ADDRESS])
    else:
        _stand_by(socket.socket(fileno=int(sys.argv[1])))
