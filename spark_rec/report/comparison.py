"""An evaluation's figures, arranged for the page."""

import math
from dataclasses import dataclass

from spark_rec.evaluation.results import Difference, Estimate, Evaluation
from spark_rec.metrics.definitions import RANKING, Metric
from spark_rec.report.charts import Bar, ChartAxis, Plot, Point, Series

_ACCURACY = ("ndcg", "recall", "rmse", "auc", *RANKING, "mae")  # in the order in which they head the page
_CHARTED, _LEADERS = 3, 3


@dataclass(frozen=True)
class ModelComparison:
    evaluation: Evaluation

    @property
    def colors(self) -> dict[str, int]:
        return {label: number for number, label in enumerate(self.evaluation.results)}

    @property
    def metrics(self) -> list[str]:
        """All that were measured, those of lists first."""
        names = dict.fromkeys(name for each in self.evaluation.results.values() for name in each.estimates)
        return sorted(filter(self.estimates, names), key=lambda name: Metric.parse(name).of_ratings)

    @property
    def charted(self) -> list[str]:
        return sorted(self.metrics, key=_precedence)[:_CHARTED]

    @property
    def leaders(self) -> list[str]:
        """The models whose sample lists are shown: the best few."""
        ranked = [label for metric in self.headlines for label in self.estimates(metric)]
        samples = self.evaluation.samples
        return [label for label in dict.fromkeys([*ranked, *samples]) if label in samples][:_LEADERS]

    @property
    def headlines(self) -> list[str]:
        """The leading metric of lists and that of ratings, where there is one."""
        kinds: dict[bool, str] = {}
        for metric in map(Metric.parse, sorted(self.metrics, key=_precedence)):
            if metric.name in _ACCURACY:
                kinds.setdefault(metric.of_ratings, str(metric))
        return list(kinds.values())

    def estimates(self, metric: str) -> dict[str, Estimate]:
        """Of the models that it applies to, the best first."""
        found = [
            (label, result.estimates[metric])
            for label, result in self.evaluation.results.items()
            if metric in result.estimates and math.isfinite(result.estimates[metric].value)
        ]
        sign = 1 if self.lower_is_better(metric) else -1
        return dict(sorted(found, key=lambda pair: sign * pair[1].value))

    @staticmethod
    def lower_is_better(metric: str) -> bool:
        return Metric.parse(metric).lower_is_better

    def bars(self, metric: str) -> list[Bar]:
        return [
            Bar(label, self.colors[label], each.value, _interval(each))
            for label, each in self.estimates(metric).items()
        ]

    def leads(self, metric: str) -> list[Difference]:
        """The best model against each other one, the closest first."""
        order = list(self.estimates(metric))
        own = [
            each for each in self.evaluation.differences if (each.metric, each.model) == (metric, order[0])
        ]
        return sorted(own, key=lambda each: order.index(each.other))

    def tradeoff(self) -> Plot | None:
        """Accuracy against coverage."""
        accuracy = next((name for name in self.headlines if not Metric.parse(name).of_ratings), None)
        coverages = [name for name in self.metrics if Metric.parse(name).name == "coverage"]
        if accuracy is None or not coverages:
            return None
        coverage = min(coverages, key=lambda name: Metric.parse(name).k != Metric.parse(accuracy).k)
        covered, series = self.estimates(coverage), []
        for label, each in self.estimates(accuracy).items():
            if label in covered:
                share = covered[label].value
                tip = f"{label}: {accuracy} {each.value:.4f}, {coverage} {share:.1%}"
                series.append(Series(label, self.colors[label], [Point(100 * share, each.value, tip)]))
        points = [each.points[0] for each in series]
        x = ChartAxis.over(f"{coverage}: items in any list", [0, *(point.x for point in points)], unit="%")
        return Plot(x, ChartAxis.over(accuracy, [0, *(point.y for point in points)]), series)

    def by_history(self, metric: str) -> dict[str, dict[str, float]]:
        """{model: {history size: value}}, with only what could be measured."""
        found = {
            label: {size: value for size, value in result.by_history[metric].items() if math.isfinite(value)}
            for label, result in self.evaluation.results.items()
            if metric in result.by_history
        }
        return {label: values for label, values in found.items() if values}

    @property
    def sizes(self) -> list[str]:
        return [size for size, users in self.evaluation.history_sizes.items() if users]

    def history_plot(self, metric: str) -> Plot | None:
        series = []
        for label, values in self.by_history(metric).items():
            points = [
                Point(at, values[size], f"{label}, {size} items: {values[size]:.4f}")
                for at, size in enumerate(self.sizes)
                if size in values
            ]
            series.append(Series(label, self.colors[label], points))
        if all(len(each.points) < 2 for each in series):
            return None
        heights = [point.y for each in series for point in each.points]
        floor = [] if Metric.parse(metric).of_ratings else [0]
        x = ChartAxis.across("items in the user's history", self.sizes)
        return Plot(x, ChartAxis.over(metric, heights + floor), series)


def _precedence(name: str) -> int:
    kind = Metric.parse(name).name
    return _ACCURACY.index(kind) if kind in _ACCURACY else len(_ACCURACY)


def _interval(estimate: Estimate) -> tuple[float, float] | None:
    return None if estimate.low is None or estimate.high is None else (estimate.low, estimate.high)
