"""The models that learn from social links and from context."""

from benchmarks.comparison import Ours, Quality, Speed, job_flags
from benchmarks.families.factorization import SURPRISE_SVD, TUNED_SVD
from benchmarks.families.neighbors import AT_SCALE
from benchmarks.make_extras import CONTEXT

LINKS = "input.links={folder}/links.parquet"
ITERATIONS = 3


def _social(model: str, reference: str, figures: dict[str, float]) -> Quality:
    linked = {split: figures[split] for split in ("filmtrust", "ciao")}
    return Quality(f"{model}-quality", model, "rmse", reference, linked, [LINKS], 1.0)


def _at_scale(model: str, extras: str, setting: str) -> Speed:
    flags = job_flags(model, setting, f"model.iterations={ITERATIONS}", *AT_SCALE)
    return Speed(
        f"{model}-10m",
        title=f"{model}, {ITERATIONS} epochs, fit and predict: 10 million ratings with {extras}",
        table="10m-extras",
        ours=[Ours("spark-rec, as rounds", ["spark-rec", "predict", *flags, "--pairs", "{test}"])],
        peers=[],
        scored="predictions",
    )


COMPARISONS = [
    *(_at_scale(model, "a million links", LINKS) for model in ("sorec", "social-mf", "trust-svd")),
    _at_scale("tucker", "three columns of context", f"input.context={','.join(CONTEXT)}"),
    _social("sorec", "Surprise SVD", SURPRISE_SVD),
    _social("social-mf", "Surprise SVD", SURPRISE_SVD),
    _social("trust-svd", "Surprise SVD, tuned", TUNED_SVD),
    Quality(
        "tucker-quality",
        model="tucker",
        metric="rmse",
        reference="Surprise SVD, tuned, without context",
        figures={"depaul": 0.9642},
        settings=["input.context=time,location,companion"],
        target=0.964,  # an RMSE of 0.93
    ),
]
