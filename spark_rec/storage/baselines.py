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
    what: str
    now: int
    then: int
    run_id: str
    """The run that `then` comes from."""


def listed_role(name: str) -> str:
    """Return whether the lists of this table hold a `user` or an `item` in each place."""
    return "user" if name in ("audiences", "similar_users") else "item"


def comparisons(names: Sequence[str], manifest: Manifest, ledger: Ledger) -> Iterator[DropCheck]:
    """Yield the figures of a run that publishes `names`, each beside its earlier value.

    Runs for small audiences may push the last full run out of those that are kept, so such a run's
    `manifest` is given the figures of that one to carry forward.
    """
    name = names[0]
    histories = [_manifests(ledger, each) for each in names]
    for then in (history[0] for history in histories if history):
        yield DropCheck("users in the model", _size(manifest, "users"), _size(then, "users"), then["run_id"])
    for history in histories:
        if same_input := _last_with_same_input(manifest, history):
            yield from _of_input(manifest, same_input)
    if name == "model" or "lists" not in manifest[name]:
        return
    now, earlier = _list_figures(name, manifest), [_list_figures(name, each) for each in histories[0]]
    if earlier and (carried := histories[0][0][name].get("last_full_run")):
        earlier.append({"request": [None] * len(now["request"]), **carried})
    same_request = [then for then in earlier if then["request"] == now["request"]]
    for then in same_request[:1]:
        what = "items served" if name in _BY_ITEM else "users served"
        yield DropCheck(what, now["served"], then["served"], then["run_id"])
    for then in [each for each in same_request if _lists_alike(now, each)][:1]:
        what = f"distinct {listed_role(name)}s in the lists"
        yield DropCheck(what, now["distinct"], then["distinct"], then["run_id"])
    if any(now["request"]) and (full := [then for then in earlier if not any(then["request"])]):
        manifest[name]["last_full_run"] = full[0]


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


def _size(manifest: Manifest, key: str) -> int:
    return manifest["model"]["shape"][key]


def _last_with_same_input(now: Manifest, history: list[Manifest]) -> Manifest | None:
    """Training reads everyone's rows, while a saved model needs only those of the users that it serves."""

    def request(manifest: Manifest) -> list[str | None]:
        settings = manifest["settings"]
        keys = [settings["recommend"]["users"], settings["predict"]["pairs"]]
        return redact(keys) if settings["model"]["path"] else []

    # A saved model that serves everyone is held to the input of training until it has a run of its own.
    for wanted in [request(now)] if any(request(now)) else [request(now), []]:
        for then in history:
            if now["input"] and then["input"] and (request(then), _meaning(then)) == (wanted, _meaning(now)):
                return then
    return None


def _meaning(manifest: Manifest) -> list[Any]:
    """Return what the job says that a row is. A job that moves from ratings to events counts other things.

    The path and `input.where` are not part of it, because they may name another day on each night.
    """
    settings = manifest["settings"]["input"]
    return redact([settings["feedback"], settings["columns"]["item"], settings.get("events") or None])


def _of_input(now: Manifest, then: Manifest) -> Iterator[DropCheck]:
    new, old, run_id = now["input"], then["input"], then["run_id"]
    if "estimated_items" in old:
        yield DropCheck("rows in the input", new["rows_kept"], old["rows_kept"], run_id)
        what = "items in the input (estimated)"
        yield DropCheck(what, new["estimated_items"], old["estimated_items"], run_id)
    else:
        # The first release counted the rows after `input.until` as kept, and only the model's items.
        rows = "rows_read" if then["settings"]["input"]["until"] else "rows_kept"
        yield DropCheck("rows in the input", new[rows], old[rows], run_id)
        yield DropCheck("items in the model", _size(now, "items"), _size(then, "items"), run_id)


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
            "meaning": _meaning(manifest),
        },
        "model_asked": settings["model"]["name"] or ("saved" if settings["model"]["path"] else "auto"),
        "model_used": manifest["model"]["name"],
    }


def _lists_alike(now: Mapping[str, Any], then: Mapping[str, Any]) -> bool:
    """Another rule or another model changes the variety of the lists on purpose.

    Another hyperparameter does not, and neither does another choice that `auto` makes by itself.
    """
    return (
        then.get("distinct") is not None
        and all(then["rules"].get(key, value) == value for key, value in now["rules"].items())
        and any(now[key] == then[key] for key in ("model_asked", "model_used"))
    )
