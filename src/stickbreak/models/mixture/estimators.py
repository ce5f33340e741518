"""The mixtures, which differ in their prior on the weights.

weights ~ that prior
group_k ~ the family's base measure
label   ~ Categorical(weights)
row     ~ the family's likelihood in group_label, raised to `power`
"""

import itertools
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import numpy as np

from stickbreak.base.inputs import check_weights
from stickbreak.data.rows import Rows
from stickbreak.data.schema import Schema
from stickbreak.data.table import Table
from stickbreak.engine.allocations import Allocation, Finite, Sticks
from stickbreak.engine.options import EM, Variational
from stickbreak.engine.results import Run
from stickbreak.engine.streams import fading
from stickbreak.families.base import Family
from stickbreak.models.mixture import heuristics
from stickbreak.models.mixture.base import Mixture
from stickbreak.models.mixture.cavi import Posterior
from stickbreak.models.mixture.cells import Cells
from stickbreak.models.mixture.embedding_stream import ShortStream, learned
from stickbreak.models.mixture.embeddings import Prototypes, hierarchy_of, recognised
from stickbreak.models.mixture.fitting import run_engine
from stickbreak.models.mixture.hierarchy import Fitted
from stickbreak.models.mixture.predictive import Result
from stickbreak.models.mixture.state import Engine
from stickbreak.models.mixture.variational import bic
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import positive, whole
from stickbreak.numerics.pool import Pool
from stickbreak.processes.partitions import FiniteDirichlet, MixtureOfFinite

PARAMETERS = """family : "auto" or a family
        What one cluster looks like. With "auto", numbers share one `Gaussian` after a warp of the
        skewed ones, categories and flags get their own families, and columns of no use are set
        aside. `Product` overrides that column by column. Sparse input is `Bernoulli` if it holds
        0 and 1, else `Multinomial`.
    inference : "variational", "gibbs", "slice", "em", or one of those engines
        How the model is fitted.
    power : "auto" or float in (0, 1]
        The power on the likelihood. 1 leaves it untempered, which is best for densities and
        imputation. With variational inference, "auto" joins components that no valley parts,
        and lowers the power where groups do not quite fit the family. Otherwise it means 1.
    random_state : int, Generator or RandomState, optional
        One seed gives one result, whatever `n_jobs` is.
    n_jobs : int, optional
        The number of threads. Left out, every core.
    device : {"cuda", "cpu"}, optional
        Where `fit` passes over all the rows, if they are Gaussian. Left out, where `X` lies.

    Attributes
    ----------
    n_clusters_ : int
    labels_ : array of shape (rows,)
        Each row's most probable cluster or, from a sampler, the partition of least expected
        variation of information. Clusters are numbered by falling size.
    weights_ : array of shape (clusters,)
        Each cluster's expected share of the rows.
    means_ : array of shape (clusters, columns)
        In the units of the data. NaN for columns of categories, and for those not read.
    covariances_ : array or None
        Among the Gaussian columns, in the table's order: matrices, or else their diagonals.
    category_shares_ : dict
        For each column of categories, each category's share in every cluster.
    periods_ : dict
        For each column of angles, the length of a turn.
    columns_, set_aside_ : dict
        What each modelled column is taken to hold, and why each other column was left out.
    levels_ : list of int
        Up to eight numbers of clusters that are worth a look, for `cut`.
    relevance_ : dict
        For each modelled column, from 0 to 1: the share of the doubt about a row's cluster that
        this column alone removes.
    n_components_ : int
        The components of the density. With `power="auto"` a cluster can be made of several.
    power_, concentration_ : float
        The values used. From a sampler, the posterior mean.
    classes_ : array
        With `known_labels`: the class of each of the first clusters.
    trace_ : array
        The ELBO after each of the last passes, or EM's log-likelihood. From a sampler, the
        log-likelihood, shaped (chain, draw).
    n_iter_ : int
        The passes over all the rows after the search for structure, or each chain's sweeps.
    stop_reason_ : {"converged", "max_iter", "chains_disagree", "interrupted"}
    draws_, diagnostics_, n_clusters_posterior_ : dict
        From a sampler: label-free quantities shaped (chain, draw), their "r_hat" and "ess", and the
        probability of each number of clusters."""

_MOST_COMPONENTS = 2000


def _sticks(concentration: float | None, discount: float | None) -> Sticks:
    given = {"concentration": concentration, "discount": discount}
    sticks = Sticks(
        1.0 if concentration is None else positive("concentration", concentration),
        0.1 if discount is None else 0.0 if discount == 0 else positive("discount", discount),
        tuple(name for name, value in given.items() if value is None),
    )
    if sticks.discount >= 1:
        raise ValueError(f"discount must be below 1, got {discount}")
    return sticks


@dataclass(eq=False, repr=False, kw_only=True)
class DirichletProcessMixture(Mixture):
    __doc__ = f"""Clusters the rows of a table, and works out how many clusters there are.

    At its defaults it recognises embeddings and other wide, dense, like-scaled rows, and clusters
    those on their neighbour graph.

    Parameters
    ----------
    concentration : float, optional
        How readily new clusters form. Left out, it is learned.
    {PARAMETERS}
    """

    family: Any = "auto"
    inference: Any = "variational"
    power: str | float = "auto"
    concentration: float | None = None
    random_state: Any = None
    n_jobs: int | None = None
    device: str | None = None
    _short: ShortStream | None = field(default=None, init=False)

    def _prior(self) -> Allocation:
        return _sticks(self.concentration, 0.0)

    def _takes_embeddings(self) -> bool:
        """Whether the parameters leave the choice of the model to the data."""
        chosen = self.family, self.power, self.concentration, self._engine()
        return chosen == ("auto", "auto", None, Variational())

    def _fit_embeddings(self, schema: Schema, rows: Rows, rng: np.random.Generator) -> bool:
        if not self._takes_embeddings() or not (
            both := recognised(schema, rows, list(self._names), rng)
        ):
            return False
        self._design, found = both
        self._optional["_hierarchy"] = own = hierarchy_of(found, rows.select(self._design.used))
        clustering = own.clustering(found.predictor)
        labels = clustering.labels.astype(rows.blank_labels().dtype)
        run = Run(trace=np.array([found.log_posterior]), n_iter=1, stop_reason="converged")
        self._adopt(Result(replace(clustering, labels=labels), self._prior(), found.power, run))
        self._fitted.stored = Cells.whole(self._predictor)  # its leaves are fine already
        self._hold(rows := rows.select(self._design.used), None)
        self._watch(rows, self._design.used)
        return True

    def _learn_embeddings(self, X: Any, sample_weight: Any, half_life: Any, pool: Pool) -> bool:
        def weigh(n: int) -> Array:
            weights = check_weights(sample_weight, n)
            return fading(n, half_life)[1] * (1.0 if weights is None else weights)

        if not self.__sklearn_is_fitted__():
            if not self._takes_embeddings() or Table(X).shape[1] < heuristics.EMBEDDING_COLUMNS:
                return False
            schema, rows = self._coded(X, weigh, pool)
            self._forget()
            if found := self._fit_embeddings(schema, rows, self._rng()):
                self._short = ShortStream.of(
                    rows.select(self._design.used), np.bincount(self.labels_)
                )
            return found
        if not isinstance(predictor := self._predictor, Prototypes):
            return False
        batch, own = self._rows(X, pool), self._hierarchy_now()
        batch, factor = replace(batch, weights=weigh(len(batch))), fading(len(batch), half_life)[0]
        rng, short = self._rng(), self._short and self._short.joined(batch, factor)
        if short and (afresh := short.refitted(predictor, batch, rng)):
            short, own, predictor = afresh
        else:
            own, predictor = learned(own, predictor, batch, factor, rng, births=short is None)
        self._short = short if short and len(short.values) < heuristics.SHORT_STREAM else None
        self._predictor, self._stats = predictor, predictor.claims[:, :-1] @ own.stats
        self.labels_ = own.numbers(predictor)[own.labels]
        self._optional, self._fitted = (
            self._optional | {"_hierarchy": own},
            Fitted(self._clustering),
        )
        self._describe()
        return True


@dataclass(eq=False, repr=False, kw_only=True)
class PitmanYorMixture(Mixture):
    __doc__ = f"""A mixture whose cluster sizes follow a power law: a few large, and many small.

    Parameters
    ----------
    discount : float in [0, 1), optional
        The exponent of the law; 0 is the Dirichlet process. Left out, it is learned, up to 0.5,
        and reported as `discount_`.
    concentration : float, optional
        How readily new clusters form. Left out, it is learned.
    {PARAMETERS}
    """

    discount: float | None = None
    family: Any = "auto"
    inference: Any = "variational"
    power: str | float = "auto"
    concentration: float | None = None
    random_state: Any = None
    n_jobs: int | None = None
    device: str | None = None

    def _prior(self) -> Allocation:
        return _sticks(self.concentration, self.discount)

    def _describe(self) -> None:
        super()._describe()
        self.discount_ = self._allocation.law.size_discount


@dataclass(eq=False, repr=False, kw_only=True)
class MixtureOfFiniteMixtures(Mixture):
    __doc__ = f"""A finite mixture with a prior on its number of components.

    If the data is a finite mixture of the family, the posterior of that number settles on it, where
    the Dirichlet process keeps adding tiny clusters. Samplers draw it as `draws_["n_components"]`.

    Parameters
    ----------
    components_prior : array, optional
        The chances of 1, 2, ... components, up to a factor. Left out, geometric with mean 10.
    concentration : float
        The Dirichlet parameter of each component's weight.
    {PARAMETERS}
    """

    components_prior: Any = None
    family: Any = "auto"
    inference: Any = "variational"
    power: str | float = "auto"
    concentration: float = 1.0
    random_state: Any = None
    n_jobs: int | None = None
    device: str | None = None

    def _prior(self) -> Allocation:
        chances = (
            None if self.components_prior is None else np.asarray(self.components_prior, float)
        )
        return Finite(MixtureOfFinite(chances, self.concentration))


@dataclass(eq=False, repr=False)
class FiniteMixture(Mixture):
    __doc__ = f"""The classical mixture, with its number of components given or chosen by BIC.

    Parameters
    ----------
    n_components : int or sequence of ints, optional
        With several, EM fits each, `bic_` maps them to their BIC, and the lowest is kept. Left out,
        counts are tried from 1 to that of a Dirichlet process, and on until three bring no gain.
        With under ten rows for each parameter of a component, where BIC is no guide, that of the
        Dirichlet process is taken. Engines other than EM may leave components empty, which
        `n_clusters_` does not count.
    concentration : float
        The Dirichlet parameter of each component's weight.
    {PARAMETERS}
    """

    n_components: Any = None
    _: KW_ONLY
    family: Any = "auto"
    inference: Any = "em"
    power: str | float = "auto"
    concentration: float = 1.0
    random_state: Any = None
    n_jobs: int | None = None
    device: str | None = None

    def _counts(self) -> Iterable[int]:
        if self.n_components is None:
            return itertools.count(1)
        counts = [whole("n_components", k) for k in np.ravel(self.n_components).tolist()]
        if max(counts, default=0) > _MOST_COMPONENTS:
            raise ValueError(f"n_components can be up to {_MOST_COMPONENTS:,}")
        return counts or [whole("n_components", self.n_components)]

    def _prior(self, count: int | None = None) -> Allocation:
        count = count or next(iter(self._counts()))
        return Finite(FiniteDirichlet(count, count * positive("concentration", self.concentration)))

    def _search_prior(self) -> Allocation | None:
        counts = self._counts()
        return self._prior() if isinstance(counts, list) and len(counts) == 1 else None

    def _run(
        self,
        engine: Engine,
        family: Family,
        rows: Rows,
        power: float | None,
        rng: np.random.Generator,
    ) -> Result:
        def run(engine: Engine, count: int, power: float | None) -> Result:
            blank = Posterior.blank(family, self._prior(count))
            return run_engine(engine, blank, rows, power, rng)

        counts = self._counts()
        if isinstance(counts, list) and len(counts) == 1 and not isinstance(engine, EM):
            return run(engine, counts[0], power)
        if not family.conjugate:
            raise ValueError("a family that is not conjugate needs one n_components")
        scores: dict[int, float] = {}
        self._optional["bic_"], seen = scores, 0
        if self.n_components is None:  # BIC has dips on its way down to many small clusters
            blank = Posterior.blank(family, _sticks(None, 0.0))
            few = rows.count < heuristics.ROWS_PER_PARAMETER * family.n_parameters
            seen = len(
                run_engine(Variational(), blank, rows, None if few else 1.0, rng).clustering.stats
            )
            counts = [seen] if few else counts
        for count in counts:
            result = run(engine, count, power) if isinstance(engine, EM) else run(EM(), count, None)
            scores[count] = bic(result, rows, count)
            if (chosen := min(scores, key=scores.__getitem__)) == count:
                best = result
            if self.n_components is None and count >= max(chosen + heuristics.BIC_PATIENCE, seen):
                break
        return best if isinstance(engine, EM) else run(engine, chosen, power)
