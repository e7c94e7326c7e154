import pytest

from benchmarks.__main__ import PAGES, chosen, parser
from benchmarks.report import costs, rewrite_page
from benchmarks.results import load_records, save_records
from benchmarks.run import ROOT, peer, threads
from benchmarks.suites import DECLARED, cliffs, quality, sections, targets

OURS, PEER = threads("fit_events", "m", "1m", {}), peer("implicit", "ials", "1m", {})


@pytest.mark.parametrize(
    ("seconds", "ours", "theirs", "met"),
    [
        (20, {"ndcg@10": 0.1995, "precision@10": 0.1}, {"ndcg@10": 0.2}, True),
        (21, {"ndcg@10": 0.3, "precision@10": 0.1}, {"ndcg@10": 0.2}, False),
        (10, {"ndcg@10": 0.198, "precision@10": 0.1}, {"ndcg@10": 0.2}, False),
        (10, {"ndcg@10": 0.3, "precision@10": 0.09}, {"ndcg@10": 0.2}, False),
        (10, {"rmse": 0.7}, {"rmse": 0.8}, True),
        (10, {"rmse": 0.802}, {"rmse": 0.8}, False),
    ],
)
def test_a_target_needs_the_speed_and_the_quality(seconds, ours, theirs, met):
    records = {
        OURS.name: {"seconds": seconds, "quality": ours},
        PEER.name: {"seconds": 100, "quality": theirs},
    }
    assert targets.Target("A job", OURS, PEER, 5, precision=0.1).met(records) is met


def test_nested_stages_count_once():
    stages = {"Reading": 2.0, "Training ials": 3.0, "Training auto": 5.0, "Writing": 1.0}
    assert costs({"seconds": 12.0, "peak_gb": 1.5, "stages": stages}) == [
        *("12.0", "", "2.0", "", "5.0", "", "1.0", "4.0", "1.50")
    ]


def test_the_mode_that_auto_picks_is_held_against_rounds():
    records = {
        "a/x=1": {"seconds": 20, "mode": "single"},
        "a/mode=rounds/x=1": {"seconds": 10},
        "b": {"seconds": 10.4, "mode": "single"},
        "b/mode=rounds": {"seconds": 10},
    }
    rows = cliffs.sections(records)["modes"].splitlines()[2:]
    assert rows == ["| `a/x=1` | single | 20.0 | 10.0 | **missed** |", "| `b` | single | 10.4 | 10.0 | met |"]


@pytest.mark.parametrize(
    ("metric", "goal"), [("rmse", "≤ P and Q: **missed** on b"), ("ndcg@10", "≥ P and Q: **missed** on a, b")]
)
def test_quality_is_held_against_the_best_rival(metric, goal):
    figures = {"`m`": {"a": 0.4, "b": 0.6, "c": 0.9}, "P": {"a": 0.5, "b": 0.5}, "Q": {"b": 0.7}}
    assert quality.goal(quality.Quality("m", metric, "abc", "PQ"), figures) == goal


def test_only_the_marked_parts_change():
    page = rewrite_page("A\n<!-- x:start -->stale<!-- x:end -->\nB", {"x": r"a \1"})
    assert page == "A\n<!-- x:start -->\n\na \\1\n\n<!-- x:end -->\nB"


def test_the_pages_show_the_recorded_results():
    pages = [(ROOT / page).read_text() for page in PAGES]
    filling = sections(load_records(ROOT / "benchmarks" / "results.json"))
    assert [rewrite_page(page, filling) for page in pages] == pages
    assert [name for name in filling if f"<!-- {name}:start -->" not in "".join(pages)] == []


def test_a_failure_of_any_run_is_shown_as_such():
    shown = sections({name: {"failure": "over 5 s"} for name in DECLARED})
    assert all(
        "**over 5 s**" in shown[name] for name in ("targets", "models", "commands", "cliffs", "cluster")
    )
    assert not any(", met" in text or "| met" in text for text in shown.values())


def test_missing_chooses_what_failed_or_never_ran():
    args = parser().parse_args(["targets", "--missing", "--only", "peer/surprise"])
    first, second, third = (run.name for run in chosen(args, {}))
    assert [run.name for run in chosen(args, {first: {"seconds": 1}, second: {"failure": "failed"}})] == [
        second,
        third,
    ]


def test_records_that_nothing_declares_are_dropped(tmp_path):
    file = tmp_path / "results.json"
    save_records(
        file, {"retired": {}, "second": {"run": 2}, "first": {"run": 1}}, ["first", "second", "third"]
    )
    assert list(load_records(file).items()) == [("first", {"run": 1}), ("second", {"run": 2})]
