"""Mixtures that learn batch by batch."""

from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import validate_data

from stickbreak.allocations.base import Allocation
from stickbreak.data.schema import Schema
from stickbreak.data.table import Table, require_columns
from stickbreak.estimators.base import as_evidence, check_weights
from stickbreak.estimators.inputs import require_usable
from stickbreak.estimators.mixture_base import Mixture
from stickbreak.estimators.stopping import warn_if_unfinished
from stickbreak.inference.em import EM, WEIGHT
from stickbreak.inference.streams.columns import Columns
from stickbreak.inference.streams.memory import Memory
from stickbreak.inference.streams.mixture import Stream, model_of
from stickbreak.inference.streams.numbering import fading
from stickbreak.inference.streams.review import Reviewer
from stickbreak.inference.variational import Optimum, Variational
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import stated_power
from stickbreak.numerics.matrices import dense


def _can_stream(model: Mixture) -> bool:
    try:
        engine = model._engine()
    except ValueError:
        return True  # `partial_fit` will say what is wrong
    if not isinstance(engine, Variational | EM):
        raise AttributeError(
            'partial_fit needs inference="variational" or "em": a sampler needs all the rows'
        )
    return True


class StreamingMixture(Mixture):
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

        The model, and so its file, holds a bounded sample of the rows.
        """
        engine, power, prior = self._engine(), stated_power(self.power), self._search_prior()
        assert isinstance(engine, Variational | EM)

        def scale(weights: Array) -> float:
            counts = None if power else as_evidence(weights)
            return 1.0 if counts is None else float(counts.sum() / weights.sum())

        with self._fitting() as pool:
            table = self._batch_table(self._in_memory(X))
            weights, n = check_weights(sample_weight, table.shape[0]), table.shape[0]
            factor, copies = fading(n, half_life)
            stream = self._stream_so_far(table, isinstance(engine, EM))
            self._optional = dict(getattr(self, "_optional", {}) if stream else {})
            columns = Columns(list(self._names), *self._declared())
            vocabulary, values = _encoded(table, columns, stream)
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
            self.power_ = min(model.power, 1.0)
            if review is not None:
                self.trace_ = np.array(review.trace) / max(model.power, 1.0)
                self.n_iter_, self.stop_reason_ = review.n_iter, review.stop_reason
            self._describe()
            if review is not None:
                warn_if_unfinished(self)
        return self

    def _seed(self) -> int:
        return int(self._rng().integers(2**63))

    def _batch_table(self, X: Any) -> Table:
        """With its columns in the order of the first batch."""
        table = Table(X := self._aligned(X, not self.__sklearn_is_fitted__()))
        if not self.__sklearn_is_fitted__():
            self._take_names(X, table)
        elif table.frame is not None and hasattr(self, "feature_names_in_"):
            require_columns(self._names, set(table.frame.columns))
            if table.frame.columns != self._names:
                return Table(table.frame.select(self._names).to_native())
        elif table.shape[1] != self.n_features_in_:
            validate_data(self, np.empty((1, table.shape[1])), reset=False, skip_check_array=True)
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

    def _describe(self) -> None:
        super()._describe()
        if "_stream" in self._optional:
            vacant = ~self._optional["_stream"].model.numbering.live
            self.n_clusters_ = int(np.count_nonzero(~vacant))
            shares = (own for column in self.category_shares_.values() for own in column.values())
            for values in self.means_, self.covariances_, *shares:
                if values is not None and vacant.any():
                    values[vacant] = np.nan


def _encoded(table: Table, columns: Columns, stream: Stream | None) -> tuple[Schema, Any]:
    """The vocabulary with the batch's values, and a copy of the batch in the stream's form."""
    older = None if stream is None else stream.memory.values
    thin = sparse.issparse(table.matrix if older is None else older)
    if sparse.issparse(table.matrix) and not thin:
        table.matrix = dense(table.matrix)
    if columns.coded and thin:
        raise ValueError("Categorical does not take sparse input: make it dense")
    vocabulary = Schema({}, {}) if stream is None else stream.vocabulary
    cells = table.telling({*columns.coded, *vocabulary.categories}, False)
    vocabulary = columns.grown(vocabulary, cells, older)
    values = table.encoded(vocabulary, columns.names)
    if thin:
        return vocabulary, sparse.csr_array(values, dtype=float, copy=True)
    values = np.array(values, float, order="C")
    values[:, list(vocabulary.skipped)] = np.nan
    return vocabulary, values
