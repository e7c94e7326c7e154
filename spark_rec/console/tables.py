"""Results as tables on stdout. Every cell is plain text, whatever brackets an id holds."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from spark_rec.evaluation.results import Estimate, Evaluation
from spark_rec.models import REGISTRY, model_class
from spark_rec.ranges import ranges_of
from spark_rec.recommend.metrics import Metric


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[Any]], title: str | None = None, lines: bool = False
) -> None:
    console = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 160)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, show_lines=lines)
    for name in header:
        table.add_column(_printable(name), overflow="fold")
    for row in rows:
        table.add_row(
            *(
                "" if cell is None else f"{cell:.4f}" if isinstance(cell, float) else _printable(cell)
                for cell in row
            )
        )
    if title:
        console.print(_printable(title), soft_wrap=True)
    console.print(table)


def _printable(value: Any) -> str:
    """Control characters spelled out, so that a terminal does not act on them."""
    return "".join(each if each.isprintable() or each == "\n" else ascii(each)[1:-1] for each in str(value))


def print_evaluation(evaluation: Evaluation) -> None:
    """The models side by side, the best one against each other, and the main metrics by history size."""
    results = evaluation.results
    metrics = list(dict.fromkeys(name for values in evaluation.values() for name in values))
    metrics.sort(key=lambda name: not Metric.parse(name).of_ratings)
    rows = ([name, *(_spelled(each.estimates.get(name)) for each in results.values())] for name in metrics)
    print_table(["metric", *results], rows, f"Split: {evaluation.split}. In brackets: 95% intervals.")

    tests = []
    for name in metrics:
        pairs = [each for each in evaluation.differences if each.metric == name]
        tests += [each for each in pairs if each.model == pairs[0].model]
    if tests:
        rows = ([t.metric, t.model, t.other, _spelled(t.estimate, "+"), _chance(t.p)] for t in tests)
        print_table(
            ["metric", "best", "against", "difference", "p"], rows, "\nPaired tests, on the same users"
        )

    for name in _leading(metrics):
        groups = {label: each.by_history[name] for label, each in results.items() if name in each.by_history}
        sizes = evaluation.history_sizes.items()
        by_size = (
            [size, f"{users:,}", *(each.get(size) for each in groups.values())] for size, users in sizes
        )
        print_table(["history", "users", *groups], by_size, f"\n{name} by the number of items in the history")


def _leading(metrics: list[str]) -> list[str]:
    """One of ratings and one of lists: nDCG, or else the first."""
    of_ratings = [name for name in metrics if Metric.parse(name).of_ratings]
    of_lists = sorted(metrics[len(of_ratings) :], key=lambda name: not name.startswith("ndcg"))
    return of_ratings[:1] + of_lists[:1]


def _spelled(estimate: Estimate | None, sign: str = "") -> str:
    if estimate is None:
        return ""
    interval = "" if estimate.low is None else f" ({estimate.low:{sign}.4f} to {estimate.high:{sign}.4f})"
    return f"{estimate.value:{sign}.4f}{interval}"


def _chance(p: float) -> str:
    return "<0.001" if p < 0.001 else f"{p:.3f}"


def _learns(model: Any) -> str:
    return "ratings or likes" if "target" in model.model_fields else model.learns


def print_models(name: str | None) -> None:
    """Every model in a line, or one model with its settings."""
    classes = [model_class(each) for each in ([name] if name else REGISTRY)]
    summaries = [(each.name, _learns(each), (each.__doc__ or "").partition("\n")[0]) for each in classes]
    if name is None:
        print_table(["model", "learns from", "what it is"], summaries)
        return
    fields, ranges = classes[0].model_fields.items(), ranges_of(classes[0])
    rows = (
        (
            f"model.{key}",
            "" if f.default is None else str(f.default),
            ranges.get(key),
            " ".join((f.description or "").split()),
        )
        for key, f in fields
    )
    print_table(["key", "default", "tuned", "meaning"], rows, f"{name}: {summaries[0][2]}")
