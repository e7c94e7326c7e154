"""Writing a job file that repeats a job with a chosen model."""

import re
from collections.abc import Mapping
from typing import Any

import tomli_w

from spark_rec.environment import as_written, is_referenced
from spark_rec.settings import Settings
from spark_rec.storage.redaction import HIDDEN, is_secret, mask

_REFERENCE = re.compile(r"\$\{\w+\}")
# The model is replaced, and the rest belongs to one run.
_LEFT_OUT: Any = {
    "model": True,
    "tune": True,
    "evaluate": {"models"},
    "output": {"run_id", "as_of", "backfill"},
}


def job_text(job: Settings, name: str, settings: Mapping[str, Any], heading: str) -> str:
    """Return the keys that `job` was given as TOML, with the model `name` and `settings` in place of its own.

    A `${NAME}` stays a reference. A key that holds a secret itself is left out and named in a comment.
    `heading` becomes the first comment.
    """
    tree = job.model_dump(mode="json", exclude_unset=True, exclude=_LEFT_OUT)
    tree["model"] = {"name": name, **settings}
    tree["spark"] = {key.removeprefix("spark."): value for key, value in tree.pop("spark", {}).items()}
    secret: list[str] = []
    body = tomli_w.dumps(_without_secrets(tree, "", secret))
    comments = heading.splitlines()
    if secret:
        comments.append(f"Left out because they hold secrets; give them with --set: {ascii(secret)[1:-1]}")
    return "".join(f"# {line}\n" for line in comments) + "\n" + body


def _without_secrets(tree: Mapping[str, Any], prefix: str, secret: list[str]) -> dict[str, Any]:
    """Return the tree without None, which TOML lacks, and without secrets, whose keys it adds to `secret`."""
    kept: dict[str, Any] = {}
    for name, value in tree.items():
        key = prefix + name
        if isinstance(value, Mapping):
            if branch := _without_secrets(value, f"{key}.", secret):
                kept[name] = branch
        elif isinstance(value, list | tuple) and value and isinstance(value[0], Mapping):
            kept[name] = [_without_secrets(table, f"{key}.", secret) for table in value]
        elif value is not None:
            value = list(value) if isinstance(value, tuple) else value
            if _holds_secret(key, value):
                secret.append(key)
            else:
                kept[name] = as_written(key, value)
    return kept


def _holds_secret(key: str, value: Any) -> bool:
    if not is_referenced(key, value):
        return is_secret(key) or mask(str(value)) != str(value)
    # A reference may stand beside a secret that is spelled out.
    text = _REFERENCE.sub(HIDDEN, str(as_written(key, value)))
    return mask(text) != text
