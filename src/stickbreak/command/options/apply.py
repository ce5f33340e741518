from argparse import ArgumentParser
from pathlib import Path

from stickbreak.command.options import common, regress, segment, topics

ABOUT = "use a saved model on new data"
OWN_EXAMPLES = {"segment": "regimes", "diarize": "voices", "topics": "python"}


def add_to(verb: ArgumentParser) -> None:
    verb.add_argument("model", type=Path, metavar="MODEL", help="a model.npz, or its folder")
    examples = [*common.TABLE_EXAMPLES, *OWN_EXAMPLES.values()]
    common.add_basics(verb, "data like that which was fitted", examples, "stickbreak-applied")
    common.add_reading(verb)
    common.add_date_format(verb)
    verb.add_argument("--impute", action="store_true", help="also write imputed.csv")
    regress.add_predicting(verb)
    segment.add_layout(verb)
    topics.add_documents(verb)
