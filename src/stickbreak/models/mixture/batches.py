"""Fitting a mixture one batch at a time."""

from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.utils.metaestimators import available_if

from stickbreak.base.inputs import as_evidence, check_weights, require_usable
from stickbreak.data.alignment import by_row
from stickbreak.data.table import Table
from stickbreak.engine.allocations import Allocation
from stickbreak.engine.diagnostics import warn_if_unfinished
from stickbreak.engine.options import EM, Variational
from stickbreak.engine.streams import fading
from stickbreak.models.mixture.fitting import Fitting
from stickbreak.models.mixture.hierarchy import Fitted
from stickbreak.models.mixture.stream import Reviewer, Stream, encoded_batch, model_of
from stickbreak.models.mixture.stream_sample import Columns, Memory
from stickbreak.models.mixture.variational import (
    WEIGHT,
    Optimum,
)
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import given_power
from stickbreak.numerics.pool import Pool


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


class Batches(Fitting):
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
