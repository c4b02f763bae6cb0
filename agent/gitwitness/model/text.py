"""Keeping other people's text as text."""

import re
from typing import TypeVar, cast

Json = TypeVar("Json")

_UNSAFE = re.compile("[\0-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def _escaped(match: re.Match[str]) -> str:
    code = ord(match[0])
    return f"\\x{code - 0xDC00:02x}" if 0xDC80 <= code <= 0xDCFF else match[0].encode("unicode_escape").decode()


def storable(text: str) -> str:
    """Valid Unicode without NUL. A byte that was not UTF-8 becomes \\xNN."""
    return _UNSTORABLE.sub(_escaped, text)


def printable(text: str) -> str:
    """One line that cannot steer a terminal."""
    return _UNSAFE.sub(_escaped, text)


def storable_json(value: Json) -> Json:
    """A copy in which every string is storable."""
    if isinstance(value, str):
        return cast(Json, storable(value))
    if isinstance(value, dict):
        return cast(Json, {key: storable_json(item) for key, item in value.items()})
    if isinstance(value, list):
        return cast(Json, [storable_json(item) for item in value])
    return value
