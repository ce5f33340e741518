from argparse import ArgumentParser
from pathlib import Path

from stickbreak.command.options import common

ABOUT = "find the topics in documents"


def add_to(verb: ArgumentParser) -> None:
    files = "a folder of text files, one document a line, a table, or LDA-C"
    common.add_basics(verb, files, ["python"], "stickbreak-out")
    add_documents(verb)
    common.add_reading(verb, numbers=False)
    add = verb.add_argument
    add(
        "--stop-words",
        default="english",
        metavar="LIST",
        help="english (default), none, or a file with one word a line",
    )
    add(
        "--min-documents", type=int, metavar="N", help="keep words in N documents (default: 1 to 5)"
    )
    add("--tree", action="store_true", help="arrange the topics in a tree")
    add("--depth", type=int, metavar="N", help="the levels of the tree, with its root (default: 3)")
    add("--effort", type=int, default=1, metavar="N", help="run N times the sweeps (default: 1)")


def add_documents(verb: ArgumentParser) -> None:
    """Options that say how to read documents."""
    add = verb.add_argument
    add(
        "--format",
        choices=["files", "lines", "table", "ldac"],
        help="what a document is (default: judged by the FILEs)",
    )
    add("--column", metavar="NAME", help="a table's column of text (default: the wordiest)")
    add("--vocabulary", type=Path, metavar="FILE", help="the words of LDA-C counts, one a line")
