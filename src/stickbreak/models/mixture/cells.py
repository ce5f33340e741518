"""The leaves below a mixture's components: their rows, halved again and again by k-means.

The cell with the largest squared error is halved first, as in bisecting k-means. A cell keeps only
the statistics of its rows.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from stickbreak.data.rows import Rows
from stickbreak.engine.statistics import label_stats
from stickbreak.engine.tree import Links
from stickbreak.models.mixture import heuristics
from stickbreak.models.mixture.predictive import Predictor
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.kmeans import cut
from stickbreak.persistence.archive import require, require_indices, serializable


@serializable("component cells")
@dataclass(frozen=True, eq=False)
class Cells:
    """First a cell for each component that claims rows, then one for each halving, in order."""

    components: Array
    stats: Array
    parents: Array
    """The cell that each halving took its half from."""
    errors: Array
    """The squared error of that cell, before it was halved."""

    def check(self) -> None:
        require(self.stats, n := len(self.components), self.stats.shape[1])
        require_indices(self.parents, n, len(self.errors))
        require(self.errors, len(self.parents), positive=True)

    @property
    def n_whole(self) -> int:
        return len(self.components) - len(self.parents)

    @property
    def links(self) -> Links:
        """The halvings, undone from the last."""
        halves = np.arange(self.n_whole, len(self.components))
        return Links(np.column_stack((self.parents, halves))[::-1], np.log(self.errors)[::-1])

    @classmethod
    def whole(cls, predictor: Predictor) -> Self:
        components = np.flatnonzero(predictor.claims.any(axis=0))
        return cls(components, predictor.stats[components], np.zeros(0, int), np.zeros(0))

    @classmethod
    def of(cls, predictor: Predictor, rows: Rows) -> Self:
        family, whole, rng = predictor.family, cls.whole(predictor), np.random.default_rng(0)
        rows = rows.sample(heuristics.sample_size(family), rng)
        owners = predictor.best_components(rows)
        values, weights = rows.read(slice(None))
        if family.fills:
            values = family.filled(values, family.expect(predictor.stats), owners)
        points, cells = (
            family.proposal_embeddings(values)[-1],
            whole.components.searchsorted(owners),
        )

        def error(own: Array) -> float:
            if len(own) < 2 * heuristics.LEAST_CELL:
                return 0.0
            centred = points[own] - np.average(points[own], axis=0, weights=weights[own])
            return float(weights[own] @ (centred**2).sum(axis=1))

        members = [np.flatnonzero(cells == cell) for cell in range(whole.n_whole)]
        left, components = [*map(error, members)], whole.components.tolist()
        parents, errors = list[int](), list[float]()
        while len(parents) < heuristics.most_halvings(family) and max(left) > 0:
            own = members[cell := int(np.argmax(left))]
            side = cut(points[own], weights[own], 2, rng, tries=4) > 0
            if min(side.sum(), (~side).sum()) < heuristics.LEAST_CELL:  # outliers: cut the middle
                along = points[own] @ (
                    points[own[side]].sum(axis=0) - side.mean() * points[own].sum(axis=0)
                )
                side = np.argsort(np.argsort(along, kind="stable")) < len(own) // 2
            parents.append(cell)
            errors.append(left[cell])
            components.append(components[cell])
            members[cell], cells[own[side]] = own[~side], len(members)
            members.append(own[side])
            left[cell] = error(members[cell])
            left.append(error(members[-1]))

        stats, parts = (
            label_stats(family, Rows(values, weights), cells, len(left)),
            np.array(components),
        )
        stats = shared_out(stats, parts, predictor.stats)
        return cls(parts, stats, np.array(parents, int), np.array(errors))


def shared_out(stats: Array, owners: Array, wholes: Array) -> Array:
    """The `stats` of parts, scaled to the counts of the `wholes` that own them.

    An only part has its whole's.
    """
    factors = wholes[owners, 0] / (np.bincount(owners, stats[:, 0])[owners] + 1e-300)
    alone = np.bincount(owners)[owners] == 1
    return np.where(alone[:, None], wholes[owners], stats * np.where(alone, 0.0, factors)[:, None])
