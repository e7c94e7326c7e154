"""Logistic PMF with a term for the links, which is what SoRec and SocialMF are."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from pydantic import Field

from spark_rec.dataset.dataset import Dataset
from spark_rec.engine.blocks import Block
from spark_rec.engine.dataflow import Blocked, map_blocks
from spark_rec.engine.tables import Table, attach, column_of
from spark_rec.models.base import Parameters
from spark_rec.models.factorization.centering import with_mean_vectors
from spark_rec.models.factorization.probabilistic import Probabilistic
from spark_rec.models.factorization.solvers.sgd import RatingTrainer
from spark_rec.models.social.base import Social
from spark_rec.models.social.links import raters
from spark_rec.models.training import Epoch, Initializer


class LinkedPMF(Social, Probabilistic):
    iterations: int = Field(20, ge=1)
    """Passes over the ratings and the links."""

    @abstractmethod
    def trainer(
        self, data: Dataset, links: Blocked[Block], seed: int, initializer: Initializer
    ) -> RatingTrainer: ...

    def linked_epochs(
        self, data: Dataset, links: Blocked[Block], seed: int, initializer: Initializer
    ) -> Iterator[Epoch]:
        for epoch in self.trainer(data, links, seed, initializer).train(
            data, initializer, self.iterations, seed
        ):
            yield (
                Epoch(epoch.loss, partial(_with_rater_means, epoch, data.users))
                if self.center == "none"
                else epoch
            )


def _with_rater_means(epoch: Epoch, counts: Blocked[Table]) -> Parameters:
    """Return the model with its mean vectors, for which only the users with ratings count."""
    learned = epoch.learned()
    factors = column_of(map_blocks(raters, attach(counts, learned.users)), "factors")
    return replace(with_mean_vectors(replace(learned, users={"factors": factors})), users=learned.users)
