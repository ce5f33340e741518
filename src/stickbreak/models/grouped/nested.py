"""The sampler of the nested process with common atoms (Denti and others, 2023).

    class_j   ~ Chinese restaurant(class concentration)
    weights_c ~ DirichletProcess(group concentration, root weights)

Given the classes it is the hierarchical sampler, and each sweep also draws each group's class.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import betaln

from stickbreak.data.groups import Nesting
from stickbreak.engine.crf import LEAST_PSEUDOCOUNT, redraw_concentration
from stickbreak.models.grouped.gibbs import GroupedChain
from stickbreak.models.mixture.chain import without_gaps
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.draws import BITS, pick
from stickbreak.numerics.jit import kernel
from stickbreak.numerics.simd import LANES
from stickbreak.persistence.archive import require_indices
from stickbreak.persistence.checkpoints import so_far


@dataclass(frozen=True, eq=False)
class Classes:
    """Each group's class in one draw."""

    labels: Array


@dataclass(eq=False)
class NestedChain(GroupedChain):
    """For the nested process with common atoms. Its `groups` are classes of the user's groups."""

    class_concentration: float
    learns_classes: bool

    _sized = ("classes",)
    _constant = ("members",)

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

    @property
    def sampled(self) -> dict[str, float]:
        found = {"n_group_clusters": self.nesting.size(0)}
        return super().sampled | found | {"nested_concentration": self.class_concentration}

    def _relabel(self, root: Array, log_weights: Array) -> None:
        super()._relabel(root, log_weights)
        self._regroup()
        self.partitions.append(self.classes.astype(np.int16))

    def _regroup(self) -> None:
        """Redraw each group's class, with the classes' weights integrated out."""
        own, concentration = self.counts(self.members, len(self.classes)), self.concentrations[0]
        prior, uniforms = (
            (concentration * self.above[0][0], concentration),
            self.rng.random(len(own)),
        )
        sizes = _redraw(own, self.classes, *prior, self.class_concentration, uniforms)
        self._classify(without_gaps(self.classes, sizes))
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

    def check(self) -> None:
        super().check()
        require_indices(self.classes, self.nesting.size(0))


@kernel
def _log_fits(counts: Array, totals: Array, pseudocounts: Array, concentration: float) -> Array:
    """The log chance of labels with these `counts`, after each row of `totals`."""
    fits, n = np.empty(len(totals)), counts.sum()
    for c in range(len(totals)):
        before = concentration + totals[c].sum()
        fits[c] = math.lgamma(before) - math.lgamma(before + n)
        for k in range(len(counts)):
            if counts[k]:
                before = pseudocounts[k] + totals[c, k] + LEAST_PSEUDOCOUNT
                fits[c] += math.lgamma(before + counts[k]) - math.lgamma(before)
    return fits


@kernel
def _redraw(
    counts: Array,
    classes: Array,
    pseudocounts: Array,
    concentration: float,
    new: float,
    uniforms: Array,
) -> Array:
    """A Gibbs step on each of `classes` in turn. Returns their sizes, of which some are 0."""
    n, used = len(counts), int(classes.max()) + 1
    totals, sizes = np.zeros((n + 1, counts.shape[1]), counts.dtype), np.zeros(n + 1, np.int64)

    def move(group: int, step: int) -> None:
        sizes[classes[group]] += step
        for k in range(counts.shape[1]):
            totals[classes[group], k] += step * counts[group, k]

    for group in range(n):
        move(group, 1)
    for group in range(n):
        move(group, -1)
        vacant = sizes.argmin()
        used = max(used, int(vacant) + 1)
        fits, bits = (
            _log_fits(counts[group], totals[:used], pseudocounts, concentration),
            np.zeros(used + LANES),
        )
        for c in range(used):
            seats = new if c == vacant else sizes[c]
            bits[c] = BITS * (fits[c] + math.log(seats)) if seats else -math.inf
        classes[group] = pick(bits, used, uniforms[group])
        move(group, 1)
    return sizes


def first_classes(counts: Array, pseudocounts: Array, concentration: float) -> Array:
    """Groups joined while the posterior rises, as a start: single moves seldom merge classes."""
    totals, sizes, classes = counts.copy(), np.ones(len(counts)), np.arange(len(counts))
    for a in np.tile(np.arange(len(counts)), 2):
        others = np.flatnonzero((sizes > 0) & (np.arange(len(sizes)) != a))
        if sizes[a] and len(others):
            hosts = np.vstack((totals[others], 0 * totals[a]))
            fits = _log_fits(totals[a], hosts, pseudocounts, concentration)
            gains = fits[:-1] - fits[-1] - betaln(sizes[others], sizes[a])
            if gains.max() > 0:
                b = others[gains.argmax()]
                totals[b], sizes[b], sizes[a] = totals[b] + totals[a], sizes[b] + sizes[a], 0
                classes[classes == a] = b
    return np.unique(classes, return_inverse=True)[1]
