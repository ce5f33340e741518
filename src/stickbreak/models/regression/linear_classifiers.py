"""Probit and logistic regression.

    intercept, coef ~ Normal(0, prior_scale^2),  P(class) = link(intercept + x @ coef)

The posterior is one of the Gaussian `approximations`, or is drawn by `sampling` from a start that
EP gives.
"""

from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import polars as pl
from scipy import optimize, special
from sklearn.utils import Tags

from stickbreak.engine.chains import run_chains
from stickbreak.engine.density_samplers import MetropolisHastings
from stickbreak.engine.diagnostics import stop_reason
from stickbreak.engine.mcmc import Walk
from stickbreak.engine.options import Gibbs, Variational, lengths_of
from stickbreak.engine.results import Diagnosed
from stickbreak.models.regression import heuristics as tuned
from stickbreak.models.regression import sampling
from stickbreak.models.regression.approximations import ENGINES, WeightSpace, laplace
from stickbreak.models.regression.base import LINKS, Classifier, Supervised, check_draws
from stickbreak.models.regression.linear import (
    Basis,
    coefficient_table,
    linear_moments,
    standardising,
)
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import positive, tails
from stickbreak.numerics.pool import Pool
from stickbreak.persistence.archive import require
from stickbreak.persistence.checkpoints import remembered, so_far

_TURN_CELLS = 20_000_000  # a chain reads about this many at a time, so that Ctrl-C need not wait


class _Drawn(NamedTuple):
    """Each chain's weights after the warm-up. There may be none yet."""

    paths: list[Array]
    to_coefficients: Array


@dataclass(eq=False, repr=False)
class _LinearClassifier(Classifier, Diagnosed):
    """
    Parameters
    ----------
    prior_scale : float, optional
        The prior standard deviation of the intercept and of each coefficient, in the units of the
        data. Left out, the standardised columns share one, which maximises the evidence.
    inference : str or sampler
        "auto" is "ep" for two classes.
    random_state : int or generator, optional
    n_jobs : int, optional

    Attributes
    ----------
    coef_, coef_cov_, intercept_
        Posterior moments for `features_`. With three or more classes, the first axis is the class.
    log_evidence_ : float
        For a sampler, that of EP. NaN for three or more classes.
    trace_ : array
        For each pass: the log joint of "laplace", the ELBO of "variational", or the largest change
        of "ep", which has no objective. For a sampler, that of its EP start (of the first class).
    draws_, diagnostics_ : dict
        Of "coef" and "intercept". Empty unless a sampler ran.
    stop_reason_ : {"converged", "max_iter", "chains_disagree", "interrupted"}
    """

    _saved = (
        *Supervised._saved,
        *("classes_", "inference_", "trace_", "draws_", "diagnostics_", "_mean", "_root"),
    )
    _sampler: ClassVar[tuple[str, Any]]
    """The name of the exact sampler, and its default settings."""
    _mean: Array = field(init=False)
    """(classes, 1 + features), with one line for two classes. The intercept is first."""
    _root: Array = field(init=False)
    """For each line, a square root of its covariance."""

    prior_scale: float | None = None
    _: KW_ONLY
    inference: Any = "auto"
    random_state: Any = None
    n_jobs: int | None = None

    def fit(self, X: Any, y: Any) -> Self:
        """After Ctrl-C in a sampler, the estimator holds the draws so far, or else the EP fit."""
        with self._fitting(X, self._salvage) as pool:
            X, y, _ = self._training(X, y)
            labels = self._labels(y)
            self.inference_, settings = self._engine()
            sites = [LINKS[self.link](signs) for signs in self._signs(labels)]
            basis = self._basis(X, sites)
            space, sampled = WeightSpace(basis.design), self.inference_ not in ENGINES
            engine = ENGINES["ep" if sampled else self.inference_]
            limits = {"max_iter": settings.max_iter} if isinstance(settings, Variational) else {}
            fits = [engine(space, each, **limits) for each in sites]
            posteriors = (space.posterior(fit.belief) for fit in fits)
            means, roots = map(np.array, zip(*posteriors, strict=True))
            self.log_evidence_ = fits[0].log_evidence if len(fits) == 1 else np.nan
            self.trace_, self.n_iter_ = np.array(fits[0].trace), len(fits[0].trace)
            self.draws_, self.diagnostics_ = {}, {}
            self._mean, self._root = means @ basis.to_coefficients.T, basis.to_coefficients @ roots
            if sampled:
                self._sample(basis, labels, means, roots, settings, pool)
            else:
                advice = f'use inference="{self._sampler[0]}"'
                self.stop_reason_ = stop_reason(fits[0].converged, advice)
        return self

    def _engine(self) -> tuple[str, Any]:
        (sampler, default), asked = self._sampler, self.inference
        name = {type(default): sampler, Variational: "variational"}.get(type(asked), asked)
        if name not in (known := ["auto", *ENGINES, sampler]):
            raise ValueError(f"inference must be one of {known}, got {asked!r}")
        if len(self.classes_) > 2:
            if self.link != "probit" or name not in ("auto", sampler):
                raise ValueError(
                    "Only binary classification is supported. For more classes, use "
                    'BayesianProbitRegression with inference="gibbs", or GPClassifier'
                )
            name = sampler
        return "ep" if name == "auto" else name, default if isinstance(asked, str) else asked

    def _basis(self, X: Array, sites: list[Any]) -> Basis:
        if self.prior_scale is not None:
            scales = np.full(X.shape[1] + 1, positive("prior_scale", self.prior_scale))
            return Basis.of(np.column_stack([np.ones(len(X)), X]), scales)
        centre = X.mean(axis=0)
        plain = Basis.of(X - centre, standardising(X))

        def basis(log_width: float) -> Basis:
            return plain.widened(np.exp(log_width)).with_intercept(centre, tuned.INTERCEPT_SCALE)

        def loss(log_width: float) -> float:
            space = WeightSpace(basis(log_width).design)
            return -sum(laplace(space, each).log_evidence for each in sites)

        search = {"bounds": np.log(tuned.CLASSIFIER_WIDTHS), "options": {"xatol": tuned.WIDTH_TOL}}
        return basis(remembered(lambda: optimize.minimize_scalar(loss, **search).x))

    def _sample(
        self, basis: Basis, labels: Array, means: Array, roots: Array, settings: Any, pool: Pool
    ) -> None:
        n_draws, n_warmup, n_chains = lengths_of(settings)
        total, rngs, design = n_warmup + n_draws, self._rng().spawn(n_chains), basis.design
        starts = [(means + roots @ rng.standard_normal(means.shape[1]), rng) for rng in rngs]
        target: Any
        chains: list[Any]
        if self.link == "probit":
            target, passes = sampling.probit_posterior(design, labels), len(means)
            chains = [sampling.ProbitChain(target, x, total, rng) for x, rng in starts]
        else:
            target = sampling.logit_posterior(design, 2.0 * labels - 1)
            passes = 1 + design.shape[1] // 4
            chains = [Walk(target, x[0], roots[0], n_draws, n_warmup, rng) for x, rng in starts]

        def drawn(chains: list[Any]) -> _Drawn:
            return _Drawn([c.path[n_warmup : c.done] for c in chains], basis.to_coefficients)

        so_far(drawn(chains))
        turn = _TURN_CELLS // (design.size * passes)
        chains = run_chains(chains, total, turn, pool, target, watch=lambda c: so_far(drawn(c)))
        self._adopt(drawn(chains))
        self.n_iter_ = total
        self._diagnose(self.draws_)

    def _salvage(self, offers: dict[type, Any]) -> bool:
        if (drawn := offers.get(_Drawn)) is None:
            return False
        if len(drawn.paths[0]) >= tuned.LEAST_DRAWS:
            self._adopt(drawn)
        self.stop_reason_ = "interrupted"
        return bool(self.draws_) or len(self.classes_) == 2

    def _adopt(self, drawn: _Drawn) -> None:
        classes, width = len(self._mean), drawn.to_coefficients.shape[1]
        weights = np.reshape(drawn.paths, (len(drawn.paths), -1, classes, width))
        if classes > 1:  # only differences between classes matter
            weights -= weights.mean(axis=2, keepdims=True)
        draws = weights @ drawn.to_coefficients.T
        flat = draws.reshape(-1, *self._mean.shape)
        self._mean = flat.mean(axis=0)
        centred = (flat - self._mean).transpose(1, 0, 2) / np.sqrt(len(flat))
        self._root = np.swapaxes(np.linalg.qr(centred, "r"), 1, 2).copy()
        draws = draws[:, :, 0] if classes == 1 else draws
        self.draws_ = {"intercept": draws[..., 0], "coef": draws[..., 1:]}

    @property
    def coef_(self) -> Array:
        return self._by_class(self._mean[:, 1:])

    @property
    def intercept_(self) -> Any:
        return self._by_class(self._mean[:, 0])

    @property
    def coef_cov_(self) -> Array:
        return self._by_class(self._root[:, 1:] @ self._root[:, 1:].transpose(0, 2, 1))

    def coef_table(self, level: float = 0.9) -> pl.DataFrame:
        """The mean, standard deviation and credible interval of each coefficient."""
        sd = np.linalg.norm(self._root, axis=2)
        bounds = self._mean + special.ndtri(tails(level))[:, None, None] * sd
        if self.draws_:
            bounds = np.quantile(self._flat_draws(), tails(level), axis=0)
        tables = [
            coefficient_table(self, self._mean[k], sd[k], bounds[:, k]) for k in range(len(sd))
        ]
        if len(tables) == 1:
            return tables[0]
        named = zip(tables, self.classes_.tolist(), strict=True)
        return pl.concat(t.select(pl.lit(name).alias("class"), pl.all()) for t, name in named)

    def predict_proba(self, X: Any) -> Array:
        """The posterior predictive probabilities, shaped (row, class)."""
        if not getattr(self, "draws_", None):
            return super().predict_proba(X)
        return self._over_draws(X, lambda chances: chances.mean(axis=0))

    def predict_interval(self, X: Any, level: float = 0.9) -> Array:
        """Lower and upper credible bounds on each probability, shaped (2, row, class)."""
        if not getattr(self, "draws_", None):
            return super().predict_interval(X, level)
        return self._over_draws(X, lambda chances: np.quantile(chances, tails(level), axis=0))

    def sample_y(self, X: Any, n_samples: int = 1, random_state: Any = None) -> Array:
        """Posterior draws of the probabilities, shaped (row, class, sample)."""
        check_draws(X := self._inputs(X), n_samples)
        rng = np.random.default_rng(random_state)
        if getattr(self, "draws_", None):
            draws = rng.choice(self._flat_draws(), n_samples)
        else:
            normals = rng.standard_normal((n_samples, self._root.shape[2]))
            draws = self._mean + (normals @ self._root[0].T)[:, None]
        parts = np.array_split(X, 1 + len(X) // 64)
        return np.hstack([self._chances(rows, draws) for rows in parts]).transpose(1, 2, 0)

    def _over_draws(self, X: Any, summary: Any) -> Array:
        """`summary` of the probabilities, (draw, row, class), under evenly spaced draws."""
        X, draws = self._inputs(X), self._flat_draws()
        wanted = tuned.BINARY_DRAWS if draws.shape[1] == 1 else tuned.MULTICLASS_DRAWS
        draws = draws[:: max(1, len(draws) // wanted)]

        def some(rows: Array) -> Array:
            return summary(self._chances(rows, draws))

        with self._pool() as pool:
            return np.concatenate(list(pool.map(some, np.array_split(X, 1 + len(X) // 64))), -2)

    def _chances(self, X: Array, draws: Array) -> Array:
        f = draws[:, None, :, 0] + X @ draws[:, :, 1:].transpose(0, 2, 1)
        return LINKS[self.link].link(f * [-1, 1]) if f.shape[2] == 1 else sampling.largest(f)

    def _flat_draws(self) -> Array:
        draws = np.concatenate([self.draws_["intercept"][..., None], self.draws_["coef"]], axis=-1)
        return draws.reshape(-1, *self._mean.shape)

    def _by_class(self, values: Array) -> Any:
        return values[0] if len(values) == 1 else values

    def _latent(self, X: Array) -> Array:
        return np.array(linear_moments(X, self._mean[0], self._root[0]))[:, :, None]

    def _restore(self, fitted: dict[str, Any]) -> None:
        super()._restore(fitted)
        require(self._mean, len(self._signs(np.zeros(0))), len(self.features_) + 1)
        require(self._root, *self._mean.shape, self._root.shape[-1])


class BayesianProbitRegression(_LinearClassifier):
    __doc__ = f"""Probit regression by "ep", "laplace", "variational" or "gibbs".

    Three or more classes need "gibbs": the class whose utility, plus standard normal noise, is
    largest. `sb.Gibbs(n_draws=, n_warmup=, n_chains=)` sets the length of the run.
    {_LinearClassifier.__doc__}"""

    link = "probit"
    _sampler = "gibbs", Gibbs(n_draws=2500, n_warmup=500, n_chains=4)


class BayesianLogisticRegression(_LinearClassifier):
    __doc__ = f"""Binary logistic regression by "ep", "laplace", "variational" or "metropolis".

    `sb.MetropolisHastings(n_draws=, n_warmup=, n_chains=)` sets the length of the run.
    {_LinearClassifier.__doc__}"""

    link = "logit"
    _sampler = "metropolis", MetropolisHastings()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags
