"""The loop that iterative models share."""

import json
import logging

import numpy as np
import pytest

from spark_rec import IALS, NMF, PMF, SVD, Baseline, BiasedMF, ConfigError, DataError, Popular, SVDpp
from spark_rec.models.implicit.fbgd import FBGD
from spark_rec.models.training import Iterative
from spark_rec.spark.execution.stores import Store
from spark_rec.storage.saved import describe
from tests.local import EVENTS, Local, equipped, needed, variants
from tests.samples import as_dense, random_ratings

RATINGS = random_ratings(80, 40)
MEMORY = pytest.mark.parametrize("task_memory", [1 << 30, 100], ids=["whole rows", "split rows"])


def losses(fitted):
    return fitted.trained.training["losses"]


def test_each_loss_is_reported_and_described(caplog):
    with caplog.at_level(logging.INFO, "spark_rec"):
        fitted = Local(BiasedMF(solver="als", iterations=3), RATINGS)
    described = json.loads(json.dumps(describe(fitted.trained)))["training"]["losses"]
    notes = [(record.done, record.note) for record in caplog.records if hasattr(record, "note")]
    assert notes == [(done, f"loss {described[done - 1]:.5g}") for done in (1, 2, 3)]


@MEMORY
def test_the_loss_of_ials_is_its_objective(task_memory):
    model = IALS(rank=4, iterations=3, alpha=3, reg=2, reg_exponent=0)
    fitted = Local(model, RATINGS[["user", "item"]], EVENTS, blocks=3, task_memory=task_memory)
    liked, p, q = np.sign(as_dense(RATINGS)), fitted.users["factors"], fitted.items["factors"]
    objective = ((1 + 3 * liked) * (liked - p @ q.T) ** 2).sum() + 2 * ((p**2).sum() + (q**2).sum())
    assert losses(fitted)[-1] == pytest.approx(objective / (4 * len(RATINGS)), rel=1e-4)


@MEMORY
def test_the_loss_of_the_baseline_is_its_objective(task_memory):
    fitted, values = Local(Baseline(reg=2), RATINGS, task_memory=task_memory), RATINGS["value"]
    users, items = fitted.users["bias"], fitted.items["bias"]
    errors = values - values.mean() - users[RATINGS["user"]] - items[RATINGS["item"]]
    objective = (errors**2).sum() + 2 * ((users**2).sum() + (items**2).sum())
    assert losses(fitted)[-1] == pytest.approx(objective / len(values) / values.var(ddof=0), rel=1e-4)


@pytest.mark.parametrize(
    ("model", "metric", "best"),
    [
        (BiasedMF(solver="bgd", reg=0, shrinkage=0, iterations=200, patience=3), "rmse", min),
        (IALS(iterations=50, patience=3), "ndcg@10", max),
    ],
    ids=["ratings", "likes"],
)
def test_early_stopping_trains_on_all_rows_for_the_best_number_of_iterations(model, metric, best):
    fitted = Local(model, RATINGS)
    found = fitted.trained.training["validation"]
    assert found["metric"] == metric
    assert found["values"][found["best"] - 1] == best(found["values"])
    assert len(found["values"]) == found["best"] + 3 < model.iterations
    assert len(fitted.trained.training["losses"]) == found["best"]


ITERATIVE = {
    label: (kind, chosen)
    for label, (kind, chosen) in variants("solver", "link", "target").items()
    if issubclass(kind, Iterative)
}


def stopping_at(monkeypatch, epoch):
    monkeypatch.setattr("spark_rec.models.training.validate", lambda *_: {"best": epoch})


@pytest.mark.parametrize("label", ITERATIVE)
def test_the_final_model_follows_the_schedule_of_all_iterations(label, monkeypatch):
    kind, chosen = ITERATIVE[label]
    stopping_at(monkeypatch, 4)
    whole = equipped(kind(iterations=10, **chosen), RATINGS).trained.training["losses"]
    stopped = equipped(kind(iterations=10, patience=2, **chosen), RATINGS)
    assert stopped.trained.training["losses"] == whole[:4]
    assert np.isfinite(stopped.recommend(ratings=needed(kind, RATINGS)[0])["score"]).all()


@pytest.mark.parametrize("kind", [IALS, FBGD])
def test_users_end_where_a_fold_in_puts_them_after_an_early_stop(kind, monkeypatch):
    stopping_at(monkeypatch, 2)
    fitted = Local(kind(rank=8, patience=2), RATINGS)
    np.testing.assert_allclose(
        fitted.recommend(ratings=RATINGS)["score"], fitted.recommend()["score"], atol=1e-4
    )


def test_too_few_rows_to_validate_on_are_refused():
    with pytest.raises(DataError, match=r"model\.patience"):
        Local(Baseline(patience=1), [(1, 1, 5.0)])


WARM = [
    Baseline(),
    IALS(rank=4),
    *(BiasedMF(solver=solver, shrinkage=2) for solver in ("als", "sgd", "bgd")),
    BiasedMF(iterations=20),
    SVDpp(shrinkage=2),
    PMF(reg=2),
    PMF(reg=2, link="logistic"),
    NMF(),
    SVD(),
]


@pytest.mark.parametrize("model", WARM, ids=lambda model: model.name)
def test_a_warm_start_begins_ahead_and_takes_in_new_users_and_items(model):
    earlier = Local(model, RATINGS[RATINGS["user"].between(1, 78) & RATINGS["item"].between(1, 38)])
    brief = model.model_copy(update={"iterations": 1})
    warm = Local(brief, RATINGS[RATINGS["user"] != 5], earlier=earlier)
    assert losses(warm)[0] < losses(Local(brief, RATINGS[RATINGS["user"] != 5]))[0]
    assert (len(warm.users), len(warm.items)) == (79, 40)
    assert set(warm.predict([(0, 0), (79, 39)])["source"]) == {model.name}


def test_a_warm_start_continues_exactly_where_als_stopped():
    def als(iterations, **options):
        return Local(BiasedMF(solver="als", shrinkage=2, iterations=iterations), RATINGS, **options)

    np.testing.assert_allclose(als(2, earlier=als(3)).items["factors"], als(5).items["factors"], atol=1e-4)


@pytest.mark.parametrize(
    ("saved", "model", "cause"),
    [
        (Popular(), Popular(), "not trained in iterations"),
        (Baseline(), IALS(), r"model\.name is ials"),
        (IALS(rank=3), IALS(rank=4), r"model\.rank is 4"),
        (PMF(), PMF(link="logistic"), r"model\.link is logistic"),
        (Baseline(), Baseline(patience=2), r"model\.patience"),
    ],
)
def test_a_warm_start_that_cannot_work_is_refused(saved, model, cause):
    with pytest.raises(ConfigError, match=cause):
        Local(model, RATINGS, earlier=Local(saved, RATINGS))


def test_a_warm_start_takes_an_unset_rank_from_the_saved_model():
    assert Local(IALS(), RATINGS, earlier=Local(IALS(rank=3), RATINGS)).trained.model.rank == 3


@pytest.mark.parametrize("blocks", [1, 6])
def test_divergence_names_the_epoch_and_the_setting(blocks):
    with pytest.raises(ConfigError, match=r"epoch 1 of 30\. Lower model\.learning_rate, which is 10"):
        Local(BiasedMF(solver="sgd", learning_rate=10), RATINGS, blocks=blocks)


def test_losses_come_back_with_the_checkpoints_and_a_saved_model_warm_starts(spark, tmp_path, monkeypatch):
    queries, fetch = [], Store.fetch

    def counted(store, slots):
        if not set(slots) <= store._fetched.keys():
            queries.append("checkpoint" if not store._fetched else "extra")
        return fetch(store, slots)

    monkeypatch.setattr(Store, "fetch", counted)
    ratings = spark.createDataFrame(RATINGS.rename(columns={"value": "rating"}))
    with Baseline(iterations=7).fit(ratings, engine={"mode": "rounds", "blocks": 2}) as first:
        assert set(queries) == {"checkpoint"}
        first.save(tmp_path / "first")
    with Baseline(iterations=1).fit(ratings, warm_start=tmp_path / "first") as second:
        second.save(tmp_path / "second")
    saved = [
        json.loads((tmp_path / name / "model.json").read_text())["training"] for name in ("first", "second")
    ]
    assert saved[0]["losses"] + saved[1]["losses"] == pytest.approx(
        losses(Local(Baseline(iterations=8), RATINGS))
    )


def test_early_stopping_keeps_within_iterations():
    record = Local(BiasedMF(solver="als", iterations=2, patience=3), RATINGS).trained.training
    assert len(record["validation"]["values"]) == 2


def test_early_stopping_outlasts_the_burn_in():
    record = Local(BiasedMF(iterations=100, patience=2), RATINGS).trained.training
    assert len(record["validation"]["values"]) >= 12
