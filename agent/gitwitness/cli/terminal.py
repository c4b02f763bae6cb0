"""Colour and columns."""

import os
from collections.abc import Sequence
from typing import TextIO

from gitwitness.model.diagnostic import Style
from gitwitness.model.text import printable

_CODES = {"title": "1;31", "label": "1", "faint": "2"}


def style_for(stream: TextIO) -> Style:
    if stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb":
        return lambda role, text: f"\033[{_CODES[role]}m{text}\033[0m"
    return lambda _, text: text


def table(rows: Sequence[Sequence[object]]) -> str:
    cells = [[printable("" if value is None else str(value)) for value in row] for row in rows]
    widths = [min(60, max(map(len, column))) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
