"""Every model and command, through every interface and in both modes, on inputs that nothing was tuned to.

`RUNS` covers each of those at least once. `FULL` is their whole product, which takes days.
"""

from itertools import product

from benchmarks.make_extras import CONTEXT
from benchmarks.report import COST_HEADER, at_most, costs, number, seconds, table
from benchmarks.results import Records
from benchmarks.run import COMMANDS, LINKS, ROUNDS, Keys, Run, job, peer, python
from benchmarks.suites.targets import FACTORS, IALS
from benchmarks.workspace import is_raw
from spark_rec.models import REGISTRY, model_class

LARGE, SMALL, TEXT, REAL = "10m-new", "1m-new-extras", "1m-new-text-csv", "movielens/ratings.csv"
SLOWEST = 5
"""The most that a model's default job may take, in times that of `ials`."""
SIDE_INPUTS: dict[str | None, Keys] = {None: {}, "links": LINKS, "context": {"input.context": list(CONTEXT)}}
_MODES: dict[str, Keys] = {"default": {}, "rounds": ROUNDS}
_MODELS = {name: model_class(name) for name in REGISTRY}
_STEPS = ("fit", *COMMANDS, "save", "load")
_FEW = {"model.iterations": 3}


def default_job(model: str, table: str = LARGE) -> Run:
    needs = _MODELS[model].needs
    return job("cli", "recommend", model, table + "-extras" * bool(needs), SIDE_INPUTS[needs], limit=180)


def _every_model(mode: Keys) -> Run:
    models = {
        name: {**SIDE_INPUTS[model.needs], **(_FEW if "iterations" in model.model_fields else {})}
        for name, model in _MODELS.items()
    }
    return python("recommend/every-model", models, ["recommend"], SMALL, mode, limit=480)


def _every_command(mode: Keys) -> Run:
    return python("every-command/ials", {"ials": {}}, _STEPS[1:], TEXT, {**IALS, **mode}, limit=180)


def _commands(via: str, mode: Keys) -> dict[str, Run]:
    return {command: job(via, command, "ials", TEXT, {**IALS, **mode}, limit=120) for command in COMMANDS}


_SESSIONS = [_every_model(mode) for mode in _MODES.values()]
_DEFAULTS = {model: default_job(model) for model in _MODELS}
_JOBS = {"CLI": _commands("cli", {}), "`spark-submit`, rounds": _commands("submit", ROUNDS)}
_CALLS = {
    "Python": _every_command({}),
    "Python, rounds": _every_command(ROUNDS),
    "implicit": peer("implicit", "commands", TEXT, FACTORS),
}
_INPUTS = [
    job("cli", "recommend", "auto", REAL, {}, limit=120),
    *(job("cli", "recommend", "ials", REAL, mode, limit=120) for mode in _MODES.values()),
    *(
        job("cli", "recommend", "ials", "wide", {**IALS, "model.iterations": 2, **mode}, limit=240)
        for mode in _MODES.values()
    ),
]
# The first session compiles every model's kernels on a small table, so that no long run has to.
RUNS = [
    _SESSIONS[0],
    *_DEFAULTS.values(),
    *_CALLS.values(),
    *(run for runs in _JOBS.values() for run in runs.values()),
    *_INPUTS,
    *_SESSIONS[1:],
]


def _crossed(name: str, table: str, mode: Keys) -> list[Run]:
    """Through every interface, the commands that the model and the table allow."""
    model = _MODELS[name]
    if model.needs and table not in (LARGE, "wide"):
        return []
    refused = ("similar", "audiences") * (not model.personal) + ("predict", "fold-in") * is_raw(table)
    commands = [command for command in COMMANDS if command not in refused]
    table, keys = table + "-extras" * bool(model.needs), {**SIDE_INPUTS[model.needs], **mode}
    jobs = [job(via, command, name, table, keys) for via in ("cli", "submit") for command in commands]
    return [
        *jobs,
        python(f"every-command/{name}", {name: {}}, [*commands, "save", "load"], table, keys, limit=3600),
    ]


FULL = [
    run for case in product(_MODELS, (LARGE, REAL, "wide", TEXT), _MODES.values()) for run in _crossed(*case)
]


def sections(records: Records) -> dict[str, str]:
    shown = {run.name for run in RUNS}
    others = [*_INPUTS, *(run for run in FULL if run.name not in shown)]
    rows = [[f"`{run.name}`", *costs(records[run.name])] for run in others if run.name in records]
    return {
        "models": _models(records),
        "commands": _command_table(records),
        "inputs": table(["Run", *COST_HEADER], rows),
    }


def _models(records: Records) -> str:
    rows = []
    for model, run in _DEFAULTS.items():
        if record := records.get(run.name):
            limit = at_most(record, records.get(_DEFAULTS["ials"].name), SLOWEST)
            small = (seconds(records.get(session.name), model) for session in _SESSIONS)
            rows.append([f"`{model}`", *costs(record), ", ".join(filter(None, limit)), *small])
    return table(
        ["Model", *COST_HEADER, f"To `ials`, at most {SLOWEST}x", "`1m`, single", "`1m`, rounds"], rows
    )


def _command_table(records: Records) -> str:
    if not any(run.name in records for run in _CALLS.values()):
        return ""

    def whole(run: Run | None) -> str:
        record = records.get(run.name) if run else None
        return (
            seconds(record) + (f" ({number(record['peak_gb'])})" if record and "peak_gb" in record else "")
            if run
            else ""
        )

    def call(run: Run, step: str) -> str:
        record, step = records.get(run.name), f"ials {step}"
        lacked = record and "failure" not in record and step not in record["steps"]
        return "" if lacked else seconds(record, step)

    rows = [
        [
            step,
            *(whole(runs.get(step)) for runs in _JOBS.values()),
            *(call(run, step) for run in _CALLS.values()),
        ]
        for step in _STEPS
    ]
    return table(
        ["Command", *_JOBS, *_CALLS],
        [*rows, ["whole process", *[""] * len(_JOBS), *map(whole, _CALLS.values())]],
    )
