"""Records as Markdown: cells, tables, and the marked parts of a page."""

import re
from collections.abc import Iterable, Mapping, Sequence

from benchmarks.results import Record

_MARKED = re.compile(r"(<!-- (\w+):start -->).*?(<!-- \2:end -->)", re.DOTALL)
# Each column takes the longest stage that starts with one of its words, since stages of training nest.
_STAGES = {
    "Start Spark": ("Starting",),
    "Read": ("Reading",),
    "Blocks": ("Building",),
    "Train": ("Training", "Folding"),
    "Answer": ("Ranking", "Predicting", "Measuring"),
    "Write": ("Writing",),
}
COST_HEADER = ("Seconds", *_STAGES, "Other", "Peak GB")


def rewrite_page(page: str, sections: Mapping[str, str]) -> str:
    """Replace what stands between `<!-- name:start -->` and `<!-- name:end -->`, and nothing else."""

    def filled(marked: re.Match[str]) -> str:
        start, name, end = marked.groups()
        return f"{start}\n\n{sections[name] or 'Not measured.'}\n\n{end}" if name in sections else marked[0]

    return _MARKED.sub(filled, page)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines) if len(lines) > 2 else ""


def number(value: float | None, unit: str = "") -> str:
    """About three digits."""
    return "" if value is None else f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f}{unit}"


def seconds(record: Record | None, step: str | None = None) -> str:
    """The time of a run or of one of its steps, or else what became of it."""
    if not record:
        return "not measured"
    value = record.get("steps", {}).get(step) if step else record.get("seconds")
    return number(value) or f"**{record.get('failure', 'failed')}**"


def ratio(above: Record | None, below: Record | None) -> float | None:
    """Of two runs' times, if both finished."""
    if above and below and "seconds" in above and "seconds" in below:
        return above["seconds"] / below["seconds"]
    return None


def verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def at_most(above: Record | None, below: Record | None, limit: float) -> list[str]:
    """The ratio of two runs' times, and whether it keeps to the `limit`."""
    if (found := ratio(above, below)) is None:
        return ["", verdict(False) if above and "failure" in above else ""]
    return [number(found, "x"), verdict(found <= limit)]


def costs(record: Record) -> list[str]:
    """The cells under `COST_HEADER`."""
    stages = record.get("stages", {})
    parts = [
        max((value for stage, value in stages.items() if stage.startswith(words)), default=None)
        for words in _STAGES.values()
    ]
    known = sum(filter(None, parts))
    parts.append(max(record["seconds"] - known, 0) if known and "seconds" in record else None)
    shown = ("" if part is None else f"{part:.1f}" for part in parts)
    return [seconds(record), *shown, number(record.get("peak_gb"))]
