"""The linear-Gaussian latent feature model of Griffiths and Ghahramani.

features ~ Indian buffet(mass)
values   ~ Normal(0, scale ** 2)
rows     ~ Normal(features @ values, noise ** 2)
"""

import warnings
from typing import Any, Self

import numpy as np
from scipy.special import logit
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags

from stickbreak.archive import require
from stickbreak.estimators.factorization import Factorization
from stickbreak.estimators.samplers import lengths_of
from stickbreak.inference.features.buffet import LEAST_RIDGE
from stickbreak.inference.features.chains import Found, Sampler
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import positive, stated_power
from stickbreak.processes.buffet import IndianBuffet


class IndianBuffetFactorization(Factorization):
    """Writes each row as a sum of features, and samples the posterior of how many there are.

    Cells may be missing (NaN). One noise level serves all columns: scale those whose units differ.

    Parameters
    ----------
    noise, scale : float, optional
        The standard deviations of the noise and of a feature's values. Left out, they are learned.
    mass : float, optional
        The prior mean of the number of features in a row. Left out, it is learned.
    power : "auto" or float in (0, 1]
        The power on the evidence. 1 is the textbook posterior, which spends features on any noise
        that columns share, such as lighting. "auto" lowers it to the share of independent columns
        in the noise, if that is under a half and no cell is missing. If the noise is learned, it
        also does not count columns that are constant or linear functions of others.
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
    noise_, scale_, mass_ : float
        Posterior medians.
    power_ : float
    draws_ : dict of arrays of shape (chains, draws)
        "n_components", "noise", "scale", "mass" and "log_joint".
    n_iter_ : int
    stop_reason_ : {"n_draws", "max_features", "interrupted"}
    """

    _saved = (
        "components_",
        "weights_",
        "image_shape_",
        "draws_",
        "power_",
        "_n_rows",
        "n_iter_",
        "stop_reason_",
    )

    def __init__(
        self,
        *,
        noise: float | None = None,
        scale: float | None = None,
        mass: float | None = None,
        power: str | float = "auto",
        n_draws: int = 100,
        n_warmup: int = 100,
        n_chains: int = 2,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.noise = noise
        self.scale = scale
        self.mass = mass
        self.power = power
        self.n_draws = n_draws
        self.n_warmup = n_warmup
        self.n_chains = n_chains
        self.random_state = random_state
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the features of `X`, an array or frame of numbers. `y` is ignored.

        After Ctrl-C the estimator holds the draws so far, once the chains have made a sweep.
        """
        stated = {name: getattr(self, name) for name in ("noise", "scale", "mass")}
        given = {name: positive(name, value) for name, value in stated.items() if value is not None}
        if (given.get("noise", np.inf) / given.get("scale", 1e-300)) < LEAST_RIDGE**0.5:
            raise ValueError(f"noise must be at least {LEAST_RIDGE**0.5:g} of scale")
        power = stated_power(self.power)
        sampler = Sampler(*lengths_of(self), power)
        with self._fitting(X, self._salvage) as pool:
            values = self._numbers(X, fitting=True)
            if (empty := np.isnan(values).all(axis=0)).any():
                name = self._names[int(empty.argmax())]
                raise ValueError(f"column {name!r} is missing in every row")
            if power not in (None, 1) and np.isnan(values).any():
                raise ValueError("a power below 1 cannot be used with missing cells (NaN)")
            self._adopt(sampler.run(values, given, self._rng(), pool), "n_draws")
        counts = self.draws_["n_components"]
        if counts.min(axis=1).max() > counts.max(axis=1).min():
            medians = ", ".join(f"{count:.0f}" for count in np.median(counts, axis=1))
            message = f"the chains disagree, with {medians} features: raise n_warmup and n_chains"
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def _salvage(self, offers: dict[type, Any]) -> bool:
        if Found in offers:
            self._adopt(offers[Found], "interrupted")
        return Found in offers

    def _adopt(self, found: Found, stop_reason: str) -> None:
        self.draws_, self.power_, self.stop_reason_ = found.draws(), found.power, stop_reason
        self._n_rows, self.n_iter_ = len(found.filled), found.n_iter
        self._keep(*found.answer(), "the rows may not be sums of features; or raise the noise")
        self._describe()

    def _describe(self) -> None:
        medians = (float(np.median(self.draws_[name])) for name in ("noise", "scale", "mass"))
        self.noise_, self.scale_, self.mass_ = medians

    def _restore(self, fitted: dict[str, Any]) -> None:
        super()._restore(fitted)
        self._describe()
        require(self._costs(), self.n_components_)

    def _costs(self) -> Array:
        chances = IndianBuffet(self.mass_).chance(self.weights_ * self._n_rows, self._n_rows)
        return np.asarray(-2 * self.noise_**2 * logit(chances))

    def impute(self, X: Any) -> Array:
        """`X` with each missing cell filled in from the features that its row has."""
        values = self._numbers(X, fitting=False)
        with self._pool() as pool:
            fitted = self._encode(values, pool) @ self.components_
        return np.where(np.isnan(values), fitted, values)
