"""Measure nDCG against training time, and draw docs/negative-sampling.svg.

OPENBLAS_NUM_THREADS=1 python -m benchmarks.sampling --data DIR
"""

import argparse
import os
import time
from pathlib import Path

from benchmarks.charts import Curves, draw_curves
from benchmarks.program import CORES
from benchmarks.programs.threads import in_blocks
from benchmarks.run import ROOT
from spark_rec import BPR, FBGD, IALS, WARP
from spark_rec.metrics.definitions import Metric
from spark_rec.metrics.measure import measure
from spark_rec.models.train import train

SPLITS = {"lastfm": "Last.fm", "amazon-toys": "Amazon Toys"}
RANK, METRIC = 64, "ndcg@10"
EPOCHS = (1, 2, 4, 10, 20, 40)
CONTENDERS = {
    **{
        f"BPR, {sampler}": (BPR(sampler=sampler), EPOCHS)
        for sampler in ("uniform", "popular", "dynamic", "adaptive")
    },
    "WARP": (WARP(), EPOCHS),
    "fBGD": (FBGD(), (2, 4, 8, 15, 25, 50)),
    "iALS": (IALS(), (1, 2, 3, 5, 10, 20)),
}
PLOT = ROOT / "docs" / "negative-sampling.svg"


def curves(folder: Path) -> Curves:
    """Every point is a run of its own, because the step size of SGD depends on the length of the run."""
    data, test = in_blocks(folder / "train.parquet"), in_blocks(folder / "test.parquet").history
    found: Curves = {}
    for name, (model, lengths) in CONTENDERS.items():
        runs = [model.model_copy(update={"rank": RANK, "iterations": length}) for length in lengths]
        train(runs[0], data, 0)  # loads the kernels
        for run in runs:
            start = time.perf_counter()
            trained = train(run, data, 0)
            seconds = time.perf_counter() - start
            value = measure(trained, data.history, test, [Metric.parse(METRIC)])[METRIC]
            found.setdefault(name, []).append((round(seconds, 3), round(value, 4)))
        print(folder.name, name, *found[name], flush=True)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    default = os.environ.get("SPARK_REC_DATA")
    parser.add_argument(
        "--data", type=Path, default=default, required=not default, help="the folder with splits/"
    )
    splits = parser.parse_args().data / "splits"
    if missing := [name for name in SPLITS if not (splits / name).is_dir()]:
        parser.error(f"{splits} lacks {', '.join(missing)}; docs/benchmarks.md describes the folder")
    panels = {title: curves(splits / name) for name, title in SPLITS.items()}
    PLOT.write_text(draw_curves(panels, f"Training seconds at rank {RANK} on {CORES} cores", "nDCG@10"))


if __name__ == "__main__":
    main()
