"""The options of `segment` and `diarize`."""

from stickbreak.cli.options.shared import (
    CATEGORIES,
    DATE_FORMAT,
    INTERVALS,
    STEERING,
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
FORECAST = Option("--forecast N", int, "also write forecast.csv, for N more rows of each sequence")
SEGMENT = Verb(
    "cut time series into states",
    f"{TABLE_FILES}. Each file is a sequence of its own",
    ["regimes"],
    *TABLE,
    *LAYOUT,
    DATE_FORMAT,
    CATEGORIES,
    *STEERING,
    FORECAST,
    INTERVALS,
    Option(
        "--model",
        ["auto", "states", "change-points", "windows", "hdp", "beta-process"],
        "auto takes the best of the next three; beta-process gives each sequence its own states "
        "(default: auto, or hdp with any of the six options below)",
    ),
    Option("--order N", int, "autoregressive lag"),
    Option("--inference", ["variational", "gibbs"], "gibbs gives uncertainty"),
    Option("--mixture", None, "let a state be a mixture of Gaussians"),
    Option("--duration ROWS", float, "expected stay in a state (default: learned)"),
    Option("--min-duration ROWS", int, "shortest stay in a state"),
    power("lower gives fewer states"),
)
SPEAKER_MODEL = Option(
    "--speaker-model MODEL", str, "an ONNX speaker encoder: a file, a folder or a name on the hub"
)
DETECTOR = Option(
    "--detector MODEL", str, "a copy of the detector of speech, for use with no network"
)
DIARIZE = Verb(
    "find who spoke when in a recording",
    "one recording: WAV, FLAC, Ogg or MP3",
    ["voices"],
    Option("--min-duration SECONDS", float, "the least speech in a turn (default: 1)", default=1.0),
    power("lower gives fewer speakers"),
    DETECTOR,
    SPEAKER_MODEL,
)
