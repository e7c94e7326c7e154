import pytest

from benchmarks.report import rewrite_page
from benchmarks.results import load_records, save_record

PARTS = ("speed", "quality", "scale", "defaults", "machine")
PAGE = "".join(f"On {s}.\n<!-- {s}:start -->stale<!-- {s}:end -->\n" for s in PARTS)
MACHINE = {"hardware": "an abacus", "software": "beads"}


def row(name, seconds, **fields):
    return {"name": name, "seconds": seconds, "peak_gb": 1.5, "quality": {"score": 0.25}, **fields}


SPEED = {
    "kind": "speed",
    "title": "A job",
    "table": "1m",
    "timing": "whole",
    "ours": [row("warm", 20, targets={"Peer": 5}), row("cold", 40, targets={"Peer": 5})],
    "peers": [row("Peer", 100, version="1.0")],
    "machine": MACHINE,
}


def test_speed_rows_show_the_ratio_and_the_verdict():
    page = rewrite_page(PAGE, {"family/job": SPEED})
    assert "| warm | 20.0 | 1.50 | 0.2500 | 5.00x (target 5x, met) |" in page
    assert "| cold | 40.0 | 1.50 | 0.2500 | 2.50x (target 5x, **missed**) |" in page
    assert "| Peer 1.0 | 100.0 |" in page
    assert "| an abacus | beads | all |" in page


@pytest.mark.parametrize(
    ("metric", "goal"), [("rmse", "at most 1, met"), ("ndcg@10", "at least 1, **missed**")]
)
def test_lower_is_better_for_errors_only(metric, goal):
    splits = [row("split", 1, quality={metric: 0.4}, reference=0.5)]
    record = {"kind": "quality", "model": "m", "settings": [], "metric": metric, "reference": "Peer"}
    page = rewrite_page(PAGE, {"family/q": {**record, "target": 1, "splits": splits, "machine": MACHINE}})
    assert f"| 0.4000 | 0.5000 (Peer) | 0.800 | {goal} |" in page


def test_a_job_with_no_peer_shows_its_cost():
    alone = SPEED | {"ours": [row("warm", 20, targets={})], "peers": []}
    assert "| warm | 20.0 | 1.50 | 0.2500 |\n" in rewrite_page(PAGE, {"family/job": alone})


def test_the_table_of_defaults_joins_a_models_records_and_leaves_variants_out():
    def record(model, settings, **errors):
        splits = [row(name, 1, quality={"rmse": value}, reference=1) for name, value in errors.items()]
        facts = {"kind": "quality", "metric": "rmse", "reference": "Peer", "target": None, "machine": MACHINE}
        return facts | {"model": model, "settings": settings, "splits": splits}

    records = [
        record("m", [], a=0.9),
        record("m", ["input.feedback=ratings"], b=0.5),
        record("m", ["model.rank=2"], a=0.1),
        record("n", ["input.links=x"], a=0.8),
    ]
    page = rewrite_page(PAGE, dict(zip("wxyz", records, strict=True)))
    assert "| `m` | 0.9000 | **0.5000** |\n| `n` with links | **0.8000** |  |\n\n<!-- defaults:end" in page


def test_only_the_marked_parts_change():
    page = rewrite_page(PAGE, {"family/job": SPEED})
    assert "stale" not in page
    assert "<!-- speed:end -->\nOn quality.\n<!-- quality:start -->" in page
    assert rewrite_page(page, {"family/job": SPEED}) == page


def test_a_page_without_markers_is_refused():
    with pytest.raises(ValueError, match="speed:start"):
        rewrite_page("Prose only.", {})


def test_a_rerun_keeps_the_other_declared_records(tmp_path):
    file = tmp_path / "family.json"
    for name in ("retired", "second", "first"):
        save_record(file, name, {"run": 1}, ["first", "second", "retired"])
    save_record(file, "second", {"run": 2}, ["first", "second"])
    assert list(load_records(tmp_path).items()) == [
        ("family/first", {"run": 1}),
        ("family/second", {"run": 2}),
    ]
