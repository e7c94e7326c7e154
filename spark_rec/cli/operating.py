"""The commands that look at, check and put back what was published."""

from collections.abc import Sequence

import click

from spark_rec.cli.commands import Flag, cli

RUN_FLAGS: tuple[Flag, ...] = ()
"""The flags of every command that publishes."""


@cli.command()
@click.argument("folder", metavar="DIR")
@click.option("--user", "users", metavar="ID", multiple=True, help="Whose rows to print. Repeatable.")
def show(folder: str, users: Sequence[str]) -> None:
    """Print some rows of a published table."""
    from spark_rec.console.show import show

    show(folder, users)
