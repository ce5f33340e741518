"""Text for the terminal."""

import sys


def printable(text: str) -> str:
    """One line in which users' text cannot act as control codes."""
    return "".join(char if char.isprintable() else " " for char in text)


def say(text: str = "") -> None:
    encoding = sys.stdout.encoding or "utf-8"
    print(printable(text).encode(encoding, "replace").decode(encoding))
