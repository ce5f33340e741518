from argparse import ArgumentParser

from stickbreak.command.options import common

ABOUT = "find the features that rows or images are sums of"


def add_to(verb: ArgumentParser) -> None:
    files, examples = "a table, a folder of images, or images", ["shapes", *common.TABLE_EXAMPLES]
    common.add_basics(verb, files, examples, "stickbreak-out")
    common.add_columns(verb)
    common.add_reading(verb)
    add = verb.add_argument
    add(
        "--model",
        choices=["bp-means", "buffet"],
        help="buffet samples the posterior (default: bp-means, or buffet if cells are missing)",
    )
    add(
        "--penalty",
        type=float,
        metavar="COST",
        help="for bp-means: the squared error that a feature must save (default: from the data)",
    )
    add("--draws", type=int, metavar="N", help="for buffet: sweeps to keep, after as many more")
    add(
        "--size",
        type=int,
        default=128,
        metavar="PIXELS",
        help="images are shrunk until their longer side is at most this (default: 128)",
    )
