"""Prints an evaluation as tables."""

from spark_rec.console.tables import print_table
from spark_rec.evaluation.results import Estimate, Evaluation
from spark_rec.metrics.definitions import Metric
from spark_rec.report.comparison import ModelComparison


def print_evaluation(evaluation: Evaluation) -> None:
    """Print the models side by side, the paired tests of the best, and the main metrics by history size."""
    results, comparison = evaluation.results, ModelComparison(evaluation)
    asked = list(dict.fromkeys(name for values in evaluation.values() for name in values))
    asked.sort(key=lambda name: not Metric.parse(name).of_ratings)
    rows = ([name, *(_format(model.estimates.get(name)) for model in results.values())] for name in asked)
    print_table(["metric", *results], rows, f"Split: {evaluation.split}. In brackets: 95% intervals.")

    if tests := [test for name in asked for test in comparison.paired_tests(name)]:
        rows = ([t.metric, t.model, t.other, _format(t.estimate, "+"), _p_value(t.p)] for t in tests)
        print_table(
            ["metric", "best", "against", "difference", "p"], rows, "\nPaired tests, on the same users"
        )

    for name in comparison.main_metrics or asked[:1]:
        groups = comparison.by_history(name)
        by_size = (
            [size, f"{users:,}", *(values.get(size) for values in groups.values())]
            for size, users in evaluation.history_sizes.items()
        )
        print_table(["history", "users", *groups], by_size, f"\n{name} by the number of items in the history")


def _format(estimate: Estimate | None, sign: str = "") -> str:
    if estimate is None:
        return ""
    interval = "" if estimate.low is None else f" ({estimate.low:{sign}.4f} to {estimate.high:{sign}.4f})"
    return f"{estimate.value:{sign}.4f}{interval}"


def _p_value(p: float) -> str:
    return "<0.001" if p < 0.001 else f"{p:.3f}"
