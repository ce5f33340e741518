"""`stickbreak cluster --groups`, and `apply` for its models."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

import stickbreak as sb
from stickbreak.command import cluster
from stickbreak.command.cluster_files import publish
from stickbreak.command.large import all_rows, open_table
from stickbreak.command.progress import progress
from stickbreak.command.reading import reading_options
from stickbreak.data.stored import Stored
from stickbreak.io.outputs import check_destination
from stickbreak.io.tables import Table, find
from stickbreak.reports.groups import GroupedClustering, groups_page, named

FILES = ["report.html", "summary.json", "labels.csv", "groups.csv", "model.npz"]
_MORE = {"groups.csv": GroupedClustering.per_group}


def run(arguments: Namespace) -> None:
    check_destination(arguments.out, FILES, arguments.files)
    if arguments.known or arguments.impute or arguments.model != "dirichlet-process":
        raise ValueError("--groups does not go with --known, --impute or --model")
    names = arguments.groups
    options = reading_options(arguments, names)
    with progress(arguments), open_table(arguments, options, False) as table:
        frame, groups = _apart(table, names)
        pooled = cluster.stated_model(arguments, frame).get_params()
        shared = {name: pooled[name] for name in ("inference", "power", "random_state", "n_jobs")}
        model = sb.HierarchicalDirichletProcessMixture(pooled["family"], **shared)
        rows, keys = all_rows(table), groups.columns
        if isinstance(rows, Stored):
            rows = rows.converted(lambda block, _: named(pl.DataFrame(block), keys), rows.width)
            model.fit(rows, groups=keys)
        else:
            model.fit(frame, groups=groups)
        found = GroupedClustering(model, frame, table.source, table.set_aside, True, groups)
        found = publish(found, table, arguments.out, groups_page, _MORE)
    cluster.tell(found, FILES, arguments.out, table.notes)


def apply(model: Any, arguments: Namespace, path: Path) -> None:
    check_destination(arguments.out, FILES, [path, *arguments.files])
    names = model.group_columns_
    if not names or not hasattr(model, "feature_names_in_"):
        raise ValueError("the model's columns have no names: fit it with frames for X and groups")
    options = reading_options(arguments, names, list(model.columns_), model.categories_)
    with progress(arguments), open_table(arguments, options, False) as table:
        frame, groups = _apart(table, names)
        found = GroupedClustering(model, frame, table.source, {}, False, groups)
        found = publish(found, table, arguments.out, groups_page, _MORE)
    cluster.tell(found, FILES, arguments.out, table.notes)


def _apart(table: Table, names: Sequence[str]) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The measurements, and the groups."""
    found = [find(name, table.frame) for name in names]
    if len(set(found)) < len(found):
        raise ValueError("--groups names a column twice")
    if len(found) == table.frame.width:
        raise ValueError("no column is left to cluster beside the groups")
    return table.frame.drop(found), named(table.frame.select(found), found)
