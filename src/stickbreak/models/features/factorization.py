"""The linear-Gaussian latent feature model (Griffiths and Ghahramani, 2011).

features ~ Indian buffet(mass)
values   ~ Normal(0, scale^2)
rows     ~ Normal(features @ values, noise^2)
"""

import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.special import logit
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from stickbreak.data.schema import Schema
from stickbreak.engine.options import lengths_of
from stickbreak.models.features.base import Factorization, commonest_first
from stickbreak.models.features.buffet import LEAST_RIDGE, Found, sample
from stickbreak.models.features.noise import Noise
from stickbreak.models.features.predictive import (
    Predictive,
    RatingsPredictive,
    TablePredictive,
    with_gaps,
)
from stickbreak.models.features.ratings import Cells
from stickbreak.models.features.ratings_run import FoundRatings, sample_ratings
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import given_power, positive
from stickbreak.numerics.pool import Pool
from stickbreak.persistence.archive import require
from stickbreak.processes.buffet import IndianBuffet

Lengths = tuple[int, int, int]


@dataclass(eq=False, repr=False, kw_only=True)
class IndianBuffetFactorization(Factorization):
    """Writes each row as a sum of features, and samples the posterior of how many there are.

    Cells may be missing (NaN). One noise level serves all columns: scale those whose units differ.

    A sparse matrix is taken as ratings: its absent cells are missing, and not zero. Each row and
    each column then has an offset too, and time and memory follow the cells that are present.

    Parameters
    ----------
    noise, scale : float, optional
        The standard deviations of the noise and of a feature's values. Left out, they are learned.
    mass : float, optional
        The prior mean of the number of features in a row. Left out, it is learned.
    power : "auto" or float in (0, 1]
        The power on the evidence. 1 leaves it untempered, which spends features on any noise that
        columns share, such as lighting. "auto" lowers it to the share of independent columns in
        the noise, if that is under a half and no cell is missing. If the noise is learned, it also
        does not count columns that are constant or linear functions of others, and holds the
        features at those of `BPMeans` unless they leave white normal noise. At any power, a vast
        offset and wild rows are shrunk for sampling.
    n_draws, n_warmup : int
        The sweeps kept, and those discarded before them. Chains start from `BPMeans`.
    n_chains : int
        They run side by side.
    random_state : int, Generator or RandomState, optional
        One seed gives one result, whatever `n_jobs` is.
    n_jobs : int, optional
        The number of threads. Left out, every core.

    Attributes
    ----------
    n_components_ : int
    components_ : array of shape (features, columns)
        What each feature adds to a row, in the best draw of the most probable count. The
        commonest feature is first.
    weights_ : array of shape (features,)
        The share of the rows that have each.
    offsets_ : array of shape (columns,)
        What a row with no features has in each column. Zero, unless the fit was of ratings.
    noise_, scale_, mass_ : float
        Posterior medians.
    power_ : float
    held_ : bool
        Whether the features were held at those of `BPMeans`. The draws then say nothing of how
        sure their count is, and `impute` also uses the correlation of what the features leave.
    draws_ : dict of arrays of shape (chains, draws)
        "n_components", "noise", "scale", "mass" and "log_joint".
    n_iter_ : int
    stop_reason_ : {"n_draws", "max_features", "interrupted"}
    """

    _saved = (*Factorization._saved, "draws_", "power_", "_n_rows", "_ratings", "_noise")

    noise: float | None = None
    scale: float | None = None
    mass: float | None = None
    power: str | float = "auto"
    n_draws: int = 100
    n_warmup: int = 100
    n_chains: int = 2
    random_state: Any = None
    n_jobs: int | None = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the features of `X`: an array, a frame, or sparse ratings. `y` is ignored.

        After Ctrl-C the estimator holds the draws so far, once the chains have made a sweep.
        """
        stated = {name: getattr(self, name) for name in ("noise", "scale", "mass")}
        given = {name: positive(name, value) for name, value in stated.items() if value is not None}
        if (given.get("noise", np.inf) / given.get("scale", 1e-300)) < LEAST_RIDGE**0.5:
            raise ValueError(f"noise must be at least {LEAST_RIDGE**0.5:g} of scale")
        power, lengths = given_power(self.power), lengths_of(self)
        with self._fitting(X, self._salvage) as pool:
            values = self._numbers(X, fitting=True)
            draw = self._of_ratings if sparse.issparse(values) else self._of_table
            self._adopt(draw(values, given, power, lengths, pool), "n_draws")
        counts = self.draws_["n_components"]
        if counts.min(axis=1).max() > counts.max(axis=1).min():
            medians = ", ".join(f"{count:.0f}" for count in np.median(counts, axis=1))
            message = f"the chains disagree, with {medians} features: raise n_warmup and n_chains"
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def _of_ratings(
        self, X: Any, given: dict[str, float], power: float | None, lengths: Lengths, pool: Pool
    ) -> FoundRatings:
        if power not in (None, 1):
            raise ValueError("a power below 1 cannot be used with a sparse matrix")
        if not len((cells := Cells.of(X)).values):
            raise ValueError("the sparse matrix has no cell present")
        return sample_ratings(cells, given, lengths, self._rng(), pool)

    def _of_table(
        self, X: Array, given: dict[str, float], power: float | None, lengths: Lengths, pool: Pool
    ) -> Found:
        if (empty := np.isnan(X).all(axis=0)).any():
            raise ValueError(f"column {self._names[int(empty.argmax())]!r} is missing in every row")
        if power not in (None, 1) and np.isnan(X).any():
            raise ValueError("a power below 1 cannot be used with missing cells (NaN)")
        return sample(X, given, power, lengths, self._rng(), pool)

    def _salvage(self, offers: dict[type, Any]) -> bool:
        if found := offers.get(Found) or offers.get(FoundRatings):
            self._adopt(found, "interrupted")
        return found is not None

    def _adopt(self, found: Found | FoundRatings, stop_reason: str) -> None:
        self.draws_, self.n_iter_, self.stop_reason_ = found.draws, found.n_iter, stop_reason
        self._noise: Noise | None = None
        if isinstance(found, FoundRatings):
            self._ratings, self._n_rows, self.power_ = found.kept, found.n_rows, 1.0
            components, weights = found.kept[0].components, found.kept[0].weights
            factors = components[:0]
        else:
            self._ratings, self._n_rows, self.power_ = [], len(found.filled), found.power
            features, components = commonest_first(*found.answer())
            weights, factors = features.mean(axis=0), found.factors
            if found.held:
                residuals = found.given - features @ components
                self._noise = Noise.of(residuals, np.random.default_rng(0))
        advice = "the rows may not be sums of features; or raise the noise"
        self._keep(components, weights, factors, advice)
        self._describe()

    def _describe(self) -> None:
        medians = (float(np.median(self.draws_[name])) for name in ("noise", "scale", "mass"))
        self.noise_, self.scale_, self.mass_ = medians
        self.offsets_ = self._predictive.offsets

    @property
    def held_(self) -> bool:
        check_is_fitted(self)
        return self._noise is not None

    @property
    def _predictive(self) -> Predictive:
        if self._ratings:
            return RatingsPredictive(self._ratings)
        chances = IndianBuffet(self.mass_).chance(self.weights_ * self._n_rows, self._n_rows)
        costs = -2 * self.noise_**2 * logit(chances)
        require(costs, self.n_components_)
        usual = self.weights_ > 0.5
        return TablePredictive(self.components_, self._factors, usual, costs, self._noise)

    def _restore(self, fitted: dict[str, Any]) -> None:
        super()._restore({"_ratings": [], "_noise": None} | fitted)
        if self._noise is not None:
            require(self._noise.mean, self.n_features_in_)
        for draw in self._ratings:
            require(draw.offsets, self.n_features_in_)
        self._describe()

    def transform(self, X: Any) -> Array:
        """(rows, features): 1 where a row has a feature. A frame's columns are matched by name."""
        values = self._numbers(X, fitting=False)
        with self._pool() as pool:
            return self._predictive.features(values, pool).astype(float)

    def inverse_transform(self, X: Any) -> Array:
        """The rows that have these features, without noise or an offset of their own."""
        return np.asarray(super().inverse_transform(X) + self.offsets_)

    def predict_cells(self, X: Any, rows: Any, columns: Any) -> Array:
        """The cells of `X` at these `rows` and `columns`, predicted from those that are present.

        The rows of `X` may be new. After a fit of ratings, it is an average over draws.
        """
        values = self._numbers(self._in_memory(X), fitting=False)
        rows, columns = np.broadcast_arrays(rows, columns)
        for name, at, size in zip(("rows", "columns"), (rows, columns), values.shape, strict=True):
            if at.size and (at.dtype.kind not in "iu" or at.min() < 0 or at.max() >= size):
                raise ValueError(f"{name} must be whole numbers from 0 to {size - 1}")
        rows, columns = rows.astype(int, copy=False), columns.astype(int, copy=False)
        with self._pool() as pool:
            return self._predictive.cells(values, rows, columns, pool)

    def impute(self, X: Any) -> Any:
        """A copy of `X` with each missing cell filled in from the features that its row has.

        A sparse matrix comes back as an array. For only some of its cells, use `predict_cells`.
        """
        values = with_gaps(self._numbers(X := self._in_memory(X), fitting=False))
        fitted, (rows, columns) = values.copy(), np.nonzero(np.isnan(values))
        with self._pool() as pool:
            fitted[rows, columns] = self._predictive.cells(values, rows, columns, pool)
        return self._with_gaps_filled(values if sparse.issparse(X) else X, fitted, Schema({}, {}))
