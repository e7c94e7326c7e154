"""The command that prints a published table."""

from collections.abc import Sequence

import click

from spark_rec.cli.job_command import cli


@cli.command()
@click.argument("folder", metavar="DIR")
@click.option("--user", "users", metavar="ID", multiple=True, help="Whose rows to print. Repeatable.")
def show(folder: str, users: Sequence[str]) -> None:
    """Print some rows of a published table."""
    from spark_rec.console.show import show

    show(folder, users)
