"""A standalone Spark master with two one-core workers, on loopback, for benchmarks and tests."""

import os
import pwd
import re
import secrets
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

import psutil

from benchmarks.process import RunError, end_tree

WORKERS = 2
_START_SECONDS = 180
_SETTINGS = {
    "spark.driver.host": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.master.rest.enabled": "false",
    # Without a secret, any user of this machine could run code as the workers' user.
    "spark.authenticate": "true",
    "spark.cores.max": WORKERS,
    "spark.scheduler.minRegisteredResourcesRatio": 1,
    "spark.scheduler.maxRegisteredResourcesWaitingTime": f"{_START_SECONDS}s",
}


@dataclass(frozen=True)
class Cluster:
    folder: Path
    environment: Mapping[str, str]
    """With this, `spark-submit` finds the cluster."""
    workers: Sequence[psutil.Process]

    def executors(self) -> list[psutil.Process]:
        """The JVMs that the workers are running now. A worker's start script may leave a dead child too."""
        jvms = []
        for child in (child for worker in self.workers for child in worker.children()):
            with suppress(psutil.NoSuchProcess):
                jvms += [child] * any("ExecutorBackend" in word for word in child.cmdline())
        return jvms

    def executor_logs(self, application: str = "*") -> list[str]:
        return [file.read_text() for file in self.folder.glob(f"worker-*/{application}/*/stderr")]


def as_user(user: str | None) -> dict:
    """The arguments of `Popen` for a process of `user`, or else of this user."""
    return {"user": user, "group": pwd.getpwnam(user).pw_gid, "extra_groups": []} if user else {}


@contextmanager
def standalone(folder: Path, variables: Mapping[str, str], user: str | None = None) -> Iterator[Cluster]:
    """Everything goes under `folder`, which `user` must own. The executors inherit the `variables`."""
    home = Path(str(resources.files("pyspark")))
    environment = {
        **{name: os.environ[name] for name in ("HOME", "JAVA_HOME", "LANG") if name in os.environ},
        "PATH": f"{home / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "PYSPARK_PYTHON": sys.executable,
        "SPARK_HOME": str(home),
        "SPARK_CONF_DIR": str(folder),
        "SPARK_LOCAL_DIRS": str(folder),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_DAEMON_JAVA_OPTS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        **variables,
    }
    settings = _SETTINGS | {"spark.authenticate.secret": secrets.token_hex(16)}
    defaults = folder / "spark-defaults.conf"
    defaults.touch(0o600)
    os.chown(defaults, folder.stat().st_uid, -1)
    defaults.write_text("".join(f"{key} {value}\n" for key, value in settings.items()))

    with ExitStack() as stack:

        def start(name: str, main: str, *arguments: str) -> psutil.Popen:
            ports = "--host", "127.0.0.1", "--port", "0", "--webui-port", "0"
            process = psutil.Popen(
                ["spark-class", f"org.apache.spark.deploy.{main}", *ports, *arguments],
                env=environment,
                cwd=folder,
                stdout=stack.enter_context((folder / f"{name}.log").open("w")),
                stderr=subprocess.STDOUT,
                **as_user(user),
            )
            stack.callback(end_tree, process)
            return process

        master = start("master", "master.Master")
        url = _logged(master, folder / "master.log", r"Starting Spark master at (\S+)\n")
        with defaults.open("a") as file:
            print("spark.master", url, file=file)
        names = [f"worker-{number}" for number in range(WORKERS)]
        room = "--cores", "1", "--memory", "4g"
        workers = [start(name, "worker.Worker", *room, "--work-dir", name, url) for name in names]
        for name, worker in zip(names, workers, strict=True):
            _logged(worker, folder / f"{name}.log", "(Successfully registered)")
        yield Cluster(folder, environment, workers)


def _logged(process: psutil.Popen, log: Path, pattern: str) -> str:
    deadline = time.monotonic() + _START_SECONDS
    while not (found := re.search(pattern, log.read_text())):
        if process.poll() is not None or time.monotonic() > deadline:
            raise RunError(f"the cluster did not start; {log} ends:\n{log.read_text()[-2000:]}")
        time.sleep(0.2)
    return found[1]
