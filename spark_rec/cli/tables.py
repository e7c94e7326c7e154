"""The commands that publish a table or a model."""

from spark_rec.cli.job_command import (
    INPUT,
    MODEL,
    OUTPUT,
    RUN_ID,
    SEED,
    Flag,
    job_command,
    refuse_saved_model,
    require,
    session,
)
from spark_rec.config import Job

_TRAINING = (INPUT, OUTPUT, MODEL, SEED, RUN_ID, Flag("output.as_of", "--as-of", "DATE"))
_SAVED = Flag("model.path", "--from-model", "DIR")
_TOP_N = Flag("recommend.top_n", "--top-n", "N")
_PAIRS = Flag("predict.pairs", "--pairs", "PATH")


def _publish(command: str, job: Job, *required: Flag) -> None:
    require(command, job, *required)

    def check() -> None:
        from spark_rec.pipeline.tables import check_job

        check_job(command, job)

    with session(job, check) as spark:
        from spark_rec import pipeline

        getattr(pipeline, command)(spark, job)


@job_command(*_TRAINING, _SAVED, _TOP_N, Flag("recommend.users", "--users", "PATH"))
def recommend(job: Job) -> None:
    """Write each user's best unseen items to DIR/recommendations, and the model to DIR/model."""
    _publish("recommend", job, INPUT, OUTPUT)


@job_command(*_TRAINING)
def train(job: Job) -> None:
    """Write a trained model to DIR/model."""
    refuse_saved_model("train", job)
    _publish("train", job, INPUT, OUTPUT)


@job_command(*_TRAINING, _SAVED, _PAIRS)
def predict(job: Job) -> None:
    """Write a score for each given (user, item) pair to DIR/predictions."""
    _publish("predict", job, *([] if job.model.path else [INPUT]), OUTPUT, _PAIRS)


@job_command(*_TRAINING, _SAVED, Flag("similar.of", "--of", "items|users"), _TOP_N)
def similar(job: Job) -> None:
    """Write each item's most similar items to DIR/similar_items, or users to DIR/similar_users."""
    _publish("similar", job, *([] if job.model.path else [INPUT]), OUTPUT)


@job_command(*_TRAINING, _SAVED, _TOP_N)
def audiences(job: Job) -> None:
    """Write the best users for each item, among those who have not seen it, to DIR/audiences."""
    _publish("audiences", job, INPUT, OUTPUT)
