"""The checks that stand between a finished table and its readers."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_rec.engine.dataflow import each
from spark_rec.errors import DataError, GateError
from spark_rec.recommend.output import Output
from spark_rec.storage.ledger import Ledger
from spark_rec.storage.manifest import manifest_in
from spark_rec.storage.redaction import redact
from spark_rec.storage.settings import GateSettings

Manifest = Mapping[str, Any]
_UNPUBLISHED = "so nothing was published"
_BY_ITEM = ("audiences", "similar_items")


def inspected(name: str, output: Output) -> Output:
    """Refuse NaN and repeats in the rows as they will be written. A table of lists gets their count."""
    is_lists = name != "predictions"
    counts = each(_inspect, output.parts, output.as_rows, is_lists).total()
    if counts["bad_scores"]:
        raise GateError(
            f"{counts['bad_scores']:,} scores of {name} are not finite, {_UNPUBLISHED}. "
            "Check the input's values, or raise model.reg."
        )
    if counts["repeats"]:
        raise GateError(
            f"{counts['repeats']:,} rows of {name} repeat an entry of their list, {_UNPUBLISHED}. "
            "This is a fault of spark-rec: report it, and use another model meanwhile."
        )
    return replace(output, summary=output.summary | {"lists": counts["lists"]}) if is_lists else output


def _inspect(part: Any, as_rows: Callable[[Any], Iterable[pa.Table]], is_lists: bool) -> Counter[str]:
    counts: Counter[str] = Counter()
    for rows in as_rows(part):
        scores = rows["score" if is_lists else "prediction"].to_numpy()
        counts["bad_scores"] += int(np.count_nonzero(~np.isfinite(scores)))
        if is_lists:
            # A batch holds whole lists.
            pairs = rows.group_by(rows.column_names[:2], use_threads=False).aggregate([])
            counts["repeats"] += len(rows) - len(pairs)
            counts["lists"] += pc.sum(pc.equal(rows["rank"], 1)).as_py() or 0
    return counts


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

    def check_users(self, names: Sequence[str], manifest: Manifest, ledger: Ledger) -> None:
        """Compare the model with the published ones, and lists with the last for the same request."""
        if self._settings.max_drop >= 1:
            return
        name, earlier = names[0], _manifests(ledger, names[0])
        for then in earlier[:1] + [last for other in names[1:] for last in _manifests(ledger, other)[:1]]:
            now, before = (facts["model"]["shape"]["users"] for facts in (manifest, then))
            self._compare("users in the model", now, before, then["run_id"])
        if name == "model" or "lists" not in manifest[name]:
            return
        request = redact(_request(name, manifest))
        bar = _last_served(name, earlier, request)
        if bar:
            what = "items served" if name in _BY_ITEM else "users served"
            self._compare(what, _served(name, manifest), bar["served"], bar["run_id"])
        if any(request) and (full := _last_served(name, earlier, [None] * len(request))):
            # Runs for small audiences may push the last full one out of those that are kept.
            manifest[name]["last_full_run"] = full

    def _compare(self, what: str, now: int, then: int, run_id: str) -> None:
        least = round((1 - self._settings.max_drop) * then, 6)
        if now < least:
            raise GateError(
                f"The number of {what} fell from {then:,} in the run {run_id} to {now:,}, {_UNPUBLISHED}. "
                "Check that the input is whole. If the drop is meant, add --set gates.max_drop=1 or choose "
                "another output folder."
            )
        if (passed := {"gate": what, "value": now, "limit": f">= {int(np.ceil(least))}"}) not in self.passed:
            self.passed.append(passed)

    def _pass(self, gate: str, value: float, limit: str) -> None:
        self.passed.append({"gate": gate, "value": value, "limit": limit})


def _may_be_empty(name: str, manifest: Manifest) -> bool:
    """Whether the job names its users or pairs, and no rows can only mean that they need none."""
    asked = manifest["settings"]["recommend"]
    if name == "predictions":
        return True
    return bool(asked["users"]) and (asked["fallback"] or not manifest[name].get("recommend.users"))


def _manifests(ledger: Ledger, name: str) -> list[Manifest]:
    """Those of the published run, and then of the kept runs before it."""
    current = ledger.current(name)
    if current is None:
        return []
    before = [
        each for each in ledger.kept() if each.state == "published" and each.finished < current.finished
    ]
    manifests: list[Manifest] = []
    for record in [current, *reversed(before)]:
        # A damaged table must not stop the run that replaces it.
        with suppress(DataError):
            if name in record.names:
                manifests.append(manifest_in(ledger.names.folder(record.folder, name)))
    return manifests


def _request(name: str, manifest: Manifest) -> list[str | None]:
    """The settings that choose who gets a list."""
    keys = ("users", "allow", "deny") if name in _BY_ITEM else ("users",)
    return [manifest["settings"]["recommend"][key] for key in keys]


def _last_served(name: str, earlier: list[Manifest], request: list[str | None]) -> dict[str, Any] | None:
    for manifest in earlier:
        if _request(name, manifest) == request:
            return {"run_id": manifest["run_id"], "served": _served(name, manifest)}
    return earlier[0][name].get("last_full_run") if earlier and not any(request) else None


def _served(name: str, manifest: Manifest) -> int:
    """Lists, less those that the fallback alone gives to users that the model does not know."""
    summary, fills = manifest[name], manifest["settings"]["recommend"]["fallback"]
    lists = next(summary[key] for key in ("lists", "users", "items") if key in summary)
    return max(lists - fills * summary.get("new_users", 0), 0)
