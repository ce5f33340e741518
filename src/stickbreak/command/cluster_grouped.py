"""`stickbreak cluster --groups`, and `apply` for its models."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

import stickbreak as sb
from stickbreak.command import cluster
from stickbreak.command.progress import log, progress
from stickbreak.command.reading import read_table, reading_options
from stickbreak.io.outputs import check_destination, write_all
from stickbreak.io.tables import Table, find
from stickbreak.reports.groups import GroupedClustering, groups_page

FILES = ["report.html", "summary.json", "labels.csv", "groups.csv", "model.npz"]
_NO_GROUP = "(missing)"


def run(arguments: Namespace) -> None:
    check_destination(arguments.out, FILES, arguments.files)
    if arguments.known or arguments.impute or arguments.model != "dirichlet-process":
        raise ValueError("--groups does not go with --known, --impute or --model")
    names = arguments.groups
    table = read_table(arguments, reading_options(arguments, names))
    frame, groups = _apart(table, names)
    pooled = cluster.stated_model(arguments, frame).get_params()
    shared = {name: pooled[name] for name in ("inference", "power", "random_state", "n_jobs")}
    model = sb.HierarchicalDirichletProcessMixture(pooled["family"], **shared)
    with progress(arguments.quiet):
        model.fit(frame, groups=groups)
        found = GroupedClustering(model, frame, table.source, table.set_aside, True, groups)
        _publish(found, table, arguments.out)
    cluster.tell(found, FILES, arguments.out, table.notes)


def apply(model: Any, arguments: Namespace, path: Path) -> None:
    check_destination(arguments.out, FILES, [path, *arguments.files])
    names = model.group_columns_
    if not names or not hasattr(model, "feature_names_in_"):
        raise ValueError("the model's columns have no names: fit it with frames for X and groups")
    options = reading_options(arguments, names, list(model.columns_), model.categories_)
    table = read_table(arguments, options)
    frame, groups = _apart(table, names)
    with progress(arguments.quiet):
        found = GroupedClustering(model, frame, table.source, {}, False, groups)
        _publish(found, table, arguments.out)
    cluster.tell(found, FILES, arguments.out, table.notes)


def _apart(table: Table, names: Sequence[str]) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The measurements, and the groups. Rows without a group make up one of their own."""
    found = [find(name, table.frame) for name in names]
    if len(set(found)) < len(found):
        raise ValueError("--groups names a column twice")
    if len(found) == table.frame.width:
        raise ValueError("no column is left to cluster beside the groups")
    groups = table.frame.select(pl.col(name).cast(pl.String).fill_null(_NO_GROUP) for name in found)
    return table.frame.drop(found), groups


def _publish(found: GroupedClustering, table: Table, folder: Path) -> None:
    log.info("writing the report")
    contents = [
        groups_page(found, table.notes),
        found.summary() | {"read": table.notes},
        table.joined(found.per_row()),
        found.per_group(),
        found.model.save,
    ]
    write_all(folder, FILES, contents)
