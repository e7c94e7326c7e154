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
    """The keys that `job` was given, with the model `name` and its `settings` in place of the job's own.

    A `${NAME}` stays a reference. A key that holds a secret itself is left out and named in a comment.
    `heading` becomes the first comment.
    """
    tree = job.model_dump(mode="json", exclude_unset=True, exclude=_LEFT_OUT)
    tree["model"] = {"name": name, **settings}
    tree["spark"] = {key.removeprefix("spark."): value for key, value in tree.pop("spark", {}).items()}
    secret: list[str] = []
    body = tomli_w.dumps(_public(tree, "", secret))
    comments = heading.splitlines()
    if secret:
        comments.append(f"Left out because they hold secrets; give them with --set: {ascii(secret)[1:-1]}")
    return "".join(f"# {line}\n" for line in comments) + "\n" + body


def _public(tree: Mapping[str, Any], prefix: str, secret: list[str]) -> dict[str, Any]:
    """Without None, which TOML cannot say, and without the keys that it adds to `secret`."""
    kept: dict[str, Any] = {}
    for name, value in tree.items():
        key = prefix + name
        if isinstance(value, Mapping):
            if branch := _public(value, f"{key}.", secret):
                kept[name] = branch
        elif isinstance(value, list | tuple) and value and isinstance(value[0], Mapping):
            kept[name] = [_public(each, f"{key}.", secret) for each in value]
        elif value is not None:
            value = list(value) if isinstance(value, tuple) else value
            if _reveals(key, value):
                secret.append(key)
            else:
                kept[name] = as_written(key, value)
    return kept


def _reveals(key: str, value: Any) -> bool:
    if not is_referenced(key, value):
        return is_secret(key) or mask(str(value)) != str(value)
    # A reference may stand beside a secret that is spelled out.
    text = _REFERENCE.sub(HIDDEN, str(as_written(key, value)))
    return mask(text) != text
