"""A run resumes only if its program takes the same steps in a new process. Every model must."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from spark_rec.engine.dataflow import Blocked
from spark_rec.engine.threads import ThreadEngine
from spark_rec.models import REGISTRY
from spark_rec.spark.execution.journal import traced
from tests import local
from tests.samples import random_ratings


class TracingEngine(ThreadEngine):
    trace = ""

    def map_blocks(self, function, *args):
        self.trace = traced(self.trace, function, [arg for arg in args if not isinstance(arg, Blocked)])
        return super().map_blocks(function, *args)

    def scatter(self, source, split):
        self.trace = traced(self.trace, split)
        return super().scatter(source, split)


def trace_of(kind, chosen):
    few = {"iterations": 2} if "iterations" in kind.model_fields else {}
    fitted = local.equipped(kind(**chosen, **few), random_ratings())
    fitted.recommend()
    return fitted.engine.trace


def traces(hash_seed):
    done = subprocess.run(
        [sys.executable, "-m", "tests.spark.test_traces"],
        env=os.environ | {"PYTHONHASHSEED": hash_seed},
        cwd=Path(__file__).parents[2],
        stdout=subprocess.PIPE,
        check=True,
    )
    return json.loads(done.stdout)


@pytest.mark.slow
def test_every_model_leaves_the_same_trace_in_another_process():
    first = traces("1")
    assert first == traces("2")
    assert len({first[name] for name in REGISTRY}) == len(REGISTRY)


if __name__ == "__main__":
    local.ThreadEngine = TracingEngine
    print(json.dumps({label: trace_of(*variant) for label, variant in local.variants("solver").items()}))
