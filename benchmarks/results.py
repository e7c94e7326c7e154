"""The latest record of each run, in a JSON file with a line for each."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

Record = dict[str, Any]
Records = dict[str, Record]


def load_records(file: Path) -> Records:
    return json.loads(file.read_text()) if file.exists() else {}


def save_records(file: Path, records: Records, declared: Iterable[str]) -> None:
    """In the order of `declared`. A record that nothing declares any more is dropped."""
    lines = (f"{json.dumps(name)}: {json.dumps(records[name])}" for name in declared if name in records)
    draft = file.with_suffix(".draft")
    draft.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    draft.replace(file)
