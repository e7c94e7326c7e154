"""The command that shows the product on bundled data."""

from spark_rec.cli.job_command import cli
from spark_rec.console.logs import showing_progress


@cli.command()
def demo() -> None:
    """Run the main job on bundled data, and print a few users' histories beside their lists."""
    from spark_rec.demo import print_demo, run_demo

    with showing_progress():
        rows = run_demo()
    print_demo(rows)
