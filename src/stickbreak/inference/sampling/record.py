"""Keeping a chain's draws, and making a clustering of them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stickbreak.data.rows import Rows
from stickbreak.inference.prediction import Clustering, Predictor, by_falling_size, pulls_of
from stickbreak.inference.sampling.chain import MEASURES, Chain, label_stats
from stickbreak.inference.sampling.consensus import consensus
from stickbreak.numerics.arrays import Array

_PREDICTIVE_WORK = 20_000  # components times statistics, for each chain
_MOST_PREDICTIVE_DRAWS = 50  # for each chain
_NEW = 20  # draws that stand for the base measure where it cannot be integrated


@dataclass(frozen=True, eq=False)
class _Draw:
    labels: Array
    stats: Array
    pulls: Array


class Record:
    """Runs one chain, and keeps its measures, `allowed` partitions and a few whole states."""

    def __init__(self, chain: Chain, n_warmup: int, n_draws: int, allowed: int) -> None:
        self.chain, self.n_warmup, self.done = chain, n_warmup, 0
        self.draws = {name: np.empty(n_draws) for name in (*MEASURES, *chain.allocation.sampled)}
        self.stride = -(-n_draws // allowed)
        self.partitions = np.empty((n_draws // self.stride, len(chain.labels)), np.int16)
        work = chain.stats.size + len(chain.labels) // 200
        wanted = min(int(np.clip(_PREDICTIVE_WORK // work, 5, _MOST_PREDICTIVE_DRAWS)), allowed)
        self.period = -(-n_draws // wanted)
        self.states: list[_Draw] = []

    def run_to(self, goal: int) -> None:
        while self.done < goal:
            at = self.done - self.n_warmup
            until = -at if at < 0 else self.period - at % self.period
            labels, measures = self.chain.advance(min(goal - self.done, until))
            self.done += len(labels)
            if at >= 0:
                self._keep(at, labels, measures)

    def _keep(self, at: int, labels: Array, measures: Array) -> None:
        chain, end = self.chain, at + len(labels)
        for name, values in (
            dict(zip(MEASURES, measures.T, strict=True)) | chain.allocation.sampled
        ).items():
            self.draws[name][at:end] = values
        first = -(at + 1) % self.stride
        self.partitions[at // self.stride : end // self.stride] = labels[first :: self.stride]
        if end % self.period == 0:
            self.states.append(self._state())

    def _state(self) -> _Draw:
        chain, family = self.chain, self.chain.family
        stats, new = chain.count_up(), np.zeros((1 if family.conjugate else _NEW, family.width))
        stats, pulls = np.vstack((stats, new)), pulls_of(chain.allocation, chain.sizes)
        if not family.conjugate:
            stats = family.keepsake(
                np.vstack((chain.components, family.draw(new, chain.rng))), stats
            )
        pulls = np.append(pulls[:-1], np.full(len(new), pulls[-1] / len(new)))
        return _Draw(chain.labels.astype(np.int16), stats, pulls)


def summarise(
    records: Sequence[Record], partitions: Array, rows: Rows, rng: np.random.Generator
) -> Clustering:
    """The consensus partition, and the predictive averaged over draws."""
    chain, states = records[0].chain, [state for record in records for state in record.states]
    labels = np.unique(consensus(partitions, rng), return_inverse=True)[1]
    stats = label_stats(chain.family, chain.whole, labels, labels.max() + 1)
    order = by_falling_size(np.bincount(labels), stats, 1.0)
    labels, claims = np.argsort(order)[labels], []
    for state in states:  # a drawn cluster speaks for the summary's clusters as it overlaps them
        count = len(state.pulls)
        overlaps = np.bincount(labels * count + state.labels, minlength=len(order) * count)
        overlaps = overlaps.reshape(-1, count)
        claims.append(overlaps / np.maximum(overlaps.sum(axis=0), 1))
    predictor = Predictor(
        chain.family,
        np.vstack([state.stats for state in states]),
        np.concatenate([state.pulls for state in states]),
        np.arange(len(states)).repeat([len(state.pulls) for state in states]),
        np.hstack(claims),
    )
    return Clustering(predictor, stats[order], labels)
