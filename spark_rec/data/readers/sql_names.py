"""Table names as users write them, taken apart so that each part can be quoted."""

import re
from collections.abc import Callable

from spark_rec.errors import ConfigError

_PART = r'"(?:[^"]|"")+"|`(?:[^`]|``)+`|[\w$-]+'


def name_parts(name: str, key: str, fold: Callable[[str], str] = str) -> list[str]:
    """Return the parts of `schema.table`. `fold` changes the letter case of those that are not in quotes."""
    if not re.fullmatch(rf"(?:{_PART})(?:\.(?:{_PART}))*", name):
        # The text is not repeated, because a stray # makes it the tail of a password.
        raise ConfigError(
            f"{key} does not end in a table's name. Write it like shop.ratings, with double quotes around "
            "a part that holds spaces or punctuation."
        )
    return [
        part[1:-1].replace(part[0] * 2, part[0]) if part[0] in '"`' else fold(part)
        for part in re.findall(_PART, name)
    ]


def quoted(*parts: str, mark: str = '"') -> str:
    return ".".join(mark + part.replace(mark, mark * 2) + mark for part in parts)
