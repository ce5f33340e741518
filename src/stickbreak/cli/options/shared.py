"""What an option and a verb are, and the options that several verbs take."""

import csv
from argparse import ArgumentTypeError, BooleanOptionalAction
from collections.abc import Callable
from contextlib import suppress
from typing import Any

TABLE_EXAMPLES = ["wine", "iris", "breast-cancer", "digits"]
MIXED_EXAMPLES = ["penguins", "credit"]
OWN_EXAMPLES = {
    "segment": "regimes",
    "diarize": "voices",
    "topics": "python",
    "communities": "novel",
}
LEVEL = 0.9
TABLE_FILES = "CSV, Excel, Parquet, ARFF or .npy; - for standard input"


class Option:
    """`usage` is as the help shows it. `kind` converts the value, or lists the choices.

    An option of no kind is a switch. The help gains the default, unless it speaks of one. Other
    keywords are those of `add_argument`.
    """

    def __init__(self, usage: str, kind: Any, about: str, group: str = "", **more: Any) -> None:
        self.flag, _, metavar = usage.partition(" ")
        if more.get("default") not in (None, []) and "default" not in about:
            about += " (default: %(default)s)"
        self.group, self.keywords = group, {"help": about, **more}
        if kind is None:
            self.keywords.setdefault("action", "store_true")
        else:
            self.keywords["choices" if isinstance(kind, list) else "type"] = kind
            self.keywords["metavar"] = metavar or None


class Verb:
    def __init__(self, about: str, files: str, examples: list[str], *options: Option) -> None:
        self.about, self.files, self.examples, self.options = about, files, examples, options


def columns(flag: str, about: str) -> Option:
    def names(text: str) -> list[str]:
        return [name for name in next(csv.reader([text], skipinitialspace=True)) if name]

    return Option(f"{flag} A,B", names, about, action="extend")


def number(allowed: Callable[[float], bool], fault: str, *words: str) -> Callable[[str], Any]:
    """The kind of a value that is one of `words`, or else an `allowed` number."""

    def parse(text: str) -> str | float:
        if text in words:
            return text
        with suppress(ValueError):
            if allowed(float(text)):
                return float(text)
        raise ArgumentTypeError(f"{text!r} is {fault}")

    return parse


def power(effect: str) -> Option:
    kind = number(lambda x: 0 < x <= 1, "neither auto nor a number above 0 and up to 1", "auto")
    return Option("--power", kind, f"power on the likelihood: {effect}", default="auto")


SHARE = number(lambda x: 0 < x < 1, "not a number between 0 and 1")

CATEGORIES = columns("--categories", "columns of codes, although they look like numbers")
DATE_FORMAT = Option("--date-format FORMAT", str, "such as %%d/%%m/%%Y, if in doubt")
INTERVALS = Option("--level", SHARE, "of the intervals", default=LEVEL)
CELLS = [
    Option("--header", None, "whether the columns have names", action=BooleanOptionalAction),
    Option("--sheet NAME", str, "a workbook's sheet, by name or by number from 1"),
]
READING = [Option("--decimal MARK", [".", ","], "the decimal mark: . or ,"), *CELLS]
TABLE = [
    columns("--columns", "use only these columns"),
    columns("--ignore", "leave these columns out"),
    *READING,
]

STEERING = [
    Option("--count N", int, "cut the tree of groups into exactly N"),
    Option("--split K", int, "open group K one level, after any --count"),
]
EDGES = [
    columns("--ends", "the two columns of nodes (default: source and target, or the first two)"),
    Option("--weight COLUMN", str, "the strength of each tie (default: weight, if there is one)"),
]
