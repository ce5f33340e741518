"""A mixture that learns from batches.

Most batches only add their statistics to the components, and their rows to a bounded sample. When
rows surprise the model, or a component has grown by half, moves are tried on the sample. When the
stream as a whole has grown enough as well, the columns, the prior and the power are chosen afresh.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from stickbreak.allocations.base import Allocation
from stickbreak.archive import require, stored
from stickbreak.data.rows import Rows, Tile
from stickbreak.data.schema import Schema
from stickbreak.families.base import Family
from stickbreak.families.design import Design
from stickbreak.inference.membership import Membership
from stickbreak.inference.posterior import Posterior, sweep
from stickbreak.inference.prediction import SHARED, Clustering, Predictor
from stickbreak.inference.streams.columns import outgrown, ranges, reopened
from stickbreak.inference.streams.memory import Memory, surprises
from stickbreak.inference.streams.numbering import Numbering
from stickbreak.inference.streams.review import Reviewer
from stickbreak.inference.variational import Optimum
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.pool import Pool

_GROWTH = 1.5  # of a component, between two reviews
_STIRRED, _CALM = (0.1, 16_000), (0.5, 10_000)  # see `_due`
_MOVED = 0.025  # of all the weight, between components
_ALARM = 10.0  # nats of surprise that call for a review
_MOST_PATIENCE = 64.0
_CROWDED = 4  # the sample is thinned at this many times the size of its uniform part


@stored("stream model")
@dataclass(frozen=True, eq=False)
class Model:
    """Components whose rows are weighted by `power`, and the numbers of their clusters."""

    design: Design
    family: Family
    allocation: Allocation
    stats: Array
    power: float
    clusters: Array
    numbering: Numbering

    def check(self) -> None:
        require(self.stats, len(self.clusters), self.family.width)
        if not SHARED <= self.clusters.min() <= self.clusters.max() < len(self.numbering):
            raise ValueError("the cluster numbers do not add up")

    @property
    def posterior(self) -> Posterior:
        return Posterior(self.family, self.allocation, self.stats)

    @cached_property
    def predictor(self) -> Predictor:
        found = Predictor.of(self.posterior, self.clusters)
        claims = self.numbering.spread(found.claims, np.arange(len(found.claims)), 0.0)
        return replace(found, claims=claims)

    def labels(self, memory: Memory, pool: Pool) -> Array:
        return self.predictor.labels(memory.rows(self.design, pool))

    def cluster_stats(self, memory: Memory, pool: Pool) -> Array:
        if SHARED in self.clusters:
            return self.predictor.cluster_stats(memory.rows(self.design, pool).at_power(self.power))
        return np.asarray(self.predictor.claims @ self.predictor.stats)

    def added(self, rows: Rows, factor: float) -> Self:
        """With the statistics of `rows`, after its own have faded by `factor`."""
        components, offsets = (
            self.family.expect(self.stats),
            self.allocation.expect(self.stats.T[0]),
        )

        def visit(tiles: Iterator[Tile]) -> Array:
            return sweep(self.family, components, offsets, tiles)[0]

        more = rows.sum(visit, self.family.cost, len(self.stats))
        return replace(self, stats=factor * self.stats + more)


@stored("stream")
@dataclass(frozen=True, eq=False)
class Stream:
    seed: int
    seen: int
    vocabulary: Schema
    memory: Memory
    ranges: Array
    """Of the columns, when they were planned."""
    model: Model
    reviewed: Array
    """The components' counts at the last review."""
    fresh: float = 0.0
    """The weight that has come since all was chosen afresh."""
    alarm: float = 0.0
    patience: float = 1.0
    """A factor on the alarm level. It rises with each false alarm, as heavy tails give many."""

    def check(self) -> None:
        require(self.reviewed, len(self.model.stats))
        require(np.nan_to_num(self.ranges), 2, self.model.design.width)
        if self.memory.values.shape[1] != self.model.design.width:
            raise ValueError("the sample does not match the columns")

    @classmethod
    def begun(
        cls, vocabulary: Schema, batch: Memory, reviewer: Reviewer, seed: int
    ) -> tuple[Self, Optimum]:
        seen, rng = len(batch), np.random.default_rng([seed, 0])
        vocabulary, design, memory, fit = reviewer.afresh(vocabulary, batch.faded(), seen, rng)
        model = _numbered(design, fit, memory, reviewer.pool)
        return cls(
            seed, seen, vocabulary, memory, ranges(memory.values), model, _counts(model)
        ), fit

    @classmethod
    def resumed(cls, model: Model, scale: float, thin: bool, seed: int) -> Self:
        """From a fit, which keeps no rows. Its weights had been multiplied by `scale`."""
        rng, design = np.random.default_rng([seed, 0]), model.design
        memory = Memory.imagined(model.posterior.scaled(1 / model.power), design, thin, rng)
        memory = replace(memory, given=memory.given / scale, scale=scale)
        seen, vocabulary = math.ceil(memory.weights.sum()), reopened(design.schema)
        return cls(seed, seen, vocabulary, memory, ranges(memory.values), model, _counts(model))

    def learned(
        self, vocabulary: Schema, batch: Memory, factor: float, reviewer: Reviewer
    ) -> tuple[Self, Optimum | None]:
        """After `batch`, by whose end earlier rows have faded by `factor`. Also any review."""
        rng, pool = np.random.default_rng([self.seed, self.seen]), reviewer.pool
        memory, batch = batch.joined(self.memory, factor), replace(batch, scale=self.memory.scale)
        after = replace(self, seen=self.seen + len(batch), vocabulary=vocabulary, memory=memory)
        after = replace(after, fresh=factor * self.fresh + float(batch.weights.sum()))
        share = after.fresh / memory.weights.sum()
        due = share >= _due(after.seen, *_CALM)
        if due or outgrown(self.model.design, self.ranges, vocabulary, batch.values):
            return self._reviewed(after, None, reviewer, rng)

        model, rows = self.model, batch.rows(self.model.design, pool).at_power(self.model.power)
        if np.isnan(batch.values.sum(axis=0)[model.design.used]).any():
            family, stats = model.family.for_gaps(model.stats)
            model = replace(model, family=family, stats=stats)
        # One Gaussian row in ten thousand is as odd as this.
        usual = 5 + 2.5 * math.sqrt(model.family.n_columns)
        excess = np.maximum(surprises(Membership.of(model.posterior, rows)) - usual, 0.0)
        alarm = factor * self.alarm + min(model.power, 1.0) * float(batch.weights @ excess)
        grown = model.added(rows, factor)
        after = replace(after, model=grown, alarm=alarm)
        if alarm > _ALARM * self.patience or _shifted(self.reviewed, _counts(grown), share):
            due = share >= _due(after.seen, *_STIRRED) or not reviewer.searches
            return self._reviewed(after, None if due else model, reviewer, rng)
        if len(memory) > _CROWDED * memory.size(len(grown.stats)):
            membership = Membership.of(grown.posterior, memory.rows(grown.design, pool))
            after = replace(after, memory=memory.thinned(membership, rng))
        return after, None

    def _reviewed(
        self, after: Self, warm: Model | None, reviewer: Reviewer, rng: np.random.Generator
    ) -> tuple[Self, Optimum]:
        """Search again: from the components of `warm`, or afresh."""
        pool, old = reviewer.pool, self.model
        if warm is None:
            found = reviewer.afresh(after.vocabulary, after.memory, after.seen, rng)
            vocabulary, design, memory, fit = found
            after = replace(after, vocabulary=vocabulary, ranges=ranges(memory.values), fresh=0.0)
        else:
            design = warm.design
            memory, fit = reviewer.onward(warm.posterior, warm.power, design, after.memory, rng)
        new = _numbered(design, fit, memory, pool)
        sizes = new.predictor.claims[:, :-1] @ _counts(new) * (self.memory.scale / memory.scale)
        labels = old.labels(self.memory, pool), new.labels(self.memory, pool)
        most = np.inf if reviewer.prior is None else reviewer.prior.most
        numbering, numbers = old.numbering.carried(*labels, self.memory.weights, sizes, most)
        new = replace(new, numbering=numbering, clusters=np.append(numbers, SHARED)[new.clusters])
        patience = self.patience
        if len(new.stats) > len(old.stats):
            patience = max(patience / 2, 1.0)
        elif after.alarm > _ALARM * patience:
            patience = min(2 * patience, _MOST_PATIENCE)
        settled = replace(after, alarm=0.0, patience=patience, reviewed=_counts(new))
        return replace(settled, model=new, memory=memory), fit

    def labelled(self, batch: Memory, pool: Pool) -> tuple[Self, Array]:
        """The labels of `batch`, which are noted as given out."""
        labels = self.model.labels(batch, pool)
        model = replace(self.model, numbering=self.model.numbering.counted(labels))
        return replace(self, model=model), labels


def _due(seen: int, most: float, long: int) -> float:
    """The share of new weight at which all is chosen afresh: `most`, from `long` rows on.

    A short stream is quick to fit, and a few rows can change its clusters.
    """
    return min(most, max(4 / seen, 0.025, most * seen / long))


def _shifted(before: Array, counts: Array, share: float) -> bool:
    """Whether a component has grown much, or the latest `share` of rows fell unlike the rest."""
    moved = np.abs(counts / counts.sum() - before / before.sum()).sum() / 2
    chance = math.sqrt(len(counts) * share / counts.sum())
    return bool((counts > _GROWTH * before).any() or moved > max(_MOVED, chance))


def _counts(model: Model) -> Array:
    return np.asarray(model.stats[:, 0] / model.power)


def _numbered(design: Design, fit: Optimum, memory: Memory, pool: Pool) -> Model:
    rows = memory.rows(design, pool).at_power(fit.power)
    predictor = Clustering.of(fit.posterior, fit.peaks, rows).predictor
    sizes = np.zeros(len(predictor.claims))
    return model_of(design, predictor, fit.posterior.allocation, fit.power, sizes)


def model_of(
    design: Design, predictor: Predictor, allocation: Allocation, power: float, issued: Array
) -> Model:
    """The model of a variational or EM fit, whose clusters have labelled `issued` rows."""
    fit = design, predictor.family, allocation, predictor.stats[:-1], power
    claims = predictor.claims[:, :-1]
    clusters = np.where(claims.any(axis=0), claims.argmax(axis=0), SHARED)
    return Model(*fit, clusters, Numbering.of(issued))
