"""What is measured and how it is shown. Each module lists its runs, and makes tables of their records."""

from benchmarks.results import Records
from benchmarks.suites import cliffs, quality, scale, survey, targets

_LISTED = {
    "targets": targets.RUNS,
    "survey": survey.RUNS,
    "cliffs": cliffs.RUNS,
    "cold": targets.COLD,
    "scale": scale.RUNS,
    "quality": quality.RUNS,
    "full": survey.FULL,
    "pages": [],
}
SUITES: dict[str, list] = {suite: [] for suite in _LISTED}
"""A run belongs to the first suite that lists it, and the later ones use its record."""
DECLARED: dict[str, str] = {}
"""The suite of each run, by name."""

for suite, runs in _LISTED.items():
    for run in runs:
        if run.name not in DECLARED:
            DECLARED[run.name] = suite
            SUITES[suite].append(run)


def sections(records: Records) -> dict[str, str]:
    """The text for each pair of markers in the pages."""
    machines = dict.fromkeys(record["machine"] for record in records.values() if "machine" in record)
    found = {"machine": "\n".join(f"- {machine}" for machine in machines)}
    for module in (targets, survey, cliffs, scale, quality):
        found |= module.sections(records)
    return found
