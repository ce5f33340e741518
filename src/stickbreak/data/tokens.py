"""A model file as a stream of words that knows which line it is on."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stickbreak.data import text as files

MOST_BYTES = 2**26


def read_text(path: str | os.PathLike[str]) -> str:
    """The text of a file, which may be gzipped."""
    with files.blaming(Path(path)):
        return files.read_text(Path(path), MOST_BYTES)


class Tokens:
    """The matches of `pattern` in which its first group takes part. The others are comments."""

    def __init__(self, source: object, text: str, pattern: re.Pattern[str]) -> None:
        self._source, self._text = source, text
        self._matches = (match for match in pattern.finditer(text) if match[1])
        self._next = next(self._matches, None)
        self.position = 0
        """Where the token that was last taken begins. Errors are reported there."""

    def peek(self) -> str:
        """The next token, or an empty string at the end."""
        return self._next[1] if self._next else ""

    def take(self, what: str) -> str:
        if not self._next:
            raise ValueError(f"the file ends where {what} should follow")
        token, self.position = self._next[1], self._next.start()
        self._next = next(self._matches, None)
        return token

    def skip(self, token: str) -> bool:
        """Take the next token if it is this keyword or mark."""
        return self.peek().lower() == token and bool(self.take(token))

    def expect(self, token: str) -> None:
        if (found := self.take(repr(token))).lower() != token:
            raise unexpected(found, repr(token))

    def count(self, what: str) -> int:
        token = self.take(what)
        if not (token.isdecimal() and len(token) < 19):
            raise unexpected(token, what)
        return int(token)

    def weight(self, what: str) -> float:
        token = self.take(what)
        try:
            value = float(token)
        except ValueError:
            raise unexpected(token, what) from None
        if not 0 <= value < float("inf"):
            raise ValueError(f"{token[:40]} is not a finite number from 0 up")
        return value

    def place(self) -> str:
        line = self._text.count("\n", 0, self.position) + 1
        return f"{self._source}, line {line}"

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Put the file and line before any ValueError raised meanwhile."""
        try:
            yield
        except ValueError as error:
            raise ValueError(f"{self.place()}: {error}") from None


def unexpected(token: str, what: str) -> ValueError:
    return ValueError(f"expected {what}, found {token[:40]!r}")
