"""Run spark_rec beside its peers, and rewrite the tables of the docs after each run."""

import argparse
import os
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from fnmatch import fnmatch
from functools import cache
from pathlib import Path

from benchmarks.report import rewrite_page, seconds
from benchmarks.results import Record, Records, load_records, save_records
from benchmarks.run import ROOT, Run
from benchmarks.runner import REPEAT_BELOW_SECONDS, record_of
from benchmarks.suites import DECLARED, SUITES, sections
from benchmarks.suites.quality import Evaluation
from benchmarks.suites.targets import plot
from benchmarks.workspace import MissingDataError, Workspace
from spark_rec.spark.session.builder import open_session

RESULTS = "benchmarks/results.json"
PAGES = ("README.md", "docs/benchmarks.md", "docs/quality.md")
PLOT = "docs/benchmarks.svg"


def parser() -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = made.add_argument
    add("suites", nargs="+", choices=SUITES, metavar="SUITE", help=", ".join(SUITES))
    add("--only", action="append", metavar="PATTERN", help="runs whose name holds this text or glob")
    add("--skip", action="append", default=[], metavar="PATTERN", help="leave out such runs")
    add("--missing", action="store_true", help="only runs that have no result, or that failed")
    help = f"take the median of N for our runs that have a target and last under {REPEAT_BELOW_SECONDS} s"
    add("--repeats", type=int, default=1, metavar="N", help=help)
    add("--data", type=Path, default=os.environ.get("SPARK_REC_DATA"), metavar="DIR", help="public data sets")
    add("--work", type=Path, default=ROOT / "build" / "benchmarks", metavar="DIR", help="tables and logs")
    add("--list", action="store_true", help="name the runs and stop")
    add("--trial", action="store_true", help="use tiny tables, and write the results under --work")
    return made


def chosen(args: argparse.Namespace, records: Records) -> list[Run | Evaluation]:
    def matches(name: str, patterns: list[str]) -> bool:
        return any(fnmatch(name, f"*{pattern}*") for pattern in patterns)

    return [
        run
        for suite in dict.fromkeys(args.suites)
        for run in SUITES[suite]
        if matches(run.name, args.only or [""]) and not matches(run.name, args.skip)
        if not args.missing or run.name not in records or "failure" in records[run.name]
    ]


def write_pages(root: Path, records: Records) -> None:
    (root / PLOT).parent.mkdir(parents=True, exist_ok=True)
    (root / PLOT).write_text(plot(records))
    filling = sections(records)
    for page in PAGES:
        (root / page).write_text(rewrite_page((ROOT / page).read_text(), filling))


def attempt(make: Callable[[], Record]) -> Record | None:
    """One run's trouble must not cost the hour of runs behind it."""
    try:
        return make()
    except MissingDataError as error:
        print(f"  skipped: {error}")
        return None
    except Exception:
        traceback.print_exc()
        return {"failure": "failed"}


def main() -> int:
    args = parser().parse_args()
    workspace = Workspace(args.work.resolve(), args.data and args.data.resolve(), args.trial)
    root = workspace.work / "trial" if args.trial else ROOT
    records = load_records(root / RESULTS)
    # The evaluations' shared session starts last, so that no timing runs beside it.
    runs = sorted(chosen(args, records), key=lambda run: isinstance(run, Evaluation))
    if args.list:
        print(*(run.name for run in runs), sep="\n")
        return 0

    (root / RESULTS).parent.mkdir(parents=True, exist_ok=True)
    failed = []
    with ExitStack() as stack:
        spark = cache(lambda: stack.enter_context(open_session({})))

        def make(run: Run | Evaluation) -> Record:
            if isinstance(run, Evaluation):
                return run.record(workspace, spark)
            if run.after and not workspace.output(run.after).exists():
                record_of(run.after, workspace, 1)
            return record_of(run, workspace, args.repeats)

        for at, run in enumerate(runs, start=1):
            print(f"{time.strftime('%H:%M:%S')} {at}/{len(runs)} {run.name}", flush=True)
            if record := attempt(lambda run=run: make(run)):
                records[run.name] = record
                save_records(root / RESULTS, records, DECLARED)
                failed += [run.name] * ("failure" in record)
                took = "" if "value" in record else seconds(record)
                shown = (record[key] for key in ("value", "repeats", "quality", "steps") if key in record)
                print(" ", took, *shown, flush=True)
                attempt(lambda: write_pages(root, records))
    write_pages(root, records)
    print(f"{len(runs)} chosen, {len(failed)} failed", *failed, sep="\n")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
