"""Starting and ending Spark's JVM from Python."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from py4j.protocol import Py4JJavaError
from pyspark import SparkConf, SparkContext
from pyspark.errors import PySparkRuntimeError
from pyspark.find_spark_home import _find_spark_home
from pyspark.java_gateway import launch_gateway

from spark_rec.errors import SparkRecError
from spark_rec.spark.session.class_archive import class_archive
from spark_rec.spark.session.daemon import ALLOCATOR
from spark_rec.spark.session.machine import machine_memory

# Only what the JVM needs at its start goes on its command line, where other users could read a secret.
_AT_LAUNCH = re.compile(r"spark\.(master|driver\.|jars|files|archives|submit\.|kerberos\.)")
JVM_FLAGS = ["-XX:+IgnoreUnrecognizedVMOptions", "-XX:+UseTransparentHugePages"]
_INSTALL_JAVA = (
    "Spark needs Java 17 or 21. Install it (Debian or Ubuntu: apt install openjdk-17-jre-headless; macOS: "
    "brew install openjdk@17; conda: conda install openjdk=17), and set JAVA_HOME if it is not on the PATH."
)


@contextmanager
def own_jvm(options: Mapping[str, str]) -> Iterator[None]:
    """Start a JVM that is sized from the machine and keeps quiet. It has ended when the block does."""
    java, home = _java(), Path(_find_spark_home())
    at_launch = {key: value for key, value in options.items() if _AT_LAUNCH.match(key)}
    class_path = [value for key, value in at_launch.items() if key.endswith("extraClassPath")]
    identity = [(path, path.stat().st_mtime) for path in (java, home, home / "jars") if path.exists()]
    with ExitStack() as stack:
        noise = stack.enter_context(tempfile.TemporaryFile("w+", errors="replace"))
        # Cells pass through and die young. A small nursery stays in memory that is already mapped.
        flags = [*JVM_FLAGS, "-Xmn256m", *stack.enter_context(class_archive(identity, class_path))]
        environment = {
            **{name: os.environ.get(name, value) for name, value in ALLOCATOR.items()},
            # Unlike a setting on the command line, this yields to spark-defaults.conf.
            "SPARK_DRIVER_MEMORY": os.environ.get(
                "SPARK_DRIVER_MEMORY", f"{max(1024, machine_memory() // 4 >> 20)}m"
            ),
            "SPARK_SUBMIT_OPTS": f"{shlex.join(flags)} {os.environ.get('SPARK_SUBMIT_OPTS', '')}",
        }
        stack.enter_context(_environment({"SPARK_HOME": str(home)}))
        sink = 2 if "spark.log.level" in options else noise
        try:
            # A JVM that this process starts later must not inherit these options, or the archive's name.
            with _environment(environment):
                conf = SparkConf(False).setAll(list(at_launch.items()))
                gateway = launch_gateway(conf, {"stdout": sink, "stderr": sink})
        except PySparkRuntimeError:
            noise.seek(0)
            raise SparkRecError(_unfit(java) or f"Spark did not start:\n{noise.read()[-2000:]}") from None
        SparkContext._ensure_initialized(gateway=gateway)
        stack.callback(_end, gateway)
        try:
            yield
        except Py4JJavaError as error:
            # Its text comes from the JVM, which is about to end.
            raise RuntimeError(str(error)).with_traceback(error.__traceback__) from None


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = os.environ.copy()
    os.environ.update(variables)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


def _end(gateway: Any) -> None:
    """The JVM exits when its input closes, and its shutdown hooks stop Spark and delete its files.

    `SparkContext.stop` would first wait up to a second for its accumulator server to notice.
    """
    context: Any = SparkContext._active_spark_context
    if context:
        # The server would print a traceback when its client goes away.
        context._accumulatorServer.handle_error = lambda *_: None
    gateway.shutdown()
    gateway.proc.stdin.close()
    gateway.proc.wait()


def _java() -> Path:
    home = os.environ.get("JAVA_HOME")
    if java := shutil.which(Path(home, "bin", "java") if home else "java"):
        return Path(java).resolve()
    cause = f"JAVA_HOME is {home}, which has no bin/java" if home else "Java was not found"
    raise SparkRecError(f"{cause}. {_INSTALL_JAVA}")


def _unfit(java: Path) -> str | None:
    answer = subprocess.run([java, "-version"], capture_output=True, text=True)
    version = re.search(r'version "(?:1\.)?(\d+)', answer.stderr)
    if version is None:
        return f"{java} does not run. {_INSTALL_JAVA}"
    return None if version[1] in ("17", "21") else f"{java} is Java {version[1]}. {_INSTALL_JAVA}"
