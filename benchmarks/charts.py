"""Charts as SVG, with a logarithmic x axis."""

import math
from collections.abc import Iterator, Sequence
from html import escape
from typing import NamedTuple

Curves = dict[str, list[tuple[float, float]]]

WIDTH, HEIGHT, LEFT, TOP, BELOW = 380, 300, 72, 40, 100
COLORS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#000000")
ROUND = sorted(digit * 10.0**power for digit in (1, 2, 5) for power in range(-4, 5))


class Bar(NamedTuple):
    label: str
    speedup: float
    target: float
    met: bool
    note: str


def draw_speedups(bars: Sequence[Bar]) -> str:
    """A bar for each job, from 1x to its speedup, with a mark at its target."""
    left, length, pitch = 430, 340, 24
    values = [1, 2, *(value for bar in bars for value in (bar.speedup, bar.target))]
    first, last, bottom = min(values), max(values) * 1.05, TOP + len(bars) * pitch

    def place(value: float) -> float:
        return left + length * math.log(value / first) / math.log(last / first)

    title = "Times as fast as the peer. A black mark is the target, and an orange bar misses it."
    parts = [_text(left + length / 2 - 50, 22, title)]
    for tick in (tick for tick in ROUND if first <= tick <= last):
        parts += [_line([(place(tick), TOP), (place(tick), bottom)], "#dddddd", 1)]
        parts += [_text(place(tick), bottom + 18, f"{tick:g}x")]
    for at, bar in enumerate(bars):
        y = TOP + (at + 0.5) * pitch
        parts += [_line([(place(1), y), (place(bar.speedup), y)], COLORS[not bar.met], 14)]
        parts += [_line([(place(bar.target), y - 10), (place(bar.target), y + 10)], "black", 2)]
        parts += [_text(left - 10, y + 4, bar.label, "end")]
        parts += [_text(left + length + 10, y + 4, bar.note, "start")]
    return _document(left + length + 290, bottom + 30, parts)


def draw_curves(panels: dict[str, Curves], x_label: str, y_label: str) -> str:
    """Line charts side by side, with one legend."""
    width, height = len(panels) * (LEFT + WIDTH) + 20, TOP + HEIGHT + BELOW
    parts = []
    for at, (title, curves) in enumerate(panels.items()):
        parts += [f'<g transform="translate({LEFT + at * (LEFT + WIDTH)},{TOP})">', *_panel(curves)]
        parts += [_text(WIDTH / 2, -14, title), _text(WIDTH / 2, HEIGHT + 40, x_label)]
        parts += [f'<g transform="rotate(-90)">{_text(-HEIGHT / 2, -48, y_label)}</g>', "</g>"]
    names = list(next(iter(panels.values())))
    for at, name in enumerate(names):
        x, y = 40 + at * (width - 40) / len(names), height - 24
        parts += [_line([(x, y), (x + 20, y)], COLORS[at], 3), _text(x + 25, y + 4, name, "start")]
    return _document(width, height, parts)


def _document(width: int, height: int, parts: list[str]) -> str:
    size, font = f'width="{width}" height="{height}"', 'font-family="Helvetica, Arial, sans-serif"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font} font-size="13">'
    return "\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])


def _panel(curves: Curves) -> Iterator[str]:
    xs, ys = zip(*(point for points in curves.values() for point in points), strict=True)
    first, last = min(xs) / 1.2, max(xs) * 1.2
    step = next(size for size in ROUND if max(ys) / size < 7)
    lines = math.floor(max(ys) / step) + 1

    def place(x: float, y: float) -> tuple[float, float]:
        return WIDTH * math.log(x / first) / math.log(last / first), HEIGHT * (1 - y / (lines * step))

    for value in (line * step for line in range(lines + 1)):
        yield _line([place(first, value), place(last, value)], "#dddddd", 1)
        yield _text(-6, place(first, value)[1] + 4, f"{value:g}", "end")
    for value in (tick for tick in ROUND if first <= tick <= last):
        yield _line([place(value, 0), place(value, lines * step)], "#dddddd", 1)
        yield _text(place(value, 0)[0], HEIGHT + 18, f"{value:g}")
    for color, points in zip(COLORS, curves.values(), strict=False):
        placed = [place(*point) for point in points]
        yield _line(placed, color, 2)
        yield from (f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3" fill="{color}"/>' for x, y in placed)


def _line(points: list[tuple[float, float]], color: str, width: int) -> str:
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    return f'<polyline points="{path}" fill="none" stroke="{color}" stroke-width="{width}"/>'


def _text(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'
