"""git's config syntax. Libraries either follow includes, which root must not, or misread comments."""

import os
import re

Config = dict[str, list[str]]
MAX_KEY_CHARACTERS = 16 << 20  # in all: each key repeats its section's name, however long

_BETWEEN = re.compile(r"(?:[ \t\r\n]+|[#;][^\n]*)*+")
_SECTION = re.compile(r'\[([A-Za-z0-9.-]*)(?:[ \t\r]+"((?:[^"\\\n]|\\[^\n])*+)")?\]')
_KEY = re.compile(r"([A-Za-z][A-Za-z0-9-]*+)[ \t]*+(=|\n)")
_PIECE = re.compile(r'\\.|[ \t\r]+|[^\\"#; \t\r\n]+|.', re.DOTALL)
_ESCAPES = {"\\\n": "", "\\t": "\t", "\\b": "\b", "\\n": "\n", "\\\\": "\\", '\\"': '"'}


class BadConfig(ValueError):
    def __init__(self, text: str, position: int) -> None:
        line = text.count("\n", 0, position) + 1
        super().__init__(f"bad config line {line}")


def parse_config(content: bytes) -> Config:
    """Keys as `git config --list` spells them. A key with no value is "true". Includes are not followed."""
    text = os.fsdecode(content.removeprefix(b"\xef\xbb\xbf")).replace("\r\n", "\n") + "\n\n"
    config: Config = {}
    prefix, position, room = "", 0, MAX_KEY_CHARACTERS
    while (between := _BETWEEN.match(text, position)) and (position := between.end()) < len(text):
        if (section := _SECTION.match(text, position)) and (section[1] or section[2] is not None):
            subsection = "" if section[2] is None else re.sub(r"\\(.)", r"\1", section[2]) + "."
            prefix, position = f"{section[1].lower()}.{subsection}", section.end()
        elif (key := _KEY.match(text, position)) and (room := room - len(prefix)) > 0:
            value, position = _value(text, key.end()) if key[2] == "=" else ("true", key.end())
            config.setdefault(prefix + key[1].lower(), []).append(value)
        else:
            raise BadConfig(text, position)
    return config


def _value(text: str, position: int) -> tuple[str, int]:
    pieces: list[str] = []
    space, quoted = "", False
    for match in _PIECE.finditer(text, position):
        piece = match[0]
        if not quoted and piece in ("\n", "#", ";"):
            return "".join(pieces), match.start()
        if not quoted and piece[0] in " \t\r":
            space += piece if pieces else ""
            continue
        if piece == "\n" or (piece[0] == "\\" and piece not in _ESCAPES):
            raise BadConfig(text, match.start())
        quoted ^= piece == '"'
        if literal := space + ("" if piece == '"' else _ESCAPES.get(piece, piece)):
            pieces.append(literal)
        space = ""
    raise BadConfig(text, position)


def lenient_config(content: bytes | None) -> Config:
    """Nothing, for a file that is missing or that git itself would refuse."""
    try:
        return parse_config(content or b"")
    except BadConfig:
        return {}


def last_value(config: Config, key: str) -> str | None:
    return config[key][-1] if key in config else None


def canonical_key(key: str) -> str:
    """Section and variable names ignore case. A subsection does not."""
    section, _, rest = key.partition(".")
    subsection, dot, name = rest.rpartition(".")
    return f"{section.lower()}.{subsection}{dot}{name.lower()}"


def hash_bytes(config: Config) -> int:
    return 32 if last_value(config, "extensions.objectformat") == "sha256" else 20
