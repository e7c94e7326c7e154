"""Run spark_rec beside its peers and rewrite the tables in docs/benchmarks.md."""

import argparse
import os
import pkgutil
import sys
from collections.abc import Callable
from dataclasses import replace
from fnmatch import fnmatch
from importlib import import_module
from pathlib import Path

from benchmarks import families
from benchmarks.comparison import ROOT, Quality, Speed
from benchmarks.evaluations import run_quality
from benchmarks.machine import describe_machine
from benchmarks.process import RunError
from benchmarks.report import rewrite_page
from benchmarks.results import load_records, save_record
from benchmarks.runner import SMALL_TABLE, run_speed, small_like, warm_class_archive
from benchmarks.scale import Scale, run_scale
from benchmarks.workspace import MissingSplitError, Workspace
from spark_rec.errors import SparkRecError
from spark_rec.jvm.session import open_session

RESULTS = ROOT / "benchmarks" / "results"
PAGE = ROOT / "docs" / "benchmarks.md"

Comparison = Speed | Scale | Quality


def discover() -> dict[str, list[Comparison]]:
    modules = pkgutil.iter_modules(families.__path__)
    return {
        module.name: import_module(f"{families.__name__}.{module.name}").COMPARISONS for module in modules
    }


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--only", default="*", metavar="PATTERN", help="comparisons whose name holds this text or glob")
    add("--data", default=os.environ.get("SPARK_REC_DATA"), metavar="DIR", help="the folder with splits/")
    add("--work", default=ROOT / "build" / "benchmarks", metavar="DIR", help="for tables, outputs and logs")
    add("--kind", choices=["speed", "scale", "quality"], help="only the comparisons of this kind")
    add("--list", action="store_true", help="name the comparisons and stop")
    add("--trial", action="store_true", help=f"time on the {SMALL_TABLE} table, and record nothing")
    return parser


def main() -> int:
    parser = build_parser()
    args = parser.parse_args()
    workspace = Workspace(Path(args.work).resolve(), Path(args.data).resolve() if args.data else None)
    declared = discover()
    chosen = [
        (family, comparison)
        for family, comparisons in declared.items()
        for comparison in comparisons
        if fnmatch(f"{family}/{comparison.name}", f"*{args.only}*")
        and args.kind in (None, type(comparison).__name__.lower())
    ]
    if not chosen:
        parser.error(f"no comparison matches {args.only!r}; --list names them all")

    if args.list:
        print(*(f"{family}/{comparison.name}" for family, comparison in chosen), sep="\n")
        return 0

    def attempt(family: str, comparison: Comparison, run: Callable[..., dict], *more: object) -> bool:
        print(f"{family}/{comparison.name}", flush=True)
        try:
            record = run(comparison, workspace, *more) | {"machine": describe_machine()}
        except MissingSplitError as error:
            print(f"  skipped: {error}", file=sys.stderr)
            return True
        except (RunError, SparkRecError) as error:
            print(f"  failed: {error}", file=sys.stderr)
            return False
        if not args.trial:
            names = [sibling.name for sibling in declared[family]]
            save_record(RESULTS / f"{family}.json", comparison.name, record, names)
            PAGE.write_text(rewrite_page(PAGE.read_text(), load_records(RESULTS)))
        return True

    timed = [(family, each) for family, each in chosen if not isinstance(each, Quality)]
    if args.trial:
        timed = [(family, replace(each, table=small_like(each.table))) for family, each in timed]
    elif any(isinstance(each, Speed) and each.timing == "whole" for _, each in timed):
        warm_class_archive(workspace)
    outcomes = [
        attempt(family, each, run_speed if isinstance(each, Speed) else run_scale) for family, each in timed
    ]
    # The shared session starts last, so that no timing runs beside it.
    if qualities := [(family, each) for family, each in chosen if isinstance(each, Quality)]:
        with open_session({}) as spark:
            outcomes += [attempt(*each, run_quality, spark) for each in qualities]
    return int(not all(outcomes))


if __name__ == "__main__":
    sys.exit(main())
