from argparse import ArgumentParser

from stickbreak.command.options import common

ABOUT = "cut time series into states"


def add_to(verb: ArgumentParser) -> None:
    files = f"{common.TABLE_FILES}. Each file is a sequence of its own"
    common.add_basics(verb, files, ["regimes"], "stickbreak-out")
    common.add_columns(verb)
    common.add_reading(verb)
    add_layout(verb)
    common.add_date_format(verb)
    common.add_names(verb, "--categories", "columns of codes, although they look like numbers")
    add = verb.add_argument
    add("--order", type=int, default=0, metavar="N", help="autoregressive lag (default: 0)")
    add(
        "--model",
        choices=["hdp", "beta-process"],
        default="hdp",
        help="beta-process lets each sequence have its own subset of states (default: hdp)",
    )
    add("--inference", choices=["variational", "gibbs"], help="gibbs gives uncertainty")
    add("--mixture", action="store_true", help="let a state be a mixture of Gaussians")
    add(
        "--duration", type=float, metavar="ROWS", help="expected stay in a state (default: learned)"
    )
    add("--min-duration", type=int, metavar="ROWS", help="shortest stay in a state")
    add(
        "--power",
        type=common.power,
        default="auto",
        help="power on the likelihood: lower gives fewer states (default: auto)",
    )


def add_layout(verb: ArgumentParser) -> None:
    """How a table holds sequences. `apply` takes these too."""
    add = verb.add_argument
    add("--sequence", metavar="COLUMN", help="the column that names each row's sequence")
    add("--time", metavar="COLUMN", help="numbers or dates to order the rows by")
