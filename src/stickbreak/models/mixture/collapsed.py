"""Collapsed Gibbs sampling (algorithm 3 of Neal, 2000), compiled once for all families.

    p(label_i = k | the rest) ~ (size_k - discount) * evidence(rows_k and i) / evidence(rows_k)

Between sweeps come sequentially allocated split-merge moves (Dahl and Newcomb, 2022).
"""

import math
from typing import NamedTuple

import numpy as np

from stickbreak.families.base import KNOWN
from stickbreak.families.hyperprior import Hyperparameters, step, write_prior, write_table
from stickbreak.models.mixture.cluster_table import (
    SPARE,
    Clusters,
    Data,
    cell_gain,
    copy,
    evidence,
    gain,
    refresh,
    shift,
)
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.draws import BITS, pick
from stickbreak.numerics.jit import bare_kernel, kernel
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
    for turn in range(len(kept)):
        if uniforms.shape[1]:
            count = sweep(data, prior, clusters, labels, count, uniforms[turn], bits)
        while count != FULL and moved * len(kept) < (turn + 1) * len(move_uniforms):
            count = split_merge(data, prior, clusters, labels, count, move_uniforms[moved], rows)
            moved += 1
        if count == FULL:
            return False
        fit = entropy = 0.0
        for k in range(count):
            fit += evidence(data, clusters, k) / BITS
            entropy -= clusters.sizes[k] / n * math.log(clusters.sizes[k] / n)
        measures[turn, 0], measures[turn, 1], measures[turn, 2] = count, fit, entropy
        for i in range(n):
            kept[turn, i] = labels[i]
    return True


ROUND = 4  # sweeps for each step on the base measure


@kernel
def run_and_step(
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
    b: int,
    state: Hyperparameters,
    rng: np.random.Generator,
) -> bool:
    """`run`, with a step on the hyperparameters of block `b` before every `ROUND` sweeps."""
    count, total, moves = recount(data, clusters, labels), len(kept), len(move_uniforms)
    start, stop, table = data.blocks[b, 1], data.blocks[b, 2], data.tables[data.blocks[b, 3]]
    for first in range(0, total, ROUND):
        stats = clusters.sums[:count, start:stop].copy()
        step(state, stats.reshape(count, 1, stop - start), rng)
        kappa, dof = state.numbers[0], state.numbers[1]
        write_prior(state, 0, kappa, dof, data.prior[start:stop])
        write_table(kappa, dof, state.means.shape[1], data.power, table)
        data.exponents[b, 0] = dof / 2
        end = min(first + ROUND, total)
        own = uniforms[first:end], move_uniforms[first * moves // total : end * moves // total]
        draws = kept[first:end], measures[first:end]
        if not run(data, prior, clusters, labels, own[0], own[1], bits, rows, draws[0], draws[1]):
            return False
        count = int(measures[end - 1, 0])
    return True
