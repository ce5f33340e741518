"""The options of `segment` and `diarize`."""

from stickbreak.cli.options.shared import (
    CATEGORIES,
    DATE_FORMAT,
    TABLE,
    TABLE_FILES,
    Option,
    Verb,
    power,
)

LAYOUT = [
    Option("--sequence COLUMN", str, "the column that names each row's sequence"),
    Option("--time COLUMN", str, "numbers or dates to order the rows by"),
]
SEGMENT = Verb(
    "cut time series into states",
    f"{TABLE_FILES}. Each file is a sequence of its own",
    ["regimes"],
    *TABLE,
    *LAYOUT,
    DATE_FORMAT,
    CATEGORIES,
    Option("--order N", int, "autoregressive lag", default=0),
    Option(
        "--model",
        ["hdp", "beta-process"],
        "beta-process lets each sequence have its own subset of states",
        default="hdp",
    ),
    Option("--inference", ["variational", "gibbs"], "gibbs gives uncertainty"),
    Option("--mixture", None, "let a state be a mixture of Gaussians"),
    Option("--duration ROWS", float, "expected stay in a state (default: learned)"),
    Option("--min-duration ROWS", int, "shortest stay in a state"),
    power("lower gives fewer states"),
)
DIARIZE = Verb(
    "find who spoke when in a recording",
    "one recording: WAV, FLAC, Ogg or MP3",
    ["voices"],
    Option("--min-duration SECONDS", float, "the least speech in a turn (default: 1)", default=1.0),
    power("lower gives fewer speakers"),
)
