"""The options of `regress`."""

from stickbreak.cli.options.shared import (
    DATE_FORMAT,
    INTERVALS,
    SHARE,
    TABLE,
    TABLE_FILES,
    Option,
    Verb,
    columns,
)

REGRESS = Verb(
    "predict one column of a table from the others",
    TABLE_FILES,
    ["diabetes", "wine", "iris", "breast-cancer"],
    Option("--target COLUMN", str, "the column to predict: numbers or classes"),
    *TABLE,
    columns("--categories", "columns of codes, the target too, that look like numbers"),
    INTERVALS,
    DATE_FORMAT,
    Option("--model", ["gp", "linear"], "(default: gp)", default="gp"),
    Option(
        "--inference",
        ["ep", "laplace", "variational", "mcmc"],
        "for classes; mcmc needs --model linear (default: ep where it applies)",
    ),
    Option("--device", ["cpu", "cuda"], "cuda runs the Gaussian process on a GPU"),
    Option(
        "--holdout SHARE",
        SHARE,
        "of the rows, the latest if they have dates, to test on",
        default=0.2,
    ),
)
