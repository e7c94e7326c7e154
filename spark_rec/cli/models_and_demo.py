"""The commands that introduce the product."""

import click

from spark_rec.cli.commands import cli
from spark_rec.console.logs import showing_progress


@cli.command()
@click.argument("name", required=False)
def models(name: str | None) -> None:
    """List the models, or the settings of one."""
    from spark_rec.console.models import print_models, print_settings

    if name is None:
        print_models()
    else:
        print_settings(name)


@cli.command()
def demo() -> None:
    """Run the main job on bundled data, and print a few users' histories beside their lists."""
    from spark_rec.demo import print_demo, run_demo

    with showing_progress():
        rows = run_demo()
    print_demo(rows)
