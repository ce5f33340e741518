"""`stickbreak cluster --model dp-means`, and `apply` for its models."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from stickbreak.command.cluster import tell
from stickbreak.command.cluster_files import FILES, publish
from stickbreak.command.large import all_rows
from stickbreak.command.numeric import open_numbers
from stickbreak.command.progress import progress
from stickbreak.estimators.dp_means import DPMeans
from stickbreak.estimators.hdp_means import HDPMeans
from stickbreak.io.outputs import check_destination
from stickbreak.reports.hard_clustering import HardClustering, hard_cluster_page

_MIXTURES_ONLY = {"categories", "counts", "angles", "impute", "known", "inference", "draws"}


def _refuse_unused(arguments: Namespace) -> None:
    for name, value in vars(arguments).items():
        stated = value != "auto" if name in ("covariance", "power") else name in _MIXTURES_ONLY
        if stated and value:
            raise ValueError(f"--{name} is for mixtures, and does nothing for dp-means")


def run(arguments: Namespace) -> None:
    _refuse_unused(arguments)
    if arguments.local_penalty is not None and not arguments.groups:
        raise ValueError("--local-penalty needs --groups")
    check_destination(arguments.out, FILES, arguments.files)
    settings = {
        "rough_count": arguments.rough_count,
        "random_state": arguments.seed,
        "n_jobs": arguments.jobs,
    }
    names = arguments.groups or []
    opened = open_numbers(arguments, names, gaps=False, whole=bool(names))
    with progress(arguments), opened as (table, groups):
        model: Any
        if names:
            model = HDPMeans(arguments.penalty, arguments.local_penalty, **settings)
            model.fit(table.frame, groups=groups)
        else:
            model = DPMeans(arguments.penalty, device=arguments.device, **settings)
            model.fit(all_rows(table))
        found = HardClustering(model, table.frame, table.source, table.set_aside, True, groups)
        found = publish(found, table, arguments.out, hard_cluster_page)
    tell(found, FILES, arguments.out, table.notes)


def apply(model: Any, arguments: Namespace, path: Path) -> None:
    _refuse_unused(arguments)
    check_destination(arguments.out, FILES, [path, *arguments.files])
    names = list(getattr(model, "group_columns_", ()))
    opened = open_numbers(arguments, names, gaps=False, model=model, whole=bool(names))
    with progress(arguments), opened as (table, groups):
        found = HardClustering(model, table.frame, table.source, table.set_aside, False, groups)
        found = publish(found, table, arguments.out, hard_cluster_page)
    tell(found, FILES, arguments.out, table.notes)
