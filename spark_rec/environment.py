"""Secrets from the environment: `${NAME}` in a setting stands for that variable.

The process remembers what it has filled in, so that whatever it writes shows the reference instead.
"""

import os
import re
from collections.abc import Mapping
from typing import Any

from spark_rec.errors import ConfigError

# Spark's own references, such as `${env:NAME}` and `${spark.app.name}`, do not match.
_REFERENCE = re.compile(r"\$(\$?)\{([A-Za-z_][A-Za-z0-9_]*)\}")
# A run id names a folder and is recorded, so it cannot be a secret.
_LITERAL_KEYS = {"output.run_id"}
# A shorter value may be part of an ordinary word, as `postgres` is of `postgresql`.
_UNMISTAKABLE = 12

_written: dict[tuple[str, str], Any] = {}
_hidden: dict[str, str] = {}


def expand(keys: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings, by dotted key, with their references filled in. `$${NAME}` gives `${NAME}`."""
    expanded = {key: value if key in _LITERAL_KEYS else _fill(key, value) for key, value in keys.items()}
    for key, value in expanded.items():
        if value != keys[key]:
            _written[key, str(value)] = keys[key]
    return expanded


def _secret(name: str, key: str) -> str:
    """Return the value of the variable, which `conceal` hides from now on."""
    # A scheduler that lacks a secret often passes an empty one.
    if not (value := os.environ.get(name)):
        raise ConfigError(
            f"{key} refers to the environment variable {name}, which is empty or not set. "
            f"Set it for the driver, or write $${{{name}}} to mean that text itself."
        )
    _hide(value, f"${{{name}}}")
    return value


def is_referenced(key: str, value: Any) -> bool:
    return (key, str(value)) in _written


def as_written(key: str, value: Any) -> Any:
    """Return the value of a setting as the job gave it, with its references."""
    return _written.get((key, str(value)), value)


def conceal(text: str) -> str:
    """Return the text with each value that came from the environment replaced by its reference."""
    if not _hidden:
        return text
    values = sorted(_hidden, key=len, reverse=True)
    return re.sub("|".join(map(_pattern, values)), lambda match: _hidden[match[0]], text)


def _pattern(value: str) -> str:
    exact = re.escape(value)
    return exact if len(value) >= _UNMISTAKABLE else rf"(?<![0-9A-Za-z]){exact}(?![0-9A-Za-z])"


def _fill(key: str, value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(_fill(key, each) for each in value)
    if not isinstance(value, str):
        return value
    filled = _REFERENCE.sub(lambda match: match[0][1:] if match[1] else _secret(match[2], key), value)
    if any(not match[1] for match in _REFERENCE.finditer(value)):
        _hide(filled, value)
    return filled


def _hide(value: str, reference: str) -> None:
    # Error messages quote values, with escapes.
    _hidden.update(dict.fromkeys([value, repr(value)[1:-1]], reference))
