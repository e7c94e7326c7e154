"""The models that every other one has to beat."""

from benchmarks.comparison import EVENTS, Quality

POPULAR = {"movielens-likes": 0.1386, "lastfm": 0.0819, "amazon-toys": 0.0086, "gowalla": 0.0285}
BASELINE = {"movielens": 0.8738, "filmtrust": 0.8008, "ciao": 0.9543, "jester": 4.3605}

COMPARISONS = [
    Quality("popular-quality", "popular", "ndcg@10", "most popular items", POPULAR, [EVENTS]),
    Quality("baseline-quality", "baseline", "rmse", "Surprise baseline", BASELINE),
]
