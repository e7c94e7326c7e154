"""Held-out quality with the defaults, by `spark-rec evaluate`, beside other libraries' fixed figures."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import mean
from string import Template

from pyspark.sql import SparkSession

from benchmarks.report import table, verdict
from benchmarks.results import Record, Records
from benchmarks.run import EVENTS, LINKS, Keys, name_of, settings_of
from benchmarks.workspace import Workspace
from spark_rec import pipeline
from spark_rec.config import load_job

Figures = Mapping[str, float]
"""By split."""

LIKED, RATED = (
    ("movielens-likes", "lastfm", "amazon-toys", "gowalla"),
    ("movielens", "filmtrust", "ciao", "jester"),
)
SPLITS = {"ndcg@10": LIKED, "rmse": (*RATED, "depaul"), "recall@20": ("gowalla",)}
DEPAUL_CONTEXT = ["time", "location", "companion"]

_MEASURED = {
    "ndcg@10": {
        "most popular items": (0.1386, 0.0819, 0.0086, 0.0285),
        "implicit cosine kNN, tuned": (0.2062, 0.2184, 0.0565, 0.0713),
        "implicit ALS, tuned": (0.2475, 0.2524, 0.0528, 0.1161),
        "implicit BPR, tuned": (0.1688, 0.1746, 0.0354, 0.0615),
        "LightFM WARP, tuned": (0.2054, 0.2108, 0.0371, 0.1051),
        "RP3beta, tuned": (0.2372, 0.2318, 0.0721, 0.1418),
        "irspack EASE, tuned": (0.2583, 0.2448, 0.0771, None),
    },
    "rmse": {
        "Surprise baseline": (0.8738, 0.8008, 0.9543, 4.3605, None),
        "Surprise user kNN": (0.8948, 0.8174, None, None, None),
        "Surprise item kNN": (0.8532, 0.7925, None, 4.0336, None),
        "Surprise NMF": (0.9282, 0.8480, 1.0855, None, None),
        "Surprise SVD": (0.8802, 0.7966, 0.9618, 4.1556, None),
        "Surprise SVD, tuned": (0.8636, 0.7809, 0.9477, 3.9986, 0.9642),
        "myFM": (0.8384, 0.7740, 0.9457, 3.9798, 0.8695),
    },
    "recall@20": {"LightGCN, as published": (0.1824,)},
}
REFERENCES: dict[str, dict[str, Figures]] = {
    metric: {
        name: {split: figure for split, figure in zip(SPLITS[metric], row, strict=True) if figure}
        for name, row in rows.items()
    }
    for metric, rows in _MEASURED.items()
}


@dataclass(frozen=True)
class Evaluation:
    model: str
    metric: str
    split: str
    keys: Keys

    @property
    def name(self) -> str:
        return name_of("quality", self.model, self.split, self.metric, keys=self.keys)

    def record(self, workspace: Workspace, spark: Callable[[], SparkSession]) -> Record:
        train, test = workspace.table(self.split)
        keys = self.keys if self.metric == "rmse" else {**EVENTS, **self.keys}
        settings = [Template(setting).substitute(folder=train.parent) for setting in settings_of(keys)]
        flags = {
            "input.path": str(train),
            "evaluate.test": str(test),
            "evaluate.models": [self.model],
            "evaluate.metrics": [self.metric],
            "report.enabled": False,
        }
        found = pipeline.evaluate(spark(), load_job(None, settings, flags))
        return {"value": round(found[self.model][self.metric], 5)}


@dataclass(frozen=True)
class Quality:
    """A row of a table. `target` bounds our figure over the best rival's: from above for an error."""

    model: str
    metric: str
    splits: Sequence[str]
    rivals: Sequence[str] = ()
    """References, or other rows by their labels."""
    target: float = 1
    mean_target: float | None = None
    """The same bound on the mean ratio over the splits."""
    variant: str = ""
    keys: Keys = field(default_factory=dict)

    @property
    def label(self) -> str:
        return f"`{self.model}` {self.variant}".strip()

    @property
    def evaluations(self) -> list[Evaluation]:
        return [Evaluation(self.model, self.metric, split, self.keys) for split in self.splits]

    def figures(self, records: Records) -> Figures:
        found = ((each.split, records.get(each.name, {})) for each in self.evaluations)
        return {split: record["value"] for split, record in found if "value" in record}

    def keeps(self, ratio: float, bound: float) -> bool:
        return ratio <= bound if self.metric == "rmse" else ratio >= bound


def _lists(model: str, *rivals: str, splits: Sequence[str] = LIKED, **more: object) -> Quality:
    return Quality(model, "ndcg@10", splits, rivals, **more)


def _ratings(model: str, *rivals: str, splits: Sequence[str] = RATED, **more: object) -> Quality:
    return Quality(model, "rmse", splits, rivals, **more)


PAIRWISE = [
    _lists("bpr", "implicit BPR, tuned"),
    _lists("warp", "LightFM WARP, tuned", target=0.97),
    _lists("fbgd", "implicit ALS, tuned", target=0.95),
]
FM_ROW = _ratings("fm", "myFM", target=1.005)
_EIGHT = {"splits": LIKED[:2], "variant": "at 8 blocks", "keys": {"engine.blocks": 8}}
_LINKED = {"splits": ("filmtrust", "ciao"), "variant": "with links", "keys": LINKS}
_SITUATED = {"splits": ("depaul",), "variant": "with context", "keys": {"input.context": DEPAUL_CONTEXT}}

ROWS = [
    _lists("auto", *REFERENCES["ndcg@10"], mean_target=1.03),
    _lists("ials", "implicit ALS, tuned", target=0.97),
    _lists("ease", "irspack EASE, tuned", target=0.97),
    _lists("rp3beta", "RP3beta, tuned", target=0.97),
    _lists("item-knn", "implicit cosine kNN, tuned"),
    *PAIRWISE,
    *(_lists(row.model, *row.rivals, target=row.target, **_EIGHT) for row in PAIRWISE),
    *map(_lists, ("user-knn", "hybrid-knn", "popular")),
    Quality("auto", "recall@20", ("gowalla",), ("LightGCN, as published",)),
    _ratings("auto", "myFM", mean_target=0.995),
    _ratings("auto", "myFM", **_LINKED),
    _ratings("auto", **_SITUATED),
    _ratings("biased-mf", "myFM", target=1.003),
    *(
        _ratings(
            "biased-mf", "Surprise SVD, tuned", target=1.01, variant=f"by `{by}`", keys={"model.solver": by}
        )
        for by in ("als", "sgd", "bgd")
    ),
    FM_ROW,
    _ratings("fm", *FM_ROW.rivals, target=FM_ROW.target, **_SITUATED),
    _ratings("tucker", "Surprise SVD, tuned", target=0.964, **_SITUATED),  # an RMSE of 0.93
    _ratings("svdpp", "Surprise SVD"),
    _ratings("pmf", "Surprise SVD"),
    _ratings("nmf", "Surprise NMF"),
    _ratings("sorec", "Surprise SVD", **_LINKED),
    _ratings("social-mf", "Surprise SVD", **_LINKED),
    _ratings("trust-svd", "Surprise SVD, tuned", **_LINKED),
    _ratings("user-knn", "Surprise user kNN", splits=RATED[:3]),
    _ratings("item-knn", "Surprise item kNN"),
    _ratings("hybrid-knn", "`user-knn`", "`item-knn`", splits=RATED[:3]),
    *map(_ratings, ("svd", "baseline")),
]
RUNS = [evaluation for row in ROWS for evaluation in row.evaluations]


def sections(records: Records) -> dict[str, str]:
    return {metric.partition("@")[0]: _table(metric, records) for metric in SPLITS}


def _table(metric: str, records: Records) -> str:
    ours = [row for row in ROWS if row.metric == metric]
    figures = {row.label: row.figures(records) for row in ours} | REFERENCES[metric]
    goals = {row.label: goal(row, figures) for row in ours}
    rows = [
        [
            label,
            *(f"{row[split]:.4f}" if split in row else "" for split in SPLITS[metric]),
            goals.get(label, ""),
        ]
        for label, row in figures.items()
    ]
    return table([metric, *SPLITS[metric], "Target"], rows)


def goal(row: Quality, figures: Mapping[str, Figures]) -> str:
    """The row's target, and where it is missed. `figures` are those of every row and reference."""
    best, ratios = min if row.metric == "rmse" else max, {}
    for split, figure in figures[row.label].items():
        if theirs := [figures[rival][split] for rival in row.rivals if split in figures[rival]]:
            ratios[split] = figure / best(theirs)
    if not ratios:
        return ""
    sign = "≤" if row.metric == "rmse" else "≥"
    rivals = " and ".join(row.rivals) if len(row.rivals) <= 2 else "the best reference"
    missed = [split for split, ratio in ratios.items() if not row.keeps(ratio, row.target)]
    text = f"{sign} {f'{row.target:g} x ' * (row.target != 1)}{rivals}: {verdict(not missed)}"
    text += f" on {', '.join(missed)}" * bool(missed)
    if row.mean_target:
        average = mean(ratios.values())
        met = verdict(row.keeps(average, row.mean_target))
        text += f". Mean ratio {average:.3f}, to be {sign} {row.mean_target:g}: {met}"
    return text
