"""The options of every verb. They stand apart from the verbs, so that `--help` is instant."""

import re
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from stickbreak.cli.options.regress import REGRESS
from stickbreak.cli.options.series import (
    DETECTOR,
    DIARIZE,
    FORECAST,
    LAYOUT,
    SEGMENT,
    SPEAKER_MODEL,
)
from stickbreak.cli.options.shared import (
    CATEGORIES,
    DATE_FORMAT,
    EDGES,
    INTERVALS,
    MIXED_EXAMPLES,
    OWN_EXAMPLES,
    READING,
    STEERING,
    TABLE,
    TABLE_EXAMPLES,
    TABLE_FILES,
    Option,
    Verb,
    columns,
    number,
    power,
)
from stickbreak.cli.options.topics import DOCUMENTS, TOPICS
from stickbreak.data.phrases import printable

_UNIT = number(lambda x: x > 0, "not degrees, radians or a positive number", "degrees", "radians")
_MIXTURES = ["dirichlet-process", "pitman-yor", "finite-mixtures", "finite", "dp-means"]
_DP_MEANS = "with --model dp-means"
_HANDING_ON = [
    columns("--describe", "columns to profile in each cluster, which take no part in the fit"),
    Option("--with-input", None, "also write the table with its labels, in its own format"),
]

CLUSTER = Verb(
    "find the clusters in a table",
    TABLE_FILES,
    [*MIXED_EXAMPLES, *TABLE_EXAMPLES],
    *TABLE,
    *_HANDING_ON,
    CATEGORIES,
    columns("--counts", "columns of counts, overdispersed or not"),
    columns("--angles", "columns of angles"),
    columns("--groups", "columns that name groups of rows, outermost first"),
    *STEERING,
    Option(
        "--penalty COST",
        float,
        "the squared error that a cluster must save (default: chosen from the data)",
        _DP_MEANS,
    ),
    Option("--rough-count N", int, "choose the penalty for about N clusters", _DP_MEANS),
    Option("--local-penalty COST", float, "with --groups: a group's cost to use one", _DP_MEANS),
    Option("--angle-unit UNIT", _UNIT, "degrees (default), radians, or the length of a turn"),
    Option("--impute", None, "also write imputed.csv, with the gaps filled in"),
    Option("--known COLUMN", str, "a column with the class of some rows, else empty"),
    Option("--model", _MIXTURES, "(default: %(default)s)", default=_MIXTURES[0]),
    Option(
        "--inference",
        ["variational", "gibbs", "slice", "em"],
        "samplers give the posterior of the count (default: variational; em for finite)",
    ),
    Option("--device", ["cpu", "cuda"], "pass over the rows on a GPU (PyTorch or CuPy)"),
    Option("--draws N", int, "sweeps to keep from each of a sampler's chains"),
    Option(
        "--covariance",
        ["auto", "full", "diagonal", "spherical"],
        "the shape of a cluster (default: full, or diagonal for wide tables)",
        default="auto",
    ),
    power("1 leaves it untempered"),
)
COMMUNITIES = Verb(
    "find the communities in a network",
    "a table with a row for each edge, GML or GraphML",
    ["novel"],
    *EDGES,
    *READING,
    *STEERING,
)
FEATURES = Verb(
    "find the features that rows or images are sums of",
    "a table, a folder of images, or images",
    ["shapes", *TABLE_EXAMPLES],
    *TABLE,
    Option(
        "--model",
        ["bp-means", "buffet"],
        "buffet samples the posterior (default: bp-means, or buffet if cells are missing)",
    ),
    Option(
        "--penalty COST",
        float,
        "for bp-means: the squared error that a feature must save (default: from the data)",
    ),
    columns("--groups", "for bp-means: columns that name groups of rows, which share features"),
    Option("--local-penalty COST", float, "with --groups: a group's cost to use a feature"),
    Option("--draws N", int, "for buffet: sweeps to keep, after as many more"),
    Option(
        "--size PIXELS",
        int,
        "images are shrunk until their longer side is at most this",
        default=128,
    ),
)
INFER = Verb(
    "work out probabilities in a Bayesian or Markov network",
    "a BIF or UAI file, or a table for --learn",
    ["greenhouse"],
    Option(
        "--evidence NAME=STATE",
        str,
        "what was observed; repeat it, or part several by commas",
        action="append",
        default=[],
    ),
    Option("--learn CHILDREN=PARENTS", str, "learn from a table; repeat it", action="append"),
    Option("--evidence-file FILE", Path, "evidence in the UAI format"),
    Option(
        "--method",
        ["auto", "exact", "loopy", "mean-field", "gibbs"],
        "default: exact if it fits in memory, else loopy",
        type=lambda text: text.replace("_", "-"),
        default="auto",
    ),
    Option("--max-memory MIB", float, "for exact inference (default: 1024)"),
    Option("--max-iter N", int, "sweeps of loopy or mean-field (default: 1000)"),
    Option("--damping SHARE", float, "of loopy messages (default: as needed)"),
    Option("--draws N", int, "in each of 4 Gibbs chains (default: 2000)"),
)
APPLY = Verb(
    "use a saved model on new data",
    "data like that which was fitted",
    [*MIXED_EXAMPLES, *TABLE_EXAMPLES, *OWN_EXAMPLES.values()],
    *READING,
    DATE_FORMAT,
    Option("--impute", None, "also write imputed.csv"),
    *_HANDING_ON,
    INTERVALS,
    *LAYOUT,
    FORECAST,
    DETECTOR,
    SPEAKER_MODEL,
    *DOCUMENTS,
    *EDGES,
    *STEERING,
)
VERBS = {  # each has a module of its name, with a function `run`
    "cluster": CLUSTER,
    "communities": COMMUNITIES,
    "topics": TOPICS,
    "segment": SEGMENT,
    "diarize": DIARIZE,
    "features": FEATURES,
    "regress": REGRESS,
    "infer": INFER,
    "apply": APPLY,
}


def add_options(parser: ArgumentParser, name: str) -> None:
    verb, out = VERBS[name], "stickbreak-applied" if name == "apply" else "stickbreak-out"
    if name == "apply":
        parser.add_argument("model", type=Path, metavar="MODEL", help="a model.npz, or its folder")
    options = [
        Option("files FILE", Path, verb.files, nargs="*"),
        Option("--example", verb.examples, "built-in data, in place of FILE"),
        Option("--out DIR", Path, "for results", default=Path(out)),
        Option("--seed N", int, "one seed, one result", default=0),
        Option("--jobs N", int, "threads (default: every core)"),
        Option("--quiet", None, "show no progress"),
        *verb.options,
        Option("--scheduler ADDRESS", str, "of a Dask cluster to work on"),
    ]
    if name != "apply":
        options.append(Option("--resume", None, "go on from the last checkpoint"))
    groups = {"": parser, _DP_MEANS: parser.add_argument_group(_DP_MEANS)}
    for option in options:
        groups[option.group].add_argument(option.flag, **option.keywords)


def common_settings(arguments: Namespace) -> dict[str, Any]:
    """The keywords that every model takes."""
    return {"random_state": arguments.seed, "n_jobs": arguments.jobs}


def steered(model: Any, arguments: Namespace) -> Any:
    """The model at the level of its tree that --count and --split ask for."""
    if arguments.count is not None:
        if arguments.count < 1:
            raise ValueError(f"--count must be 1 or more, got {arguments.count}")
        model = model.cut(arguments.count)
    return model if arguments.split is None else model.split(arguments.split)


def flag(name: str) -> str:
    """The option that sets this attribute of the arguments."""
    return f"--{name.replace('_', '-')}"


# What the library's messages call a setting, and the options that may stand for it.
_SETTINGS = {
    r"(?<=raise )n_warmup( and n_\w+)?( in the inference engine)?": ["draws", "effort"],
    "n_draws": ["draws"],
    "random_state": ["seed"],
    "n_jobs": ["jobs"],
    "expected_duration": ["duration"],
    "(?<=one of )penalty": ["penalty"],
    **{n: [n] for n in ("rough_count", "local_penalty", "min_duration", "max_iter", "max_memory")},
    **{f"^{n}(?= must)": [n] for n in ("penalty", "order", "depth", "damping")},
}


def in_options(message: str, arguments: Namespace) -> str:
    """A message of the library, in the verb's own terms. Quoted names are the user's, and stay."""
    for words, names in _SETTINGS.items():
        for name in (name for name in names if name in arguments):
            message = re.sub(rf"(?<![^ ]){words}(?![^ ,])", flag(name), message)
    return printable(message)
