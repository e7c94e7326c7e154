"""The command that describes the models."""

import click

from spark_rec.cli.job_command import cli


@cli.command()
@click.argument("name", required=False)
def models(name: str | None) -> None:
    """List the models, or the settings of one."""
    from spark_rec.console.models import print_models, print_settings

    if name is None:
        print_models()
    else:
        print_settings(name)
