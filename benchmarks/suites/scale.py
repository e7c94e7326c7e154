"""Jobs as rounds in fixed, small memory. Few iterations, since each costs the same as the last."""

from benchmarks.report import number, seconds, table
from benchmarks.results import Records
from benchmarks.run import LINKS, ROUNDS, job
from benchmarks.suites.survey import SIDE_INPUTS
from benchmarks.suites.targets import IALS, KNN, ON_CLUSTER

EXECUTOR_LIMIT_GB = 4.0
"""For an executor's JVM and its Python workers together."""

# What the default budget gives `100m` at this rank. `10m` gets as many, so that only the data differs.
_BLOCKS = {**ROUNDS, "engine.blocks": 16}
_FACTORS = {**IALS, "model.iterations": 2}
_CLUSTER = [
    ("`ials`, 10 iterations", ON_CLUSTER),
    *(
        (f"`{model}`", job("cluster", "recommend", model, table, {**keys, **_BLOCKS}))
        for model, keys, tables in [
            ("ials", _FACTORS, ("10m", "100m", "wide")),
            ("item-knn", KNN, ("10m", "100m")),
            ("bpr", _FACTORS, ("10m", "100m")),
        ]
        for table in tables
    ),
]

_SMALL = {**ROUNDS, "engine.blocks": 8, "engine.task_memory_mb": 512, "spark.driver.memory": "1200m"}
_FEATURES = {"input.users": "$folder/users.parquet", "input.items": "$folder/items.parquet"}
_SIDE = [
    (
        f"`{model}` with {given}",
        job("cli", "predict", model, "10m-extras", {**keys, **_SMALL, "model.iterations": 3}),
    )
    for model, given, keys in [
        *((model, "a million links", LINKS) for model in ("sorec", "social-mf", "trust-svd")),
        ("tucker", "three columns of context", SIDE_INPUTS["context"]),
        ("fm", "features", _FEATURES),
        ("fm", "features and context", {**_FEATURES, **SIDE_INPUTS["context"]}),
    ]
]
RUNS = [run for _, run in _CLUSTER + _SIDE]


def sections(records: Records) -> dict[str, str]:
    header = ["Job", "Table", "Blocks", "Seconds", "Shuffled GB", "To the driver, MB", "Driver GB"]
    header += [f"Executor GB, at most {EXECUTOR_LIMIT_GB:g}", "Failed tasks"]
    cluster = []
    for title, run in _CLUSTER:
        if record := records.get(run.name):
            figures = (record.get(key) for key in ("shuffled_gb", "results_mb", "peak_gb", "executor_gb"))
            row = [
                title,
                f"`{run.table}`",
                str(record.get("blocks", "")),
                seconds(record),
                *map(number, figures),
            ]
            row[-1] += ", **missed**" * (record.get("executor_gb", 0) > EXECUTOR_LIMIT_GB)
            cluster.append([*row, str(record.get("failed_tasks", ""))])
    side = [
        [title, seconds(record), number(record.get("peak_gb"))]
        for title, run in _SIDE
        if (record := records.get(run.name))
    ]
    return {"cluster": table(header, cluster), "side": table(["Job", "Seconds", "Peak GB"], side)}
