"""The options of `topics`."""

import re
from pathlib import Path

from stickbreak.cli.options.shared import CELLS, DATE_FORMAT, STEERING, Option, Verb


def _stop_words(text: str) -> str | Path:
    codes = re.fullmatch("[a-z]{2}(,[a-z]{2})*", text) and not Path(text).is_file()
    return text if codes or text in ("auto", "english", "none") else Path(text)


DOCUMENTS = [
    Option(
        "--format",
        ["files", "lines", "table", "ldac"],
        "what a document is (default: judged by the FILEs)",
    ),
    Option("--column NAME", str, "a table's column of text (default: the wordiest)"),
    Option("--vocabulary FILE", Path, "the words of LDA-C counts, one a line"),
    Option("--by COLUMN", str, "also write each topic's share by group or date; or by folder"),
    Option("--encoder MODEL", str, "for --embed: a folder, or a name on the Hugging Face hub"),
]
TOPICS = Verb(
    "find the topics in documents",
    "a folder of text files, one document a line, a table, or LDA-C",
    ["python"],
    *DOCUMENTS,
    *CELLS,
    DATE_FORMAT,
    *STEERING,
    Option("--embed", None, "group texts by their meaning, from sentence vectors"),
    Option(
        "--stop-words LIST",
        _stop_words,
        "auto (default), english, languages such as de,fr, none, or a file of words",
        default="auto",
    ),
    Option("--min-documents N", int, "keep words in N documents (default: 1 to 5)"),
    Option("--tree", None, "arrange the topics in a tree"),
    Option("--depth N", str, "the levels of the tree, with its root, or auto (default: 3)"),
    Option("--effort N", int, "run N times the sweeps", default=1),
)
