"""The command that packs spark_rec for a cluster."""

from pathlib import Path

import click

from spark_rec.cli.job_command import cli


@cli.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
def archive(file: Path) -> None:
    """Pack spark_rec for a cluster's executors.

    FILE.tar.gz, for --archives, holds the package and its dependencies except PySpark, as installed here.
    FILE.zip, for --py-files, holds the package alone.
    """
    from spark_rec.shipping import write_archive

    write_archive(file)
    click.echo(f"Wrote {file}: {file.stat().st_size / 1e6:.1f} MB", err=True)
