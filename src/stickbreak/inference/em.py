"""Maximum likelihood for finite mixtures.

EM is the variational sweep in the limit where the rows outweigh the prior, so it runs as that
sweep with every row counted many times over. What is left of the prior keeps covariances regular.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from stickbreak.archive import stored
from stickbreak.data.rows import Rows
from stickbreak.families.base import Family
from stickbreak.inference.posterior import Posterior
from stickbreak.inference.prediction import Clustering
from stickbreak.inference.result import Result
from stickbreak.inference.search import start
from stickbreak.inference.variational import converge, sample_size
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import positive, whole
from stickbreak.processes.partitions import FiniteDirichlet

WEIGHT = 1e5


@stored("EM")
@dataclass(frozen=True)
class EM:
    """Expectation-maximisation, for `FiniteMixture`.

    Parameters
    ----------
    max_iter : int
        The most passes over all the rows.
    tol : float
        Stop when a pass raises the log-likelihood by less than this per row.
    n_init : int
        The number of k-means starts. The best after a few passes is run to the end.
    """

    max_iter: int = 1000
    tol: float = 1e-6
    n_init: int = 5

    def check(self) -> None:
        whole("max_iter", self.max_iter)
        whole("n_init", self.n_init)
        if self.tol != 0:
            positive("tol", self.tol)

    def run(
        self, blank: Posterior, rows: Rows, power: float | None, rng: np.random.Generator
    ) -> Result:
        if not isinstance(blank.allocation.law, FiniteDirichlet) or (power or 1) != 1:
            raise ValueError("EM fits a FiniteMixture, and takes no power")
        blank, rows = replace(blank, family=blank.family.plain()), rows.at_power(WEIGHT)
        size = sample_size(blank.family)
        sample, count = rows.sample(size, rng), int(blank.allocation.most)
        # Each start settles under the prior first, which steers it clear of collapsed components.
        plain = sample.at_power(1.0)
        starts = [
            start(blank, plain, count, rng, -(i % 2 == 0)).swept(plain).swept(plain)
            for i in range(self.n_init)
        ]
        fits = [fit.scaled(WEIGHT).settled(sample, 20) for fit in starts]
        best = max(fits, key=lambda fit: (not _too_few(fit.family, fit.counts).any(), fit.bound))
        fit = converge(best, sample if len(rows) <= size else rows, self.max_iter, self.tol, [])
        clustering = Clustering.of(fit.posterior, np.arange(len(fit.posterior)), rows)
        trace = np.array(fit.trace) / WEIGHT
        return Result(clustering, blank.allocation, 1.0, trace, fit.n_iter, fit.stop_reason)


def _too_few(family: Family, counts: Array) -> Array:
    """Which components have so few rows that they could fit them exactly."""
    return counts / WEIGHT <= max(2 * family.n_parameters / family.n_columns - 1, 4)


def bic(result: Result, rows: Rows, n_components: int) -> float:
    """Twice the negative log-likelihood, plus the parameters times log n. Lower is better.

    The likelihood of a component of too few rows is unbounded, so its predictive stands in.
    """
    predictor = result.clustering.predictor
    few = _too_few(predictor.family, predictor.stats[:, :1]) & (n_components > 1)
    predictor = replace(predictor, stats=predictor.stats / np.where(few, WEIGHT, 1.0))
    log_likelihood = rows.count * np.average(predictor.log_density(rows), weights=rows.weights)
    parameters = n_components * (predictor.family.n_parameters + 1) - 1
    return float(parameters * math.log(rows.count) - 2 * log_likelihood)
