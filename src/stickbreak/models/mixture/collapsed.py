"""Collapsed Gibbs sampling (algorithm 3 of Neal, 2000), compiled once for all families.

    p(label_i = k | the rest) ~ (size_k - discount) * evidence(rows_k and i) / evidence(rows_k)

Between sweeps come sequentially allocated split-merge moves (Dahl and Newcomb, 2022).
"""

import math
from typing import NamedTuple

import numpy as np

from stickbreak.families.base import KNOWN
from stickbreak.models.mixture.chain import Chain, too_many_clusters
from stickbreak.models.mixture.cluster_table import (
    SPARE,
    Clusters,
    Data,
    as_data,
    cell_gain,
    copy,
    evidence,
    gain,
    make_clusters,
    refresh,
    shift,
)
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.draws import BITS, pick
from stickbreak.numerics.jit import bare_kernel
from stickbreak.numerics.simd import LANES, full, if_greater, load, log2, store

FULL = -1
"""In place of a count of clusters: there is no slot left for another."""


class Prior(NamedTuple):
    """A law of partitions, in bits."""

    discount: float
    joins: Array
    """The log2 weight of a cluster, by its size."""
    starts: Array
    """The log2 weight of a new cluster, by the number of others."""


@bare_kernel
def recount(data: Data, clusters: Clusters, labels: Array) -> int:
    """Set the clusters up from labels without gaps in their numbers. Returns how many there are."""
    count, empty = 0, len(clusters.sizes) - 1
    refresh(data, clusters, empty)
    copy(clusters, empty, 0)
    for i in range(len(labels)):
        while labels[i] >= count:
            count += 1
            copy(clusters, empty, count)
        shift(data, clusters, labels[i], i, 1)
    for k in range(count):
        refresh(data, clusters, k)
    return count


@bare_kernel
def _drop(clusters: Clusters, labels: Array, k: int, count: int) -> int:
    """Give the slot of cluster `k` to the last cluster. The slot after the last is kept empty."""
    copy(clusters, count - 1, k)
    copy(clusters, len(clusters.sizes) - 1, count - 1)
    for i in range(len(labels)):
        labels[i] = k if labels[i] == count - 1 else labels[i]
    return count - 1


@bare_kernel
def sweep(
    data: Data,
    prior: Prior,
    clusters: Clusters,
    labels: Array,
    count: int,
    uniforms: Array,
    bits: Array,
) -> int:
    """Redraw each row's label given all the others (Neal's algorithm 3)."""
    slots, width, n_blocks = len(clusters.sizes), len(data.prior), len(data.blocks)
    forms, sizes = clusters.joining, clusters.sizes
    for i in range(len(labels)):
        for first in range(0, count + 1, LANES):
            score = full(0.0)
            for b in range(n_blocks):
                form = full(0.0)
                for p in range(data.blocks[b, 1], data.blocks[b, 2]):
                    form = form + load(forms, p * slots + first) * data.dense[i, p]
                if data.blocks[b, 0] != KNOWN:
                    exponent = load(forms, (width + n_blocks + b) * slots + first)
                    form = (0.0 - exponent) * log2(if_greater(form, 1e-300, form, 1e-300))
                score = score + form + load(forms, (width + b) * slots + first)
            store(bits, first, score)
        for k in range(count + 1 if len(data.signs) else 0):
            bits[k] += cell_gain(data, clusters, k, i, 1)
        for k in range(count):
            bits[k] += prior.joins[sizes[k]]
        own = labels[i]
        if sizes[own] == 1:
            bits[own], bits[count] = bits[count] + prior.starts[count - 1], -math.inf
        else:
            bits[own] = prior.joins[sizes[own] - 1] - gain(data, clusters, own, i, -1)
            bits[count] += prior.starts[count]
        chosen = pick(bits, count + 1, uniforms[i])
        if chosen == own:
            continue
        if chosen == count:
            count += 1
            if count == len(prior.starts):
                return FULL
            copy(clusters, slots - 1, count)
        labels[i] = chosen
        shift(data, clusters, chosen, i, 1)
        refresh(data, clusters, chosen)
        if sizes[own] == 1:
            count = _drop(clusters, labels, own, count)
        else:
            shift(data, clusters, own, i, -1)
            refresh(data, clusters, own)
    return count


@bare_kernel
def _worth(data: Data, prior: Prior, clusters: Clusters, k: int) -> float:
    """A cluster's factor in the posterior of a partition."""
    size = math.lgamma(clusters.sizes[k] - prior.discount) - math.lgamma(1.0 - prior.discount)
    return evidence(data, clusters, k) + BITS * size


@bare_kernel
def split_merge(
    data: Data,
    prior: Prior,
    clusters: Clusters,
    labels: Array,
    count: int,
    uniforms: Array,
    rows: Array,
) -> int:
    """One sequentially allocated split or merge (Dahl, 2003). Uses 2 n + 3 uniforms."""
    n, slots = len(labels), len(clusters.sizes)
    first, second = int(uniforms[0] * n), int(uniforms[1] * (n - 1))
    second += second >= first
    a, b, threshold = labels[first], labels[second], math.log2(uniforms[2] + 1e-300)
    left, right, union = slots - SPARE, slots - SPARE + 1, slots - SPARE + 2
    odds = 0.0  # of the split state against the merged one
    if a != b:
        copy(clusters, a, union)
        clusters.sizes[union] += clusters.sizes[b]
        for p in range(clusters.sums.shape[1]):
            clusters.sums[union, p] += clusters.sums[b, p]
        for p in range(clusters.cells.shape[1]):
            clusters.cells[union, p] += clusters.cells[b, p]
        refresh(data, clusters, union)
        odds = _worth(data, prior, clusters, a) + _worth(data, prior, clusters, b)
        odds += prior.starts[count - 1] - _worth(data, prior, clusters, union)

    members = 0
    for i in range(n if a == b or -odds > threshold else 0):  # the others, shuffled
        if (labels[i] == a or labels[i] == b) and i != first and i != second:
            place = int(uniforms[3 + i] * (members + 1))
            rows[members] = rows[place]
            rows[place] = i
            members += 1
    for slot, anchor in ((left, first), (right, second)):
        copy(clusters, slots - 1, slot)
        shift(data, clusters, slot, anchor, 1)
        refresh(data, clusters, slot)
    proposal = 0.0  # the chance of proposing the split state
    for place in range(members):
        i = rows[place]
        lean = prior.joins[clusters.sizes[right]] + gain(data, clusters, right, i, 1)
        lean -= prior.joins[clusters.sizes[left]] + gain(data, clusters, left, i, 1)
        norm = max(lean, 0.0) + math.log2(1.0 + 2.0 ** -abs(lean))
        goes_right = labels[i] == b if a != b else uniforms[3 + n + place] < 2.0 ** (lean - norm)
        proposal += (lean if goes_right else 0.0) - norm
        if a != b and proposal - odds < threshold:
            return count
        rows[place] = i if goes_right else -1
        shift(data, clusters, right if goes_right else left, i, 1)
        refresh(data, clusters, right if goes_right else left)

    if a != b:
        if proposal - odds <= threshold:
            return count
        copy(clusters, union, a)
        for i in range(n):
            labels[i] = a if labels[i] == b else labels[i]
        return _drop(clusters, labels, b, count)
    odds = _worth(data, prior, clusters, left) + _worth(data, prior, clusters, right)
    if odds + prior.starts[count] - _worth(data, prior, clusters, a) - proposal <= threshold:
        return count
    if count + 1 == len(prior.starts):
        return FULL
    copy(clusters, left, a)
    copy(clusters, right, count)
    copy(clusters, slots - 1, count + 1)
    labels[second] = count
    for place in range(members):
        if rows[place] >= 0:
            labels[rows[place]] = count
    return count + 1


@bare_kernel
def run(
    data: Data,
    prior: Prior,
    clusters: Clusters,
    labels: Array,
    uniforms: Array,
    move_uniforms: Array,
    bits: Array,
    rows: Array,
    kept: Array,
    measures: Array,
) -> bool:
    """As many sweeps as `kept` has lines, with the moves spread evenly among them.

    Writes the labels and `MEASURES` after each sweep. Returns False if the slots ran out.
    """
    count, moved, n = recount(data, clusters, labels), 0, len(labels)
    for step in range(len(kept)):
        if uniforms.shape[1]:
            count = sweep(data, prior, clusters, labels, count, uniforms[step], bits)
        while count != FULL and moved * len(kept) < (step + 1) * len(move_uniforms):
            count = split_merge(data, prior, clusters, labels, count, move_uniforms[moved], rows)
            moved += 1
        if count == FULL:
            return False
        fit = entropy = 0.0
        for k in range(count):
            fit += evidence(data, clusters, k) / BITS
            entropy -= clusters.sizes[k] / n * math.log(clusters.sizes[k] / n)
        measures[step, 0], measures[step, 1], measures[step, 2] = count, fit, entropy
        for i in range(n):
            kept[step, i] = labels[i]
    return True


_CALL_NUMBERS = 1_000_000  # in one call of the kernel, if nothing else has to change meanwhile
_SHORT_CALL_ROWS = 2000  # between two steps on the hyperparameters or the missing cells
_SWEEPS_PER_PRIOR = 4  # recorded in one call, where the base measure is sampled


class CollapsedChain(Chain):
    scans = True
    """Whether to sweep. Without, the split-merge move runs alone."""

    _sized = "prior", "clusters", "scratch"
    _constant = ("data",)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.data, self.prior = self._data(), self._prior()
        self._since_prior = 2 * _SWEEPS_PER_PRIOR  # sweeps since a step on the base measure
        self.clusters = make_clusters(self.data, self.most)
        self.scratch = np.zeros(len(self.clusters.sizes)), np.zeros(len(self.labels), np.int64)
        self._calibrate(self._run(1, False, 0)[1])

    def _calibrate(self, measures: Array) -> None:
        """The kernel leaves out of the evidence what is the same in every partition."""
        self.stats = self.count_up()
        self.constant = self.snapshot()[1][0, 1] - measures[-1, 1]

    def _data(self) -> Data:
        blocks = self.family.collapse(self.whole.read(slice(None))[0], self.rows.power)
        assert blocks is not None
        return as_data(blocks, self.rows.power)

    def _prior(self) -> Prior:
        return Prior(float(self.allocation.law.size_discount), *self.seating_weights())

    def _run(self, sweeps: int, scans: bool, moves: int) -> tuple[Array, Array]:
        n = len(self.labels)
        uniforms = self.rng.random((sweeps, n * scans)), self.rng.random((moves, 2 * n + 3))
        draws = np.empty((sweeps, n), np.int16), np.empty((sweeps, 3))
        state = self.data, self.prior, self.clusters, self.labels
        if not run(*state, *uniforms, *self.scratch, *draws):
            raise too_many_clusters()
        return draws

    def advance(self, most: int) -> tuple[Array, Array]:
        n = len(self.labels)
        sweeps = _CALL_NUMBERS // (n + self.data.dense.size + self.data.values.size)
        if self.allocation.sampled:
            self.allocation = self.allocation.resample(self.sizes, self.rng)
            self.prior = self._prior()
        if stepped := self.family.learns and self._since_prior >= 2 * _SWEEPS_PER_PRIOR:
            self._since_prior, self.stats = 0, self.count_up()
            self.resample_prior()
        if len(self.gapped):
            self.components = self.family.draw(self.stats, self.rng)
            self.reseat(self.prior.joins)
        if changed := stepped or len(self.gapped):
            self.data = self._data()
        if self.allocation.sampled or len(self.gapped) or self.family.learns:
            sweeps = min(sweeps, _SHORT_CALL_ROWS // n, 10)
        if self.family.learns:
            sweeps = min(sweeps, _SWEEPS_PER_PRIOR)
            if unrecorded := min(3 * _SWEEPS_PER_PRIOR, _SHORT_CALL_ROWS // n):  # next to free
                self._run(unrecorded, self.scans, self.moves_due(unrecorded))
                self._since_prior += unrecorded
        sweeps = min(max(sweeps, 1), most)
        labels, measures = self._run(sweeps, self.scans, self.moves_due(sweeps))
        self._since_prior += sweeps
        if changed:
            self._calibrate(measures)
        measures[:, 1] += self.constant
        return labels, measures
