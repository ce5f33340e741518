"""The estimator that all mixtures are: fitting, batches, fitted attributes, and predictions."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np
from scipy import sparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils import _safe_indexing
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from stickbreak.base.inputs import as_evidence, check_weights, require_usable
from stickbreak.base.levels import Levels
from stickbreak.base.tabular import Tabular, column_roles, shares_and_periods
from stickbreak.data.alignment import by_row
from stickbreak.data.rows import Rows
from stickbreak.data.schema import Schema
from stickbreak.data.table import Table
from stickbreak.engine.allocations import Allocation
from stickbreak.engine.diagnostics import warn_if_unfinished
from stickbreak.engine.options import EM, Gibbs, Sampler, SliceGibbs, Variational, chosen_engine
from stickbreak.engine.results import Draws, Run
from stickbreak.engine.stability import subsets
from stickbreak.engine.streams import fading
from stickbreak.engine.tree import Tree
from stickbreak.families.base import Family, FamilySpec
from stickbreak.families.copula import WarpedGaussian, latent_family, observed_family
from stickbreak.families.design import Groups
from stickbreak.families.gaussian import Gaussian
from stickbreak.models.mixture import predictive
from stickbreak.models.mixture.cavi import Posterior
from stickbreak.models.mixture.heuristics import HELD_NUMBERS, sample_size
from stickbreak.models.mixture.hierarchy import Fitted, Hierarchy
from stickbreak.models.mixture.predictive import Choice, Clustering, Conditional, Predictor, Result
from stickbreak.models.mixture.relevance import relevance
from stickbreak.models.mixture.sampling import fit_by_sampling
from stickbreak.models.mixture.semi_supervised import by_class, class_codes, with_labels
from stickbreak.models.mixture.stream import Reviewer, Stream, encoded_batch, model_of
from stickbreak.models.mixture.stream_sample import Columns, Memory
from stickbreak.models.mixture.valleys import as_clusters
from stickbreak.models.mixture.variational import (
    WEIGHT,
    Optimum,
    Structure,
    fit_em,
    fit_variational,
)
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import check_numbers, given_power, tails, whole
from stickbreak.numerics.devices import HOST, Device, choose_device, to_host
from stickbreak.numerics.pool import Pool
from stickbreak.persistence.archive import require, require_indices

MOST_PAIRS = 100_000_000


Answer = TypeVar("Answer")


Engine = Variational | Sampler | EM
_ENGINES = {"variational": Variational(), "gibbs": Gibbs(), "slice": SliceGibbs(), "em": EM()}
_OPTIONAL = {
    "classes_",
    "bic_",
    "draws_",
    "diagnostics_",
    "_partitions",
    "_scale",
    "_stream",
    "_hierarchy",
    "_cells",
}


def _can_stream(model: Any) -> bool:
    try:
        engine = model._engine()
    except ValueError:
        return True  # `partial_fit` will say what is wrong
    if not isinstance(engine, Variational | EM):
        raise AttributeError(
            'partial_fit needs inference="variational" or "em": a sampler needs all the rows'
        )
    return True


class Mixture(
    ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin, Levels, Draws, Tabular
):
    inference: Any
    power: Any
    device: str | None = None
    _predictor: Predictor
    _partitions: Array
    _fitted: Fitted

    _saved = (
        "_design",
        "_predictor",
        "_stats",
        "_allocation",
        "labels_",
        "power_",
        "trace_",
        "n_iter_",
        "stop_reason_",
        "_optional",
    )

    @abstractmethod
    def _prior(self) -> Allocation:
        """The prior on labels that the parameters state."""

    def _engine(self) -> Engine:
        return chosen_engine(self.inference, _ENGINES, Engine)

    def _run(
        self,
        engine: Engine,
        family: Family,
        rows: Rows,
        power: float | None,
        rng: np.random.Generator,
    ) -> Result:
        return run_engine(engine, Posterior.blank(family, self._prior()), rows, power, rng)

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, known_labels: Any = None
    ) -> Self:
        """Find the clusters of `X`. `y` is ignored.

        `X` is an array, a frame, a sparse matrix, the path of a Parquet file or folder, or a Dask
        array or frame. After Ctrl-C the estimator holds the best model so far, without labels.

        A row of weight 2 counts as two rows. With `power="auto"`, weights that are not small
        whole numbers are taken as relative, so shares and survey weights work as they are.

        `known_labels` gives the class of some rows, and None, NaN or -1 for the others. Those rows
        stay put, the classes become the first clusters in sorted order, and new clusters follow.
        """
        engine, rng = self._engine(), self._rng()
        power, device = given_power(self.power), choose_device(self.device, X)
        X = to_host(X) if device is HOST else X
        sample_weight = by_row(X, sample_weight, "sample_weight")
        known_labels = by_row(X, known_labels, "known_labels")
        self._prior()

        def weigh(n: int) -> Array | None:
            weights = check_weights(sample_weight, n)
            return weights if power else as_evidence(weights)

        def salvage(offers: dict[type, Any]) -> bool:
            if known_labels is not None or (best := offers.get(Posterior)) is None:
                return False
            used = 1.0 if isinstance(engine, EM) else float(best.counts.sum() / rows.count)
            best, peaks = (
                replace(best, family=observed_family(family, latent_family(best.family))),
                None,
            )
            if searched := offers.get(Structure):
                best, peaks = as_clusters(best, searched.sample, searched.independent)
            found = Clustering.unlabelled(best, peaks)
            self._adopt(Result(found, best.allocation, used, Run()))
            return True

        with self._fitting(X, salvage) as pool:
            schema, rows = self._coded(X, weigh, pool)
            self._forget(*getattr(self, "_optional", {}))
            if rows.weights is not None:  # `partial_fit` must put later weights on the same scale
                self._optional["_scale"] = (
                    rows.count / len(rows) / float(np.asarray(to_host(sample_weight)).mean())
                )
            classes, known = class_codes(to_host(known_labels), len(rows))
            if not len(classes) and self._fit_embeddings(schema, rows, rng):
                return self
            family, rows = self._planned(schema, rows, rng)
            if not family.conjugate and not isinstance(engine, Gibbs):
                raise ValueError('a family that is not conjugate needs inference="gibbs"')
            if len(classes):
                self._optional["classes_"] = classes
                family, rows = with_labels(family, rows, known, len(classes))
            result = self._run(engine, family, _placed(engine, family, rows, device), power, rng)
            if len(classes):
                result = replace(result, clustering=by_class(result.clustering, known))
            self._adopt(result)
            if not len(classes) and result.partitions is None:
                self._hold(rows, result.sample)
        warn_if_unfinished(self)
        return self

    def _hold(self, rows: Rows, sample: Rows | None) -> None:
        """Keep a copy of a small table, or else the sample, for the levels below the components."""
        small = not (rows.out_of_core or rows.resident) and rows.values.size <= HELD_NUMBERS
        if (kept := rows.subset(np.arange(len(rows))) if small else sample) is not None:
            kept = replace(kept, power=1.0, pool=Pool())
            self._fitted = replace(self._fitted, rows=kept, complete=small)

    def _declared(self, streaming: bool = False) -> tuple[Groups, FamilySpec, dict[int, Any]]:
        """Numbers that were left to the model are warped. Later batches may need every column."""
        declared, numeric, coded = super()._declared()
        given = (value for name, value in vars(numeric).items() if name != "covariance")
        plain = isinstance(numeric, Gaussian) and all(value is None for value in given)
        if plain and not isinstance(engine := self._engine(), EM):
            assert isinstance(numeric, Gaussian)
            automatic = isinstance(engine, Variational) and given_power(self.power) is None
            numeric = WarpedGaussian(numeric, not streaming, automatic)
        return declared, numeric, coded

    def _forget(self, *names: str) -> None:
        """Drop these optional attributes, in a way that leaves a copy of the model alone."""
        self._optional: dict[str, Any] = {
            k: v for k, v in getattr(self, "_optional", {}).items() if k not in names
        }
        for name in *names, "_short":
            self.__dict__.pop(name, None)

    def _fit_embeddings(self, schema: Schema, rows: Rows, rng: np.random.Generator) -> bool:
        """Fit on the neighbour graph, if the model and the rows are suited to that."""
        return False

    def _search_prior(self) -> Allocation | None:
        """The prior to search under, or None if `_run` chooses among several."""
        return self._prior()

    @available_if(_can_stream)
    def partial_fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, half_life: float | None = None
    ) -> Self:
        """Learn from one more batch, of any size, after earlier batches or after `fit`.

        `labels_` are those of `X`. New clusters are born as they appear, and the others keep their
        numbers. The number of a cluster that is gone stays vacant, with weight 0 and NaN for its
        mean. With `half_life`, a row counts half as much once that many rows have followed it.

        The model, and so its file, holds a bounded sample of the rows, unless they are embeddings.
        """
        engine, power, prior = self._engine(), given_power(self.power), self._search_prior()
        assert isinstance(engine, Variational | EM)

        def scale(weights: Array) -> float:
            counts = None if power else as_evidence(weights)
            return 1.0 if counts is None else float(counts.sum() / weights.sum())

        with self._fitting() as pool:
            sample_weight = by_row(X, sample_weight, "sample_weight")
            if self._learn_embeddings(X := self._in_memory(X), sample_weight, half_life, pool):
                return self
            table = self._batch_table(X)
            self._forget("_hierarchy")
            weights, n = check_weights(sample_weight, table.shape[0]), table.shape[0]
            factor, copies = fading(n, half_life)
            stream = self._stream_so_far(table, isinstance(engine, EM))
            self._optional = dict(getattr(self, "_optional", {}) if stream else {})
            columns = Columns(list(self._names), *self._declared(streaming=True))
            vocabulary, values = encoded_batch(table, columns, stream)
            require_usable(values, columns.names, gaps=True)
            batch = Memory.of(values, np.ones(n) if weights is None else weights, copies)
            run = partial(self._run, engine)
            reviewer = Reviewer(columns, engine, prior, power, run, scale, pool)
            review: Optimum | None
            if stream is None:
                stream, review = Stream.begun(vocabulary, batch, reviewer, self._seed())
            else:
                stream, review = stream.learned(vocabulary, batch, factor, reviewer)
            stream, self.labels_ = stream.labelled(batch, pool)
            model, self._optional["_stream"] = stream.model, stream
            self._design, self._allocation = model.design, model.allocation
            self._predictor, self._stats = model.predictor, model.cluster_stats(stream.memory, pool)
            self.power_, self._fitted = min(model.power, 1.0), Fitted(self._clustering)
            if review is not None:
                replace(review.run, trace=review.run.trace / max(model.power, 1.0)).adopt(self)
            self._describe()
            if review is not None:
                warn_if_unfinished(self)
        return self

    def _learn_embeddings(self, X: Any, sample_weight: Any, half_life: Any, pool: Pool) -> bool:
        """`partial_fit`, if this model is one of embeddings or this first batch makes it one."""
        return False

    @property
    def _rows_held(self) -> str | None:
        stream = self._optional.get("_stream")
        return None if stream is None else f"a sample of {len(stream.memory):,} rows"

    def _for_file(self, fitted: dict[str, Any]) -> dict[str, Any]:
        optional = dict(self._optional)
        if "_stream" in optional:
            optional["_stream"] = optional["_stream"].for_file()
        if "_hierarchy" not in optional and (cells := self._fitted.cells) and len(cells.parents):
            optional["_cells"] = cells
        return fitted | {"_optional": optional}

    def _seed(self) -> int:
        return int(self._rng().integers(2**63))

    def _batch_table(self, X: Any) -> Table:
        """With its columns in the order of the first batch."""
        if self.__sklearn_is_fitted__():
            table = Table(self._fitted_columns.select(self._aligned(X, fitting=False)))
            self._fitted_columns.places(table.frame, table.shape[1])
        else:
            table = Table(X := self._aligned(X, fitting=True))
            self._take_names(X, table)
        return table

    def _stream_so_far(self, table: Table, by_em: bool) -> Stream | None:
        if not self.__sklearn_is_fitted__():
            return None
        if "_stream" in self._optional:
            return self._optional["_stream"]
        if self._optional.keys() & {"draws_", "classes_"}:
            raise ValueError("partial_fit cannot go on from a sampler, or from known_labels")
        design, power = self._design, WEIGHT if by_em else self.power_
        model = model_of(
            design, self._predictor, self._allocation, power, self._stats[:, 0] / power
        )
        thin = sparse.issparse(table.matrix) and design.takes_sparse and not design.unused
        return Stream.resumed(model, self._optional.get("_scale", 1.0), thin, self._seed())

    def _adopt(self, result: Result) -> None:
        """Set the fitted attributes. `_design` and `_optional` are there already."""
        found = result.clustering
        self._predictor, self._stats, self.labels_ = found.predictor, found.stats, found.labels
        self._allocation, self.power_, self._fitted = result.allocation, result.power, Fitted(found)
        result.run.adopt(self)
        if result.run.sampled:
            self._optional |= result.run.sampled | {"_partitions": result.partitions}
        self._describe()

    def _describe(self) -> None:
        """Set the attributes that follow from the saved ones."""
        design, predictor, names, stats = self._design, self._predictor, self._names, self._stats
        self.__dict__.update(self._optional)
        self.n_clusters_, self.weights_ = len(stats), stats[:, 0] / stats[:, 0].sum()
        self.n_components_ = int(np.count_nonzero(predictor.stats[predictor.draws == 0, 0]))
        self.concentration_ = self._allocation.law.concentration
        clusters = predictor.family.predictive(stats)
        self.means_, covariances = design.restore(clusters.means()), clusters.covariances()
        self.covariances_ = (
            None if covariances is None else design.redundancy.restore_covariances(covariances)
        )
        self.columns_, self.set_aside_ = column_roles(design, names)
        self.category_shares_, self.periods_ = shares_and_periods(design, names, clusters)
        if (vacant := ~predictor.claims.any(axis=1)).any():  # in a stream
            self.n_clusters_ = int(np.count_nonzero(~vacant))
            shares = (own for column in self.category_shares_.values() for own in column.values())
            for values in self.means_, self.covariances_, *shares:
                if values is not None:
                    values[vacant] = np.nan

    def _restore(self, fitted: dict[str, Any]) -> None:
        super()._restore(fitted)
        self._check_family((family := self._predictor.family).n_columns)
        require(self._stats, len(self._predictor.claims), family.width)
        if not set(self._optional) <= _OPTIONAL:
            raise ValueError("it has attributes that a mixture does not")
        if cells := self._optional.pop("_cells", None):
            require(cells.stats, len(cells.stats), family.width)
            require_indices(cells.components, len(self._predictor.stats), len(cells.stats))
        self._fitted = Fitted(self._clustering, cells)
        self._describe()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "n_clusters_")

    @property
    def _clustering(self) -> Clustering:
        return Clustering(self._predictor, self._stats, self.labels_)

    def _hierarchy_now(self) -> Hierarchy:
        return self._optional.get("_hierarchy") or self._fitted.hierarchy

    def _leaves(self) -> tuple[Tree, Array, Array]:
        own = self._hierarchy_now()
        sizes = own.stats[:, 0] * (
            max(len(own.labels), self._stats[:, 0].sum()) / own.stats[:, 0].sum()
        )
        return own.tree, sizes, own.numbers(self._predictor)

    def _halve(self, leaf: int) -> None:
        own = self._hierarchy_now().halved(self._predictor.family, leaf)
        self._optional = self._optional | {"_hierarchy": own}

    def _regroup(self, tree: Tree) -> None:
        own, predictor = replace(self._hierarchy_now(), tree=tree).parted(self._predictor)
        self._forget("classes_", "_stream")
        self._optional["_hierarchy"], found = own, self._fitted.labelled(own.clustering(predictor))
        self._predictor, self._stats, self.labels_ = found.predictor, found.stats, found.labels
        self._describe()

    def _refits(self, X: Any, count: int, rng: np.random.Generator) -> Iterator[tuple[Array, int]]:
        X, own = self._aligned(self._in_memory(X), fitting=False), self._optional.get("_hierarchy")
        X, cut = (
            self._fitted_columns.select(X),
            own is not None and own.tree.default != self.n_clusters_,
        )
        for kept in subsets(Table(X).shape[0], count, rng):
            model = self._refitted(_safe_indexing(X, np.flatnonzero(kept)), rng, cut)
            yield model.predict(X), model.n_clusters_

    def _answer(self, question: Callable[..., Answer], X: Any, *more: Any) -> Answer:
        with self._pool(X) as pool:
            rows = self._rows(X, pool)
            return question(self._predictor, rows, *more)

    def predict(self, X: Any) -> Array:
        """Each row's most probable cluster. A frame's columns are matched by name."""
        return self._answer(Predictor.labels, X)

    def predict_proba(self, X: Any) -> Array:
        """(rows, clusters): the chance of each cluster, given that the row is in one of them."""
        return self._answer(Predictor.probabilities, X)

    def transform(self, X: Any) -> Array:
        """The memberships of `predict_proba`, as features for the next step of a pipeline."""
        return self.predict_proba(X)

    @property
    def _n_features_out(self) -> int:
        return len(self._stats)

    @property
    def relevance_(self) -> dict[Any, float]:
        """For each modelled column, the share of the doubt about the cluster that it removes."""
        check_is_fitted(self)
        found = sorted(zip(self._design.used.tolist(), relevance(self._predictor), strict=True))
        names = self._names
        return {names[j]: float(share) for j, share in found}

    def score_samples(self, X: Any) -> Array:
        """The log posterior predictive density of each row, over the modelled cells that it has.

        It allows for uncertain parameters, and for the row starting a cluster of its own.
        """
        return self._answer(Predictor.log_density, X)

    def score(self, X: Any, y: Any = None) -> float:
        """The mean of `score_samples`."""
        return float(self.score_samples(X).mean())

    def sample(self, n_samples: int = 1) -> tuple[Array, Array]:
        """Rows drawn from the posterior predictive, and their clusters (-1 for a new one)."""
        check_is_fitted(self)
        check_numbers("lower n_samples", whole("n_samples", n_samples), self.n_features_in_)
        values, labels = self._predictor.sample(int(n_samples), self._rng())
        return self._decoded(values), labels

    def impute(self, X: Any, n_draws: int | None = None) -> Any:
        """A copy of `X` with its gaps filled in, or with `n_draws`, a list of copies with draws.

        The best value is the posterior mean, rounded for counts, or the most probable category.
        """
        X = self._in_memory(X)
        with self._pool() as pool:
            rows, rng = self._rows(X, pool), self._rng()
            closed = self._design.kinds == "categories"
            count = whole("n_draws", 1 if n_draws is None else n_draws)
            if count > 1:
                check_numbers("lower n_draws", count, len(rows), self.n_features_in_)
            if not isinstance(rows.values, np.ndarray):  # a sparse matrix has no gaps
                tables = [X.copy() for _ in range(count)]
            else:
                draws = (
                    predictive.imputed(self._predictor, rows, closed, rng if n_draws else None)
                    for _ in range(count)
                )
                tables = [self._completed(X, values) for values in draws]
        return tables if n_draws else tables[0]

    def conditional(self, X: Any, column: Any) -> Conditional:
        """The distribution of `column` in each row, given the row's other cells.

        It has `best()`, `interval(level)` and `quantile(level)`. For numbers and counts it also has
        `mean()`, `cdf` and `pdf`; for categories and flags, `values` and `probabilities`.
        """
        check_is_fitted(self)
        design, place = self._design, self._place(column)
        if place in design.unused:
            raise ValueError(f"column {column!r} was set aside: {design.unused[place]}")
        with self._pool(X) as pool:
            rows = self._rows(X, pool, unknown=place)
            rows = rows.subset(np.arange(len(rows)))
            answer = predictive.conditional(
                self._predictor, rows, design.used.tolist().index(place)
            )
        if isinstance(answer, Choice):
            answer.values = design.schema.decode(answer.values, place)
        return answer

    def unusualness(self, X: Any) -> Array:
        """How unusual each row is: about 0 for a typical row, above 1 for one row in six.

        It is how far the row's log density falls below the median for the model's own rows, with
        the same cells missing, in units of their spread.
        """
        return self._answer(predictive.unusualness, X, self._rng())

    def density_bands(self, X: Any, level: float = 0.9) -> tuple[Array, Array]:
        """The ends of a central credible interval for the density at each row."""
        if isinstance(self._engine(), EM):
            raise ValueError("EM gives no posterior to take bands from")
        bounds = tails(level)
        draws = self._answer(predictive.density_draws, X, self._rng())
        low, high = np.quantile(draws, bounds, axis=1)
        return low, high

    @property
    def n_clusters_posterior_(self) -> dict[int, float]:
        """The posterior probability of each number of clusters."""
        self._need_draws()
        counts, times = np.unique(self.draws_["n_clusters"], return_counts=True)
        return dict(zip(counts.tolist(), (times / times.sum()).tolist(), strict=True))

    @property
    def partitions_(self) -> Array:
        """The stored draws of the labels, (chain, draw, row). Numbers mean nothing across draws."""
        self._need_draws()
        return self._partitions.reshape(
            len(self.draws_["n_clusters"]), -1, self._partitions.shape[1]
        )

    def coclustering(self, rows: Any, others: Any = None) -> Array:
        """The probability that each of `rows` shares a cluster with each of `others`.

        Both are row numbers of the fitted table. Left out, `others` are `rows`.
        """
        self._need_draws()
        n = self._partitions.shape[1]
        chosen = [
            np.arange(n)[np.atleast_1d(index)]
            for index in (rows, rows if others is None else others)
        ]
        if len(chosen[0]) * len(chosen[1]) > MOST_PAIRS:
            raise ValueError(f"coclustering takes up to {MOST_PAIRS:,} pairs of rows at a time")
        together = np.zeros((len(chosen[0]), len(chosen[1])), np.int32)
        for labels in self._partitions:
            together += labels[chosen[0], None] == labels[chosen[1]]
        return together / len(self._partitions)


def _placed(engine: Engine, family: Family, rows: Rows, device: Device) -> Rows:
    """In memory if the engine keeps something of every row, and else where many are best kept."""
    if isinstance(engine, Gibbs) or (isinstance(engine, SliceGibbs) and family.fills):
        return rows.held()
    if len(rows) <= 2 * sample_size(family):
        return rows.held()
    portable = family.portable and not isinstance(engine, Sampler)
    return rows.onto(device) if portable and device is not HOST else rows.sent()


def run_engine(
    engine: Engine, blank: Posterior, rows: Rows, power: float | None, rng: np.random.Generator
) -> Result:
    """Fit under the priors of `blank`. A `power` of None is left to the engine."""
    if isinstance(engine, Variational):
        return fit_variational(engine, blank, rows, power, rng)
    if isinstance(engine, EM):
        return fit_em(engine, blank, rows, power, rng)
    return fit_by_sampling(engine, blank, rows, power, rng)
