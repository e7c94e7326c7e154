"""Write docs/settings.md from the settings classes: `python -m docs.write_settings`."""

import json
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from spark_rec.config import fields
from spark_rec.models import REGISTRY, model_class

PAGE = Path(__file__).with_name("settings.md")
INTRODUCTION = """# Settings

Every key of the [job file](commands.md#job-files), and then those of [each model](#models).
`python -m docs.write_settings` writes this page from the settings classes."""


def row(key: str, field: FieldInfo) -> str:
    default = "" if field.default in (None, [], {}) else f"`{json.dumps(field.default)}`"
    meaning = " ".join(field.description.split())
    kinds = [field.annotation, *get_args(field.annotation)]
    choices = [f"`{each}`" for kind in kinds if get_origin(kind) is Literal for each in get_args(kind)]
    if not all(choice in meaning for choice in choices):
        meaning += f" One of {', '.join(choices)}."
    for limit in (each.le for each in field.metadata if hasattr(each, "le")):
        meaning += f" At most {limit:,}."
    return "| `{}` | {} | {} |".format(key, default, meaning.replace("|", r"\|"))


def table(rows: Iterable[str]) -> str:
    return "\n".join(["| Key | Default | Meaning |", "|---|---|---|", *rows])


def sections() -> Iterator[str]:
    for section, keys in groupby(fields(), lambda pair: pair[0].partition(".")[0]):
        yield f"## `{section}`"
        yield table(row(*pair) for pair in keys)


def models() -> Iterator[str]:
    """A row that several models share stands under the first of them."""
    first: dict[str, str] = {}
    for name in REGISTRY:
        model = model_class(name)
        rows = {key: row(key, field) for key, field in fields(model)}
        homes = {key: first.setdefault(text, name) for key, text in rows.items()}
        yield f"### `{name}`"
        yield f"`sr.{model.__name__}`: {model.__doc__.splitlines()[0]}"
        if own := [text for key, text in rows.items() if homes[key] == name]:
            yield table(own)
        shared: dict[str, list[str]] = {}
        for key, home in homes.items():
            if home != name:
                shared.setdefault(home, []).append(f"`{key.removeprefix('model.')}`")
        if shared:
            yield "\n".join(f"As in [`{home}`](#{home}): {', '.join(keys)}." for home, keys in shared.items())


def page() -> str:
    return "\n\n".join([INTRODUCTION, *sections(), "## Models", *models()]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
