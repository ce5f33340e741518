from argparse import ArgumentParser, ArgumentTypeError

from stickbreak.command.options import common

ABOUT = "find the clusters in a table"


def add_to(verb: ArgumentParser) -> None:
    common.add_basics(verb, common.TABLE_FILES, common.TABLE_EXAMPLES, "stickbreak-out")
    common.add_columns(verb)
    common.add_reading(verb)
    add = verb.add_argument
    add(
        "--covariance",
        choices=["auto", "full", "diagonal", "spherical"],
        default="auto",
        help="the shape of a cluster (default: full, or diagonal for wide tables)",
    )
    add(
        "--power",
        type=_power,
        default="auto",
        help="power on the likelihood: 1 is the textbook posterior (default: auto)",
    )


def _power(text: str) -> str | float:
    if text == "auto":
        return text
    try:
        if 0 < float(text) <= 1:
            return float(text)
    except ValueError:
        pass
    raise ArgumentTypeError(f"{text!r} is neither auto nor a number above 0 and up to 1")
