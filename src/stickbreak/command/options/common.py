"""Arguments that several verbs share."""

import csv
from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction
from collections.abc import Sequence
from pathlib import Path

TABLE_EXAMPLES = ["wine", "iris", "breast-cancer", "digits"]
TABLE_FILES = "CSV, Excel or Parquet; - for standard input"


def add_basics(verb: ArgumentParser, files: str, examples: Sequence[str], out: str) -> None:
    add = verb.add_argument
    add("files", nargs="*", type=Path, metavar="FILE", help=files)
    add("--example", choices=examples, help="built-in data, in place of FILE")
    add("--out", type=Path, default=Path(out), metavar="DIR", help=f"for results (default: {out})")
    add("--seed", type=int, default=0, metavar="N", help="one seed, one result (default: 0)")
    add("--jobs", type=int, metavar="N", help="threads (default: every core)")
    add("--quiet", action="store_true", help="show no progress")


def add_reading(verb: ArgumentParser, numbers: bool = True) -> None:
    """Options that settle an ambiguous table."""
    add = verb.add_argument
    if numbers:
        add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: . or ,")
    add("--header", action=BooleanOptionalAction, help="whether the columns have names")
    add("--sheet", metavar="NAME", help="a workbook's sheet, by name or by number from 1")


def add_names(verb: ArgumentParser, flag: str, about: str) -> None:
    """An option that lists columns."""
    verb.add_argument(flag, type=_names, action="extend", metavar="A,B", help=about)


def add_columns(verb: ArgumentParser) -> None:
    add_names(verb, "--columns", "use only these columns")
    add_names(verb, "--ignore", "leave these columns out")


def _names(text: str) -> list[str]:
    return [name for name in next(csv.reader([text], skipinitialspace=True)) if name]


def power(text: str) -> str | float:
    if text == "auto":
        return text
    try:
        if 0 < float(text) <= 1:
            return float(text)
    except ValueError:
        pass
    raise ArgumentTypeError(f"{text!r} is neither auto nor a number above 0 and up to 1")


def add_date_format(verb: ArgumentParser) -> None:
    verb.add_argument("--date-format", metavar="FORMAT", help="such as %%d/%%m/%%Y, if in doubt")
