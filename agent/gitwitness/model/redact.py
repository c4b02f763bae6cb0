"""Takes credentials out of argv and config values before anything stores them."""

import re
from collections.abc import Iterable

REDACTED = "[redacted]"

_SECRET_WORD = r"(?:token|secret|passw(?:or)?d|passphrase|smtppass|credentials?|api[-_]?key|access[-_]?key|private[-_]?key|extraheader|authorization|cookie|oauth|bearer)"  # noqa: E501
_SECRET_NAME = rf"(?i){_SECRET_WORD}|(?:^|[-_.])(?:pass|pwd|auth|pat)$"
_SECRET_OPTION = rf"(?i)--?[\w-]{{0,40}}(?:{_SECRET_WORD}|pass|auth)|--(?:proxy-)?user"
_IN_TEXT = (
    r"(?i)"
    # The user part of a URL, where tokens also stand alone. The ssh user "git" is no secret.
    r"(?P<url>://)(?!git@)[^/\s]{1,2048}(?=@)"
    r"|(?P<header>(?:authorization|cookie|[\w-]{0,30}-(?:token|key))\s?:\s*|\bbearer\s+)[^'\"\n]+"
    rf"|(?P<setting>{_SECRET_WORD}[\w-]{{0,20}}['\"]?\s?=\s?|(?:--[\w-]{{0,30}}{_SECRET_WORD}|\.{_SECRET_WORD})\s+"
    rf"|{_SECRET_WORD}['\"]:\s?)(?:\"[^\"]*\"|'[^']*'|[^\s&;]+)"
    r"|\b(?:gh[pousr]_|github_pat_|glpat-|xox[abprs]-|AKIA|pypi-AgE|npm_(?=\w{30}))[\w-]{12,}"
)
# Most text holds none of these, and looking for them spares compiling and running the rest.
_SUSPECT = re.compile(
    r"@|token|secret|pass|pwd|cred|key|header|auth|cookie|bearer|gh._|pat\b|pat_|xox|akia|pypi-|npm_|-u\b"
)


def redact_text(text: str) -> str:
    if not _SUSPECT.search(text.lower()):
        return text
    return re.sub(_IN_TEXT, lambda m: (m["url"] or m["header"] or m["setting"] or "") + REDACTED, text)


def redact_setting(key: str, value: str | None) -> tuple[str, str | None]:
    """A config key, which may hold a URL, and its value."""
    if value is not None:
        value = REDACTED if re.search(_SECRET_NAME, key.rpartition(".")[2]) else redact_text(value)
    return redact_text(key), value


def redact_argv(argv: Iterable[str]) -> list[str]:
    arguments = list(argv)
    if not _SUSPECT.search(" ".join(arguments).lower()):
        return arguments
    redacted = []
    previous = ""
    for argument in arguments:
        name, equals, _ = argument.partition("=")
        if _names_secret(previous) or (previous == "-u" and ":" in argument and "//" not in argument):
            redacted.append(REDACTED)
        elif equals and _names_secret(name):
            redacted.append(f"{redact_text(name)}={REDACTED}")
        else:
            redacted.append(redact_text(argument))
        previous = argument if "=" not in argument else ""
    return redacted


def _names_secret(word: str) -> bool:
    """Whether this is an option or a config key whose value is secret."""
    if word.startswith("-"):
        return bool(re.fullmatch(_SECRET_OPTION, word))
    return "." in word and " " not in word and bool(re.search(_SECRET_NAME, word.rpartition(".")[2]))
