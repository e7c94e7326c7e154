"""The models that `auto` tries. Each model's own file states its cost and the step of each setting."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from spark_rec.auto.members import member_class
from spark_rec.dataset.dataset import Dataset
from spark_rec.model_selection.coordinate import Steps
from spark_rec.models.base import Model
from spark_rec.models.cost import Workload
from spark_rec.models.implicit.ials import IALS
from spark_rec.models.neighbors.ease import items_that_fit
from spark_rec.models.neighbors.settings import item_neighbors
from spark_rec.ranges import ranges_of

Target = Literal["likes", "ratings"]

_EASE_ITEMS = 1000, 6000  # the cost of its inverse grows with the cube
_LIKES_PER_EASE_ITEM = 15


@dataclass(frozen=True)
class CandidateModel:
    name: str
    tuned: tuple[str, ...] = ()
    """The settings to search, the most influential first. A default may depend on the settings after it."""
    budget_share: float = 0.5
    fixed: dict[str, Any] = field(default_factory=dict)
    trial_overrides: dict[str, Any] = field(default_factory=dict)
    """Settings that make a trial cheaper."""
    min_weight: float = 0
    """The weight that it gets even if it gains nothing, for the sake of users whom no other member knows."""

    def model(self, **settings: Any) -> Model:
        return member_class(self.name)(**self.fixed | settings)

    def settings_at(self, data: Dataset, steps: Steps) -> dict[str, Any]:
        """Return the tuned settings that `steps` move away from their defaults on `data`."""
        ranges = ranges_of(member_class(self.name))
        settings: dict[str, Any] = {}
        for key, count in reversed(list(zip(self.tuned, steps, strict=True))):
            if count:
                default = getattr(self.model(**settings).with_defaults(data), key)
                settings[key] = ranges[key].stepped(default, count)
        return settings

    def for_trials(self) -> "CandidateModel":
        return replace(self, fixed=self.fixed | self.trial_overrides)

    def cost(self, data: Dataset, workload: Workload, **settings: Any) -> float:
        return self.model(**settings).with_defaults(data).cost(workload)


def portfolio(data: Dataset, target: Target) -> list[CandidateModel]:
    """Return the models that suit the data. The first is the default, which is used if there is no search."""
    return (_for_lists if target == "likes" else _for_ratings)(data)


def _for_lists(data: Dataset) -> list[CandidateModel]:
    """The models' sizes are fixed here, on the whole data, because a sample would give other defaults."""
    rank, neighbors = IALS().with_defaults(data).rank, item_neighbors(data.shape)
    wanted = int(np.clip(data.shape.likes // _LIKES_PER_EASE_ITEM, *_EASE_ITEMS))
    ease = {"max_items": min(wanted, items_that_fit(data.engine.task_memory)), "neighbors": 2 * neighbors}
    candidates = [
        CandidateModel("ials", ("reg", "reg_exponent", "alpha"), 1, {"rank": rank}, {"iterations": 6}),
        CandidateModel("rp3beta", ("beta", "alpha"), 0.5, {"neighbors": neighbors}),
        CandidateModel("ease", ("reg",), 0.3, ease),
        CandidateModel("user-knn", ("neighbors",), 0.2, {"target": "likes", "neighbors": 50}),
    ]
    if data.side_data.kinds & {"features", "context"}:
        candidates.append(CandidateModel("fm", ("reg",), 0.5, {"target": "likes"}))
    if "links" in data.side_data.kinds:
        candidates.append(CandidateModel("friends", min_weight=0.01))
    return candidates


def _for_ratings(data: Dataset) -> list[CandidateModel]:
    """Gibbs samplers keep all their iterations in trials: a short chain loses where a full one would win."""
    kinds = data.side_data.kinds
    default = CandidateModel("biased-mf", ("rank",), 1)
    if kinds & {"features", "context"}:
        default = replace(default, name="fm", fixed={"target": "ratings"})
    candidates = [
        default,
        CandidateModel("fm", (), 1, {"target": "ratings", "rated_items": True}),
        CandidateModel("item-knn", fixed={"target": "ratings"}),
    ]
    if "links" in kinds:
        candidates += [CandidateModel(name, ("link_weight",)) for name in ("trust-svd", "social-mf", "sorec")]
    if "context" in kinds:
        candidates.append(CandidateModel("tucker", ("shrinkage",)))
    return candidates
