"""Numbers and categories from a raw column of any type, in any spelling."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_rec.dataset.contexts import CONTEXT_MARK
from spark_rec.errors import DataError

MISSING = ("", "na", "n/a", "nan", "null", "none", "\\n")
"""How writers of text spell a missing number, in lower case."""
SIGNS = "$€£¥%"

Marks = dict[str, str]
"""An example of each way that a column's text uses commas and periods. See `check_marks`."""

_PLAIN = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_GROUPS = r"[+-]?[1-9]\d{{0,2}}([{}]\d{{3}})"
_WHOLE = r"^(-?\d+)\.0+$"


def distinct(cells: pa.Array | pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    """Return the distinct values, null among them, and each cell's position there."""
    whole = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    coded = whole.dictionary_encode(null_encoding="encode")
    return coded.dictionary, coded.indices.to_numpy()


def numbers(cells: pa.ChunkedArray, decimal: Literal[".", ","] | None) -> tuple[np.ndarray, Marks]:
    """Return the column as float64, with NaN for a blank and infinity for what is no number."""
    if not pa.types.is_string(cells.type):
        return cells.cast(pa.float64(), safe=False).to_numpy(), {}
    texts, codes = distinct(cells)
    texts = pc.utf8_trim_whitespace(texts.fill_null(""))
    grouped = pc.match_substring_regex(texts, f"^{_GROUPS.format('.')}$")
    plain = pc.and_not(pc.match_substring_regex(texts, _PLAIN), grouped)
    if decimal == ",":
        plain = pc.and_not(plain, pc.match_substring(texts, "."))
    values = pc.if_else(plain, texts, None).cast(pa.float64()).to_numpy(zero_copy_only=False, writable=True)
    dotted = pc.unique(pc.match_substring(texts.filter(plain), ".")).to_pylist()
    marks = {"fraction" if has_period else "no period": "" for has_period in dotted}
    others = np.flatnonzero(pc.invert(plain))
    values[others] = [_number(text, decimal, marks) for text in texts.take(others).to_pylist()]
    return values[codes], {} if decimal else marks


def _number(text: str, decimal: str | None, marks: Marks) -> float:
    if text.lower() in MISSING:
        return np.nan
    if text.lower() in ("true", "false"):
        return float(text.lower() == "true")
    digits = re.sub(rf"^(-?)[{SIGNS}] ?| ?[{SIGNS}]$", r"\1", unicodedata.normalize("NFKC", text))
    if re.fullmatch(_GROUPS.format(" ") + r"+([.,]\d*)?", digits):
        digits = re.sub(r"\s", "", digits)
    if decimal is None:
        if doubt := re.fullmatch(_GROUPS.format(",."), digits):
            marks[doubt[1][0]] = min(digits, marks.get(doubt[1][0], digits))
        elif re.fullmatch(r"[+-]?[\d.,]+", digits):
            marks["fraction" if re.search(r"\.(\d{1,2}|\d{4,})$", digits) else "no period"] = ""
        # The last mark is the decimal one, unless it is repeated.
        last = max(".,", key=digits.rfind)
        decimal = last if digits.count(last) < 2 else ".,".replace(last, "")
    group = "," if decimal == "." else "."
    if re.fullmatch(_GROUPS.format(group) + rf"+([{decimal}]\d*)?", digits):
        digits = digits.replace(group, "")
    digits = "" if group in digits else digits.replace(",", ".")
    return float(digits) if re.match(_PLAIN, digits) else np.inf


def merged_marks(parts: Sequence[Marks]) -> Marks:
    """Keep the smallest example of each way, which does not depend on how the rows were divided."""
    return dict(sorted((pair for part in parts for pair in part.items()), reverse=True))


def check_marks(marks: Marks, name: str, key: str) -> None:
    """Stop if the whole column leaves open whether 3,148 or 3.148 is a fraction.

    A period may group thousands beside 17, but not beside 4.5, nor where every value has three decimals.
    """
    periods = "." in marks and "no period" in marks and "fraction" not in marks
    if "," in marks or periods:
        raise DataError(
            f"The column {name!r} of {key} holds {marks.get(',') or marks['.']}, which may be a fraction or "
            'thousands. Set input.decimal to the decimal mark, "." or ",".'
        )


def categories(cells: pa.Array | pa.ChunkedArray) -> pa.DictionaryArray:
    """Return the column as text that is the same in every format: 3 for 3.0, and empty for a blank."""
    values, codes = distinct(cells)
    if pa.types.is_floating(values.type):
        values = pc.if_else(pc.is_nan(values), None, values)
    texts = pc.ascii_trim(values.cast(pa.string()).fill_null(""), " ")
    if pa.types.is_timestamp(values.type):
        texts = pc.replace_substring_regex(texts, r"(\.0+)?(Z|[+-]\d{4})?$", "", max_replacements=1)
    lower = pc.utf8_lower(texts)
    texts = pc.if_else(pc.is_in(lower, pa.array(["true", "false"])), lower, texts)
    texts, places = distinct(pc.replace_substring_regex(texts, _WHOLE, r"\1"))
    return pa.DictionaryArray.from_arrays(places[codes], texts)


def plain_category(text: str) -> str:
    """Return the value of a setting as `categories` would give it."""
    return str(categories(pa.array([text.strip()]))[0].as_py()).replace(CONTEXT_MARK, " ")


def contexts(
    rows: pa.Table, columns: Sequence[str | None], defaults: Sequence[str] = ()
) -> pa.DictionaryArray:
    """Join the values of these columns in each row. A blank, or a column that is None, takes its default."""
    codes, parts = np.zeros(len(rows), np.int32), list[pa.Array]()
    for at, name in enumerate(columns):
        cells = categories(pa.nulls(len(rows), pa.string()) if name is None else rows[name])
        texts = pc.replace_substring(cells.dictionary, CONTEXT_MARK, " ")
        texts = pc.if_else(pc.equal(texts, ""), defaults[at], texts) if defaults else texts
        # Only the distinct combinations are joined as text.
        pairs, codes = distinct(pa.array(codes * np.int64(len(texts)) + cells.indices.to_numpy()))
        earlier, own = np.divmod(pairs.to_numpy(), max(len(texts), 1))
        parts = [*(part.take(earlier) for part in parts), texts.take(own)]
    return pa.DictionaryArray.from_arrays(codes, pc.binary_join_element_wise(*parts, CONTEXT_MARK))
