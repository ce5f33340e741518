"""`stickbreak cluster --model dp-means`, and `apply` for its models."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from stickbreak.command.cluster import FILES, tell
from stickbreak.command.numeric import as_fitted, read_numbers, write_results
from stickbreak.command.progress import log, progress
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
    table, groups = read_numbers(arguments, arguments.groups or [], gaps=False)
    settings = {
        "rough_count": arguments.rough_count,
        "random_state": arguments.seed,
        "n_jobs": arguments.jobs,
    }
    with progress(arguments.quiet):
        model: Any
        if groups.width:
            model = HDPMeans(arguments.penalty, arguments.local_penalty, **settings)
            model.fit(table.frame, groups=groups).group_columns_ = tuple(groups.columns)
        else:
            model = DPMeans(arguments.penalty, **settings).fit(table.frame)
        found = HardClustering(
            model, table.frame, table.source, table.set_aside, True, model.labels_, groups
        )
        log.info("writing the report")
        write_results(arguments.out, FILES, hard_cluster_page(found, table.notes), found, table)
    tell(found, FILES, arguments.out, table.notes)


def apply(model: Any, arguments: Namespace, path: Path) -> None:
    _refuse_unused(arguments)
    check_destination(arguments.out, FILES, [path, *arguments.files])
    names = list(getattr(model, "group_columns_", ()))
    table, groups = read_numbers(arguments, names, gaps=False, model=model)
    with progress(arguments.quiet):
        labels = model.predict(as_fitted(model, table.frame), **{"groups": groups} if names else {})
        found = HardClustering(
            model, table.frame, table.source, table.set_aside, False, labels, groups
        )
        write_results(arguments.out, FILES, hard_cluster_page(found, table.notes), found, table)
    tell(found, FILES, arguments.out, table.notes)
