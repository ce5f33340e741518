"""The search for a stream's structure, on the sample that stands for its rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from stickbreak.allocations.base import Allocation
from stickbreak.data.rows import Rows
from stickbreak.data.schema import Schema
from stickbreak.families.base import Family
from stickbreak.families.design import Design
from stickbreak.inference.em import EM, WEIGHT
from stickbreak.inference.membership import Membership
from stickbreak.inference.pieces import as_clusters
from stickbreak.inference.posterior import Posterior
from stickbreak.inference.rare import highest, with_births
from stickbreak.inference.result import Result
from stickbreak.inference.search import Search
from stickbreak.inference.streams.columns import Columns
from stickbreak.inference.streams.memory import Memory, blended, surprises
from stickbreak.inference.variational import Optimum, Variational, converge, sample_size
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.pool import Pool

_LOOSER = 20  # on the tolerance: a long stream has many reviews, and each goes on from the last
_QUOTA = 1000  # rows that a component counts for in a search, if the power is chosen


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
        if not family.conjugate:
            raise ValueError("partial_fit needs a conjugate family")
        size, drawn = min(sample_size(family), memory.size(0)), memory
        if len(memory) >= 1.3 * size:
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
            found = self.engine.structure(
                blank, sample.at_power(level), len(sample), self.power, rng
            )
            search, posterior, power, _ = found
            return posterior.scaled(power / search.rows.power), power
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
        for _ in range(6):
            odd = np.sort(highest(surprises(Membership.of(posterior, rows))))
            once = rows.subset(odd, np.minimum(1 / memory.copies[odd], 1.0))
            if len(born := with_births(posterior, once, rng)) == len(posterior):
                break
            posterior, detail = born.swept(rows), True
        memory = self._bounded(posterior, design, memory, rng)
        if detail:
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
            searched = 1.3 * sample_size(posterior.family) / counts.sum()
            levels = np.minimum(levels, np.maximum(searched, _QUOTA / counts))
        return rows.subset(np.arange(len(rows)), blended(levels, membership))

    def _settled(
        self, posterior: Posterior, power: float, design: Design, memory: Memory
    ) -> Optimum:
        rows = memory.rows(design, self.pool).at_power(power)
        tol = self.engine.tol * (1 if len(memory) < sample_size(posterior.family) else _LOOSER)
        fit = converge(posterior, rows, self.engine.max_iter, tol, [])
        if self.power is not None or not getattr(self.engine, "moves", False):
            return fit
        posterior, peaks = as_clusters(fit.posterior, rows)
        return replace(fit, posterior=posterior, peaks=peaks)
