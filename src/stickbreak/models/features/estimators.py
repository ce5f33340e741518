"""The linear-Gaussian latent feature model (Griffiths and Ghahramani, 2011), and its limit.

    features ~ Indian buffet(mass)
    values   ~ Normal(0, scale^2)
    rows     ~ Normal(features @ values, noise^2)

`IndianBuffetFactorization` samples it. As the noise goes to zero it becomes `BPMeans`, which
minimises the squared error plus `penalty` for each feature (Broderick, Kulis and Jordan, 2013).
"""

import math
import warnings
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from scipy.special import logit
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted

from stickbreak.base.estimator import Estimator
from stickbreak.base.inputs import numbers
from stickbreak.data.groups import GroupNames, apart
from stickbreak.data.rows import Rows
from stickbreak.data.schema import Schema
from stickbreak.engine.diagnostics import stop_reason
from stickbreak.engine.options import lengths_of
from stickbreak.models.dpmeans.descent import by_size
from stickbreak.models.dpmeans.heuristics import LOCAL_PENALTY
from stickbreak.models.features import heuristics as tuned
from stickbreak.models.features.buffet import LEAST_RIDGE, Found, sample
from stickbreak.models.features.descent import Descent, encode, narrowed, squares
from stickbreak.models.features.grouped import GROUPED_MOVES, GroupedDescent, alike, uses
from stickbreak.models.features.ratings import Cells
from stickbreak.models.features.ratings_predictive import RatingsDraw
from stickbreak.models.features.ratings_run import FoundRatings, sample_ratings
from stickbreak.models.features.search import MOVES, Draft, Independent, Result, Search
from stickbreak.models.features.sweep import MOST_FEATURES
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import check_numbers, given_power, positive, whole
from stickbreak.numerics.missing import unmasked
from stickbreak.numerics.pool import Pool
from stickbreak.persistence.archive import require
from stickbreak.processes.buffet import IndianBuffet

_VAST = 1e12
_RAISE_NOISE = "the rows may not be sums of features; or raise the noise"
_UNGROUPED = {"_group_names": None, "group_features_": None, "local_penalty_": None}


class Factorization(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """Each row is the sum of the features it has, plus noise."""

    components_: Array
    weights_: Array
    stop_reason_: str
    image_shape_: tuple[int, ...] | None = None
    """Set by the command for a model of images, so that it can read and draw them."""

    _saved: ClassVar[tuple[str, ...]] = (
        "components_",
        "weights_",
        "image_shape_",
        "n_iter_",
        "stop_reason_",
    )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []
        return tags

    @property
    def n_components_(self) -> int:
        return len(self.components_)

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _numbers(self, X: Any, fitting: bool) -> Array:
        values = numbers(self, X, fitting, gaps=self.__sklearn_tags__().input_tags.allow_nan)
        values = np.require(values, np.float64, ("C", "W"))
        if fitting:
            self._refuse_vast(values)
            self._watch(Rows(values))
        return values

    def _refuse_vast(self, values: Array) -> None:
        """The rounding error of such a row would be larger than the features of the others."""
        some = np.ma.masked_invalid(values[:: 1 + len(values) // 2000])
        offsets = np.nan_to_num(abs(values - np.ma.median(some, axis=0).filled(0.0)), copy=False)
        reaches = offsets.max(axis=1)
        if 0 < _VAST * np.quantile(reaches, tuned.TYPICAL, method="lower") < reaches.max():
            j = offsets[row := reaches.argmax()].argmax()
            raise ValueError(
                f"column {self._names[j]!r} at row {row} is {values[row, j]:g}, over "
                f"{_VAST:g} times as far out as most rows, whose features it would hide: remove it"
            )

    def _costs(self) -> Array | None:
        """What having each feature adds to a row's squared error."""
        return None

    def _encode(self, values: Array, pool: Pool) -> Array:
        rows, usual = Rows(values, pool=pool), self.weights_ > 0.5
        return encode(rows, self.components_, usual, tuned.THOROUGH, self._costs())

    def _keep(self, features: Array, components: Array, limit_advice: str) -> Array:
        """Take these as the answer, commonest first. Returns the features in that order."""
        order = by_size(components, features.sum(axis=0))
        self.components_, self.weights_ = components[order], features.mean(axis=0)[order]
        self._check_count(limit_advice)
        return features[:, order]

    def _check_count(self, limit_advice: str) -> None:
        if self.n_components_ >= MOST_FEATURES and self.stop_reason_ != "interrupted":
            self.stop_reason_ = "max_features"
            message = f"the fit reached the limit of {MOST_FEATURES} features: {limit_advice}"
            warnings.warn(message, ConvergenceWarning, stacklevel=5)

    def _restore(self, fitted: dict[str, Any]) -> None:
        super()._restore(fitted)
        require(self.components_, len(self.weights_), self.n_features_in_)
        require(self.weights_, len(self.components_), positive=True)
        if self.image_shape_ is not None and np.prod(self.image_shape_) != self.n_features_in_:
            raise ValueError("the shape of an image does not match the columns")

    def transform(self, X: Any) -> Array:
        """(rows, features): 1 where a row has a feature. A frame's columns are matched by name."""
        return self._features(X)

    def _features(self, X: Any) -> Array:
        values = self._numbers(X, fitting=False)
        with self._pool() as pool:
            return self._encode(values, pool).astype(float)

    def inverse_transform(self, X: Any) -> Array:
        """The rows that have these features, without noise."""
        check_is_fitted(self)
        features = check_array(unmasked(X), ensure_min_features=0)
        if features.shape[1] != self.n_components_:
            raise ValueError(f"expected {self.n_components_} features, got {features.shape[1]}")
        return np.asarray(features @ self.components_)


@dataclass(eq=False, repr=False)
class BPMeans(Factorization):
    """Writes each row as a sum of features, and works out how many features there are.

    Distances are Euclidean in the units given. What all rows share comes out as one feature.

    Parameters
    ----------
    penalty : float, optional
        The cost of a feature, as a sum of squared errors. Left out, it is chosen from `path_`,
        and columns that are linear functions of others do not count in the search.
    local_penalty : float, optional
        With `groups`, the cost to a group of using a feature. Left out, it is 2 log(rows) times the
        variance of the noise, which the noise in one row seldom repays.
    n_components : int, optional
        Holds the count fixed instead, which is K-features.
    algorithm : {"stepwise", "plain", "collapsed"}
        "stepwise" adds and removes whole features. The others make passes over the rows from a
        greedy start, with the features' values held fixed or refitted at every change.
    n_init : int
        Restarts, which run side by side.
    max_iter : int
        The most rounds of moves.
    random_state : int, Generator or RandomState, optional
        One seed gives one result, whatever `n_jobs` is.
    n_jobs : int, optional
        The number of threads. Left out, every core.

    Attributes
    ----------
    n_components_ : int
    components_ : array of shape (features, columns)
        What each feature adds to a row. The commonest is first.
    weights_ : array of shape (features,)
        The share of the rows that have each.
    penalty_, inertia_, objective_ : float
        The penalty used, the squared error, and `inertia_ + penalty_ * n_components_`, plus
        `local_penalty_` for each true entry of `group_features_`.
    group_features_ : array of shape (groups, features), or None without `groups`
        True where some row of the group has the feature.
    groups_, group_columns_, local_penalty_
        With `groups`, as for `HDPMeans`.
    path_ : PenaltyPath or None
        As for `DPMeans`. Its sizes count a base feature, whether or not the answer keeps one.
    trace_ : array
        Squared error + `penalty_` x features, after each accepted step on all the rows. With
        `groups` it has both penalties, and starts from the solution without them.
    n_iter_ : int
    stop_reason_ : {"converged", "max_iter", "max_features", "interrupted"}

    Examples
    --------
    >>> import numpy as np, stickbreak as sb
    >>> rng = np.random.default_rng(0)
    >>> X = (rng.random((200, 3)) < 0.4) @ rng.normal(size=(3, 20))
    >>> sb.BPMeans(random_state=0).fit_transform(X + 0.1 * rng.normal(size=X.shape)).shape
    (200, 3)
    """

    _saved = (*Factorization._saved, "penalty_", "inertia_", "path_", "trace_", *_UNGROUPED)

    penalty: float | None = None
    local_penalty: float | None = None
    _: KW_ONLY
    n_components: int | None = None
    algorithm: str = "stepwise"
    n_init: int = 4
    max_iter: int = 300
    random_state: Any = None
    n_jobs: int | None = None

    def _search(self) -> Search:
        penalty = None if self.penalty is None else positive("penalty", self.penalty)
        count = None if self.n_components is None else whole("n_components", self.n_components)
        if penalty and count:
            raise ValueError("give only one of penalty and n_components")
        if count and count >= MOST_FEATURES:
            raise ValueError(f"n_components must be under {MOST_FEATURES}, got {count}")
        if self.algorithm not in list(MOVES):
            raise ValueError(f"algorithm must be one of {list(MOVES)}, got {self.algorithm!r}")
        restarts, rounds = whole("n_init", self.n_init), whole("max_iter", self.max_iter)
        return Search(penalty, count, self.algorithm, restarts, rounds)

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Find the features of `X`, an array or frame of numbers. `y` is ignored.

        `groups` gives each row's group, as for `HDPMeans`. Each group then uses only some features.

        After Ctrl-C the estimator holds the best model so far, without groups, once a restart has
        ended. Its `inertia_` may then be scaled up from a sample of the rows.
        """
        search, rng = self._search(), self._rng()
        local = self.local_penalty
        local = None if local is None else positive("local_penalty", local)
        if groups is None and local:
            raise ValueError("local_penalty needs groups")
        if groups is not None and search.count:
            raise ValueError("n_components does not go with groups: give a penalty, or neither")

        def salvage(offers: dict[type, Any]) -> bool:
            if (draft := offers.get(Draft)) is None:
                return False
            state, penalty = draft.solution()
            state = Descent(values[draft.rows], rng).fit(state.features)
            factor, self.stop_reason_ = len(values) / len(state.features), "interrupted"
            self._adopt(Result(state, penalty * factor, None, [], False))
            self.inertia_ = state.error * factor
            return True

        with self._fitting(X, salvage) as pool:
            X, cells = (X, None) if groups is None else apart(X, groups, pool)
            values = self._numbers(X, fitting=True)
            names, codes = (None, None) if cells is None else GroupNames.of(cells, len(values))
            stated = search.penalty or search.count
            own = Independent.given(values) if stated else Independent.of(values, pool)
            result = search.run(rows := narrowed(own.values), own.width, rng, pool)
            if codes is not None:
                codes, n = codes.astype(np.int64), len(values)
                variance = result.state.error / (n * max(own.width, 1))
                local = local or LOCAL_PENALTY * math.log(n) * variance
                state, trace, converged = GroupedDescent(
                    rows, rng, result.penalty, pool=pool, groups=codes, local_penalty=local
                ).converge(result.state, GROUPED_MOVES, search.rounds)
                result = replace(result, state=state, trace=trace, converged=converged)
            self.stop_reason_ = stop_reason(result.converged)
            descent = Descent(values, rng)
            features = self._adopt(replace(result, state=descent.fit(result.state.features)))
            if codes is None:
                features = self._encode(values, pool)
            else:
                self._group_names: GroupNames | None = names
                self.local_penalty_ = local or 0.0
                self.group_features_ = uses(features, codes)
            self.inertia_ = float(squares(descent.residuals(features, self.components_)).sum())
        return self

    def _adopt(self, result: Result) -> Array:
        self.penalty_, self.path_, self.trace_ = result.penalty, result.path, np.array(result.trace)
        self.n_iter_ = len(self.trace_)
        self.__dict__.update(_UNGROUPED)
        return self._keep(result.state.features, result.state.components, "raise the penalty")

    def _restore(self, fitted: dict[str, Any]) -> None:
        super()._restore(_UNGROUPED | fitted)
        if self._group_names is not None:
            count = len(self._group_names.own[-1])
            require(self.group_features_.astype(float), count, self.n_components_)

    def transform(self, X: Any, groups: Any = None) -> Array:
        """(rows, features): 1 where a row has a feature. A frame's columns are matched by name.

        A feature that a row's group lacks costs it `local_penalty_`. A row of a new group, or of
        none, chooses freely.
        """
        with self._pool() as pool:
            X, cells = (X, None) if groups is None else apart(X, groups, pool)
            values = self._numbers(X, fitting=False)
            if cells is None or self._group_names is None:
                return self._encode(values, pool).astype(float)
            nodes, used = self._group_names.nodes(cells, len(values)), self.group_features_
            above = np.ones((len(self._group_names) - len(used), used.shape[1]), bool)
            found = np.zeros((len(values), self.n_components_))
            for line, rows in alike(np.vstack((above, used)), nodes):
                own, costs = Rows(values[rows], pool=pool), self.local_penalty_ * ~line
                usual = line & (self.weights_ > 0.5)
                found[rows] = encode(own, self.components_, usual, tuned.THOROUGH, costs)
        return found

    def fit_transform(self, X: Any, y: Any = None, groups: Any = None) -> Array:
        """`fit`, and then `transform` of the same rows in the same groups."""
        return self.fit(X, groups=groups).transform(X, groups)

    @property
    def _groups(self) -> GroupNames:
        if self._group_names is None:
            raise AttributeError("the model was fitted without groups")
        return self._group_names

    @property
    def groups_(self) -> list[Any]:
        return self._groups.keys()[-len(self.group_features_) :]

    @property
    def group_columns_(self) -> list[Any]:
        return self._groups.columns

    @property
    def objective_(self) -> float:
        local = self.local_penalty_ * int(self.group_features_.sum()) if self._group_names else 0.0
        return self.inertia_ + self.penalty_ * self.n_components_ + local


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
        does not count columns that are constant or linear functions of others, and allows
        only a base where columns are unrelated and none has two levels. At any power, a vast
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
    draws_ : dict of arrays of shape (chains, draws)
        "n_components", "noise", "scale", "mass" and "log_joint".
    n_iter_ : int
    stop_reason_ : {"n_draws", "max_features", "interrupted"}
    """

    _saved = (*Factorization._saved, "draws_", "power_", "_n_rows", "_ratings")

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
        if sparse.issparse(X):
            if power not in (None, 1):
                raise ValueError("a power below 1 cannot be used with a sparse matrix")
            with self._fitting(X, self._salvage) as pool:
                if not len((cells := self._cells(X, fitting=True)).values):
                    raise ValueError("the sparse matrix has no cell present")
                found = sample_ratings(cells, given, lengths, self._rng(), pool)
                self._adopt_ratings(found, "n_draws")
            return self._warned()
        with self._fitting(X, self._salvage) as pool:
            values = self._numbers(X, fitting=True)
            if (empty := np.isnan(values).all(axis=0)).any():
                name = self._names[int(empty.argmax())]
                raise ValueError(f"column {name!r} is missing in every row")
            if power not in (None, 1) and np.isnan(values).any():
                raise ValueError("a power below 1 cannot be used with missing cells (NaN)")
            self._adopt(sample(values, given, power, lengths, self._rng(), pool), "n_draws")
        return self._warned()

    def _warned(self) -> Self:
        counts = self.draws_["n_components"]
        if counts.min(axis=1).max() > counts.max(axis=1).min():
            medians = ", ".join(f"{count:.0f}" for count in np.median(counts, axis=1))
            message = f"the chains disagree, with {medians} features: raise n_warmup and n_chains"
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        return self

    def _salvage(self, offers: dict[type, Any]) -> bool:
        if Found in offers:
            self._adopt(offers[Found], "interrupted")
        elif FoundRatings in offers:
            self._adopt_ratings(offers[FoundRatings], "interrupted")
        return Found in offers or FoundRatings in offers

    def _adopt_ratings(self, found: FoundRatings, stop_reason: str) -> None:
        self._ratings: list[RatingsDraw] = found.kept
        self.draws_, self.power_, self.stop_reason_ = found.draws, 1.0, stop_reason
        self._n_rows, self.n_iter_ = found.n_rows, found.n_iter
        self.components_, self.weights_ = found.kept[0].components, found.kept[0].weights
        self._check_count(_RAISE_NOISE)
        self._describe()

    def _adopt(self, found: Found, stop_reason: str) -> None:
        self.draws_, self.power_, self.stop_reason_ = found.draws, found.power, stop_reason
        self._n_rows, self.n_iter_ = len(found.filled), found.n_iter
        self._ratings = []
        self._keep(*found.answer(), _RAISE_NOISE)
        self._describe()

    def _describe(self) -> None:
        medians = (float(np.median(self.draws_[name])) for name in ("noise", "scale", "mass"))
        self.noise_, self.scale_, self.mass_ = medians
        self.offsets_ = self._ratings[0].offsets if self._ratings else np.zeros(self.n_features_in_)

    def _restore(self, fitted: dict[str, Any]) -> None:
        super()._restore({"_ratings": []} | fitted)
        for draw in self._ratings:
            require(draw.offsets, self.n_features_in_)
        self._describe()
        require(self._costs(), self.n_components_)

    def _costs(self) -> Array:
        chances = IndianBuffet(self.mass_).chance(self.weights_ * self._n_rows, self._n_rows)
        return np.asarray(-2 * self.noise_**2 * logit(chances))

    def _cells(self, X: Any, fitting: bool = False) -> Cells:
        values = numbers(self, X, fitting, gaps=True)
        return Cells.of(values if sparse.issparse(values) else np.asarray(values, float))

    def _numbers(self, X: Any, fitting: bool) -> Array:
        if not sparse.issparse(X):
            return super()._numbers(X, fitting)
        check_numbers("give fewer rows at a time", *X.shape)
        cells, values = self._cells(X), np.full(X.shape, np.nan)
        values[cells.rows, cells.columns] = cells.values
        return values

    def transform(self, X: Any) -> Array:
        """(rows, features): 1 where a row has a feature. A frame's columns are matched by name."""
        check_is_fitted(self)
        if not self._ratings:
            return self._features(X)
        return (self._ratings[0].infer(self._cells(X))[0] > 0.5).astype(float)

    def inverse_transform(self, X: Any) -> Array:
        """The rows that have these features, without noise or an offset of their own."""
        return np.asarray(super().inverse_transform(X) + self.offsets_)

    def predict_cells(self, X: Any, rows: Any, columns: Any) -> Array:
        """The cells of `X` at these `rows` and `columns`, predicted from those that are present.

        The rows of `X` may be new. After a fit of ratings, it is an average over draws.
        """
        cells = self._cells(X := self._in_memory(X))
        rows, columns = np.broadcast_arrays(rows, columns)
        sizes = len(cells.starts) - 1, self.n_features_in_
        for name, at, size in zip(("rows", "columns"), (rows, columns), sizes, strict=True):
            if at.size and (at.dtype.kind not in "iu" or at.min() < 0 or at.max() >= size):
                raise ValueError(f"{name} must be whole numbers from 0 to {size - 1}")
        rows, columns = rows.astype(int, copy=False), columns.astype(int, copy=False)
        if not self._ratings:
            return np.asarray((self._features(X) @ self.components_)[rows, columns])
        with self._pool() as pool:
            each = pool.map(lambda draw: draw.predict(cells, rows, columns), self._ratings)
            return np.asarray(sum(each) / len(self._ratings))

    def impute(self, X: Any) -> Any:
        """A copy of `X` with each missing cell filled in from the features that its row has.

        A sparse matrix comes back as an array. For only some of its cells, use `predict_cells`.
        """
        values = self._numbers(X := self._in_memory(X), fitting=False)
        if self._ratings:
            fitted, gaps = values.copy(), np.nonzero(np.isnan(values))
            fitted[gaps] = self.predict_cells(X, *gaps)
        else:
            fitted = self._features(X) @ self.components_
        return self._with_gaps_filled(values if sparse.issparse(X) else X, fitted, Schema({}, {}))
