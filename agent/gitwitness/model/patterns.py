"""Wildcards. Brackets are plain text in them, because test ids are full of brackets."""

import fnmatch
import re


def has_wildcard(pattern: str) -> bool:
    return "*" in pattern or "?" in pattern


def literal_prefix(pattern: str) -> str:
    return re.split(r"[*?]", pattern, maxsplit=1)[0]


def matches(pattern: str, text: str | None) -> bool:
    """`*` is any run of characters, and `?` is one."""
    if text is None or not has_wildcard(pattern):
        return pattern == text
    return fnmatch.fnmatchcase(text, pattern.replace("[", "[[]"))


def test_patterns(pattern: str) -> tuple[str, str]:
    """A test's id also stands for each of its parametrised cases."""
    return pattern, pattern + "[*"


def test_stem(test: str) -> str:
    """Each of a parametrised test's cases has the same one."""
    return test.partition("[")[0]


def matches_test(pattern: str, test: str | None) -> bool:
    return any(matches(each, test) for each in test_patterns(pattern))


def path_pattern(glob: str) -> str:
    """A regular expression for a path and all below it. `*` stays within one name, and `**` crosses them."""
    pieces = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    body = re.sub(r"\*\*/|\*\*|.", lambda m: pieces.get(m[0]) or re.escape(m[0]), glob.removesuffix("/**").rstrip("/"))
    return f"(?:{body}(?:/.*)?)"


def literal_directory(glob: str) -> str:
    """The deepest path that holds every match."""
    return literal_prefix(glob).rpartition("/")[0] if has_wildcard(glob) else glob.rstrip("/")
