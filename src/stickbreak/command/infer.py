"""`stickbreak infer`."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import polars as pl

from stickbreak.command.progress import log, progress
from stickbreak.command.terminal import say
from stickbreak.data.network import brief
from stickbreak.data.text import name_of
from stickbreak.estimators.factor_graph import FactorGraph
from stickbreak.io.network_examples import EXAMPLES
from stickbreak.io.outputs import check_destination, write_all
from stickbreak.numerics.checks import positive
from stickbreak.reports.beliefs import Findings, infer_page

FILES = ["report.html", "summary.json", "marginals.csv"]
_LISTED = 100
_STATES = 8
_TAKEN_BY = {
    "max_memory": ["auto", "exact"],
    "max_iter": ["auto", "loopy", "mean-field"],
    "damping": ["auto", "loopy"],
    "draws": ["gibbs"],
}


def run(arguments: Namespace) -> None:
    if len(arguments.files) > 1:
        raise ValueError("infer takes one model: give an evidence file with --evidence-file")
    inputs = [path for path in (*arguments.files, arguments.evidence_file) if path]
    check_destination(arguments.out, FILES, inputs)
    settings = _settings(arguments)
    with progress(arguments):
        if arguments.example:
            source, model = f"the {arguments.example} example", EXAMPLES[arguments.example]()
        else:
            source, model = name_of(arguments.files[0]), FactorGraph.read(arguments.files[0])
        evidence = _evidence(model, arguments)
        marginals = model.marginals(evidence, arguments.method.replace("-", "_"), **settings)
        found = Findings(source, model, evidence, marginals)
        log.info("writing the report")
        contents = [infer_page(found), found.summary(), _table(found)]
        write_all(arguments.out, FILES, contents)
    _tell(found, arguments.out)


def _settings(arguments: Namespace) -> dict[str, Any]:
    for name, methods in _TAKEN_BY.items():
        if getattr(arguments, name) is not None and arguments.method not in methods:
            raise ValueError(
                f"--{name.replace('_', '-')} does nothing for --method {arguments.method}"
            )
    memory = arguments.max_memory
    settings = {
        "max_memory": None if memory is None else 2**20 * positive("--max-memory", memory),
        "max_iter": arguments.max_iter,
        "damping": arguments.damping,
        "n_draws": arguments.draws,
        "random_state": arguments.seed,
        "n_jobs": arguments.jobs,
    }
    return {name: value for name, value in settings.items() if value is not None}


def _evidence(model: FactorGraph, arguments: Namespace) -> dict[str, str]:
    given = model.read_evidence(arguments.evidence_file) if arguments.evidence_file else {}
    evidence = {name: str(state) for name, state in given.items()}
    for text in arguments.evidence:
        parts = text.split(",")
        for item in parts if all("=" in part for part in parts) else [text]:
            if not (cuts := [i for i, char in enumerate(item) if char == "="]):
                raise ValueError(f"--evidence needs NAME=STATE, got {item!r}")
            cut = next((i for i in cuts if item[:i].strip() in model), cuts[0])
            name, state = item[:cut].strip(), item[cut + 1 :].strip()
            if evidence.setdefault(name, state) != state:
                raise ValueError(f"the evidence gives {name!r} two states")
    return evidence


def _table(found: Findings) -> pl.DataFrame:
    cells = [
        (name, state, f"{p:.8g}")
        for name, chances in found.chances.items()
        for state, p in chances.items()
    ]
    return pl.DataFrame(cells, ["variable", "state", "probability"], orient="row")


def _tell(found: Findings, folder: Path) -> None:
    say(f"{found.headline()}.")
    say(found.account())
    say()
    shown = list(found.chances.items())[:_LISTED]
    width = min(max(len(name) for name, _ in shown), 30)
    for name, chances in shown:
        cells = [f"{state}: {p:.4f}" for state, p in chances.items()]
        if name in found.evidence:
            cells = [f"{found.evidence[name]} (observed)"]
        say(f"  {name:{width}}  {brief(cells, _STATES)}")
    if len(found.chances) > _LISTED:
        say(f"  and {len(found.chances) - _LISTED:,} more")
    say()
    say(f"Wrote {', '.join(FILES)} in {folder}")
