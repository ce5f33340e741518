from argparse import ArgumentParser
from pathlib import Path

from stickbreak.command.options import common, regress, segment

ABOUT = "use a saved model on new data"


def add_to(verb: ArgumentParser) -> None:
    verb.add_argument("model", type=Path, metavar="MODEL", help="a model.npz, or its folder")
    common.add_basics(
        verb, common.TABLE_FILES, [*common.TABLE_EXAMPLES, "regimes"], "stickbreak-applied"
    )
    common.add_reading(verb)
    common.add_date_format(verb)
    regress.add_predicting(verb)
    segment.add_layout(verb)
    verb.add_argument("--impute", action="store_true", help="also write imputed.csv")
