"""The options of `topics`."""

from pathlib import Path

from stickbreak.cli.options.shared import CELLS, Option, Verb

DOCUMENTS = [
    Option(
        "--format",
        ["files", "lines", "table", "ldac"],
        "what a document is (default: judged by the FILEs)",
    ),
    Option("--column NAME", str, "a table's column of text (default: the wordiest)"),
    Option("--vocabulary FILE", Path, "the words of LDA-C counts, one a line"),
]
TOPICS = Verb(
    "find the topics in documents",
    "a folder of text files, one document a line, a table, or LDA-C",
    ["python"],
    *DOCUMENTS,
    *CELLS,
    Option(
        "--stop-words LIST",
        lambda text: text if text in ("english", "none") else Path(text),
        "english (default), none, or a file with one word a line",
        default="english",
    ),
    Option("--min-documents N", int, "keep words in N documents (default: 1 to 5)"),
    Option("--tree", None, "arrange the topics in a tree"),
    Option("--depth N", str, "the levels of the tree, with its root, or auto (default: 3)"),
    Option("--effort N", int, "run N times the sweeps", default=1),
)
