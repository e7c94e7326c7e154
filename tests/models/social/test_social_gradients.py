"""One epoch of small steps from a saved model, against central differences of the written objective."""

import numpy as np
import pandas as pd
import pytest

from spark_rec import SocialMF, SoRec, TrustSVD
from spark_rec.dataset.feedback import Feedback
from tests.local import Local
from tests.models.factorization.test_gradients import central
from tests.samples import as_dense, random_ratings

RATINGS = random_ratings(9, 7, 0.5)
RATINGS["value"] = (RATINGS["value"] - RATINGS["value"].mean()) / RATINGS["value"].std(ddof=0)
LOW, HIGH = RATINGS["value"].min(), RATINGS["value"].max()
DENSE = as_dense(RATINGS, np.nan)
SEEN = np.isfinite(DENSE)
TRUST = np.random.default_rng(1).choice([0, 0, 0, 0.4, 1], (9, 9)) * (1 - np.eye(9))
TRUST[4] = 0
LINKED = TRUST > 0
LINKS = pd.DataFrame({"user": np.nonzero(TRUST)[0], "friend": np.nonzero(TRUST)[1], "weight": TRUST[LINKED]})
RATE = 4e-4


def expit(x):
    return 1 / (1 + np.exp(-x))


def squares(rows):
    return np.square(rows).sum()


def point_of(fitted):
    names = {"p": "factors", "b": "bias", "z": "trusted"}, {"q": "factors", "c": "bias", "y": "implicit"}
    return {
        key: table[name].astype(float)
        for table, columns in zip((fitted.users, fitted.items), names, strict=True)
        for key, name in columns.items()
        if name in table.columns
    }


def check_follows(model, objective, blocks, rate_scale=1.0):
    feedback = Feedback("ratings", (LOW, HIGH), 0.0)
    start = Local(model, RATINGS, feedback, blocks=blocks, links=LINKS)
    slow = model.model_copy(update={"iterations": 1, "learning_rate": 2 * RATE})
    before, after = point_of(start), point_of(Local(slow, RATINGS, feedback, earlier=start, links=LINKS))
    for key, rows in before.items():
        slopes = central(lambda x, key=key: objective(**before | {key: x}) / 2, rows)
        assert np.abs(slopes).max() > 0.05, key
        np.testing.assert_allclose(
            (rows - after[key]) / (RATE * rate_scale), slopes, atol=0.005, rtol=0.02, err_msg=key
        )


SHARE = -LOW / (HIGH - LOW)
SLOPE = (HIGH - LOW) * SHARE * (1 - SHARE)
REG, BIAS_REG = 0.5 * SLOPE, 3 * SLOPE**2
EARLY = {"rank": 3, "iterations": 3, "learning_rate": 0.2, "reg": 0.5}


def logistic_pmf(p, b, q, c):
    scores = np.log(SHARE / (1 - SHARE)) + b[:, None] + c + p @ q.T
    errors = (DENSE - LOW - (HIGH - LOW) * expit(scores))[SEEN]
    return squares(errors) + REG * (squares(p) + squares(q)) + BIAS_REG * (squares(b) + squares(c))


@pytest.mark.parametrize("blocks", [1, 3])
def test_sorec(blocks):
    inward, outward = LINKED.sum(axis=0), LINKED.sum(axis=1, keepdims=True)
    targets = TRUST * np.sqrt(inward / np.maximum(outward + inward, 1))

    def objective(z, **rest):
        errors = (targets - expit(rest["p"] @ z.T - 2))[LINKED]
        return logistic_pmf(**rest) + 30 * squares(errors) + REG * squares(z[inward > 0])

    check_follows(SoRec(link_weight=30, **EARLY), objective, blocks, 4 / (HIGH - LOW))


@pytest.mark.parametrize("blocks", [1, 3])
def test_social_mf(blocks):
    apart = np.diag(LINKED.any(axis=1)) - TRUST / np.maximum(TRUST.sum(axis=1, keepdims=True), 1e-9)

    def objective(p, b, **rest):
        return logistic_pmf(p, b, **rest) + 2 * (REG * squares(apart @ p) + BIAS_REG * squares(apart @ b))

    check_follows(SocialMF(link_weight=2, **EARLY), objective, blocks, 4 / (HIGH - LOW))


@pytest.mark.parametrize("blocks", [1, 3])
def test_trust_svd(blocks):
    def sums(marks, vectors):
        return marks @ vectors / np.sqrt(np.maximum(marks.sum(axis=1, keepdims=True), 1))

    def objective(p, b, z, q, c, y):
        """The saved factors are g."""
        own = p - sums(SEEN, y) - sums(LINKED, z)
        total = squares((DENSE - b[:, None] - c - p @ q.T)[SEEN]) + 0.8 * squares((TRUST - own @ z.T)[LINKED])
        total += 0.7 * (squares(own) + squares(q)) + 0.4 * (squares(b) + squares(c))
        return total + 2 * squares(y) + 1.5 * squares(z)

    penalties = {"reg": 0, "shrinkage": 0.7, "bias_shrinkage": 0.4, "implicit_shrinkage": 2}
    check_follows(TrustSVD(link_weight=0.8, friend_shrinkage=1.5, **EARLY | penalties), objective, blocks)
