"""Turn records into the Markdown tables of the benchmarks page."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from benchmarks.scale import scale_rows

ERROR_METRICS = ("rmse", "mae")
_HEADLINES = ("ndcg@10", "rmse")
_SIDE_INPUTS = {
    "input.links": "links",
    "input.context": "context",
    "input.users": "features",
    "input.items": "features",
}


def rewrite_page(page: str, records: Mapping[str, dict]) -> str:
    """Replace what stands between each pair of markers, and nothing else."""
    speed = [_speed_section(name, record) for name, record in records.items() if record["kind"] == "speed"]
    quality = [record for record in records.values() if record["kind"] == "quality"]
    sections = {
        "speed": "\n\n".join(speed),
        "scale": _table(*scale_rows(records)),
        "quality": _quality_table(quality),
        "defaults": "\n\n".join(filter(None, (_defaults_table(quality, each) for each in _HEADLINES))),
        "machine": _machine_table(records),
    }
    for name, text in sections.items():
        start, end = f"<!-- {name}:start -->", f"<!-- {name}:end -->"
        before, _, rest = page.partition(start)
        _, found, after = rest.partition(end)
        if not found:
            raise ValueError(f"the page needs the markers {start} and {end}")
        page = f"{before}{start}\n\n{text or 'Not measured yet.'}\n\n{end}{after}"
    return page


def _speed_section(name: str, record: dict) -> str:
    peers, metrics = record["peers"], list(record["ours"][0]["quality"])

    def figures(row: dict) -> list[str]:
        return [*_cost(row), *(f"{row['quality'][metric]:.4f}" for metric in metrics)]

    header = ["Contender", "Seconds", "Peak GB", *metrics, *(f"Speedup over {p['name']}" for p in peers)]
    rows = [[row["name"], *figures(row), *(_speedup(row, peer) for peer in peers)] for row in record["ours"]]
    rows += [[f"{peer['name']} {peer['version']}", *figures(peer), *[""] * len(peers)] for peer in peers]
    caption = f"`{name}`: table `{record['table']}`, {record['timing']} time."
    return f"### {record['title']}\n\n{caption}\n\n{_table(header, rows)}"


def _speedup(ours: dict, peer: dict) -> str:
    ratio, target = peer["seconds"] / ours["seconds"], ours["targets"].get(peer["name"])
    if target is None:
        return f"{ratio:.2f}x"
    return f"{ratio:.2f}x (target {target:g}x, {_verdict(ratio >= target)})"


def _quality_table(records: Iterable[dict]) -> str:
    header = ["Model", "Split", "Metric", "Ours", "Reference", "Ratio", "Target"]
    return _table(header, [_quality_row(record, split) for record in records for split in record["splits"]])


def _quality_row(record: dict, split: dict) -> list[str]:
    metric, target = record["metric"], record["target"]
    ours = split["quality"][metric]
    ratio = ours / split["reference"]
    if target is None:
        goal = ""
    elif metric in ERROR_METRICS:
        goal = f"at most {target:g}, {_verdict(ratio <= target)}"
    else:
        goal = f"at least {target:g}, {_verdict(ratio >= target)}"
    # Input settings describe the split; the others tell one variant of a model from another.
    variant = [setting for setting in record["settings"] if not setting.startswith("input.")]
    model = " ".join(f"`{word}`" for word in [record["model"], *variant])
    reference = f"{split['reference']:.4f} ({record['reference']})"
    return [model, split["name"], metric, f"{ours:.4f}", reference, f"{ratio:.3f}", goal]


def _defaults_table(records: Iterable[dict], metric: str) -> str:
    """A row for each model with no setting of its own, a column for each split, and the best in bold."""
    cells: dict[str, dict[str, float]] = defaultdict(dict)
    for record in records:
        keys = [setting.partition("=")[0] for setting in record["settings"]]
        if record["metric"] == metric and all(key.startswith("input.") for key in keys):
            given = " and ".join(dict.fromkeys(_SIDE_INPUTS[key] for key in keys if key in _SIDE_INPUTS))
            label = f"`{record['model']}`" + (f" with {given}" if given else "")
            cells[label] |= {split["name"]: split["quality"][metric] for split in record["splits"]}
    splits = list(dict.fromkeys(split for row in cells.values() for split in row))
    pick = min if metric in ERROR_METRICS else max
    best = {split: pick(row[split] for row in cells.values() if split in row) for split in splits}

    def shown(row: dict[str, float], split: str) -> str:
        if split not in row:
            return ""
        return f"**{row[split]:.4f}**" if row[split] == best[split] else f"{row[split]:.4f}"

    rows = [[label, *(shown(row, split) for split in splits)] for label, row in sorted(cells.items())]
    return _table([metric, *splits], rows)


def _machine_table(records: Mapping[str, dict]) -> str:
    names = defaultdict(list)
    for name, record in records.items():
        names[record["machine"]["hardware"], record["machine"]["software"]].append(f"`{name}`")
    rows = [[*machine, ", ".join(group) if len(names) > 1 else "all"] for machine, group in names.items()]
    return _table(["Hardware", "Software", "Comparisons"], rows)


def _cost(row: dict) -> list[str]:
    return [f"{row['seconds']:.{2 if row['seconds'] < 10 else 1}f}", f"{row['peak_gb']:.2f}"]


def _verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows] if rows else []
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
