"""Sentences on how far to trust a `Clustering`, which is `found`, and on what to try."""

from typing import Any

import numpy as np

from stickbreak.data.phrases import counted, percent, short
from stickbreak.numerics.arrays import Array

_STABLE, _FAIR = 0.9, 0.75
_WEAK = 0.85  # a group below this keeps the whole from being called stable


def graded(share: float, groups: Array, noun: str, group: str) -> str:
    """For the mean stability of the rows or nodes, and that in each group, which may be NaN."""
    k = int(np.nanargmin(groups))
    weak = f", but {percent(groups[k])} in {group} {k}" * bool(
        share >= _FAIR and groups[k] < _WEAK and groups[k] < share - 0.05
    )
    grade = (
        "Unstable" if share < _FAIR else "Fairly stable" if share < _STABLE or weak else "Stable"
    )
    return f"{grade}: refits keep {percent(share)} of the {noun} in their {group}{weak}."


def stability(found: Any) -> str:
    if found.refits is None:
        return ""
    if found.model.n_clusters_ > 1:
        own = np.where(found.totals.sizes, found.cluster_stability, np.nan)
        return graded(found.totals.stability.sum() / found.n_rows, own, "rows", "cluster")
    count = len(found.refits.models)
    return f"{round(found.refits.counts.get(1, 0) * count)} of {count} refits also find one."


def refitted(found: Any) -> list[str]:
    if (refits := found.refits) is None or (
        refits.counts == {1: 1} and found.model.n_clusters_ == 1
    ):
        return []
    counts, times = list(refits.counts), len(refits.models)
    rows = "the rows" if refits.n_rows == found.n_rows else f"a sample of {refits.n_rows:,} rows"
    span = f"{counts[0]:,} to " * (len(counts) > 1) + counted(counts[-1], "cluster")
    how = "were cut to" if found.is_cut else "gave"
    lines = [f"{counted(times, 'refit')}, each on 80% of {rows}, {how} {span}."]
    if found.model.n_clusters_ > 1:
        lines.append(f"{found.totals.steady:,} of {found.n_rows:,} rows stayed put in all of them.")
    return lines


def misfits(found: Any) -> list[str]:
    if not (count := found.totals.misfits):
        return []
    verb = "fits no cluster, and is" if count == 1 else "fit no cluster, and are"
    rows = f"{count:,} of {counted(found.n_rows, 'row')}"
    return [f"{rows} {verb} given the nearest (unusualness {found.misfit_from:g} or more)."]


def restating(found: Any) -> list[str]:
    if not found.fitted_here or not (restated := found.comparison.restated):
        return []
    name, finer = short(restated[0]), found.finer
    line = (
        f"The clusters only restate the column {name}: it alone places {percent(restated[1])} of "
        f"the rows. To look past it, give it to --describe"
    )
    return [
        line
        + (f", or take the next level with --count {len(finer.grouping.sizes)}." if finer else ".")
    ]


def one_cluster(found: Any) -> list[str]:
    if not found.fitted_here or found.model.n_clusters_ > 1:
        return []
    tries = ["fit only the columns that matter to you, with --columns"] * (len(found.columns) > 1)
    if found.finer:
        tries.append(f"slice the rows anyway, with --count {len(found.finer.grouping.sizes)}")
    elif hasattr(found.model, "penalty_"):
        tries.append("slice the rows anyway, with --rough-count 3")
    elif hasattr(found.model, "group_weights_") and found.model.power in (None, "auto"):
        tries.append("slice the rows anyway, with --power 1")
    tries = tries or ["add columns, or rows"]
    return [f"The fit found no separate groups. You can {', or '.join(tries)}."]
