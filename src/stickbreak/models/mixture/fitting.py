"""Fitting a mixture to a whole table."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from stickbreak.base.inputs import as_evidence, check_weights
from stickbreak.data.alignment import by_row
from stickbreak.data.rows import Rows
from stickbreak.data.schema import Schema
from stickbreak.engine.diagnostics import warn_if_unfinished
from stickbreak.engine.options import EM, Gibbs, Sampler, SliceGibbs, Variational
from stickbreak.engine.results import Run
from stickbreak.families.base import Family
from stickbreak.families.copula import latent_family, observed_family
from stickbreak.models.mixture.cavi import Posterior
from stickbreak.models.mixture.heuristics import HELD_NUMBERS, sample_size
from stickbreak.models.mixture.predictive import Clustering, Result
from stickbreak.models.mixture.sampling import fit_by_sampling
from stickbreak.models.mixture.semi_supervised import by_class, class_codes, with_labels
from stickbreak.models.mixture.state import Engine, MixtureState
from stickbreak.models.mixture.valleys import as_clusters
from stickbreak.models.mixture.variational import (
    Structure,
    fit_em,
    fit_variational,
)
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import given_power
from stickbreak.numerics.devices import HOST, Device, choose_device, to_host
from stickbreak.numerics.pool import Pool


class Fitting(MixtureState):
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
            result = self._run(engine, family, placed(engine, family, rows, device), power, rng)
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

    def _fit_embeddings(self, schema: Schema, rows: Rows, rng: np.random.Generator) -> bool:
        """Fit on the neighbour graph, if the model and the rows are suited to that."""
        return False


def placed(engine: Engine, family: Family, rows: Rows, device: Device) -> Rows:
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
