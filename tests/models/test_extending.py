"""The mistakes that the author of a new model is likely to make stop the job and name their cause."""

import numpy as np
import pytest

from spark_rec.engine.dataflow import map_blocks
from spark_rec.models.base import Model, Parameters
from tests.local import Local
from tests.samples import random_ratings


def model_with(column, values):
    class Counted(Model):
        name, learns, personal = "counted", "likes", False

        def train(self, data, seed):
            return Parameters(items={column: map_blocks(values, data.items)})

        def fold_in(self, history, trained, side_data):
            return {}

    return Counted()


def likes(items):
    return items["likes"].astype(np.float32)


def test_a_bias_alone_is_enough_to_rank():
    table = Local(model_with("bias", likes), random_ratings()).recommend(3)
    assert set(table["source"]) == {"counted"}


def test_a_column_of_the_wrong_length_is_refused():
    with pytest.raises(ValueError, match="The column bias has"):
        Local(model_with("bias", lambda items: likes(items)[1:]), random_ratings())


def test_a_model_with_nothing_for_the_default_scorer_is_refused():
    with pytest.raises(NotImplementedError, match="override scorer"):
        Local(model_with("factor", likes), random_ratings()).recommend(3)
