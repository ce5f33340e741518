from argparse import ArgumentParser
from pathlib import Path

from stickbreak.command.options import common

ABOUT = "work out probabilities in a Bayesian or Markov network"


def add_to(verb: ArgumentParser) -> None:
    common.add_basics(verb, "a BIF or UAI file", ["greenhouse"], "stickbreak-out")
    add = verb.add_argument
    add(
        "--evidence",
        action="append",
        default=[],
        metavar="NAME=STATE",
        help="what was observed; repeat it, or part several by commas",
    )
    add("--evidence-file", type=Path, metavar="FILE", help="evidence in the UAI format")
    add(
        "--method",
        choices=["auto", "exact", "loopy", "mean-field", "gibbs"],
        type=lambda text: text.replace("_", "-"),
        default="auto",
        help="default: exact if it fits in memory, else loopy",
    )
    add("--max-memory", type=float, metavar="MIB", help="for exact inference (default: 1024)")
    add("--max-iter", type=int, metavar="N", help="sweeps of loopy or mean-field (default: 1000)")
    add("--damping", type=float, metavar="SHARE", help="of loopy messages (default: as needed)")
    add("--draws", type=int, metavar="N", help="in each of 4 Gibbs chains (default: 2000)")
