"""The options of `cluster --model dp-means`. `--groups` is added by the verb itself."""

from argparse import ArgumentParser


def add_to(verb: ArgumentParser) -> None:
    add = verb.add_argument_group("with --model dp-means").add_argument
    add(
        "--penalty",
        type=float,
        metavar="COST",
        help="the squared error that a cluster must save (default: chosen from the data)",
    )
    add("--rough-count", type=int, metavar="N", help="choose the penalty for about N clusters")
    add(
        "--local-penalty",
        type=float,
        metavar="COST",
        help="with --groups: a group's cost to use one",
    )
