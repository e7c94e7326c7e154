"""Writing a job file that repeats a job with a chosen model."""

from collections.abc import Mapping
from typing import Any

import tomli_w

from spark_rec.settings import Settings
from spark_rec.storage.redaction import redact


def job_text(job: Settings, name: str, settings: Mapping[str, Any], heading: str) -> str:
    """The keys that `job` was given, with the model `name` and its `settings` in place of the job's own.

    A key that holds a secret is left out and named in a comment. `heading` becomes the first comment.
    """
    left_out = {"model": True, "tune": True, "spark": True, "evaluate": {"models"}}
    tree = job.model_dump(mode="json", exclude_unset=True, exclude=left_out)  # type: ignore[arg-type]
    tree["model"] = {"name": name, **settings}
    tree["spark"] = {key.removeprefix("spark."): value for key, value in dict(job)["spark"].items()}
    secret: list[str] = []
    body = tomli_w.dumps(_public(tree, "", secret))
    comments = heading.splitlines()
    if secret:
        comments.append(f"These keys hold secrets, so give them with --set: {ascii(secret)[1:-1]}")
    return "".join(f"# {line}\n" for line in comments) + "\n" + body


def _public(tree: Mapping[str, Any], prefix: str, secret: list[str]) -> dict[str, Any]:
    """Without what TOML cannot say, and without the keys that it adds to `secret`."""
    kept: dict[str, Any] = {}
    for name, value in tree.items():
        key = prefix + name
        if isinstance(value, Mapping):
            if branch := _public(value, f"{key}.", secret):
                kept[name] = branch
        elif value is None:
            continue
        elif redact({key: value}) != {key: list(value) if isinstance(value, tuple) else value}:
            secret.append(key)
        elif isinstance(value, list | tuple):
            kept[name] = [
                _public(each, f"{key}.", secret) if isinstance(each, Mapping) else each for each in value
            ]
        else:
            kept[name] = value
    return kept
