"""The geometry of the charts, in percent of their frames, so that text keeps its size at any width."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

_TICKS = 4  # about how many steps an axis has
_LABEL_HEIGHT, _LETTER_WIDTH = 7, 3  # the room that a point's label takes in a narrow frame


@dataclass(frozen=True)
class ChartAxis:
    title: str
    low: float
    high: float
    ticks: dict[float, str]

    @classmethod
    def over(cls, title: str, values: Iterable[float], whole: bool = False, unit: str = "") -> "ChartAxis":
        """Return an axis between round numbers around the values. With `whole`, its ticks are integers."""
        values = list(values)
        low, high = min(values), max(values)
        if high - low <= 1e-9 * abs(high):
            high = low + (abs(low) / 10 or 1)
        rough = max((high - low) / _TICKS, whole)
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough * 0.8)
        first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
        digits = max(0, -math.floor(math.log10(step) + 1e-9))
        ticks = {n * step: f"{n * step:,.{digits}f}{unit}" for n in range(first, last + 1)}
        return cls(title, first * step, last * step, ticks)

    @classmethod
    def across(cls, title: str, labels: Sequence[str]) -> "ChartAxis":
        """Return an axis of categories, which stand at 0, 1, 2 and so on."""
        return cls(title, -0.5, len(labels) - 0.5, dict(enumerate(labels)))

    def at(self, value: float) -> float:
        return round(100 * (value - self.low) / (self.high - self.low), 2)


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    tip: str = ""


@dataclass(frozen=True)
class Series:
    name: str
    color: int
    points: list[Point]


@dataclass(frozen=True)
class Plot:
    x: ChartAxis
    y: ChartAxis
    series: list[Series]

    def labels(self) -> list[tuple[Series, float, int, int]]:
        """Place the label of each one-point series. Return its x, its side as 1 or -1, and a free y."""
        points = [series.points[0] for series in self.series]
        dots = [(self.x.at(point.x), 100 - self.y.at(point.y)) for point in points]
        taken, placed = [(x, x, y) for x, y in dots], []
        for series, (x, y) in sorted(zip(self.series, dots, strict=True), key=lambda pair: pair[1][1]):
            width = _LETTER_WIDTH * (len(series.name) + 1)
            spans = {1: (x + 1, x + width), -1: (x - width, x - 1)}
            free = [
                (side, at)
                for side, (left, right) in spans.items()
                for at in range(101)
                if left >= 0 and right <= 100
                if not any(
                    a <= right and left <= b and abs(at - other) < _LABEL_HEIGHT for a, b, other in taken
                )
            ]
            side, at = min(free, key=lambda place: abs(place[1] - y), default=(1 if x < 50 else -1, round(y)))
            taken.append((*spans[side], at))
            placed.append((series, x, side, at))
        return placed


@dataclass(frozen=True)
class Bar:
    name: str
    color: int
    value: float
    interval: tuple[float, float] | None = None
    note: str = ""


def scaled(bars: Sequence[Bar], from_zero: bool = True) -> list[tuple[Bar, Bar]]:
    """Pair each bar with a copy in percent of an axis that holds them all."""
    values = [value for bar in bars for value in (bar.value, *(bar.interval or ()))]
    low, high = min(values + [0] * from_zero), max(values)
    margin = 0 if from_zero else (high - low) / 20
    axis = ChartAxis("", low - margin, high + margin if high > low else low + 1, {})

    def placed(bar: Bar) -> Bar:
        interval = bar.interval and (axis.at(bar.interval[0]), axis.at(bar.interval[1]))
        return replace(bar, value=axis.at(bar.value), interval=interval)

    return [(bar, placed(bar)) for bar in bars]


def curve(x: str, y: str, values: Sequence[float], color: int) -> Plot:
    """Plot one value for each step, counting from 1."""
    points = [Point(step, value, f"{x} {step}: {value:.5g}") for step, value in enumerate(values, 1)]
    return Plot(
        ChartAxis.over(x, [0, len(values)], whole=True), ChartAxis.over(y, values), [Series(y, color, points)]
    )


def columns(x: str, y: str, counts: Mapping[str, int], ticks: Sequence[str] | None = None) -> Plot:
    """Plot a count for each category. `ticks` are shorter names, of which about six are shown."""
    names, every = list(ticks or counts), math.ceil(len(counts) / 6)
    points = [Point(at, count, f"{name}: {count:,} {y}") for at, (name, count) in enumerate(counts.items())]
    up = ChartAxis.over(y, [0, *counts.values()], whole=True)
    return Plot(
        ChartAxis.across(x, [name if at % every == 0 else "" for at, name in enumerate(names)]),
        replace(up, ticks={value: compact(value) for value in up.ticks}),
        [Series(y, 0, points)],
    )


def size_histogram(x: str, y: str, counts: Sequence[int]) -> Plot:
    """Plot the `counts` of the sizes 0, 1, 2 to 3, 4 to 7, and so on."""
    used = [at for at, count in enumerate(counts) if count]
    spans = {at: (2**at // 2, 2**at - 1) for at in range(used[0], used[-1] + 1)}
    named = {f"{a:,}" if a == b else f"{a:,} to {b:,}": counts[at] for at, (a, b) in spans.items()}
    return columns(x, y, named, [compact(low) + "+" * (low < high) for low, high in spans.values()])


def compact(number: float) -> str:
    """Format a number briefly, as 950, 1.5k or 20M."""
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if number >= size:
            return f"{round(number / size, 1 if number < 10 * size else 0):g}{suffix}"
    return f"{number:g}"
