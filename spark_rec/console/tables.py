"""Prints results as tables on stdout. Every cell is plain text, whatever brackets an id holds."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]], title: str | None = None) -> None:
    console = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 160)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for name in header:
        table.add_column(_printable(name), overflow="fold")
    for row in rows:
        table.add_row(*map(_cell, row))
    if title:
        console.print(_printable(title), soft_wrap=True)
    console.print(table)


def _cell(value: Any) -> str:
    return "" if value is None else f"{value:.4f}" if isinstance(value, float) else _printable(value)


def _printable(value: Any) -> str:
    """Return the text with control characters escaped, so that a terminal does not act on them."""
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in str(value))
