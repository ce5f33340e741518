"""Many related means, shrunk together.

    overall mean ~ flat
    a group's mean ~ N(its parent's, between ** 2)
    a row ~ N(its group's mean, within ** 2)

Each scale has a half-normal prior five times as wide as the data, which is nearly flat over them.
"""

from collections import Counter
from typing import Any, Self

import numpy as np
from scipy.special import logsumexp

from stickbreak.archive import require
from stickbreak.estimators.base import Estimator
from stickbreak.estimators.samplers import Diagnosed, lengths_of
from stickbreak.estimators.supervised import tails
from stickbreak.latent.dense import LOG_TAU
from stickbreak.latent.nested_means import NestedMeans
from stickbreak.mcmc import slices
from stickbreak.numerics.arrays import Array

MOST_NUMBERS = 200_000_000


class HierarchicalNormal(Estimator, Diagnosed):
    """The means of groups, each pulled towards the others as far as the data warrant.

    Each column of `X` is modelled on its own, and is the last axis of every result. With `groups`
    or `standard_errors`, `X` may be a vector, and the results have no such axis.

    Parameters
    ----------
    n_draws, n_warmup, n_chains : int
    random_state : int or generator, optional
    n_jobs : int, optional

    Attributes
    ----------
    groups_ : list
        The innermost groups, by falling size. Nested ones are tuples.
    means_, sds_ : array
        The posterior mean and standard deviation of the mean of each of `groups_`.
    draws_ : dict
        "mean" overall, "between" for each level, "within" unless errors were given, and "means".
    diagnostics_ : dict
    stop_reason_ : {"converged", "chains_disagree"}
    """

    _saved = ("draws_", "diagnostics_", "stop_reason_", "_paths", "_means", "_scales")

    def __init__(
        self,
        *,
        n_draws: int = 1000,
        n_warmup: int = 100,
        n_chains: int = 4,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_draws = n_draws
        self.n_warmup = n_warmup
        self.n_chains = n_chains
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: None = None, groups: Any = None, standard_errors: Any = None) -> Self:
        """Several columns of `groups` nest, outermost first.

        With `standard_errors` each row is an estimate of known precision and, without `groups`, a
        group of its own.
        """
        with self._fitting():
            n_draws, n_warmup, n_chains = lengths_of(self)
            values, errors, rows = self._read(X, groups, standard_errors, fitting=True)
            if len(values) < 2:
                raise ValueError("a fit needs at least two rows, but there is 1 sample")
            if groups is None and errors is not None:
                rows = [(row,) for row in range(len(values))]
            self._paths, parents, leaf = _tree(rows)
            if len(self._paths) * n_draws * n_chains * values.shape[1] > MOST_NUMBERS:
                raise ValueError(f"the draws would hold over {MOST_NUMBERS:,} numbers: cut n_draws")
            rng, means, scales = self._rng(), [], []
            for j, column in enumerate(values.T):
                own = None if errors is None else errors[:, j]
                unit = np.hypot(column.std(), 0.0 if own is None else np.median(own)) or 1.0
                standard = (column - column.mean()) / unit
                tree = NestedMeans(standard, None if own is None else own / unit, leaf, parents)
                starts, root = rng.normal(-1, 1, (n_chains, tree.size)), np.eye(tree.size)
                logs = np.concatenate(
                    [
                        slices.chain(tree.log_density, x, root, n_draws, n_warmup, rng)
                        for x in starts
                    ]
                )
                drawn = np.array([np.concatenate(tree.draw(each, rng)) for each in logs])
                means.append(column.mean() + unit * drawn)
                scales.append(unit * np.exp(logs))
            self._means, self._scales = np.stack(means, axis=-1), np.stack(scales, axis=-1)
            draws = {"mean": self._means[:, 0], "between": self._scales[:, : len(parents)]}
            draws |= {"within": self._scales[:, -1]} if errors is None else {}
            draws["means"] = self._means[:, -1 - leaf.max() :]
            columns = 0 if np.ndim(X) == 1 else slice(None)
            self.draws_ = {
                name: found.reshape(n_chains, n_draws, *found.shape[1:])[..., columns]
                for name, found in draws.items()
            }
            self._diagnose({name: d for name, d in self.draws_.items() if name != "means"})
        return self

    @property
    def groups_(self) -> list[Any]:
        leaves = self._paths[-self.draws_["means"].shape[2] :]
        return [path[0] if len(path) == 1 else path for path in leaves]

    @property
    def means_(self) -> Array:
        return self.draws_["means"].mean(axis=(0, 1))

    @property
    def sds_(self) -> Array:
        return self.draws_["means"].std(axis=(0, 1))

    def intervals(self, level: float = 0.9) -> Array:
        """Lower and upper credible bounds on `means_`, along a first axis."""
        return np.quantile(self.draws_["means"], tails(level), axis=(0, 1))

    def score_samples(self, X: Any, groups: Any = None, standard_errors: Any = None) -> Array:
        """The log predictive density of each row. An unknown group is a new one of its parent."""
        values, errors, rows = self._read(X, groups, standard_errors, fitting=False)
        if errors is None and "within" not in self.draws_:
            raise ValueError("the model was fitted with standard_errors, so new rows need them too")
        places, depth = {path: i for i, path in enumerate(self._paths)}, len(self._paths[-1])
        if groups is not None and len(rows[0]) != depth:
            raise ValueError(f"groups had {depth} columns in training, but has {len(rows[0])}")
        scores, variances = np.empty(len(values)), self._scales**2
        for i, path in enumerate(rows):
            known = max(level for level in range(len(path) + 1) if path[:level] in places)
            total = variances[:, known:depth].sum(axis=1)
            total += variances[:, -1] if errors is None else errors[i] ** 2
            logs = np.log(total) + (values[i] - self._means[:, places[path[:known]]]) ** 2 / total
            scores[i] = logsumexp(-0.5 * (logs + LOG_TAU), axis=0, b=1 / len(total)).sum()
        return scores

    def _read(
        self, X: Any, groups: Any, errors: Any, fitting: bool
    ) -> tuple[Array, Array | None, list[tuple[Any, ...]]]:
        """The values, their errors, and the groups of each row."""
        if (groups is not None or errors is not None) and np.ndim(X) == 1:
            X = np.asarray(X)[:, None]
        values = self._matrix(X, fitting).astype(float)
        if not np.isfinite(values).all():
            raise ValueError("X holds NaN or infinite values: leave those rows out")
        if errors is not None:
            errors = np.asarray(errors, float)
            if errors.shape not in ((), values.shape[:1], values.shape):
                raise ValueError(f"standard_errors has shape {errors.shape}, but X {values.shape}")
            if not (np.isfinite(errors) & (errors > 0)).all():
                raise ValueError("standard_errors must be positive numbers")
            errors = np.broadcast_to(errors.T, values.T.shape).T
        labels = np.empty((len(values), 0)) if groups is None else np.asarray(groups, object)
        if labels.ndim not in (1, 2) or len(labels) != len(values):
            raise ValueError(f"groups has shape {labels.shape}, but there are {len(values)} rows")
        if any(label is None or label != label for label in labels.flat):
            raise ValueError("groups has missing values")
        rows = labels[:, None] if labels.ndim == 1 else labels
        return values, errors, [tuple(row) for row in rows.tolist()]

    def _restore(self, fitted: dict[str, Any]) -> None:
        super()._restore(fitted)
        n, levels = len(self._means), len(self._paths[-1]) + ("within" in self.draws_)
        require(self._means, n, len(self._paths), self.n_features_in_)
        require(self._scales, n, levels, self.n_features_in_, positive=True)


def _tree(rows: list[tuple[Any, ...]]) -> tuple[list[tuple[Any, ...]], list[Array], Array]:
    """Every group, level by level; the parents at each level; and the last group of each row."""
    paths: list[tuple[Any, ...]] = [()]
    places, parents = {paths[0]: 0}, []
    for level in range(1, len(rows[0]) + 1):
        found = [path for path, _ in Counter(row[:level] for row in rows).most_common()]
        parents.append(np.array([places[path[:-1]] for path in found]))
        places = {path: i for i, path in enumerate(found)}
        paths += found
    return paths, parents, np.array([places[row] for row in rows])
