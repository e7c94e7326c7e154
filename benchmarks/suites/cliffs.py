"""What must not cost much more than the plain case: text ids, more blocks, and the mode that `auto` picks."""

from benchmarks.report import at_most, seconds, table, verdict
from benchmarks.results import Record, Records
from benchmarks.run import ROUNDS, job
from benchmarks.suites.survey import LARGE, default_job
from benchmarks.suites.targets import IALS, headline

TIE = 1.05
"""A mode counts as the faster unless it takes this many times as long as the other."""
_EIGHT, _FORCED = {"engine.blocks": 8}, "/mode=rounds"

_CLIFFS = [
    ("Text ids against integers, Parquet", default_job("ials", f"{LARGE}-text"), default_job("ials"), 1.3),
    (
        "Text ids against integers, CSV",
        default_job("ials", f"{LARGE}-text-csv"),
        default_job("ials", f"{LARGE}-csv"),
        1.3,
    ),
    ("8 blocks against 2, single", headline(keys=_EIGHT), headline(), 1.5),
    ("8 blocks against 2, rounds", headline(keys={**_EIGHT, **ROUNDS}), headline(keys=ROUNDS), 2),
]
RUNS = [
    *(run for _, *runs, _ in _CLIFFS for run in runs),
    *(job("cluster", "recommend", "ials", "1m-new", {**IALS, **mode}, limit=180) for mode in ({}, ROUNDS)),
]


def sections(records: Records) -> dict[str, str]:
    cliffs = []
    for title, *runs, limit in _CLIFFS:
        both = [records.get(run.name) for run in runs]
        found, met = at_most(*both, limit)
        cliffs.append(
            [title, f"`{runs[1].table}`", *map(seconds, both), found, f"{limit:g}x, {met}".strip(", ")]
        )
    pairs = (
        (name.replace(_FORCED, ""), record) for name, record in sorted(records.items()) if _FORCED in name
    )
    modes = [_mode_row(name, records[name], forced) for name, forced in pairs if name in records]
    return {
        "cliffs": table(["Case", "Table", "Seconds", "Plain case", "Ratio", "At most"], cliffs),
        "modes": table(["Run", "`auto` picks", "Seconds", "As rounds", "The faster"], modes),
    }


def _mode_row(name: str, chosen: Record, forced: Record) -> list[str]:
    met = "" if chosen.get("mode") == "rounds" else at_most(chosen, forced, TIE)[1]
    others = forced.get("steps", {})
    # A step of a session is named for its model, and those of its calls have a second word.
    slower = [
        step
        for step, took in chosen.get("steps", {}).items()
        if " " not in step and took > TIE * others.get(step, took)
    ]
    if slower:
        met = f"{verdict(False)} for {', '.join(slower)}"
    return [f"`{name}`", chosen.get("mode", ""), seconds(chosen), seconds(forced), met]
