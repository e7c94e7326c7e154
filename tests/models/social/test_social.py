"""What SoRec, SocialMF and TrustSVD promise beyond the contract."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from spark_rec import PMF, SocialMF, SoRec, SVDpp, TrustSVD
from tests.local import Local, needed
from tests.models.factorization.test_family import SURPRISE_SVD, TUNED_SVD, exchanges_per_epoch, split_of
from tests.samples import random_ratings, two_tastes

RATINGS, TASTES = random_ratings(), two_tastes()
LINKS, ALIKE = (needed(SoRec, rows)[1]["links"] for rows in (RATINGS, TASTES))
NEWCOMERS = pd.DataFrame({"user": [100, 100, 101, 101], "friend": [0, 2, 1, 3]})
NO_LINKS = [(0, 0)]  # These models need a table of links, and a link to oneself is dropped.
each_model = pytest.mark.parametrize("kind", [SoRec, SocialMF, TrustSVD])


def predictions(fitted, **options):
    return fitted.predict(RATINGS, **options)["prediction"]


@pytest.mark.parametrize(
    ("social", "plain"),
    [
        *(
            (kind(center=center), PMF(link="logistic", center=center))
            for kind in (SoRec, SocialMF)
            for center in ("baseline", "none")
        ),
        (TrustSVD(), SVDpp()),
    ],
)
def test_without_links_it_is_the_plain_model(social, plain):
    ours, theirs = Local(social, RATINGS, blocks=3, links=NO_LINKS), Local(plain, RATINGS, blocks=3)
    for options in ({}, {"ratings": RATINGS}):
        np.testing.assert_allclose(predictions(ours, **options), predictions(theirs, **options), atol=1e-5)


@each_model
def test_links_their_weights_and_their_settings_change_the_result(kind):
    def fitted(links=LINKS, **settings):
        return predictions(Local(kind(iterations=5, **settings), RATINGS, links=links))

    usual = fitted()
    others = [
        fitted(NO_LINKS),
        fitted(LINKS.assign(weight=1 + 8 * (LINKS.index < 40))),
        fitted(link_weight=40),
    ]
    for other in [*others, *([fitted(friend_shrinkage=1)] if kind is TrustSVD else [])]:
        assert not np.allclose(usual, other, rtol=0, atol=1e-5)


@each_model
@pytest.mark.parametrize("others", [ALIKE, ALIKE[:0]], ids=["among many links", "the only links"])
def test_a_user_with_friends_and_no_ratings_gets_their_taste(kind, others):
    fitted = Local(kind(), TASTES, links=pd.concat([others, NEWCOMERS]))
    table = fitted.recommend(3, users=[100, 101])
    assert list(table["source"]) == [kind.name] * 6
    assert list(table["item"] % 2) == [0, 0, 0, 1, 1, 1]


@each_model
def test_folding_in_new_links_gives_what_training_on_them_does(kind):
    trained = Local(kind(), TASTES, links=pd.concat([ALIKE, NEWCOMERS]))
    folded = Local(kind(), TASTES, links=ALIKE).given(links=NEWCOMERS)
    ours, theirs = (each.recommend(3, users=[100, 101]) for each in (folded, trained))
    assert_frame_equal(ours, theirs, atol=0.1)


@each_model
def test_friends_who_rated_nothing_leave_the_popular_list(kind):
    links = pd.concat([ALIKE, NEWCOMERS, pd.DataFrame({"user": [102], "friend": [100]})])
    assert set(Local(kind(), TASTES, links=links).recommend(users=[102])["source"]) == {"popular"}


@pytest.mark.parametrize("model", [SoRec(), SocialMF(), TrustSVD()], ids=lambda model: model.name)
def test_friends_of_like_taste_help_users_with_one_rating(model):
    rows, rng = two_tastes(200), np.random.default_rng(0)
    held = (rows["user"] >= 150) & rows.duplicated("user")
    user = np.repeat(np.arange(200), 12)
    links = pd.DataFrame({"user": user, "friend": 2 * rng.integers(100, size=len(user)) + user % 2})
    without, linked = (
        Local(model, rows[~held], links=given).measure(rows[held], "rmse")["rmse"]
        for given in (NO_LINKS, links)
    )
    assert linked < 0.9 * without


def test_a_heavy_link_weight_on_a_dense_graph_does_not_diverge():
    everyone = pd.DataFrame(np.indices((40, 40)).reshape(2, -1).T, columns=["user", "friend"])
    for model in (SoRec(link_weight=100), SocialMF(link_weight=100), TrustSVD(link_weight=10)):
        assert Local(model, RATINGS, links=everyone).trained.training["losses"][-1] < 1.1


@each_model
def test_rounds_per_epoch_do_not_grow_with_the_blocks(kind):
    assert 0 < exchanges_per_epoch(kind, 5, links=LINKS) == exchanges_per_epoch(kind, 16, links=LINKS) <= 12


@pytest.mark.slow
@each_model
@pytest.mark.parametrize(("split", "at"), [("filmtrust", 1), ("ciao", 2)])
def test_defaults_reach_the_peers_at_one_block_and_at_eight(real_data, kind, split, at):
    train, test, feedback = split_of(real_data / "splits" / split)
    links = pd.read_parquet(real_data / "splits" / split / "links.parquet")
    one, eight = (
        Local(kind(), train, feedback, blocks=blocks, threads=2, links=links).measure(test, "rmse")["rmse"]
        for blocks in (1, 8)
    )
    assert max(one, eight) <= (TUNED_SVD if kind is TrustSVD else SURPRISE_SVD)[at]
    assert eight == pytest.approx(one, rel=0.005)
