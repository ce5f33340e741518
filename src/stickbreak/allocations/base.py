"""What the engines need of a prior on independent labels."""

from abc import ABC, abstractmethod
from typing import Self

import numpy as np

from stickbreak.numerics.arrays import Array
from stickbreak.processes.partitions import PartitionLaw


class Allocation(ABC):
    """A law of partitions, with hyperparameters that may be learned or sampled. Immutable."""

    @property
    @abstractmethod
    def law(self) -> PartitionLaw: ...

    @property
    def most(self) -> float:
        """The most components there can be."""
        return np.inf

    @abstractmethod
    def log_evidence(self, counts: Array) -> float:
        """The log probability of labels with these counts, in the order that suits them best."""

    @abstractmethod
    def expect(self, counts: Array) -> Array:
        """The expected log weights."""

    @abstractmethod
    def draw_weights(self, sizes: Array, least: float, rng: np.random.Generator) -> Array:
        """The weights of the occupied components, then of all others that reach `least`."""

    def log_hyperprior(self) -> float:
        return 0.0

    def learn(self, counts: Array) -> Self:
        """An allocation whose `log_evidence` plus `log_hyperprior` is no lower."""
        return self

    def resample(self, sizes: Array, rng: np.random.Generator) -> Self:
        """A Markov step on the hyperparameters, given a partition."""
        return self

    @property
    def sampled(self) -> dict[str, float]:
        """The hyperparameters that are not fixed."""
        return {}
