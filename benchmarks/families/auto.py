"""`auto`, beside the best tuned peer on each split and beside MLlib's one untuned job."""

from benchmarks.comparison import EVENTS, TOP_N, Ours, Quality, Speed, job_flags
from benchmarks.families.factorization import MYFM
from benchmarks.families.ials import MLLIB

BEST_TUNED = {"movielens-likes": 0.2583, "lastfm": 0.2524, "amazon-toys": 0.0771, "gowalla": 0.1418}
LINKS = "input.links={folder}/links.parquet"
CONTEXT = 'input.context=["time","location","companion"]'
JOB = f"auto: search, train and list the top {TOP_N} for every user"


def _whole(*settings: str) -> list[str]:
    return ["spark-rec", "recommend", *job_flags("auto", EVENTS, *settings)]


COMPARISONS = [
    Speed(
        "whole-movielens",
        title=f"{JOB}: MovieLens",
        table="movielens",
        ours=[Ours("spark-rec", _whole()), Ours("spark-rec, as rounds", _whole("engine.mode=rounds"))],
        peers=[MLLIB],
    ),
    Speed(
        "whole-20m",
        title=f"{JOB}: 20 million events",
        table="20m",
        ours=[Ours("spark-rec", _whole(), {"MLlib": 2})],
        peers=[MLLIB],
    ),
    Quality("ndcg", "auto", "ndcg@10", "the best tuned peer", BEST_TUNED, [EVENTS], 1.0),
    Quality("recall", "auto", "recall@20", "LightGCN, as published", {"gowalla": 0.1824}, [EVENTS], 1.0),
    Quality("rmse", "auto", "rmse", "myFM", MYFM, target=1.0),
    Quality(
        "links", "auto", "rmse", "myFM", {name: MYFM[name] for name in ("filmtrust", "ciao")}, [LINKS], 1.0
    ),
    Quality("context", "auto", "rmse", "myFM with context", {"depaul": 0.8695}, [CONTEXT]),
]
