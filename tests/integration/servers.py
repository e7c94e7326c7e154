"""Real servers on loopback, each for the length of a block."""

import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

CACHE = Path(__file__).parents[2] / ".cache"
HOST = "127.0.0.1"


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


def wait_for(condition, what, seconds=180):
    """The first true value of `condition()`. A refused connection counts as false."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(ConnectionError, urllib.error.URLError):
            if value := condition():
                return value
        time.sleep(0.2)
    raise TimeoutError(f"Waited {seconds} s for {what}")


@contextmanager
def running(command, log, stop=signal.SIGKILL, **options):
    with log.open("w") as sink:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=sink, stderr=sink, **options)
    try:
        yield process
    finally:
        process.send_signal(stop)
        process.wait()


@contextmanager
def hdfs(spark, folder):
    """Hadoop's mini cluster, a name node and a data node, inside the session's JVM. Yields its URI."""
    hadoop = spark._jvm.org.apache.hadoop
    builder = getattr(spark._jvm, "org.apache.hadoop.hdfs.MiniDFSCluster$Builder")
    cluster = builder(hadoop.conf.Configuration(), spark._jvm.java.io.File(str(folder))).build()
    try:
        cluster.waitActive()
        yield f"hdfs://{HOST}:{cluster.getNameNodePort()}"
    finally:
        cluster.shutdown()


@contextmanager
def seaweedfs(folder, port, access_key, secret_key):
    """An S3 server with one bucket. Yields the bucket's URI."""
    credentials = [{"accessKey": access_key, "secretKey": secret_key}]
    identity = {"name": "tests", "credentials": credentials, "actions": ["Admin", "Read", "List", "Write"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    listeners = [f"{part}.port{kind}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip([*listeners, "s3.port.grpc"], free_ports(7), strict=True))
    flags = {
        **ports,
        "ip": HOST,
        "ip.bind": HOST,
        "dir": folder,
        "master.telemetry": "false",
        "master.peers": "none",
        "master.volumeSizeLimitMB": 64,
        "volume.max": 20,
        "s3": "true",
        "s3.port": port,
        "s3.port.iceberg": 0,
        "s3.config": folder / "s3.json",
    }
    command = [CACHE / "seaweedfs/bin/weed", "server", *(f"-{key}={value}" for key, value in flags.items())]

    def make_bucket():
        socket.create_connection((HOST, port)).close()
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        request = urllib.request.Request(f"http://{HOST}:{ports['filer.port']}/buckets/shop/", method="POST")
        with direct.open(request):
            return True

    try:
        with running(command, folder / "log", cwd=folder):
            wait_for(make_bucket, f"SeaweedFS, whose log is in {folder}")
            yield "s3a://shop"
    finally:
        for number in (port, *ports.values()):
            for leftover in Path("/tmp").glob(f"seaweedfs-*-{number}.sock"):
                leftover.unlink()


@dataclass
class Postgres:
    programs: Path
    port: int
    password: str

    def url(self, user="postgres"):
        return f"jdbc:postgresql://{HOST}:{self.port}/postgres?user={user}"

    def address(self, database="postgres"):
        return f"host={HOST} port={self.port} dbname={database} user=postgres password='{self.password}'"

    def psql(self, database="postgres"):
        """The command of a client that has nothing in common with the code under test."""
        return [self.programs / "psql", "-XAtq", "--set=ON_ERROR_STOP=1", self.address(database)]

    def sql(self, statements, database="postgres"):
        answer = subprocess.run(self.psql(database), input=statements, text=True, capture_output=True)
        assert answer.returncode == 0, answer.stderr
        return answer.stdout.splitlines()


@contextmanager
def postgresql(password):
    debian = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    programs = Path(max(debian, default=None) or shutil.which("initdb")).resolve().parent
    server = Postgres(programs, *free_ports(1), password)
    # PostgreSQL does not run as root, and no other user can enter pytest's folders.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shutil.chown(folder, user or os.geteuid())
        (folder / "password").write_text(password)
        setup = ["--username=postgres", "--pwfile=password", "--auth=scram-sha-256", "--encoding=UTF8"]
        initdb = [programs / "initdb", *setup, "--no-locale", "--no-sync", "data"]
        subprocess.run(initdb, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)
        command = [programs / "postgres", "-D", "data", "-F", "-k", "", "-h", HOST, "-p", str(server.port)]
        command += ["-c", "wal_level=logical"]
        with running(command, folder / "log", signal.SIGQUIT, cwd=folder, user=user):
            ready = [programs / "pg_isready", "-q", "-h", HOST, "-p", str(server.port)]
            wait_for(lambda: subprocess.run(ready).returncode == 0, "PostgreSQL")
            yield server
