from argparse import ArgumentParser
from pathlib import Path

from stickbreak.command.options import common

ABOUT = "label new rows with a saved model"


def add_to(verb: ArgumentParser) -> None:
    verb.add_argument("model", type=Path, metavar="MODEL", help="a model.npz, or its folder")
    common.add_basics(verb, common.TABLE_FILES, common.TABLE_EXAMPLES, "stickbreak-applied")
    common.add_reading(verb)
    verb.add_argument("--impute", action="store_true", help="also write imputed.csv")
