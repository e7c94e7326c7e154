"""Factorization machines beside myFM, and at scale with generated features and contexts."""

from benchmarks.comparison import Ours, Peer, Quality, Speed, call, job_flags
from benchmarks.families.factorization import GIBBS, MYFM, myfm_gibbs
from benchmarks.families.neighbors import AT_SCALE
from benchmarks.in_process import as_rounds, on_threads
from benchmarks.make_extras import CONTEXT
from benchmarks.program import Paths
from benchmarks.sessions import ONE_BLAS_THREAD

WITHIN, DEPAUL = 1.005, 0.8695
DEPAUL_CONTEXT = ["time", "location", "companion"]
FEATURES = ("input.users={folder}/users.parquet", "input.items={folder}/items.parquet")
SWEEPS = 3
SAMPLED = GIBBS | {"target": "ratings"}


def our_gibbs(paths: Paths) -> None:
    on_threads(paths, "fm", SAMPLED)


def our_gibbs_rounds(paths: Paths) -> None:
    as_rounds(paths, "fm", SAMPLED)


def _at_scale(name: str, *settings: str) -> Ours:
    flags = job_flags("fm", f"model.iterations={SWEEPS}", *FEATURES, *settings, *AT_SCALE)
    return Ours(name, ["spark-rec", "predict", *flags, "--pairs", "{test}"])


COMPARISONS = [
    Speed(
        "gibbs-1m",
        "A factorization machine by Gibbs sampling, rank 16, 100 sweeps: 1 million ratings",
        "1m",
        [
            Ours("spark-rec", call(our_gibbs), {"myFM": 3}, env=ONE_BLAS_THREAD),
            Ours("spark-rec, as rounds", call(our_gibbs_rounds)),
        ],
        [Peer("myFM", call(myfm_gibbs), "myfm")],
        timing="compute",
        scored="predictions",
    ),
    Speed(
        "fm-10m",
        f"fm as rounds at 8 blocks, {SWEEPS} sweeps, fit and predict: 10 million ratings",
        "10m-extras",
        [
            _at_scale("spark-rec, with features"),
            _at_scale("spark-rec, with features and context", f"input.context={','.join(CONTEXT)}"),
        ],
        [],
        scored="predictions",
    ),
    Quality("fm-quality", "fm", "rmse", "myFM", MYFM, target=WITHIN),
    Quality(
        "fm-context-quality",
        "fm",
        "rmse",
        "myFM",
        {"depaul": DEPAUL},
        [f"input.context={','.join(DEPAUL_CONTEXT)}"],
        WITHIN,
    ),
]
