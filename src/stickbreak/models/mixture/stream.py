"""A mixture that learns from batches: streaming variational Bayes (Broderick and others, 2013).

Most batches only add their statistics to the components, and their rows to a bounded sample. When
rows surprise the model, or a component has grown by half, moves are tried on the sample. When the
stream as a whole has grown enough as well, the columns, the prior and the power are chosen afresh.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from stickbreak.data.rows import Rows, Tile
from stickbreak.data.schema import Schema
from stickbreak.data.table import Table
from stickbreak.engine.allocations import Allocation
from stickbreak.engine.options import EM, Variational
from stickbreak.engine.statistics import local_step
from stickbreak.engine.streams import Numbering
from stickbreak.families.base import Family
from stickbreak.families.design import Design
from stickbreak.models.mixture import heuristics
from stickbreak.models.mixture.births import highest, with_rare
from stickbreak.models.mixture.cavi import Posterior
from stickbreak.models.mixture.heuristics import sample_size
from stickbreak.models.mixture.moves import Membership
from stickbreak.models.mixture.predictive import (
    SHARED,
    Clustering,
    Predictor,
    Result,
)
from stickbreak.models.mixture.search import Search
from stickbreak.models.mixture.stream_sample import (
    Columns,
    Memory,
    blended,
    outgrown,
    ranges,
    reopened,
    settled,
    surprises,
)
from stickbreak.models.mixture.valleys import as_clusters
from stickbreak.models.mixture.variational import (
    WEIGHT,
    Optimum,
    converge,
    structure,
)
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import whole
from stickbreak.numerics.matrices import dense
from stickbreak.numerics.pool import Pool
from stickbreak.persistence.archive import require, serializable


@dataclass(frozen=True, eq=False)
class Reviewer:
    """The estimator's settings, for the length of one call."""

    columns: Columns
    engine: Variational | EM
    prior: Allocation | None
    """None if the number of components is chosen by fitting several."""
    power: float | None
    fit: Callable[[Family, Rows, float | None, np.random.Generator], Result]
    """The estimator's way with rows that are all at hand."""
    scale: Callable[[Array], float]
    """The factor that turns weights into counts of rows."""
    pool: Pool

    @property
    def searches(self) -> bool:
        return isinstance(self.engine, Variational) and self.engine.moves and self.prior is not None

    def afresh(
        self, vocabulary: Schema, memory: Memory, seen: int, rng: np.random.Generator
    ) -> tuple[Schema, Design, Memory, Optimum]:
        """What a fit of all the rows would do, with nothing taken from the model so far."""
        memory = replace(memory, scale=self.scale(memory.given))
        table = Rows(memory.values, memory.weights, pool=self.pool)
        vocabulary, design, family = self.columns.plan(vocabulary, table, seen, rng)
        memory = memory.without(vocabulary.skipped)
        if not family.conjugate:
            raise ValueError("partial_fit needs a conjugate family")
        size, drawn = min(sample_size(family), memory.size(0)), memory
        if len(memory) >= heuristics.WHOLE_TABLE * size:
            drawn = memory.taken(*memory.drawn(memory.weights * (size / table.count), rng))
        # At this power, no row of the sample counts for more than itself.
        level = float(drawn.level(np.zeros(len(drawn), int), 1)[0])
        posterior, power = self._structure(family, drawn.rows(design, self.pool), level, rng)
        if self.searches and (drawn is not memory or level < 1):
            memory, fit = self.onward(posterior, power, design, memory, rng, power > level)
            return vocabulary, design, memory, fit
        memory = self._bounded(posterior, design, memory, rng)
        return vocabulary, design, memory, self._settled(posterior, power, design, memory)

    def _structure(
        self, family: Family, sample: Rows, level: float, rng: np.random.Generator
    ) -> tuple[Posterior, float]:
        """Components for all the rows that `sample` stands for, and the power on those."""
        if self.searches:
            assert isinstance(self.engine, Variational)
            assert self.prior is not None
            blank = Posterior.blank(family, self.prior)
            found = structure(
                self.engine, blank, sample.at_power(level), len(sample), self.power, rng
            )
            return found.posterior.scaled(found.power / found.sample.power), found.power
        own = sample.subset(np.arange(len(sample)), level)
        if isinstance(self.engine, EM):
            result, power = self.fit(family, own, self.power, rng), WEIGHT
        else:
            result = self.fit(family, own, self.power and min(self.power / level, 1.0), rng)
            power = self.power or (1.0 if result.power == 1 else result.power * level)
        predictor = result.clustering.predictor
        posterior = Posterior(predictor.family, result.allocation, predictor.stats[:-1])
        return posterior.scaled(power * sample.count / posterior.counts.sum()), power

    def onward(
        self,
        posterior: Posterior,
        power: float,
        design: Design,
        memory: Memory,
        rng: np.random.Generator,
        detail: bool = True,
    ) -> tuple[Memory, Optimum]:
        """Births among the odd rows, then all the moves if there were any or if `detail` is due."""
        rows = memory.rows(design, self.pool).at_power(power)

        def odd(posterior: Posterior) -> Rows:
            index = np.sort(highest(surprises(Membership.of(posterior, rows))))
            return rows.subset(index, np.minimum(1 / memory.copies[index], 1.0))

        posterior, born = with_rare(posterior, odd, rng, lambda grown: grown.cavi_step(rows))
        memory = self._bounded(posterior, design, memory, rng)
        if detail or born:
            posterior = Search(self._levelled(posterior, power, design, memory), rng).roughly(
                posterior
            )
        return memory, self._settled(posterior, power, design, memory)

    def _bounded(
        self, posterior: Posterior, design: Design, memory: Memory, rng: np.random.Generator
    ) -> Memory:
        if len(memory) <= 2.5 * memory.size(len(posterior)):
            return memory
        return memory.thinned(Membership.of(posterior, memory.rows(design, self.pool)), rng)

    def _levelled(self, posterior: Posterior, power: float, design: Design, memory: Memory) -> Rows:
        """A row that counted for many would make chance look like structure."""
        rows = memory.rows(design, self.pool)
        membership, counts = Membership.of(posterior, rows), posterior.counts / power
        levels = np.minimum(memory.level(membership.labels[0], len(counts)), power)
        if self.power is None:
            searched = heuristics.WHOLE_TABLE * sample_size(posterior.family) / counts.sum()
            levels = np.minimum(levels, np.maximum(searched, heuristics.QUOTA / counts))
        return rows.subset(np.arange(len(rows)), blended(levels, membership))

    def _settled(
        self, posterior: Posterior, power: float, design: Design, memory: Memory
    ) -> Optimum:
        rows = memory.rows(design, self.pool).at_power(power)
        tol = self.engine.tol * (
            1 if len(memory) < sample_size(posterior.family) else heuristics.LOOSER
        )
        fit = converge(posterior, rows, self.engine.max_iter, tol)
        if self.power is not None or not getattr(self.engine, "moves", False):
            return fit
        posterior, peaks = as_clusters(fit.posterior, rows, rows.count)
        return replace(fit, posterior=posterior, peaks=peaks)


@serializable("stream model")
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
            return local_step(self.family, components, offsets, tiles)[0]

        more = rows.sum(visit, self.family.cost, len(self.stats))
        return replace(self, stats=factor * self.stats + more)


@serializable("stream")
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
        require([float(self.alarm), float(self.patience)], 2)
        whole("the seed", self.seed, 0)
        whole("the count of rows", self.seen, 0)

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
        due = share >= heuristics.refit_share(after.seen, *heuristics.CALM)
        if due or outgrown(self.model.design, self.ranges, vocabulary, batch.values):
            return self._reviewed(after, None, reviewer, rng)

        model, rows = self.model, batch.rows(self.model.design, pool).at_power(self.model.power)
        if np.isnan(batch.values.sum(axis=0)[model.design.used]).any():
            family, stats = model.family.for_gaps(model.stats)
            model = replace(model, family=family, stats=stats)
        usual = heuristics.usual_surprise(model.family.n_columns)
        excess = np.maximum(surprises(Membership.of(model.posterior, rows)) - usual, 0.0)
        alarm = factor * self.alarm + min(model.power, 1.0) * float(batch.weights @ excess)
        grown = model.added(rows, factor)
        after = replace(after, model=grown, alarm=alarm)
        if alarm > heuristics.ALARM * self.patience or _shifted(
            self.reviewed, _counts(grown), share
        ):
            due = (
                share >= heuristics.refit_share(after.seen, *heuristics.STIRRED)
                or not reviewer.searches
            )
            return self._reviewed(after, None if due else model, reviewer, rng)
        if len(memory) > heuristics.CROWDED * memory.size(len(grown.stats)):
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
        elif after.alarm > heuristics.ALARM * patience:
            patience = min(2 * patience, heuristics.MOST_PATIENCE)
        settled = replace(after, alarm=0.0, patience=patience, reviewed=_counts(new))
        return replace(settled, model=new, memory=memory), fit

    def for_file(self) -> Self:
        """Without the columns that look like identifiers so far, which then stay set aside."""
        vocabulary = settled(self.vocabulary, self.model.design.schema)
        known = self.ranges.copy()
        known[:, list(vocabulary.skipped)] = [[np.inf], [-np.inf]]
        memory = self.memory.without(vocabulary.skipped)
        return replace(self, vocabulary=vocabulary, memory=memory, ranges=known)

    def labelled(self, batch: Memory, pool: Pool) -> tuple[Self, Array]:
        """The labels of `batch`, which are noted as given out."""
        labels = self.model.labels(batch, pool)
        model = replace(self.model, numbering=self.model.numbering.counted(labels))
        return replace(self, model=model), labels


def _shifted(before: Array, counts: Array, share: float) -> bool:
    """Whether a component has grown much, or the latest `share` of rows fell unlike the rest."""
    moved = np.abs(counts / counts.sum() - before / before.sum()).sum() / 2
    chance = math.sqrt(len(counts) * share / counts.sum())
    return bool(
        (counts > heuristics.GROWTH * before).any() or moved > max(heuristics.MOVED, chance)
    )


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


def encoded_batch(table: Table, columns: Columns, stream: Stream | None) -> tuple[Schema, Any]:
    """The vocabulary with the batch's values, and a copy of the batch in the stream's form."""
    older = None if stream is None else stream.memory.values
    thin = sparse.issparse(table.matrix if older is None else older)
    if sparse.issparse(table.matrix) and not thin:
        table.matrix = dense(table.matrix)
    if columns.coded and thin:
        raise ValueError("Categorical does not take sparse input: make it dense")
    vocabulary = Schema({}, {}) if stream is None else stream.vocabulary
    cells = table.telling({*columns.coded, *vocabulary.categories}, False)
    vocabulary = columns.grown(vocabulary, cells, older)
    values = table.encoded(vocabulary, columns.names)
    if thin:
        return vocabulary, sparse.csr_array(values, dtype=float, copy=True)
    values = np.array(values, float, order="C")
    values[:, list(vocabulary.skipped)] = np.nan
    return vocabulary, values
