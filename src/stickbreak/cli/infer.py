"""`stickbreak infer`, and a made-up Bayesian network for a first run."""

from argparse import Namespace
from typing import Any

import numpy as np

from stickbreak.cli.options import common_settings, flag
from stickbreak.cli.running import Result, listing, log, produce
from stickbreak.data.phrases import counted
from stickbreak.data.text import name_of
from stickbreak.models.graphical.factor_graph import FactorGraph, brief
from stickbreak.numerics.checks import positive
from stickbreak.reports.beliefs import Findings, findings

# Name, states, parents, and the chance of the first state for each state of the parents.
_GREENHOUSE = [
    ("season", ["summer", "winter"], [], 0.5),
    ("pump", ["broken", "working"], [], 0.05),
    ("vent", ["stuck", "open"], [], 0.1),
    ("air", ["hot", "mild"], ["season", "vent"], [[0.95, 0.4], [0.2, 0.02]]),
    ("soil", ["dry", "moist"], ["pump", "air"], [[0.98, 0.7], [0.2, 0.03]]),
    ("aphids", ["present", "absent"], ["season"], [0.25, 0.04]),
    ("probe", ["alarm", "quiet"], ["soil"], [0.9, 0.05]),
    ("leaves", ["wilted", "firm"], ["soil", "aphids"], [[0.95, 0.8], [0.4, 0.02]]),
    ("ants", ["seen", "unseen"], ["aphids"], [0.7, 0.1]),
    ("harvest", ["poor", "good"], ["leaves", "air"], [[0.85, 0.65], [0.2, 0.05]]),
]


def greenhouse() -> FactorGraph:
    """Why are the tomatoes wilting?"""
    model = FactorGraph()
    for name, states, parents, chances in _GREENHOUSE:
        first = np.array(chances)
        model.add_variable(name, states)
        model.add_conditional(name, parents, np.stack([first, 1 - first], axis=-1))
    return model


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
    files = [*FILES, "model.bif"] if arguments.learn else FILES
    produce(arguments, files, lambda _: _infer(arguments))


def _infer(arguments: Namespace) -> Result:
    settings, notes = _settings(arguments), list[str]()
    if arguments.learn:
        source, model, notes = _learned(arguments, settings)
    elif len(arguments.files) > 1:
        raise ValueError("infer takes one model: give an evidence file with --evidence-file")
    elif arguments.example:
        source, model = "the greenhouse example", greenhouse()
    else:
        source, model = name_of(arguments.files[0]), FactorGraph.read(arguments.files[0])
    evidence = _evidence(model, arguments)
    found = findings(source, model, evidence, method=arguments.method.replace("-", "_"), **settings)
    log.info("writing the report")
    contents = [
        found.page(),
        found.summary(),
        found.per_state(),
        *[model.write] * bool(arguments.learn),
    ]
    return Result(contents, [*notes, f"{found.headline()}.", found.account(), *_listing(found)])


def _learned(arguments: Namespace, settings: dict[str, Any]) -> tuple[str, FactorGraph, list[str]]:
    """The table's name, the network that was learned from it, and lines that say how."""
    from stickbreak.io.tables.reader import Options, find  # slow to import, and only needed here
    from stickbreak.io.tables.table import read_tables

    if arguments.example:
        raise ValueError("--learn needs a table, and the example is a network")
    arrows = []
    for text in arguments.learn:
        sides = [
            [name.strip() for name in side.split(",") if name.strip()] for side in text.split("=")
        ]
        if len(sides) != 2 or not sides[0]:
            raise ValueError(f"--learn needs CHILDREN=PARENTS, got {text!r}")
        arrows += [(child, sides[1]) for child in sides[0]]
    names = list(dict.fromkeys(name for child, own in arrows for name in (child, *own)))
    table = read_tables(arguments.files, Options(columns=names, text=names))
    parents: dict[str, list[str]] = {}
    for child, own in arrows:
        parents.setdefault(find(child, table.frame), []).extend(
            find(name, table.frame) for name in own
        )
    model = FactorGraph.learn(table.frame, parents, max_memory=settings.get("max_memory", 2**30))
    assert model.learned
    note = f"Learned from {counted(table.frame.height, 'row')}"
    if (steps := len(model.learned.trace)) > 1:
        note += f", by {steps} iterations of EM over the gaps"
    return table.source, model, [*table.notes, f"{note}."]


def _settings(arguments: Namespace) -> dict[str, Any]:
    for name, methods in _TAKEN_BY.items():
        if getattr(arguments, name) is not None and arguments.method not in methods:
            raise ValueError(f"{flag(name)} does nothing for --method {arguments.method}")
    memory = arguments.max_memory
    settings = {
        "max_memory": None if memory is None else 2**20 * positive("--max-memory", memory),
        "max_iter": arguments.max_iter,
        "damping": arguments.damping,
        "n_draws": arguments.draws,
        **common_settings(arguments),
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


def _listing(found: Findings) -> list[str]:
    width, rows = min(max(map(len, list(found.chances)[:_LISTED])), 30), []
    for name, chances in found.chances.items():
        cells = [f"{state}: {p:.4f}" for state, p in chances.items()]
        if name in found.evidence:
            cells = [f"{found.evidence[name]} (observed)"]
        rows.append(f"  {name:{width}}  {brief(cells, _STATES)}")
    return listing([], rows, _LISTED)
