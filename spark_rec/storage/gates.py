"""The quality gates: checks that a table must pass before it is published."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_rec.engine.dataflow import map_blocks
from spark_rec.engine.ids import merge
from spark_rec.engine.routing import sum_by_id
from spark_rec.engine.tables import Table
from spark_rec.errors import ConfigError, DataError, GateError
from spark_rec.ranking.output import Output
from spark_rec.settings import duration, moment
from spark_rec.storage.drop_checks import DropCheck, Manifest, drop_checks, listed_role
from spark_rec.storage.runs.ledger import Ledger
from spark_rec.storage.settings import GateSettings

_UNPUBLISHED = "so nothing was published"
_DAY_SECONDS = 86_400


def inspected(name: str, output: Output) -> Output:
    """Refuse NaN and repeats in the rows as they will be written.

    The summary of a table of lists gains their count, the number of distinct entries in them, and the share
    of the lists that hold the most common entry.
    """
    if name == "predictions":
        _check_scores(name, map_blocks(_inspect_predictions, output.parts, output.as_rows).total())
        return output
    found = map_blocks(_inspect_lists, output.parts, output.as_rows, output.schema[1].type)
    totals = sum_by_id(map_blocks(lambda both: both[1], found))
    parts = map_blocks(_summarize, map_blocks(lambda both: both[0], found), totals).collect()
    counts = sum((counts for counts, _ in parts), Counter[str]())
    _check_scores(name, counts)
    if counts["repeats"]:
        raise GateError(
            f"{counts['repeats']:,} rows of {name} repeat an entry of their list, {_UNPUBLISHED}. "
            "This is a fault of spark-rec: report it, and use another model meanwhile."
        )
    role, top = listed_role(name), max(top for _, top in parts)
    figures = {
        "lists": counts["lists"],
        f"distinct_{role}s": counts["distinct"],
        f"top_{role}_share": top / max(counts["lists"], 1),
    }
    return replace(output, summary=output.summary | figures)


def _check_scores(name: str, counts: Counter[str]) -> None:
    if counts["bad_scores"]:
        raise GateError(
            f"{counts['bad_scores']:,} scores of {name} are not finite, {_UNPUBLISHED}. "
            "Check the input's values, or raise model.reg."
        )


def _inspect_predictions(part: Any, as_rows: Callable[[Any], Iterable[pa.Table]]) -> Counter[str]:
    return Counter(bad_scores=sum(_not_finite(rows["prediction"]) for rows in as_rows(part)))


def _inspect_lists(
    part: Any, as_rows: Callable[[Any], Iterable[pa.Table]], id_type: pa.DataType
) -> tuple[Counter[str], Table]:
    """Return a block's counts, and for each id that it lists, the number of its lists that hold the id."""
    counts: Counter[str] = Counter()
    ids, lists = [pa.array([], id_type)], [np.empty(0, np.int64)]
    for rows in as_rows(part):
        counts["bad_scores"] += _not_finite(rows["score"])
        # A batch holds whole lists.
        pairs = rows.group_by(rows.column_names[:2], use_threads=False).aggregate([])
        counts["repeats"] += len(rows) - len(pairs)
        counts["lists"] += pc.sum(pc.equal(rows["rank"], 1)).as_py() or 0
        listed = rows.column(1).value_counts()
        ids.append(listed.field("values").cast(id_type))
        lists.append(listed.field("counts").to_numpy())
    distinct, places = merge(ids)
    totals = np.bincount(np.concatenate(places), np.concatenate(lists), len(distinct))
    return counts, Table(distinct, {"lists": totals.astype(np.int64)})


def _not_finite(scores: pa.ChunkedArray) -> int:
    return int(np.count_nonzero(~np.isfinite(scores.to_numpy())))


def _summarize(counts: Counter[str], totals: Table) -> tuple[Counter[str], int]:
    return counts + Counter(distinct=len(totals)), int(totals["lists"].max(initial=0))


class Gates:
    """Each check raises a GateError, or adds to `passed`, which goes into the manifest."""

    def __init__(self, settings: GateSettings) -> None:
        self._settings = settings
        self.passed: list[dict[str, Any]] = []

    def check_metrics(self, values: Mapping[str, float]) -> None:
        for bound in self._settings.bounds:
            name = str(bound.metric)
            if not bound.admits(values[name]):
                raise GateError(
                    f"{name} is {values[name]:.4g} on held-out rows, and gates.metrics asks for {bound}, "
                    f"{_UNPUBLISHED}. Check the input and the model's settings, or ease that bound."
                )
            self._pass(name, values[name], f"{bound.sign} {bound.limit}")

    def check_rows(self, name: str, manifest: Manifest) -> None:
        rows, least = manifest[name]["rows"], self._settings.min_rows
        if least is None:
            least = 0 if _may_be_empty(name, manifest) else 1
        if rows < least:
            raise GateError(
                f"{name} has {f'only {rows:,}' if rows else 'no'} rows, {_UNPUBLISHED}. Check that the "
                "input is whole and that the filters leave something to list, or lower gates.min_rows."
            )
        self._pass("rows", rows, f">= {least}")

    def check_input_age(self, summary: Mapping[str, Any] | None, as_of: str | None) -> None:
        """Compare the newest row in the input's `summary` with the run's date, or else with the present."""
        if (limit := self._settings.max_input_age) is None:
            return
        if summary is None:
            raise ConfigError(
                "gates.max_input_age is set, but this job reads no input. Give it --input, or remove the key."
            )
        if "times" not in summary:
            raise DataError(
                "gates.max_input_age needs the time of the newest row, but the input has no dates. Name a "
                "column of dates or epoch times with input.columns.timestamp, or remove the gate."
            )
        newest, allowed = summary["times"]["last"], duration(limit)
        assert allowed is not None
        age = max((moment(as_of) if as_of else time.time()) - moment(newest), 0)
        if age > allowed:
            present = f"the run's date, {as_of}" if as_of else "now"
            raise GateError(
                f"The input's newest row is dated {newest}, which is {age / _DAY_SECONDS:,.2f} days before "
                f"{present}, and gates.max_input_age is {limit}, {_UNPUBLISHED}. Check that the input is "
                "still being updated, or raise that limit."
            )
        self._pass("input age in days", round(age / _DAY_SECONDS, 3), f"<= {allowed / _DAY_SECONDS:.4g}")

    def check_drops(self, names: Sequence[str], manifest: Manifest, ledger: Ledger) -> None:
        """Compare the run's input, model and lists with those of earlier runs in its output folder."""
        if self._settings.max_drop < 1:
            for check in drop_checks(names, manifest, ledger):
                self._check_drop(check)

    def _check_drop(self, check: DropCheck) -> None:
        figure, current, previous, run_id = check
        least = round((1 - self._settings.max_drop) * previous, 6)
        if current < least:
            raise GateError(
                f"The number of {figure} fell from {previous:,} in the run {run_id} to {current:,}, "
                f"{_UNPUBLISHED}. Check that the input is whole, and that the filters and the model's "
                "settings are right. If the drop is meant, add --set gates.max_drop=1 or choose another "
                "output folder."
            )
        self._pass(figure, current, f">= {int(np.ceil(least))}")

    def _pass(self, gate: str, value: float, limit: str) -> None:
        if (passed := {"gate": gate, "value": value, "limit": limit}) not in self.passed:
            self.passed.append(passed)


def _may_be_empty(name: str, manifest: Manifest) -> bool:
    """Return whether the job names its users or pairs, so that an empty table can be the right answer."""
    asked = manifest["settings"]["recommend"]
    if name == "predictions":
        return True
    return bool(asked["users"]) and (asked["fallback"] or not manifest[name].get("recommend.users"))
