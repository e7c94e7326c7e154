"""Keeps secrets out of manifests, logs and error messages."""

import re
from collections.abc import Mapping
from typing import Any

from spark_rec.environment import conceal

HIDDEN = "***"

_SECRET_NAME = (
    r"secret|passw(?:or)?d|passphrase|token|credential|signature|authorization"
    r"|(?:access|account|api|private|encryption)[._-]?key|(?<![a-z])(?:pass|pwd|sas|sig)(?![a-z])"
)
_SECRET_KEY = re.compile(_SECRET_NAME, re.IGNORECASE)

# Group 1 of each pattern stays; the rest of the match is the secret.
_SECRETS_IN_TEXT = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        # scheme://user:secret@host, where S3 secrets hold slashes and `:8020/` is only a port
        r"(://[^\s/:@;?]*:)(?!\d+[/;?])\S+(?=@)",
        # https://token@host. In other schemes, such as abfss, that place names a container.
        r"(https?://)[^\s/:@]+(?=@)",
        r"(jdbc:oracle:\w+:[^\s/@]+/)\S+(?=@)",
        r"(authorization\W{1,4}(?:basic|bearer) )[\w.~+/=-]+",
        # "name": "secret", in JSON or in Python's form of a dict
        rf"""(["'](?=[\w.-]*?(?:{_SECRET_NAME}))[\w.-]+["']: ?(["']))(?:\\.|(?!\2).)*""",
        # In a query only `&` ends a value, where other JDBC URLs end it at `;`.
        rf"([?&](?=[\w.-]*?(?:{_SECRET_NAME}))[\w.-]+=)[^\s&]+",
        # name=secret in a JDBC URL or a command line, but not in a partition folder's name
        rf"((?<![\w./-])(?=[\w.-]*?(?:{_SECRET_NAME}))[\w.-]+=)"
        r"""(?:\{(?:[^}]|\}\})*\}|"[^"]*"|'[^']*'|[^\s&;]+)""",
    )
]


def redact(value: Any) -> Any:
    """Return text, or nested dicts and lists, with each secret replaced by `***` or its `${NAME}`."""
    if isinstance(value, Mapping):
        return {key: HIDDEN if is_secret(str(key)) else redact(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [redact(item) for item in value]
    return mask(conceal(value)) if isinstance(value, str) else value


def mask(text: str) -> str:
    """Hide the secrets that can be recognized by their form, such as the password in a URL."""
    # The table's name ends a JDBC URL, and is no part of a password before it.
    named = re.fullmatch(r"(jdbc:\S*)(#[^\s#&;=@]+)", text)
    text, table = named.groups() if named else (text, "")
    for pattern in _SECRETS_IN_TEXT:
        text = pattern.sub(rf"\1{HIDDEN}", text)
    return text + table


def is_secret(key: str) -> bool:
    return _SECRET_KEY.search(key) is not None
