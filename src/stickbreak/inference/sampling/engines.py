"""The samplers as users choose them, and the loop that runs their chains."""

import logging
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stickbreak.allocations.finite import Finite
from stickbreak.allocations.sticks import MOST_LEARNED_DISCOUNT
from stickbreak.archive import stored
from stickbreak.data.rows import Rows
from stickbreak.families.base import Family
from stickbreak.inference.diagnostics import diagnose, disagreements
from stickbreak.inference.membership import Ranker
from stickbreak.inference.posterior import Posterior
from stickbreak.inference.result import Result
from stickbreak.inference.sampling.auxiliary import AuxiliaryChain
from stickbreak.inference.sampling.chain import Chain, without_gaps
from stickbreak.inference.sampling.collapsed_chain import CollapsedChain
from stickbreak.inference.sampling.record import Record, summarise
from stickbreak.inference.sampling.sliced import SlicedChain
from stickbreak.inference.variational import Variational
from stickbreak.mcmc.chains import run_chains
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import positive, whole
from stickbreak.numerics.kmeans import cut
from stickbreak.numerics.limits import check_chains, check_start
from stickbreak.numerics.pool import Pool

log = logging.getLogger(__name__)

MOST_GIBBS_NUMBERS = 100_000_000  # rows times statistics
_TURN_NUMBERS = 5_000_000  # chains stop this often, for progress and for Ctrl-C


@dataclass(frozen=True)
class Sampler(ABC):
    """
    Parameters
    ----------
    n_draws, n_warmup : int
        The sweeps of each chain that are kept, and those before them that are not.
    n_chains : int
    split_merge : float
        The number of split-merge proposals for each sweep.
    init_clusters : int, optional
        Start from k-means with this many clusters. Left out, each chain starts from a variational
        fit of its own.
    memory : float
        Megabytes for stored partitions. Beyond that they are thinned evenly. `draws_` never is.
    """

    n_draws: int
    n_warmup: int
    n_chains: int
    split_merge: float
    init_clusters: int | None = None
    memory: float = 200.0

    def check(self) -> None:
        whole("n_draws", self.n_draws)
        whole("n_warmup", self.n_warmup, least=0)
        whole("n_chains", self.n_chains)
        positive("memory", self.memory)
        if self.split_merge != 0:
            positive("split_merge", self.split_merge)
        check_start(self.init_clusters)
        check_chains(self.n_draws, self.n_chains)

    @abstractmethod
    def _kind(self, blank: Posterior, rows: Rows) -> type[Chain]:
        """The chain for this model, or an error if there is none."""

    def run(
        self, blank: Posterior, rows: Rows, power: float | None, rng: np.random.Generator
    ) -> Result:
        rows = rows.at_power(power or 1.0)
        if rows.weights is not None:
            raise ValueError('samplers take no sample_weight: repeat rows, or use "variational"')
        if rows.power < 1 and blank.family.fills:
            raise ValueError("samplers take no power below 1 where numbers are missing")
        kind = self._kind(replace(blank, family=blank.family.plain()), rows)
        family, starts = self._starts(blank, rows, rng)
        # Threads go to the rows of a sliced chain, and else to the chains.
        across, within = rows.pool, replace(rows, pool=Pool())
        if kind is SlicedChain and (rows.stored or rows.pool.client is None):
            across, within = Pool(), rows
        allowed = max(1, int(1e6 * self.memory / (2 * len(rows) * self.n_chains)))
        records = [
            Record(
                kind(family, blank.allocation, within, labels, seed, self.split_merge),
                self.n_warmup,
                self.n_draws,
                allowed,
            )
            for labels, seed in zip(starts, rng.spawn(self.n_chains), strict=True)
        ]
        total = self.n_warmup + self.n_draws
        turn = _TURN_NUMBERS // (len(rows) * (family.cost + 10))
        records = run_chains(records, total, turn, across, within, rows.pool, rng)

        log.info("summarising the draws")
        draws = {name: np.array([r.draws[name] for r in records]) for name in records[0].draws}
        draws["n_clusters"] = draws["n_clusters"].astype(int)
        diagnostics = diagnose(draws)
        if isinstance(blank.allocation, Finite):
            draws["n_components"] = _components(
                blank.allocation, len(rows), draws["n_clusters"], rng
            )
        reason = "chains_disagree" if disagreements(diagnostics) else "converged"
        partitions = np.concatenate([record.partitions for record in records])
        clustering = summarise(records, partitions, rows, rng)
        allocation: Any = records[0].chain.allocation
        means = {name: float(draws[name].mean()) for name in allocation.sampled}
        found = rows.power, draws["log_likelihood"], total, reason
        return Result(
            clustering, replace(allocation, **means), *found, draws, diagnostics, partitions
        )

    def _starts(
        self, blank: Posterior, rows: Rows, rng: np.random.Generator
    ) -> tuple[Family, list[Array]]:
        """The family to sample under, with its prior learned and fixed, and each chain's labels."""
        family, quick = blank.family, Variational(max_iter=20, tol=1e-4)
        if family.conjugate and family.learns:
            family = quick.optimum(blank, rows, rows.power, rng).posterior.family
        blank, starts = replace(blank, family=family.plain()), []
        for _ in range(self.n_chains):
            if family.conjugate and self.init_clusters is None:
                posterior = quick.optimum(blank, rows, rows.power, rng).posterior
                rank = Ranker(posterior)
                labels = rows.fill(rows.blank_labels(), rank.best, family.cost, len(posterior))
            else:
                values, weights = rows.read(slice(None))
                count = int(min(self.init_clusters or 5, blank.allocation.most, len(rows)))
                labels = cut(family.views(values)[-1], weights, count, rng).astype(np.int64)
            starts.append(without_gaps(labels, np.bincount(labels)))
        return blank.family, starts


def _components(allocation: Finite, n: int, clusters: Array, rng: np.random.Generator) -> Array:
    """A draw of the number of components, occupied or not, for each number of clusters."""
    components = np.empty_like(clusters)
    for count in np.unique(clusters):
        chances, here = allocation.law.components_given(n, count), clusters == count
        components[here] = 1 + rng.choice(len(chances), here.sum(), p=chances)
    return components


@stored("Gibbs")
@dataclass(frozen=True)
class Gibbs(Sampler):
    __doc__ = f"""Collapsed Gibbs sampling with split-merge moves. Chains run side by side.

    A family that cannot be collapsed is sampled with auxiliary components instead.
    {Sampler.__doc__}"""

    n_draws: int = 2000
    n_warmup: int = 500
    n_chains: int = 4
    split_merge: float = 0.25

    def _kind(self, blank: Posterior, rows: Rows) -> type[Chain]:
        if len(rows) * blank.family.cost > MOST_GIBBS_NUMBERS:
            raise ValueError(
                f"Gibbs takes up to {MOST_GIBBS_NUMBERS // blank.family.cost:,} rows like these, "
                f'got {len(rows):,}: use inference="slice"'
            )
        collapses = blank.family.collapse(rows.read(slice(0, 1))[0], 1.0) is not None
        return CollapsedChain if collapses else AuxiliaryChain


@stored("SliceGibbs")
@dataclass(frozen=True)
class SliceGibbs(Sampler):
    __doc__ = f"""Blocked slice sampling with split-merge moves: exact, and threaded over rows.
    {Sampler.__doc__}"""

    n_draws: int = 500
    n_warmup: int = 100
    n_chains: int = 2
    split_merge: float = 1.0

    def _kind(self, blank: Posterior, rows: Rows) -> type[Chain]:
        if not blank.family.conjugate:
            raise ValueError('a family that is not conjugate needs inference="gibbs"')
        if blank.allocation.law.size_discount > MOST_LEARNED_DISCOUNT:
            raise ValueError(f'a discount above {MOST_LEARNED_DISCOUNT} needs inference="gibbs"')
        return SlicedChain
