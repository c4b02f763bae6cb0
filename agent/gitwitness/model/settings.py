"""Reading TOML that people write, with errors that name the file, the key and the remedy."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, NoReturn, TypeVar

from gitwitness.model.errors import UsageError

SETTINGS_LIMIT = 4 << 20
MAX_ITEMS = 20_000
T = TypeVar("T")
_TYPE_NAMES = {str: "a string", bool: "true or false", int: "a whole number", list: "a list", dict: "a table"}


def parse_toml(content: bytes, source: str) -> dict[str, Any]:
    import tomllib  # only runs that have a policy file pay for this

    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise UsageError(f"{source} is not UTF-8", "Save it again as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{source} is not valid TOML: {error}", "Mend that line.") from None


def nearest(word: str, choices: Collection[str]) -> str:
    """A remedy for a word that is not among the choices."""
    import difflib

    close = difflib.get_close_matches(word.lower()[:100], choices, 1, 0.5)
    return (f"Did you mean {close[0]!r}? " if close else "") + f"Valid: {', '.join(sorted(choices))}."


class Table:
    def __init__(self, values: object, source: str, keys: Collection[str], prefix: str = "") -> None:
        self._source, self._prefix = source, prefix
        if not isinstance(values, Mapping):
            raise UsageError(f"{source}: {prefix.rstrip('.') or 'the top level'} must be a table")
        self.values: Mapping[str, Any] = values
        for key in values:
            if key not in keys:
                self.fail(key, "is not a known key", nearest(str(key), keys))

    def fail(self, key: str, problem: str, remedy: str = "") -> NoReturn:
        raise UsageError(f"{self._source}: {self._prefix}{key} {problem}", remedy)

    def get(self, key: str, kind: type[T]) -> T | None:
        value = self.values.get(key)
        if value is not None and type(value) is not kind:
            self.fail(key, f"must be {_TYPE_NAMES[kind]}, not {value!r:.80}")
        return value

    def choice(self, key: str, choices: Collection[str]) -> str | None:
        value = self.get(key, str)
        return None if value is None else self._chosen(key, value, choices)

    def choices(self, key: str, choices: Collection[str]) -> tuple[str, ...]:
        return tuple(self._chosen(key, value, choices) for value in self.strings(key))

    def strings(self, key: str) -> tuple[str, ...]:
        items = self._list(key)
        if not all(isinstance(item, str) and item for item in items):
            self.fail(key, "must be a list of strings, none of them empty")
        return tuple(items)

    def table(self, key: str, keys: Collection[str]) -> "Table":
        return Table(self.values.get(key, {}), self._source, keys, f"{self._prefix}{key}.")

    def tables(self, key: str, keys: Collection[str]) -> Iterator["Table"]:
        for number, item in enumerate(self._list(key), 1):
            yield Table(item, self._source, keys, f"{self._prefix}{key}[{number}].")

    def _list(self, key: str) -> list[Any]:
        items = self.get(key, list) or []
        if len(items) > MAX_ITEMS:
            self.fail(key, f"has over {MAX_ITEMS} items", "Use wildcards to say the same in fewer.")
        return items

    def _chosen(self, key: str, value: str, choices: Collection[str]) -> str:
        if value.strip().lower() not in choices:
            self.fail(key, f"cannot be {value!r:.80}", nearest(value, choices))
        return value.strip().lower()
