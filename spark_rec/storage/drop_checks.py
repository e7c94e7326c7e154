"""Which figures of a run `gates.max_drop` compares, and with which earlier run.

Each figure is compared with the latest run that should have given the same one. A manifest that lacks a
figure, as those of earlier releases do, is compared on the others.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from spark_rec.errors import DataError
from spark_rec.storage.manifest import manifest_in
from spark_rec.storage.redaction import redact
from spark_rec.storage.runs.ledger import Ledger

Manifest = Mapping[str, Any]
_BY_ITEM = ("audiences", "similar_items")


class DropCheck(NamedTuple):
    figure: str
    current: int
    previous: int
    previous_run_id: str


def listed_role(name: str) -> str:
    """Return whether the lists of this table hold a `user` or an `item` in each place."""
    return "user" if name in ("audiences", "similar_users") else "item"


def drop_checks(names: Sequence[str], manifest: Manifest, ledger: Ledger) -> Iterator[DropCheck]:
    """Yield the figures of a run that publishes `names`, each beside its earlier value.

    Runs for small audiences may push the last full run out of those that are kept, so such a run's
    `manifest` is given the figures of that one to carry forward.
    """
    name = names[0]
    histories = [_manifests(ledger, published) for published in names]
    for old in (history[0] for history in histories if history):
        yield DropCheck("users in the model", _size(manifest, "users"), _size(old, "users"), old["run_id"])
    for history in histories:
        if same_input := _last_with_same_input(manifest, history):
            yield from _input_checks(manifest, same_input)
    if name == "model" or "lists" not in manifest[name]:
        return
    new, earlier = _list_figures(name, manifest), [_list_figures(name, old) for old in histories[0]]
    if earlier and (carried := histories[0][0][name].get("last_full_run")):
        earlier.append({"request": [None] * len(new["request"]), **carried})
    same_request = [old for old in earlier if old["request"] == new["request"]]
    for old in same_request[:1]:
        what = "items served" if name in _BY_ITEM else "users served"
        yield DropCheck(what, new["served"], old["served"], old["run_id"])
    for old in [old for old in same_request if _lists_comparable(new, old)][:1]:
        what = f"distinct {listed_role(name)}s in the lists"
        yield DropCheck(what, new["distinct"], old["distinct"], old["run_id"])
    if any(new["request"]) and (full := [old for old in earlier if not any(old["request"])]):
        manifest[name]["last_full_run"] = full[0]


def _manifests(ledger: Ledger, name: str) -> list[Manifest]:
    """Return the manifests of the published run and of the kept runs before it, newest first."""
    current = ledger.current(name)
    if current is None:
        return []
    manifests: list[Manifest] = []
    for record in [current, *reversed(ledger.published_before(current))]:
        # A damaged table must not stop the run that replaces it.
        with suppress(DataError):
            if name in record.names:
                manifests.append(manifest_in(ledger.names.folder(record.folder, name)))
    return manifests


def _size(manifest: Manifest, key: str) -> int:
    return manifest["model"]["shape"][key]


def _last_with_same_input(new: Manifest, history: list[Manifest]) -> Manifest | None:
    """Return the latest manifest in `history` whose job should have read the same rows.

    Training reads everyone's rows, while a saved model needs only those of the users that it serves.
    """

    def request(manifest: Manifest) -> list[str | None]:
        settings = manifest["settings"]
        keys = [settings["recommend"]["users"], settings["predict"]["pairs"]]
        return redact(keys) if settings["model"]["path"] else []

    # A saved model that serves everyone is compared with the training input until it has a run of its own.
    for wanted in [request(new)] if any(request(new)) else [request(new), []]:
        for old in history:
            if new["input"] and old["input"] and (request(old), _row_kind(old)) == (wanted, _row_kind(new)):
                return old
    return None


def _row_kind(manifest: Manifest) -> list[Any]:
    """Return what the job says that a row is. A job that moves from ratings to events counts other things.

    The path and `input.where` are not part of it, because they may name another day on each night.
    """
    settings = manifest["settings"]["input"]
    return redact([settings["feedback"], settings["columns"]["item"], settings.get("events") or None])


def _input_checks(new: Manifest, old: Manifest) -> Iterator[DropCheck]:
    new_input, old_input, run_id = new["input"], old["input"], old["run_id"]
    if "estimated_items" in old_input:
        yield DropCheck("rows in the input", new_input["rows_kept"], old_input["rows_kept"], run_id)
        what = "items in the input (estimated)"
        yield DropCheck(what, new_input["estimated_items"], old_input["estimated_items"], run_id)
    else:
        # The first release counted the rows after `input.until` as kept, and only the model's items.
        rows = "rows_read" if old["settings"]["input"]["until"] else "rows_kept"
        yield DropCheck("rows in the input", new_input[rows], old_input[rows], run_id)
        yield DropCheck("items in the model", _size(new, "items"), _size(old, "items"), run_id)


def _list_figures(name: str, manifest: Manifest) -> dict[str, Any]:
    """Return the figures of a run's lists, with the settings that shape them."""
    summary, settings = manifest[name], manifest["settings"]
    asked = redact(settings["recommend"])
    lists = next(summary[key] for key in ("lists", "users", "items") if key in summary)
    return {
        "run_id": manifest.get("run_id"),
        # A user that the model does not know, and who gets only the fallback, does not count as served.
        "served": max(lists - asked["fallback"] * summary.get("new_users", 0), 0),
        "distinct": summary.get(f"distinct_{listed_role(name)}s"),
        # These settings choose who gets a list, and the rules choose what may be on it.
        "request": [asked[key] for key in (("users", "allow", "deny") if name in _BY_ITEM else ("users",))],
        "rules": asked
        | {
            "explain": None,
            "min_item_rows": settings["input"]["min_item_rows"],
            "meaning": _row_kind(manifest),
        },
        "model_asked": settings["model"]["name"] or ("saved" if settings["model"]["path"] else "auto"),
        "model_used": manifest["model"]["name"],
    }


def _lists_comparable(new: Mapping[str, Any], old: Mapping[str, Any]) -> bool:
    """Return whether two runs should list about as many distinct ids.

    Another rule or model changes that number on purpose. Another hyperparameter or choice by `auto` does not.
    """
    return (
        old.get("distinct") is not None
        and all(old["rules"].get(key, value) == value for key, value in new["rules"].items())
        and any(new[key] == old[key] for key in ("model_asked", "model_used"))
    )
