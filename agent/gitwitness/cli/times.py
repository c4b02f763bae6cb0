"""Times as people type them."""

import re
from datetime import datetime, timedelta

from gitwitness.model.errors import UsageError
from gitwitness.model.findings import timestamp

_UNITS = {"s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60, "h": 3600, "hr": 3600, "hour": 3600}
_UNITS |= {"d": 86400, "day": 86400, "w": 604800, "week": 604800}


def parse_time(text: str, end_of_day: bool = False) -> str:
    """A time without a zone is local. A whole day means its start, or its end."""
    word, now = text.strip().lower(), datetime.now()
    span = re.fullmatch(r"(\d+(?:\.\d+)?)\s*([a-z]+?)s?(?:\s+ago)?", word)
    try:
        if span and span[2] in _UNITS and not word.endswith("ms"):
            seconds = now.timestamp() - float(span[1]) * _UNITS[span[2]]
        elif word == "now":
            seconds = now.timestamp()
        else:
            days_ago = {"today": 0, "yesterday": 1}.get(word)
            day = word if days_ago is None else (now - timedelta(days=days_ago)).date().isoformat()
            moment = datetime.fromisoformat(day.upper())
            seconds = (moment + timedelta(days=end_of_day and len(day) <= 10)).timestamp()
        return timestamp(int(max(0, seconds) * 1000))
    except (ValueError, OverflowError):
        remedy = "Give a span (90m, 2h, 3d, 1w), today, yesterday, 2027-01-02, or 2027-01-02T10:00Z."
        raise UsageError(f"{text!r} is not a time", remedy) from None
