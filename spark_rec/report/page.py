"""A report as one HTML page, with no script and nothing to fetch."""

import json
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from functools import cache
from operator import itemgetter
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

import spark_rec
from spark_rec.evaluation.results import Evaluation
from spark_rec.metrics.definitions import Metric
from spark_rec.report import charts
from spark_rec.report.comparison import ModelComparison
from spark_rec.report.sample_data import ReportSample
from spark_rec.storage.manifest import table_of
from spark_rec.storage.redaction import redact

MARK = '<!doctype html><meta name="generator" content="spark-rec">'
"""Every report starts with this text, which tells it apart from a user's own file."""

_LONGEST_TEXT = 120


def evaluation_page(evaluation: Evaluation, settings: Mapping[str, Any], seconds: Mapping[str, float]) -> str:
    comparison = ModelComparison(evaluation)
    return _render(
        "evaluation.html",
        {label: vars(result) for label, result in evaluation.results.items()},
        {label: evaluation.samples[label] for label in comparison.best_models},
        {"input.path": evaluation.input, "evaluate.test": evaluation.test_input},
        seconds,
        evaluation=evaluation,
        comparison=comparison,
        shape=evaluation.shape,
        settings=settings,
    )


def run_page(manifest: Mapping[str, Any], sample_data: ReportSample) -> str:
    model = manifest["model"]
    return _render(
        "run.html",
        {model["name"]: model | {"notes": manifest["notes"]}},
        {model["name"]: sample_data},
        {"input.path": manifest["input"]},
        manifest["seconds"],
        manifest=manifest,
        table=table_of(manifest),
        shape=model["shape"],
        settings=manifest["settings"],
    )


def _render(
    template: str,
    models: Mapping[str, Mapping[str, Any]],
    samples_by_model: Mapping[str, ReportSample],
    tables: Mapping[str, Mapping[str, Any] | None],
    seconds: Mapping[str, float],
    **facts: Any,
) -> str:
    """Fill the template. Models and samples are keyed by label, and input summaries by their setting."""
    sample_data = next(iter(samples_by_model.values()))
    page = _templates().get_template(template)
    return MARK + page.render(
        facts,
        models=models,
        colors={label: number for number, label in enumerate(models)},
        samples_by_model=samples_by_model,
        sample_data=sample_data,
        tables={key: summary for key, summary in {**tables, **sample_data.side_tables}.items() if summary},
        stages=[charts.Bar(name, 0, took) for name, took in seconds.items() if name != "Total"],
        total=seconds.get("Total"),
        now=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        version=spark_rec.__version__,
    )


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("spark_rec.report"),
        autoescape=True,
        finalize=_without_secrets,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"figure": _figure, "short": _short, "flatten": _flatten}
    environment.filters |= {"assignments": _assignments, "trial_bars": _trial_bars}
    environment.globals |= {"charts": charts, "duration": _duration}
    return environment


def _without_secrets(value: Any) -> Any:
    """Redact a value that a template prints. Markup is built from values that are already redacted."""
    return value if isinstance(value, Markup) else redact(value)


def _short(text: str) -> str:
    # Redacted first, because a secret that is cut in two is no longer recognized.
    text = redact(text)
    return text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 1] + "…"


def _figure(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return ", ".join(map(_figure, value)) if isinstance(value, list | tuple) else str(value)


def _duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:.1f} min"


def _trial_bars(search: Mapping[str, Any]) -> list[charts.Bar]:
    """Return the trials of one of `auto`'s searches, the best first, with a color for each model."""
    scored = [trial for trial in search["trials"] if trial["score"] is not None]
    scored.sort(key=itemgetter("score"), reverse=not Metric.parse(search["metric"]).lower_is_better)
    names = list(dict.fromkeys(trial["model"] for trial in scored))
    return [
        charts.Bar(name, names.index(name), score, note=" ".join(_assignments(settings)))
        for name, score, settings in map(itemgetter("model", "score", "settings"), scored)
    ]


def _assignments(tree: Mapping[str, Any]) -> list[str]:
    return [f"{key}={_setting(value)}" for key, value in _flatten(tree)]


def _setting(value: Any) -> str:
    """Format a value as `--set` takes it."""
    if isinstance(value, float):
        return f"{value:.4g}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _flatten(tree: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the nested values that are set under dotted keys, with secrets hidden."""
    for name, value in redact(tree).items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{name}.")
        elif isinstance(value, list) and all(isinstance(item, Mapping) for item in value):
            yield from _flatten(dict(enumerate(value, 1)), f"{prefix}{name}.")
        elif value is not None:
            yield f"{prefix}{name}", value
