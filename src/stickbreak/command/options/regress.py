from argparse import ArgumentParser, ArgumentTypeError

from stickbreak.command.options import common

ABOUT = "predict one column of a table from the others"
EXAMPLES = ["diabetes", "wine", "iris", "breast-cancer"]
LEVEL = 0.9


def add_to(verb: ArgumentParser) -> None:
    common.add_basics(verb, common.TABLE_FILES, EXAMPLES, "stickbreak-out")
    add = verb.add_argument
    add("--target", metavar="COLUMN", help="the column to predict: numbers or classes")
    common.add_columns(verb)
    common.add_reading(verb)
    common.add_names(
        verb, "--categories", "columns of codes, the target too, that look like numbers"
    )
    add_predicting(verb)
    common.add_date_format(verb)
    add("--model", choices=["gp", "linear"], default="gp", help="(default: gp)")
    add(
        "--inference",
        choices=["ep", "laplace", "variational", "mcmc"],
        help="for classes; mcmc needs --model linear (default: ep where it applies)",
    )
    add("--device", choices=["cpu", "cuda"], help="cuda runs the Gaussian process on a GPU")
    add(
        "--holdout",
        type=_share,
        default=0.2,
        metavar="SHARE",
        help="of the rows, to test a first fit on (default: 0.2)",
    )


def add_predicting(verb: ArgumentParser) -> None:
    """Options that `apply` needs too."""
    add = verb.add_argument
    add("--level", type=_share, default=LEVEL, help=f"of the intervals (default: {LEVEL})")


def _share(text: str) -> float:
    try:
        if 0 < float(text) < 1:
            return float(text)
    except ValueError:
        pass
    raise ArgumentTypeError(f"{text!r} is not a number between 0 and 1")
