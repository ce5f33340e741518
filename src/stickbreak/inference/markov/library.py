"""The state of a beta process HMM: which behaviours each sequence has, and its path through them.

    features            ~ Indian buffet(mass), with at least one in each sequence
    own transitions_j   ~ Dirichlet(concentration + stickiness at j), over the sequence's features
    first behaviour     ~ uniform over them

Emissions and transitions are integrated out of `Library.log_joint`. Behaviours go by arbitrary
numbers, so it is a density over sets of them, with no factor for their order.
"""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import gammaln

from stickbreak.families.base import Family
from stickbreak.inference.markov.posterior import path_counts
from stickbreak.messages.chain import Chain
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.simd import LANES
from stickbreak.processes.buffet import IndianBuffet


@dataclass(frozen=True, eq=False)
class Recording:
    """One sequence, expanded once and padded to whole vectors."""

    family: Family
    terms: Any
    weights: Array
    starts: Array

    @classmethod
    def of(cls, family: Family, values: Array, weights: Array) -> Self:
        n = len(values)
        index = np.arange(n + -n % LANES)
        starts = np.arange(n + 1) % n == 0
        return cls(
            family, family.expand(values[index % n]), weights[index % n] * (index < n), starts
        )

    def __len__(self) -> int:
        return len(self.starts) - 1

    def scores(self, components: Array) -> Array:
        return self.family.log_likelihood(np.ascontiguousarray(components), self.terms)

    def stats(self, masks: Array) -> Array:
        """Of the rows that each of `masks` (groups, rows) picks."""
        shares = np.zeros((len(masks), len(self.weights)))
        shares[:, : len(self)] = masks
        return self.family.accumulate(shares * self.weights, self.terms)


@dataclass(frozen=True, eq=False)
class Member:
    """One sequence's part of the state. `path`, `stats` and `counts` go by place in `features`."""

    features: tuple[int, ...]
    path: Array
    stats: Array
    counts: Array

    @classmethod
    def of(cls, recording: Recording, features: tuple[int, ...], path: Array) -> Self:
        stats = recording.stats(path == np.arange(len(features))[:, None])
        return cls(features, path, stats, path_counts(path, recording.starts, len(features))[:-1])

    @property
    def labels(self) -> Array:
        return np.asarray(np.array(self.features)[self.path])


class Paths:
    """The distribution of one sequence's path, given its features' scores and log transitions."""

    def __init__(
        self, recording: Recording, features: tuple[int, ...], scores: Array, transitions: Array
    ) -> None:
        self.recording, self.features, self.scores = recording, features, scores
        first = np.full((1, len(features)), -math.log(len(features)))
        self.chain = chain = Chain(np.concatenate((transitions, first)))
        self.beliefs, logs = chain.table(len(recording)), np.empty(len(recording))
        chain.observe(self.beliefs, scores, recording.weights, logs)
        chain.forward(self.beliefs, recording.starts, np.zeros(chain.width), logs)
        self.log_normaliser = float(logs.sum())

    def draw(self, rng: np.random.Generator) -> Member:
        recording, after = self.recording, np.zeros(2, np.int64)
        path = self.chain.trace(self.beliefs, recording.starts, after, rng.random(len(recording)))[
            0
        ]
        return Member.of(recording, self.features, path)

    def log_prob(self, member: Member) -> float:
        """Of the path of a member with the same features, in any order."""
        places = np.array([self.features.index(k) for k in member.features])
        path, transitions = places[member.path], self.chain.log_transitions
        seen = self.scores[path, np.arange(len(path))] @ self.recording.weights[: len(path)]
        moved = (transitions[places][:, places] * member.counts).sum() + transitions[-1, 0]
        return float(seen + moved) - self.log_normaliser


@dataclass(frozen=True, eq=False)
class Library:
    recordings: tuple[Recording, ...]
    members: tuple[Member, ...]
    mass: float = 2.0
    concentration: float = 1.0
    stickiness: float = 20.0

    @property
    def family(self) -> Family:
        return self.recordings[0].family

    @cached_property
    def owners(self) -> dict[int, int]:
        """How many sequences have each behaviour."""
        return dict(Counter(k for member in self.members for k in member.features))

    @cached_property
    def totals(self) -> dict[int, Array]:
        totals: dict[int, Any] = dict.fromkeys(self.owners, 0.0)
        for member in self.members:
            for k, stats in zip(member.features, member.stats, strict=True):
                totals[k] = totals[k] + stats
        return totals

    def stats_of(self, features: Any) -> Array:
        return np.array([self.totals[k] for k in features])

    def pulls(self, n: int) -> Array:
        return self.concentration + self.stickiness * np.eye(n)

    def usual(self, n: int) -> Array:
        """The log of the prior mean of the transitions among `n` features."""
        return np.log(self.pulls(n) / (n * self.concentration + self.stickiness))

    def path_density(self) -> Callable[[float, float], float]:
        """The log chance of the paths, as a function of the concentration and the stickiness."""
        tables = [member.counts for member in self.members]
        sizes = np.array([len(table) for table in tables])
        stays = np.concatenate([table.diagonal() for table in tables])
        switches = np.concatenate([table[~np.eye(len(table), dtype=bool)] for table in tables])
        totals = np.concatenate([table.sum(axis=1) for table in tables])
        switches, widths, firsts = switches[switches > 0], sizes.repeat(sizes), np.log(sizes).sum()

        def rising(pulls: Any, counts: Array) -> float:
            return float((gammaln(pulls + counts) - gammaln(pulls)).sum())

        def density(concentration: float, stickiness: float) -> float:
            moves = rising(concentration + stickiness, stays) + rising(concentration, switches)
            return moves - rising(widths * concentration + stickiness, totals) - firsts

        return density

    @cached_property
    def log_evidence(self) -> float:
        return float(self.family.log_evidence(self.stats_of(self.owners)).sum())

    @cached_property
    def log_joint(self) -> float:
        sizes = list(self.owners.values())
        buffet = IndianBuffet(self.mass).log_efpf(sizes, len(self.members))
        paths = self.path_density()(self.concentration, self.stickiness)
        return buffet + math.lgamma(len(sizes) + 1) + paths + self.log_evidence

    def with_members(self, changed: dict[int, Member]) -> Self:
        return replace(self, members=tuple(changed.get(i, m) for i, m in enumerate(self.members)))
