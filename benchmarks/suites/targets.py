"""The speed targets: each is a ratio to a peer, at equal or better held-out quality."""

from dataclasses import dataclass, replace

from benchmarks.charts import Bar, draw_speedups
from benchmarks.report import COST_HEADER, costs, number, ratio, seconds, table, verdict
from benchmarks.results import Record, Records
from benchmarks.run import EVENTS, ROUNDS, Keys, Run, cold, job, mllib_on_cluster, peer, python, threads

NDCG_TOLERANCE, RMSE_TOLERANCE = 0.005, 0.001
"""The share by which our quality may trail the peer's and count as equal."""


@dataclass(frozen=True)
class Target:
    title: str
    ours: Run
    peer: Run
    speedup: float | None
    precision: float = 0
    """A floor on our precision@10, where the peer's is no measure."""

    @property
    def timed(self) -> str:
        return "compute" if self.ours.name.startswith("threads/") else "whole"

    def found(self, records: Records) -> float | None:
        return ratio(records.get(self.peer.name), records.get(self.ours.name))

    def as_good(self, records: Records) -> bool:
        ours, theirs = (records[run.name].get("quality", {}) for run in (self.ours, self.peer))
        if "rmse" in ours:
            return ours["rmse"] <= theirs["rmse"] * (1 + RMSE_TOLERANCE)
        floors = {"ndcg@10": theirs.get("ndcg@10", 0) * (1 - NDCG_TOLERANCE), "precision@10": self.precision}
        return all(ours.get(metric, 0) >= floor for metric, floor in floors.items())

    def met(self, records: Records) -> bool:
        return (self.found(records) or 0) >= (self.speedup or 0) and self.as_good(records)


def _keys(**settings: object) -> Keys:
    return {f"model.{key}": value for key, value in settings.items()}


FACTORS = {"rank": 64, "iterations": 10}
IALS = {**EVENTS, **_keys(**FACTORS)}
# MLlib's confidence, and like it a penalty that grows fast with popularity, chosen on a validation slice.
_MATCHED = {**IALS, **_keys(alpha=3, reg=180, reg_exponent=1.5)}
_NEIGHBORS = {"neighbors": 100}
KNN = {**EVENTS, **_keys(similarity="cosine", **_NEIGHBORS)}
_ALS, _SGD = {"rank": 32, "iterations": 10}, {"rank": 32, "iterations": 20}
_GIBBS, _NMF = {"rank": 16, "iterations": 100}, {"rank": 15, "iterations": 50}
_BPR, _WARP = {"rank": 64, "iterations": 20}, {"rank": 64, "iterations": 5}
_LISTS, _RATINGS = {"scored": "recommendations"}, {"scored": "predictions"}


def headline(via: str = "cli", keys: Keys | None = None) -> Run:
    return job(via, "recommend", "ials", "20m", {**_MATCHED, **(keys or {})}, limit=300, **_LISTS)


def _ratings(model: str, table: str, settings: Keys, **more: str) -> Run:
    return threads("fit_ratings", model, table, {**settings, **more}, **_RATINGS)


def _pairwise(model: str, settings: Keys) -> Run:
    """One step for each like in an epoch, as the peers take."""
    return threads("fit_events", model, "10m", {**settings, "negatives": 1}, **_LISTS)


ON_CLUSTER = headline("cluster", {**ROUNDS, "engine.blocks": 2})
_MLLIB, _MYFM = (
    peer("mllib", "ials", "20m", FACTORS, **_LISTS),
    peer("myfm", "gibbs", "1m", _GIBBS, **_RATINGS),
)
_IMPLICIT = peer("implicit", "ials", "20m", FACTORS, **_LISTS)
_TOP_N = threads("top_n", "ials", "20m", FACTORS, **_LISTS)
_JOB = "`ials`, rank 64, 10 iterations"
_JOB_MATCHED = f"{_JOB}, set to match MLlib"

# The smallest job comes first, because a run that finds a cache empty is made again.
TARGETS = [
    Target(
        _JOB,
        job("cli", "recommend", "ials", "movielens", IALS, **_LISTS),
        peer("mllib", "ials", "movielens", FACTORS, **_LISTS),
        2,
    ),
    _MAIN := Target(_JOB_MATCHED, headline(), _MLLIB, 10),
    Target(_JOB_MATCHED, headline(), _IMPLICIT, 2),
    _DEFAULT := Target(
        "`ials` with its default penalty",
        job("cli", "recommend", "ials", "20m", IALS, **_LISTS),
        _IMPLICIT,
        2,
    ),
    _ROUNDS := Target("`ials` as rounds", headline(keys=ROUNDS), _MLLIB, 5),
    Target("`ials` on a two-executor cluster", ON_CLUSTER, _MLLIB, 5),
    Target("`ials`, cold cache", cold(headline()), _MLLIB, None),
    Target("`ials` by `spark-submit`", headline("submit"), _MLLIB, None),
    Target(
        "`ials` from Python",
        python("recommend/ials", {"ials": {}}, ["recommend"], "20m", _MATCHED, **_LISTS),
        _MLLIB,
        None,
    ),
    _AUTO := Target(
        "`auto`, with its search", job("cli", "recommend", "auto", "20m", EVENTS, **_LISTS), _MLLIB, 2
    ),
    Target("Top 10 from factors", _TOP_N, peer("implicit", "top_n", "20m", {}, after=_TOP_N, **_LISTS), 5),
    _KNN := Target(
        "`item-knn`, cosine, 100 neighbors",
        job("cli", "recommend", "item-knn", "1m", KNN, **_LISTS),
        peer("replay", "item_knn", "1m", _NEIGHBORS, **_LISTS),
        10,
    ),
    Target(
        _KNN.title,
        job("cli", "recommend", "item-knn", "20m", KNN, **_LISTS),
        peer("implicit", "item_knn", "20m", _NEIGHBORS, **_LISTS),
        1.25,
    ),
    Target(
        "`item-knn`, the similarities alone",
        threads("similarities", "item-knn", "20m", {"similarity": "cosine", **_NEIGHBORS}),
        peer("similaripy", "cosine", "20m", _NEIGHBORS),
        2.5,
    ),
    Target(
        "`user-knn`, Pearson, 40 neighbors, predict",
        threads("fit_and_predict", "user-knn", "1m", {"similarity": "pearson", "neighbors": 40}, **_RATINGS),
        peer("surprise", "user_knn", "1m", {"neighbors": 40}, **_RATINGS),
        20,
    ),
    Target(
        "`biased-mf` ALS, rank 32, 10 iterations, predict",
        job("cli", "predict", "biased-mf", "10m", _keys(solver="als", **_ALS), **_RATINGS),
        peer("mllib", "als", "10m", _ALS, **_RATINGS),
        4,
    ),
    Target(
        "`biased-mf` SGD, rank 32, 20 epochs",
        _ratings("biased-mf", "10m", _SGD, solver="sgd"),
        peer("surprise", "svd", "10m", _SGD, **_RATINGS),
        25,
    ),
    Target(
        "`biased-mf` Gibbs, rank 16, 100 sweeps",
        _ratings("biased-mf", "1m", _GIBBS, solver="gibbs"),
        _MYFM,
        5,
    ),
    Target(
        "`fm`, rank 16, 100 sweeps", _ratings("fm", "1m", _GIBBS, solver="gibbs", target="ratings"), _MYFM, 3
    ),
    Target(
        "`nmf`, rank 15, 50 iterations",
        _ratings("nmf", "1m", _NMF),
        peer("surprise", "nmf", "1m", _NMF, **_RATINGS),
        15,
    ),
    Target(
        "`bpr`, rank 64, 20 epochs",
        _pairwise("bpr", _BPR),
        peer("implicit", "bpr", "10m", _BPR, **_LISTS),
        8,
        0.085,
    ),
    Target(
        "`warp`, rank 64, 5 epochs",
        _pairwise("warp", _WARP),
        peer("lightfm", "warp", "10m", _WARP, **_LISTS),
        5,
    ),
    Target(
        "`ials` and MLlib, both on the cluster",
        ON_CLUSTER,
        mllib_on_cluster("ials", "20m", FACTORS, **_LISTS),
        5,
    ),
]
RUNS = [run for each in TARGETS for run in (replace(each.ours, repeated=bool(each.speedup)), each.peer)]
_LOCAL_JOBS = [each for each in TARGETS if each.speedup and each.ours.name.startswith("cli/")]
COLD = [cold(each.ours) for each in _LOCAL_JOBS]


def sections(records: Records) -> dict[str, str]:
    header = [
        "Job",
        "Table",
        "Timed",
        "Seconds",
        "Peer",
        "Peer's seconds",
        "Quality, ours / peer's",
        "Speedup",
    ]
    measured = [each for each in (_MAIN, _DEFAULT, _ROUNDS, _AUTO, _KNN) if each.found(records)]
    return {
        "targets": table([*header, "Target"], (_row(each, records) for each in TARGETS)),
        "stages": _stages(records),
        "headline": table(
            ["Job", "Events", "spark_rec", "Peer", "Speedup", "nDCG@10, ours / peer's"],
            (_headline_row(each, records) for each in measured),
        ),
    }


def _quality(ours: Record | None, theirs: Record | None) -> tuple[str, str]:
    """The metric's name, and both figures."""
    both = [(record or {}).get("quality") for record in (ours, theirs)]
    if not all(both):
        return "", ""
    metric, name = ("rmse", "RMSE") if "rmse" in both[0] else ("ndcg@10", "nDCG")
    return name, " / ".join(f"{quality[metric]:.4f}" for quality in both)


def _row(target: Target, records: Records) -> list[str]:
    ours, theirs, found = records.get(target.ours.name), records.get(target.peer.name), target.found(records)
    goal = f"{target.speedup:g}x" if target.speedup else ""
    if goal and found:
        goal += f", {verdict(target.met(records))}" + " on quality" * (not target.as_good(records))
    who = f"{target.peer.who} {(theirs or {}).get('version', '')}".strip()
    job = [target.title, f"`{target.ours.table}`", target.timed]
    quality = " ".join(_quality(ours, theirs)).strip()
    return [*job, seconds(ours), who, seconds(theirs), quality, number(found, "x"), goal]


def _headline_row(target: Target, records: Records) -> list[str]:
    ours, theirs = records[target.ours.name], records[target.peer.name]
    times = f"{ours['seconds']:.0f} s", f"{target.peer.who} {theirs['seconds']:.0f} s"
    size = target.ours.table.replace("m", " million")
    return [target.title, size, *times, f"{target.found(records):.1f}x", _quality(ours, theirs)[1]]


def _stages(records: Records) -> str:
    whole = [each for each in TARGETS if each.timed == "whole" and each.ours.name in records]
    firsts: dict[str, Target] = {}
    for each in whole:
        firsts.setdefault(each.ours.name, each)
    rows = [
        [each.title, f"`{each.ours.table}`", *costs(records[name]), _cold(each.ours, records)]
        for name, each in firsts.items()
        if not each.ours.cold
    ]
    peers = {each.peer.name: each.peer for each in whole if each.peer.name in records}
    rows += [
        [
            f"{run.who} `{name.split('/')[2]}`" + " on the cluster" * run.cluster,
            f"`{run.table}`",
            *costs(records[name]),
            "",
        ]
        for name, run in peers.items()
    ]
    return table(["Job", "Table", *COST_HEADER, "Seconds, cold cache"], rows)


def _cold(run: Run, records: Records) -> str:
    return seconds(records[name]) if (name := cold(run).name) in records else ""


def plot(records: Records) -> str:
    bars = []
    for each in TARGETS:
        if each.speedup and (found := each.found(records)):
            ours, theirs = (number(records[run.name]["seconds"], " s") for run in (each.ours, each.peer))
            label = f"{each.title.replace('`', '')} ({each.ours.table}, {each.timed})"
            note = f"{found:.1f}x {each.peer.who}: {ours} against {theirs}"
            bars.append(Bar(label, found, each.speedup, each.met(records), note))
    return draw_speedups(bars)
