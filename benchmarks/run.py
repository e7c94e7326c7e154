"""A run is one measured process. Its name says what it does, so suites that list one job share its result."""

import json
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from benchmarks.program import CORES, DRIVER_MEMORY, Paths

ROOT = Path(__file__).resolve().parent.parent
OUR_BIN = Path(sys.executable).parent
PEER_BIN = ROOT / ".venv-peers" / "bin"

Keys = Mapping[str, Any]
"""Keys of the job file, such as `model.rank`."""
EVENTS: Keys = {"input.feedback": "events"}
ROUNDS: Keys = {"engine.mode": "rounds"}
LINKS: Keys = {"input.links": "$folder/links.parquet"}

# For programs that run a thread per core themselves, which BLAS threads would compete with.
_ONE_BLAS_THREAD = {"OPENBLAS_NUM_THREADS": "1"}
_SUBMIT = {
    "submit": ("--master", f"local[{CORES}]", "--driver-memory", DRIVER_MEMORY),
    "cluster": ("--driver-memory", "1g", "--executor-memory", "1536m"),
}
_TRAIN, _SAVED = ("--input", "$train", "--model", "$model"), ("--from-model", "$earlier/model")
_PROGRAM = ("python", "-m", "benchmarks.program")
_OUTPUT = ("--output", "$output")
COMMANDS = {
    "recommend": ("recommend", *_TRAIN, *_OUTPUT),
    "predict": ("predict", *_TRAIN, "--pairs", "$test", *_OUTPUT),
    "similar": ("similar", *_SAVED, *_OUTPUT),
    "audiences": ("audiences", *_TRAIN, *_OUTPUT),
    "fold-in": ("recommend", *_SAVED, "--input", "$newcomers", *_OUTPUT),
    "evaluate": ("evaluate", *_TRAIN, "--metric", "ndcg@10", "--set", "report.path=$output/report.html"),
}
_PEERS = {
    "mllib": ("MLlib", "pyspark"),
    "implicit": ("implicit", "implicit"),
    "lightfm": ("LightFM", "lightfm-next"),
    "myfm": ("myFM", "myfm"),
    "replay": ("RePlay", "replay-rec"),
    "similaripy": ("similaripy", "similaripy"),
    "surprise": ("Surprise", "scikit-surprise"),
}


@dataclass(frozen=True)
class Run:
    name: str
    table: str
    command: Sequence[str]
    """May hold `$folder`, which is the table's, and the fields of `Paths`, such as `$train`."""
    who: str = "spark_rec"
    package: str | None = None
    """A peer's distribution, whose version is recorded."""
    env: Mapping[str, str] = field(default_factory=dict)
    scored: Literal["recommendations", "predictions"] | None = None
    """The table in its output from which held-out quality is computed."""
    after: "Run | None" = None
    """A run whose output it reads."""
    cold: bool = False
    cluster: bool = False
    repeated: bool = False
    """Whether `--repeats` applies."""
    limit: float = 900
    """Seconds until it is killed."""

    @property
    def bin(self) -> Path:
        # MLlib runs from our environment, so that both sides have the same Spark.
        return OUR_BIN if self.package in (None, "pyspark") else PEER_BIN


def name_of(*parts: str, keys: Keys) -> str:
    settings = (f"{key.rpartition('.')[2]}={_text(value)}" for key, value in sorted(keys.items()))
    return "/".join([*parts, *(setting.replace("$folder/", "") for setting in settings)])


def settings_of(keys: Keys) -> list[str]:
    return [f"{key}={_text(value)}" for key, value in keys.items()]


def _text(value: Any) -> str:
    return ",".join(value) if isinstance(value, list) else str(value)


def job(via: str, command: str, model: str, table: str, keys: Keys, **more: Any) -> Run:
    """One of `COMMANDS`, via `cli`, `submit` (spark-submit in local mode) or `cluster`."""
    verb, *flags = (word.replace("$model", model) for word in COMMANDS[command])
    saved = _SAVED[0] in flags
    given = {key: value for key, value in keys.items() if not (saved and key.startswith("model."))}
    flags += [word for setting in settings_of(given) for word in ("--set", setting)]
    start = ["spark-rec", verb] if via == "cli" else ["spark-submit", *_SUBMIT[via], f"jobs/{verb}.py"]
    name = name_of(via, command, model, table, keys=keys)
    after = job(via, "recommend", model, table, keys) if saved else None
    return Run(name, table, [*start, *flags], after=after, cluster=via == "cluster", **more)


def cold(run: Run) -> Run:
    """The same as the first job after installing."""
    return replace(run, name=f"{run.name}/cold", cold=True)


def program(name: str, function: str, table: str, keywords: Keys, **more: Any) -> Run:
    """A `module:function` of `benchmarks.programs`, which is called with its `Paths` and the `keywords`."""
    paths = (f"${path}" for path in Paths._fields)
    return Run(name, table, [*_PROGRAM, function, json.dumps(keywords), *paths], **more)


def python(
    label: str, models: Mapping[str, Keys], commands: Sequence[str], table: str, keys: Keys, **more: Any
) -> Run:
    """The Python API: each of the `models`, with its own keys and the shared ones, in one session."""
    keywords = {"models": {model: {**own, **keys} for model, own in models.items()}, "commands": commands}
    return program(name_of("python", label, table, keys=keys), "api:session", table, keywords, **more)


def threads(function: str, model: str, table: str, settings: Keys, **more: Any) -> Run:
    """Our computation alone, with no Spark."""
    name, keywords = name_of("threads", function, model, table, keys=settings), {"name": model, **settings}
    return program(name, f"threads:{function}", table, keywords, env=_ONE_BLAS_THREAD, **more)


def peer(module: str, function: str, table: str, settings: Keys, **more: Any) -> Run:
    who, package = _PEERS[module]
    name, more = name_of("peer", module, function, table, keys=settings), {"env": _ONE_BLAS_THREAD, **more}
    return program(name, f"{module}:{function}", table, settings, who=who, package=package, **more)


def mllib_on_cluster(function: str, table: str, settings: Keys, **more: Any) -> Run:
    """It gets twice our executors' heap, since it keeps its blocks there."""
    local = peer("mllib", function, table, {**settings, "submitted": True}, **more)
    start = ["spark-submit", "--driver-memory", "1g", "--executor-memory", "3g", "benchmarks/program.py"]
    command, env = [*start, *local.command[len(_PROGRAM) :]], {**local.env, "PYTHONPATH": str(ROOT)}
    return replace(local, command=command, env=env, cluster=True)
