"""A model's tree as one bar for each level, in the colours of the groups that are shown."""

from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

_MOST_GROUPS = 60  # in a bar


class Level(NamedTuple):
    n_groups: int
    is_shown: bool
    groups: list[list[tuple[int, float]]]
    """For each, the shown groups that it holds rows of, with their share of all the rows."""


def levels_of(model: Any) -> list[Level]:
    """Nothing, if the model has no other level that a bar could show."""
    if not hasattr(model, "levels_"):
        return []
    tree, sizes, numbers = model._leaves()
    cuts = {count: tree.cut(count).groups for count in model.levels_ if count <= _MOST_GROUPS}
    if model._n_groups <= _MOST_GROUPS:
        cuts[model._n_groups] = numbers
    cuts, levels = dict(sorted(cuts.items())), []
    order = np.lexsort((numbers, *reversed(cuts.values()))).tolist()
    for count, own in cuts.items():
        groups = [
            [
                (int(k), sizes[list(leaves)].sum() / sizes.sum())
                for k, leaves in groupby(group, numbers.__getitem__)
            ]
            for _, group in groupby(order, own.__getitem__)
        ]
        levels.append(Level(count, count == model._n_groups, groups))
    return levels if len(levels) > 1 else []
