"""From a file to its bytes, and from bytes to text."""

import gzip
import io
import sys
import zlib
from contextlib import nullcontext
from pathlib import Path

from bs4.dammit import UnicodeDammit


def read_bytes(path: Path, most: int | None = None) -> bytes:
    """The content of a file, unpacked if it is named .gz, or of standard input for "-"."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with nullcontext(sys.stdin.buffer) if str(path) == "-" else opener(path, "rb") as file:
            data = bytes(file.read(-1 if most is None else most + 1))
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"it is not a whole gzip file: {error}") from error
    if most is not None and len(data) > most:
        raise ValueError(f"it is over the limit of {most // 2**20} MiB")
    return data


def decode(data: bytes) -> str:
    """By its byte order mark, else as UTF-8, else as Windows text. Lines end with a line feed."""
    text = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    if "\0" in text:
        raise ValueError("it is not a text file: it holds NUL bytes")
    return io.StringIO(text, newline=None).read() if "\r" in text else text
