"""The ways that dates are spelled, as regular expressions whose groups name the parts."""

import re

ZONE = (
    r"(?:(?:Z|UTC|GMT|UT)?(?:(?P<sign>[+-])(?P<zone_hour>\d\d?)(?::?(?P<zone_minute>\d\d))?)?"
    r"|(?P<region>[A-Za-z][A-Za-z/_-]*))"
)
_YEAR, _NAME, _DAY = r"(?P<year>\d{4}|\d\d)", r"(?P<month_name>[A-Za-z]{3,9})\.?", r"(?P<day>\d\d?)"
_WEEKDAY = r"(?:[A-Za-z]{3,9},? )?"
_CLOCK = (
    r"(?:(?:T|,? +)(?P<hour>\d\d?)(?::(?P<minute>\d\d?)(?::(?P<second>\d\d?)(?:[.,](?P<fraction>\d+))?)?)?"
    rf"\s?(?P<half>[AP]M)? ?{ZONE})?"
)
_DATES = (
    rf"(?P<year>\d{{4}})[-/.](?P<month>\d\d?)(?:[-/.]{_DAY})?",
    # Which of these two is the day is decided for the whole table.
    rf"(?P<leading>\d\d?)(?P<mark>[-/.])(?P<trailing>\d\d?)(?P=mark){_YEAR}",
    rf"{_WEEKDAY}{_DAY}[ -]{_NAME},?[ -]{_YEAR}",
    rf"{_WEEKDAY}{_NAME} {_DAY},? {_YEAR}",
)
USUAL = [re.compile(date + _CLOCK, re.IGNORECASE) for date in _DATES]

_NUMBERS = {"M": "month", "L": "month", "d": "day", "D": "day_of_year", "m": "minute", "s": "second"}
_NUMBERS |= dict.fromkeys("HhKk", "hour")
_TOKEN = re.compile(r"'((?:[^']|'')*)'|([A-Za-z])\2*|.", re.DOTALL)


def from_pattern(pattern: str) -> re.Pattern[str]:
    """Translate a Spark datetime pattern, such as `dd/MM/yyyy[ HH:mm]`. Raises ValueError if it is none."""
    try:
        translated = re.compile(_TOKEN.sub(_translated, pattern), re.IGNORECASE)
    except re.error:
        raise ValueError(pattern) from None
    if "year" not in translated.groupindex:
        raise ValueError(pattern)
    return translated


def _translated(token: re.Match[str]) -> str:
    text, letter = token[0], token[2]
    if letter is None:
        literal = text if token[1] is None else token[1].replace("''", "'") or "'"
        return {"[": "(?:", "]": ")?"}.get(text) or re.escape(re.sub(r"\d", "0", literal))
    if letter == "y":
        return rf"(?P<year>\d{{{2 if len(text) == 2 else 4}}})"
    if letter in "ML" and len(text) > 2:
        return _NAME
    if letter in _NUMBERS:
        most = 3 if letter == "D" else 2
        # With no separator, only the number of digits says where a part ends.
        beside = token.string[max(token.start() - 1, 0) : token.end() + 1].replace(letter, "")
        least = len(text) if any(map(str.isalpha, beside)) else 1
        return rf"(?P<{_NUMBERS[letter]}>\d{{{least},{most}}})"
    others = {"S": r"(?P<fraction>\d+)", "a": "(?P<half>[AP]M)", "E": "[A-Za-z]+"} | dict.fromkeys(
        "XxZzOV", ZONE
    )
    if letter not in others:
        raise ValueError(text)
    return others[letter]
