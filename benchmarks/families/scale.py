"""Ten times the data on the same two executors. Few iterations, since each costs the same as the last."""

from benchmarks.families.ials import ITERATIONS, RANK
from benchmarks.scale import Scale

# What the default budget gives `100m` at this rank. `10m` gets as many, so that only the data differs.
BLOCKS = 16
FACTORS = (f"model.rank={RANK}", "model.iterations=2")
JOBS = {"ials": FACTORS, "item-knn": ("model.similarity=cosine", "model.neighbors=100"), "bpr": FACTORS}

COMPARISONS = [
    Scale(
        "ials-20m",
        "ials",
        "20m",
        blocks=2,
        settings=(f"model.rank={RANK}", f"model.iterations={ITERATIONS}"),
        against=("ials/whole-20m", "MLlib", 5),
    ),
    *(
        Scale(f"{model}-{table}", model, table, BLOCKS, settings)
        for model, settings in JOBS.items()
        for table in ("10m", "100m")
    ),
    Scale("ials-wide", "ials", "wide", BLOCKS, FACTORS),
]
