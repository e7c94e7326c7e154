"""Keeping the JIT compilers of a cluster's JVMs off the cores that the kernels need."""

import json
import tempfile
from contextlib import suppress
from typing import Any

from py4j.protocol import Py4JJavaError
from pyspark import SparkContext

LATE_COMPILATION = [
    "-XX:Tier3InvocationThreshold=2000",
    "-XX:Tier3MinInvocationThreshold=1000",
    "-XX:Tier3CompileThreshold=10000",
    "-XX:Tier4InvocationThreshold=100000",
    "-XX:Tier4MinInvocationThreshold=12000",
    "-XX:Tier4CompileThreshold=300000",
    "-XX:Tier4BackEdgeThreshold=400000",
]
"""Options for an executor's JVM, whose compilers then wait for code that is truly hot."""


def compile_lightly() -> None:
    """Turn off the optimizing compiler of a running driver, which on a cluster only plans queries.

    Optimizing Spark's planner takes more processor time than all the planning of a job.
    """
    gateway: Any = SparkContext._gateway
    java, javax = gateway.jvm.java, gateway.jvm.javax

    def array(kind: Any, *values: Any) -> Any:
        made = gateway.new_array(kind, len(values))
        for at, value in enumerate(values):
            made[at] = value
        return made

    # Only HotSpot has this command, and any other JVM runs as well without it.
    with tempfile.NamedTemporaryFile("w", prefix="spark-rec-") as file, suppress(Py4JJavaError):
        print(json.dumps([{"match": "*.*", "c2": {"Exclude": True}}]), file=file, flush=True)
        call = (
            javax.management.ObjectName("com.sun.management:type=DiagnosticCommand"),
            "compilerDirectivesAdd",
            array(java.lang.Object, array(java.lang.String, file.name)),
            array(java.lang.String, "[Ljava.lang.String;"),
        )
        # Py4J looks for methods on an object's own class, and the server's is not public.
        methods = javax.management.MBeanServer._java_lang_class.getMethods()
        invoke = next(method for method in methods if method.getName() == "invoke")
        server = java.lang.management.ManagementFactory.getPlatformMBeanServer()
        invoke.invoke(server, array(java.lang.Object, *call))
