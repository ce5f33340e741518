from argparse import ArgumentParser
from pathlib import Path

from stickbreak.command.options import common, regress

ABOUT = "use a saved model on new data"


def add_to(verb: ArgumentParser) -> None:
    verb.add_argument("model", type=Path, metavar="MODEL", help="a model.npz, or its folder")
    common.add_basics(verb, common.TABLE_FILES, common.TABLE_EXAMPLES, "stickbreak-applied")
    common.add_reading(verb)
    regress.add_predicting(verb)
    verb.add_argument("--impute", action="store_true", help="also write imputed.csv")
