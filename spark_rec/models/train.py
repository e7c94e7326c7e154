"""The entry to training, and the checks that a model suits its input."""

from collections.abc import Collection

from spark_rec.dataset.dataset import Dataset
from spark_rec.dataset.feedback import Feedback, unclear_marker
from spark_rec.errors import ConfigError, DataError
from spark_rec.models.base import Model, TrainedModel


def check_inputs(model: Model, given: Collection[str]) -> None:
    """Refuse a model that lacks its input. `given` holds the keys that are set, such as `input.links`."""
    if model.needs and f"input.{model.needs}" not in given:
        what = (
            "a table of user and friend" if model.needs == "links" else "the columns that tell the situation"
        )
        raise ConfigError(
            f"{model.name} learns from {model.needs}, and there is no input.{model.needs}. "
            f"Set it to {what}, or use a model such as biased-mf."
        )


def check_suits(model: Model, feedback: Feedback) -> None:
    """Refuse a model that cannot learn from this kind of feedback."""
    if model.learns == "ratings" and feedback.kind != "ratings":
        raise ConfigError(
            f"{model.name} learns from ratings, but the input holds {feedback.kind}. Use a ranking model "
            "such as ials or popular (`spark-rec models` lists them), or set input.feedback=ratings."
        )
    if model.learns == "ratings" and feedback.unclear_zero and feedback.scale:
        raise unclear_marker(
            "The input has far more ratings of 0 than of the next value.", 0, feedback.scale[1]
        )
    if feedback.half_life and model.learns == "ratings" and not model.chooses_target:
        raise ConfigError(
            f"input.half_life weakens old likes, and {model.name} learns from ratings, which all count. "
            "Use input.since, or a ranking model such as ials."
        )


def train(model: Model, data: Dataset, seed: int, earlier: TrainedModel | None = None) -> TrainedModel:
    """Train `model` on `data`. `earlier` is a model to warm-start from."""
    check_suits(model, data.feedback)
    learns = model.for_task(lists=False, ratings=data.feedback.kind == "ratings").learns
    if not data.shape.likes and learns == "likes":
        raise DataError(
            f"The input has no likes for {model.name} to learn from: every rating is below input.like_at, "
            "or no count is positive. Lower input.like_at, or set input.feedback=events."
        )
    return model.trained_on(data.with_side_data(model.uses), seed, earlier)
