"""An evaluation's figures, arranged for the page."""

import math
from dataclasses import dataclass

from spark_rec.evaluation.results import Difference, Estimate, Evaluation
from spark_rec.metrics.definitions import RANKING, Metric
from spark_rec.report.charts import Bar, ChartAxis, Plot, Point, Series

_ACCURACY = ("ndcg", "recall", "rmse", "auc", *RANKING, "mae")  # in the order in which they head the page
_CHARTED, _BEST_MODELS = 3, 3


@dataclass(frozen=True)
class ModelComparison:
    evaluation: Evaluation

    @property
    def colors(self) -> dict[str, int]:
        return {label: number for number, label in enumerate(self.evaluation.results)}

    @property
    def metrics(self) -> list[str]:
        """Return the metrics that were measured, the ranking metrics first."""
        results = self.evaluation.results.values()
        names = dict.fromkeys(name for result in results for name in result.estimates)
        return sorted(filter(self.estimates, names), key=lambda name: Metric.parse(name).of_ratings)

    @property
    def charted(self) -> list[str]:
        return sorted(self.metrics, key=_precedence)[:_CHARTED]

    @property
    def best_models(self) -> list[str]:
        """Return the few best models, whose sample lists are shown."""
        ranked = [label for metric in self.main_metrics for label in self.estimates(metric)]
        samples = self.evaluation.samples
        return [label for label in dict.fromkeys([*ranked, *samples]) if label in samples][:_BEST_MODELS]

    @property
    def main_metrics(self) -> list[str]:
        """Return the main ranking metric and the main rating metric, where there is one."""
        kinds: dict[bool, str] = {}
        for metric in map(Metric.parse, sorted(self.metrics, key=_precedence)):
            if metric.name in _ACCURACY:
                kinds.setdefault(metric.of_ratings, str(metric))
        return list(kinds.values())

    def estimates(self, metric: str) -> dict[str, Estimate]:
        """Return each model's estimate of the metric, the best first."""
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
            Bar(label, self.colors[label], estimate.value, _interval(estimate))
            for label, estimate in self.estimates(metric).items()
        ]

    def paired_tests(self, metric: str) -> list[Difference]:
        """Return the tests of the best model against each other one, the closest first."""
        order = list(self.estimates(metric))
        tests = [
            test for test in self.evaluation.differences if test.metric == metric and test.model == order[0]
        ]
        return sorted(tests, key=lambda test: order.index(test.other))

    def tradeoff(self) -> Plot | None:
        """Plot accuracy against coverage."""
        accuracy = next((name for name in self.main_metrics if not Metric.parse(name).of_ratings), None)
        coverages = [name for name in self.metrics if Metric.parse(name).name == "coverage"]
        if accuracy is None or not coverages:
            return None
        coverage = min(coverages, key=lambda name: Metric.parse(name).k != Metric.parse(accuracy).k)
        covered, series = self.estimates(coverage), []
        for label, estimate in self.estimates(accuracy).items():
            if label in covered:
                share = covered[label].value
                tip = f"{label}: {accuracy} {estimate.value:.4f}, {coverage} {share:.1%}"
                series.append(Series(label, self.colors[label], [Point(100 * share, estimate.value, tip)]))
        points = [model.points[0] for model in series]
        x = ChartAxis.over(f"{coverage}: items in any list", [0, *(point.x for point in points)], unit="%")
        return Plot(x, ChartAxis.over(accuracy, [0, *(point.y for point in points)]), series)

    def by_history(self, metric: str) -> dict[str, dict[str, float]]:
        """Return {model: {history size: value}}, with only what could be measured."""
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
        if all(len(line.points) < 2 for line in series):
            return None
        heights = [point.y for line in series for point in line.points]
        floor = [] if Metric.parse(metric).of_ratings else [0]
        x = ChartAxis.across("items in the user's history", self.sizes)
        return Plot(x, ChartAxis.over(metric, heights + floor), series)


def _precedence(name: str) -> int:
    kind = Metric.parse(name).name
    return _ACCURACY.index(kind) if kind in _ACCURACY else len(_ACCURACY)


def _interval(estimate: Estimate) -> tuple[float, float] | None:
    return None if estimate.low is None or estimate.high is None else (estimate.low, estimate.high)
