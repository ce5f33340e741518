"""What conjugate families share: checks on hyperparameters, learning a prior's strength, and
Bayes' rule for one group, without a mixture (Gelman et al., 2013, chapters 2 and 3).
"""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse

from stickbreak.data.columns import ColumnSummary, Extent
from stickbreak.data.rows import Rows
from stickbreak.families import heuristics
from stickbreak.families.base import Family, FamilySpec
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.learning import log_normal, metropolis_steps, newton_step
from stickbreak.numerics.missing import floats, unmasked


@dataclass(frozen=True, eq=False)
class LearnedStrengths(Family):
    """Independent priors, each with a fixed mean. Their strengths may maximise the ELBO."""

    strengths: Array
    """For each prior, its pseudocounts in all. The more, the less components differ."""
    learned: bool

    @property
    def _median(self) -> Array | float:
        """Of the log-normal hyperprior on each strength."""
        return 1.0

    @abstractmethod
    def _log_evidences(self, stats: Array) -> Array:
        """(components, priors), up to terms that no strength touches."""

    @property
    def learns(self) -> bool:
        return self.learned

    def log_hyperprior(self) -> float:
        return float(log_normal(self.strengths, self._median).sum()) if self.learned else 0.0

    def _log_posteriors(self, stats: Array, strengths: Array) -> Array:
        evidences = replace(self, strengths=strengths)._log_evidences(stats)
        return np.asarray(evidences.sum(axis=0) + log_normal(strengths, self._median))

    def learn(self, stats: Array) -> Self:
        if not self.learned:
            return self
        objective, start = partial(self._log_posteriors, stats), self.strengths
        return replace(self, strengths=newton_step(objective, start, objective(start)))

    def resampled(self, stats: Array, rng: np.random.Generator) -> Self:
        if not self.learned:
            return self
        density, sizes = partial(self._log_posteriors, stats), heuristics.METROPOLIS_STEPS
        return replace(self, strengths=metropolis_steps(density, self.strengths, sizes, rng))

    def loosened(self) -> Self:
        most = heuristics.LOOSE_STRENGTH * self._median
        return replace(self, strengths=np.minimum(self.strengths, most)) if self.learned else self

    def plain(self) -> Self:
        return replace(self.loosened(), learned=False)


class ConjugateSpec(FamilySpec):
    """A family that also works alone, on data from one group.

    `X` has a row for each observation, or is a vector. Results are SciPy distributions.
    """

    def prior(self) -> Any:
        """The distribution of the parameters before any data."""
        return self.posterior(None)

    def posterior(self, X: Any) -> Any:
        """The distribution of the parameters given `X`."""
        return self._posterior(*self._observe(X))

    def predictive(self, X: Any = None) -> Any:
        """The distribution of the next observation, given `X` if there is any."""
        return self._predictive(*self._observe(X))

    def log_evidence(self, X: Any) -> float:
        """The log probability of `X`, with the parameters integrated out."""
        family, stats = self._observe(X)
        return float(family.log_evidence(stats)[0])

    def evidence(self, X: Any) -> float:
        """The probability, or density, of `X`. It soon underflows: see `log_evidence`."""
        return float(np.exp(self.log_evidence(X)))

    def _observe(self, X: Any) -> tuple[Family, Array]:
        empty = X is None or 0 in np.shape(X := unmasked(X))
        values, levels = self._coded(self._example() if empty else X)
        if self.kind == "numbers" and not sparse.issparse(values):
            blank = np.isnan(values).all(axis=1)
            empty |= bool(blank.all())
            values = np.zeros_like(values) if blank.all() else values[~blank]
        rows, d = Rows(values), values.shape[1]
        extent = Extent.of(rows)
        extent.require(rows, range(d), self.limits(d))
        if self.kind == "numbers" and extent.has_missing.any():
            raise ValueError("a Gaussian's posterior has no closed form with missing cells (NaN)")
        family = self._alone(d).bind(
            ColumnSummary.of(rows, extent, levels, np.random.default_rng(0))
        )
        stats = np.zeros((1, family.width))
        for block in [] if empty else rows.blocks():
            for tile in rows.tiles(block, family.cost, 1):
                stats += family.accumulate(tile.weights[None], family.expand(tile.values))
        return family, stats

    def _coded(self, X: Any) -> tuple[Any, Array]:
        """A matrix, and the number of categories in each column."""
        values = sparse.csr_array(X) if sparse.issparse(X) else floats(X)
        values = values.reshape(-1, 1) if values.ndim < 2 else values
        return values, np.zeros(values.shape[1], int)

    @abstractmethod
    def _alone(self, d: int) -> FamilySpec:
        """With a plain default for every hyperparameter that was left out."""

    def _example(self) -> Any:
        """One valid row, as wide as the hyperparameters say."""
        return np.zeros((1, max(sum(map(np.shape, vars(self).values()), (1,)))))

    @abstractmethod
    def _posterior(self, family: Any, stats: Array) -> Any: ...

    @abstractmethod
    def _predictive(self, family: Any, stats: Array) -> Any: ...


def per_column(name: str, value: Any, d: int, positive: bool = False) -> Array:
    values = floats(value)
    if values.shape not in {(), (d,)} or not np.isfinite(values).all():
        raise ValueError(f"{name} must be one finite number, or one for each of {d} columns")
    if positive and (values <= 0).any():
        raise ValueError(f"{name} must be positive")
    return np.broadcast_to(values, d).copy()


def as_matrix(name: str, value: Any, d: int) -> Array:
    """A positive definite matrix, from one or from its diagonal."""
    if np.ndim(value) < 2:
        return np.diag(per_column(name, value, d, positive=True))
    matrix = floats(value)
    if matrix.shape != (d, d) or not np.allclose(matrix, matrix.T, atol=0):
        raise ValueError(f"{name} must be a symmetric {d} x {d} matrix")
    if np.linalg.eigvalsh(matrix)[0] <= 0:
        raise ValueError(f"{name} must be positive definite")
    return matrix


def both_or_neither(**pair: Any) -> bool:
    """Whether two hyperparameters that only make sense together were given."""
    given = [value is not None for value in pair.values()]
    if any(given) and not all(given):
        raise ValueError(f"give both {' and '.join(pair)}, or neither")
    return all(given)
