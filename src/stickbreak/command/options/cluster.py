from argparse import ArgumentParser, ArgumentTypeError

from stickbreak.command.options import cluster_hard, common

ABOUT = "find the clusters in a table"
MODELS = ["dirichlet-process", "pitman-yor", "finite-mixtures", "finite", "dp-means"]


def add_to(verb: ArgumentParser) -> None:
    common.add_basics(verb, common.TABLE_FILES, common.TABLE_EXAMPLES, "stickbreak-out")
    common.add_columns(verb)
    common.add_reading(verb)
    common.add_names(verb, "--categories", "columns of codes, although they look like numbers")
    common.add_names(verb, "--counts", "columns of counts, overdispersed or not")
    common.add_names(verb, "--angles", "columns of angles")
    common.add_names(verb, "--groups", "columns that name groups of rows, outermost first")
    cluster_hard.add_to(verb)
    add = verb.add_argument
    add(
        "--angle-unit",
        type=_unit,
        metavar="UNIT",
        help="degrees (default), radians, or the length of a turn",
    )
    add("--impute", action="store_true", help="also write imputed.csv, with the gaps filled in")
    add("--known", metavar="COLUMN", help="a column with the class of some rows, else empty")
    add("--model", choices=MODELS, default=MODELS[0], help=f"(default: {MODELS[0]})")
    add(
        "--inference",
        choices=["variational", "gibbs", "slice", "em"],
        help="samplers give the posterior of the count (default: variational; em for finite)",
    )
    add("--device", choices=["cpu", "cuda"], help="pass over the rows on a GPU (PyTorch or CuPy)")
    add("--draws", type=int, metavar="N", help="sweeps to keep from each of a sampler's chains")
    add(
        "--covariance",
        choices=["auto", "full", "diagonal", "spherical"],
        default="auto",
        help="the shape of a cluster (default: full, or diagonal for wide tables)",
    )
    add(
        "--power",
        type=common.power,
        default="auto",
        help="power on the likelihood: 1 is the textbook posterior (default: auto)",
    )


def _unit(text: str) -> str | float:
    if text in ("degrees", "radians"):
        return text
    try:
        if float(text) > 0:
            return float(text)
    except ValueError:
        pass
    raise ArgumentTypeError(f"{text!r} is not degrees, radians or a positive number")
