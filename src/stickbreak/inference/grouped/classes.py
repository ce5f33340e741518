"""The nested Dirichlet process with common atoms: groups fall into classes that share weights.

class_j   ~ Chinese restaurant(class concentration)
weights_c ~ DirichletProcess(group concentration, root weights)
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from stickbreak.checkpoints import so_far
from stickbreak.inference.grouped.chains import GroupedChain
from stickbreak.inference.grouped.nesting import Nesting, sum_by
from stickbreak.inference.grouped.seating import LEAST_PULL, redraw_concentration
from stickbreak.inference.sampling.chain import without_gaps
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.labels import choose


@dataclass(frozen=True, eq=False)
class Classes:
    """Each group's class in one draw."""

    labels: Array


@dataclass(eq=False)
class NestedChain(GroupedChain):
    """For the nested process with common atoms. Its `groups` are classes of the user's groups."""

    class_concentration: float
    learns_classes: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        self.partitions: list[Array] = []
        self.members, concentration = self.groups, self.concentrations[0]
        own = self.counts(self.members, self.nesting.size(0))
        self._classify(first_classes(own, concentration * self.above[0][0], concentration))
        self._seat()

    def _classify(self, classes: Array) -> None:
        self.classes, self.groups = classes, classes[self.members]
        self.nesting = Nesting([np.zeros(classes.max() + 1, np.int64)])

    def _sampled(self) -> dict[str, float]:
        found = {"n_group_clusters": self.nesting.size(0)}
        return super()._sampled() | found | {"nested_concentration": self.class_concentration}

    def _relabel(self, root: Array, log_weights: Array) -> None:
        super()._relabel(root, log_weights)
        self._regroup()
        self.partitions.append(self.classes.astype(np.int16))

    def _regroup(self) -> None:
        """Redraw each group's class, with the classes' weights integrated out."""
        own, classes = self.counts(self.members, len(self.classes)), self.classes
        pulls, concentration = self.concentrations[0] * self.above[0][0], self.concentrations[0]
        totals, sizes = (
            sum_by(classes, own, len(own) + 1),
            np.bincount(classes, minlength=len(own) + 1),
        )
        for group, counts in enumerate(own):
            totals[classes[group]] -= counts
            sizes[classes[group]] -= 1
            offered = np.append(np.flatnonzero(sizes), sizes.argmin())
            before = totals[offered]
            fits = class_evidence(before + counts, pulls, concentration)
            fits -= class_evidence(before, pulls, concentration)
            priors = np.append(sizes[offered[:-1]], self.class_concentration)
            classes[group] = offered[choose(fits + np.log(priors), self.rng)]
            totals[classes[group]] += counts
            sizes[classes[group]] += 1
        self._classify(without_gaps(classes, sizes))
        if self.learns_classes:
            self.class_concentration = redraw_concentration(
                self.class_concentration, np.array([len(own)]), self.nesting.size(0), 1.0, self.rng
            )

    def offer(self) -> None:
        so_far(Classes(self.classes.copy()))

    def weights(self) -> Array:
        """First those of a new group, which may join a class or start one; then each group's."""
        weights = super().weights()
        chances = np.append(self.class_concentration, np.bincount(self.classes))
        return np.vstack((chances @ weights / chances.sum(), weights[1 + self.classes]))


def class_evidence(counts: Array, pulls: Array, concentration: float) -> Array:
    """The log probability of each class's labels, up to a constant for each class."""
    cells = gammaln(pulls + LEAST_PULL + counts).sum(axis=-1)
    return np.asarray(cells - gammaln(concentration + counts.sum(axis=-1)))


def first_classes(counts: Array, pulls: Array, concentration: float) -> Array:
    """Groups joined while the posterior rises, as a start: single moves seldom merge classes."""
    totals, sizes, classes = counts.copy(), np.ones(len(counts)), np.arange(len(counts))

    def heights(totals: Array, sizes: Array) -> Array:
        evidence = class_evidence(totals, pulls, concentration) + gammaln(sizes)
        return np.asarray(evidence - class_evidence(0 * pulls, pulls, concentration))

    for a in np.tile(np.arange(len(counts)), 2):
        others = np.flatnonzero((sizes > 0) & (np.arange(len(sizes)) != a))
        if sizes[a] and len(others):
            gains = heights(totals[others] + totals[a], sizes[others] + sizes[a])
            gains -= heights(totals[others], sizes[others]) + heights(totals[a], sizes[a])
            if gains.max() > 0:
                b = others[gains.argmax()]
                totals[b], sizes[b], sizes[a] = totals[b] + totals[a], sizes[b] + sizes[a], 0
                classes[classes == a] = b
    return np.unique(classes, return_inverse=True)[1]
