"""The splits on which a model has no peer of its own. They complete the table of defaults."""

from benchmarks.comparison import EVENTS, Quality
from benchmarks.families.baselines import BASELINE, POPULAR


def _lists(model: str, *splits: str) -> Quality:
    figures = {split: POPULAR[split] for split in splits}
    return Quality(f"{model}-ndcg", model, "ndcg@10", "most popular items", figures, [EVENTS])


def _ratings(model: str, *splits: str) -> Quality:
    figures = {split: BASELINE[split] for split in splits}
    return Quality(f"{model}-rmse", model, "rmse", "Surprise baseline", figures)


COMPARISONS = [
    _lists("user-knn", *POPULAR),
    _lists("hybrid-knn", *POPULAR),
    _lists("ease", "gowalla"),
    _ratings("svd", *BASELINE),
    _ratings("nmf", "jester"),
    *(_ratings(model, "ciao") for model in ("user-knn", "item-knn", "hybrid-knn")),
]
