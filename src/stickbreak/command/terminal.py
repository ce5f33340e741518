"""Text for the terminal."""

import sys

from stickbreak.data.phrases import printable


def say(text: str = "") -> None:
    encoding = sys.stdout.encoding or "utf-8"
    print(printable(text).encode(encoding, "replace").decode(encoding))
