"""Exact blocked Gibbs samplers for grouped mixtures, by direct assignment (Teh and others, 2006).

A sweep draws the tables at every level, the concentrations, the weights and the components, and
then all labels at once. Every component whose root weight reaches a small level is drawn, occupied
or not, and rows move among those. A row of a lighter one waits, which keeps the chain exact.
Between sweeps come the split-merge moves of a mixture, which here also part the weights above.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

import numpy as np

from stickbreak.data.groups import Nesting, mean_weights
from stickbreak.data.rows import Rows, Tile
from stickbreak.engine.chains import draws_of, run_chains
from stickbreak.engine.crf import GROUP_RATE, LEAST_PSEUDOCOUNT, draw_tables, redraw_concentration
from stickbreak.engine.options import Sampler
from stickbreak.families.base import Family
from stickbreak.models.grouped.cavi import GroupedPosterior
from stickbreak.models.grouped.predictive import GroupedPredictor, add_weights
from stickbreak.models.grouped.split_merge import LEAST_WEIGHT, parted
from stickbreak.models.grouped.variational import Fit
from stickbreak.models.mixture.chain import (
    MOST_CLUSTERS,
    Chain,
    split_or_merge,
    too_many_clusters,
    without_gaps,
)
from stickbreak.models.mixture.predictive import pseudocounts_of
from stickbreak.models.mixture.sampling import Record, summarise
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.draws import draw_sliced, log_dirichlet
from stickbreak.numerics.kmeans import cut
from stickbreak.numerics.pool import Pool
from stickbreak.persistence.archive import require_indices


@dataclass(eq=False)
class GroupedChain(Chain):
    """For the hierarchical Dirichlet process. `allocation` is the root's."""

    nesting: Nesting
    groups: Array
    concentrations: Array
    learns: bool

    _sized: ClassVar[tuple[str, ...]] = "groups", "concentrations"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.least = 0.1 / min(len(self.labels), 1000)
        shares = self.sizes / len(self.labels)
        self.above = [
            np.tile(shares, (self.nesting.size(i - 1), 1)) for i in range(len(self.nesting))
        ]
        """For each level, the weights that its groups' parents give to the occupied components."""
        self._seat()

    def counts(self, groups: Array, size: int) -> Array:
        count = len(self.stats)
        return np.bincount(groups * count + self.labels, minlength=size * count).reshape(
            size, count
        )

    def advance(self, most: int) -> tuple[Array, Array]:
        self.resample_prior()
        self._relabel(*self._draw_weights())
        for _ in range(self.moves_due(1) if self.family.conjugate else 0):
            split_or_merge(self)
        if len(self.components) != len(self.stats):
            self.components = self.family.draw(self.stats, self.rng)
        self._seat()
        return self.snapshot()

    @property
    def sampled(self) -> dict[str, float]:
        levels = enumerate(self.concentrations if self.learns else ())
        return super().sampled | {f"group_concentration_{i}": float(value) for i, value in levels}

    def split_odds(self, k: int, moving: Array) -> tuple[float, Callable[[], None]]:
        size = self.nesting.size(len(self.nesting) - 1)
        counts = self.counts(self.groups, size)[:, k], np.bincount(self.groups[moving], None, size)
        wholes = [weights[:, k] for weights in self.above]
        odds, shares = self._parted(counts[0] - counts[1], counts[1], wholes, None)

        def follow() -> None:
            for level, (whole, share) in enumerate(zip(wholes, shares, strict=True)):
                self.above[level] = np.column_stack((self.above[level], whole * share[:, 1]))
                self.above[level][:, k] *= share[:, 0]

        return odds, follow

    def merge_odds(self, a: int, b: int) -> tuple[float, Callable[[], None]]:
        counts = self.counts(self.groups, self.nesting.size(len(self.nesting) - 1))
        pairs = [weights[:, [a, b]] + LEAST_WEIGHT for weights in self.above]
        wholes = [pair.sum(axis=1) for pair in pairs]
        shares = [pair / whole[:, None] for pair, whole in zip(pairs, wholes, strict=True)]

        def follow() -> None:
            for level, whole in enumerate(wholes):
                self.above[level][:, a] = whole
                self.above[level] = np.delete(self.above[level], b, axis=1)

        return self._parted(counts[:, a], counts[:, b], wholes, shares)[0], follow

    def _parted(
        self, first: Array, second: Array, wholes: list[Array], shares: list[Array] | None
    ) -> tuple[float, list[Array]]:
        counts, top = np.column_stack((first, second)), self.allocation.law.concentration
        return parted(self.nesting, top, self.concentrations, counts, wholes, shares, self.rng)

    def _seat(self) -> None:
        """From the innermost level up, each level's tables are the customers of the one above."""
        nesting = self.nesting
        self.customers = [self.counts(self.groups, nesting.size(len(nesting) - 1))]
        for level in reversed(range(len(nesting))):
            pseudocounts = self.concentrations[level] * self.above[level][nesting.parents[level]]
            tables = draw_tables(self.customers[0], pseudocounts, self.rng)
            self.customers.insert(0, nesting.gather(level, tables))

    def _draw_weights(self) -> tuple[Array, Array]:
        """The root's weights, and the logs of those of the innermost groups."""
        tables, rng = self.customers[0][0], self.rng
        self.allocation = self.allocation.resample(tables, rng)
        root = self.allocation.draw_weights(tables, self.least, rng)
        self.above = [np.append(root, max(1 - root.sum(), 0.0))[None]]
        for level, parents in enumerate(self.nesting.parents):
            counts = self.customers[level + 1]
            if self.learns:
                seating = counts.sum(axis=1), self.customers[level].sum()
                self.concentrations[level] = redraw_concentration(
                    self.concentrations[level], *seating, GROUP_RATE, rng
                )
            pseudocounts = self.concentrations[level] * self.above[-1][parents] + LEAST_PSEUDOCOUNT
            pseudocounts[:, : len(tables)] += counts
            self.above.append(np.exp(logs := log_dirichlet(pseudocounts, rng)))
        self.above.pop()
        return root, logs[:, :-1]

    def _relabel(self, root: Array, log_weights: Array) -> None:
        family, occupied = self.family.redraw(self.components, self.stats, self.rng)
        empty = np.zeros((len(root) - len(occupied), family.width))
        components = np.vstack((occupied, family.draw(empty, self.rng))) if len(empty) else occupied
        near, seed = np.flatnonzero(root >= self.least), int(self.rng.integers(2**63))
        tempered, ones = components[near] * self.rows.power, np.ones(len(near))
        log_weights = np.ascontiguousarray(log_weights[:, near])

        def visit(tiles: Iterator[Tile]) -> None:
            for tile in tiles:
                own, rng = self.labels[tile.span], np.random.default_rng([seed, tile.span.start])
                scores = family.log_likelihood(tempered, family.expand(tile.values))
                add_weights(scores, log_weights, self.groups[tile.span])
                uniforms = rng.random(len(tile.weights))
                drawn = draw_sliced(scores, ones, 0 * uniforms, uniforms)[: len(own)]
                np.copyto(own, near[drawn.astype(np.intp)], where=root[own] >= self.least)

        if len(near):
            list(self.rows.map(visit, family.cost, len(near)))
        sizes = np.bincount(self.labels, minlength=len(root))
        self.family, self.components = family, components[sizes > 0]
        self.labels = without_gaps(self.labels, sizes)
        self.above = [weights[:, :-1][:, sizes > 0] for weights in self.above]
        if len(self.gapped):
            self.fill()
        self.stats = self.count_up()
        if len(self.stats) > MOST_CLUSTERS:
            raise too_many_clusters()

    def weights(self) -> Array:
        """(nodes, components): mean weights given the tables, the last for all the unseen."""
        root = pseudocounts_of(self.allocation, self.customers[0][0])
        return mean_weights(
            self.nesting, root / root.sum(), self.concentrations, self.customers[1:]
        )

    def check(self) -> None:
        super().check()
        require_indices(self.groups, self.nesting.size(len(self.nesting) - 1))


Kind = TypeVar("Kind", bound=GroupedChain)


class _GroupedRecord(Record):
    """Keeps the groups' weights with each state."""

    def __init__(self, chain: GroupedChain, engine: Sampler) -> None:
        super().__init__(chain, engine)
        self.weights: list[Array] = []

    def _state(self) -> Any:
        state, weights = super()._state(), self.chain.weights()
        unseen = len(state.pseudocounts) - weights.shape[1] + 1
        self.weights.append(np.hstack((weights[:, :-1], weights[:, [-1] * unseen] / unseen)))
        return state


def first_labels(
    start: GroupedPosterior | Family,
    rows: Rows,
    groups: Array,
    count: int,
    rng: np.random.Generator,
) -> Array:
    """Labels drawn under a variational fit or, given only a family, `count` from k-means."""
    if isinstance(start, Family):
        values, weights = rows.read(slice(None))
        labels = cut(start.proposal_embeddings(values)[-1], weights, min(count, len(rows)), rng)
        return np.unique(labels, return_inverse=True)[1]
    family, labels = start.family, np.empty(len(rows), np.int64)
    components, log_weights = family.expect(start.stats), np.log(start.counts + 1e-100)
    for block in rows.blocks():
        for tile in rows.tiles(block, family.cost, len(start)):
            scores = family.log_likelihood(components, family.expand(tile.values))
            add_weights(scores, log_weights, groups[tile.span])
            labels[tile.span] = (scores + rng.gumbel(size=scores.shape)).argmax(axis=0)[: len(tile)]
    return np.unique(labels, return_inverse=True)[1]


def sampled(
    engine: Sampler,
    chains: Sequence[Kind],
    rng: np.random.Generator,
    watch: Callable[[Kind], None] = lambda chain: None,
) -> tuple[Fit, list[Kind]]:
    """Also returns the chains as they ended. `watch` is shown the first of them on the way."""
    rows, total = chains[0].rows, engine.n_warmup + engine.n_draws
    records = [_GroupedRecord(chain, engine) for chain in chains]
    across = Pool(1, rows.pool.client)
    records = run_chains(
        records, total, 1, across, rows, rows.pool, watch=lambda now: watch(now[0].chain)
    )
    return _summary(engine, records, rows, rng), [record.chain for record in records]


def _summary(
    engine: Sampler, records: Sequence[_GroupedRecord], rows: Rows, rng: np.random.Generator
) -> Fit:
    chains = [record.chain for record in records]
    draws = draws_of(records)
    found = summarise(records, np.concatenate([r.partitions for r in records]), rows, rng)
    weights = [each for record in records for each in record.weights]
    levels = enumerate(chains[0].concentrations)
    return Fit.of_chains(
        draws,
        engine.n_warmup + engine.n_draws,
        GroupedPredictor(found.predictor, np.hstack(weights) / len(weights)),
        found.stats,
        found.labels,
        float(np.mean(draws.get("concentration", chains[0].allocation.law.concentration))),
        np.array([np.mean(draws.get(f"group_concentration_{i}", fixed)) for i, fixed in levels]),
        rows.power,
    )
