"""Samplers for a log density that the user writes, and what all sets of draws offer."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from stickbreak.archive import stored
from stickbreak.estimators.draws import Draws
from stickbreak.inference.diagnostics import diagnose, disagreements
from stickbreak.mcmc import metropolis, slices
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import whole
from stickbreak.numerics.cluster import client_for
from stickbreak.numerics.limits import check_chains
from stickbreak.numerics.pool import Pool


class Diagnosed(Draws):
    """`draws_[name]` is shaped (chain, draw, ...). `diagnostics_` has R-hat and ESS by entry."""

    def _diagnose(self, draws: dict[str, Array]) -> None:
        entries = {
            name + (str(list(index)) if index else ""): values[:, :, *index]
            for name, values in draws.items()
            for index in np.ndindex(values.shape[2:])
        }
        self.diagnostics_ = diagnose(entries)
        self.stop_reason_ = "converged"
        if apart := disagreements(self.diagnostics_):
            self.stop_reason_ = "chains_disagree"
            message = f"the chains disagree on {', '.join(apart[:3])}: raise n_draws and n_warmup"
            warnings.warn(message, ConvergenceWarning, stacklevel=3)


class Chains(Diagnosed):
    """Draws, their diagnostics and, from Metropolis-Hastings, the share of proposals taken."""

    def __init__(self, draws: dict[str, Array], acceptance: float | None = None) -> None:
        self.draws_, self.acceptance_ = draws, acceptance
        self._diagnose(draws)


def lengths_of(sampler: Any) -> tuple[int, int, int]:
    """The checked `n_draws`, `n_warmup` and `n_chains` of anything that has them."""
    draws, chains = whole("n_draws", sampler.n_draws), whole("n_chains", sampler.n_chains)
    check_chains(draws, chains)
    return draws, whole("n_warmup", sampler.n_warmup, least=0), chains


@dataclass(frozen=True)
class _Sampler:
    n_draws: int = 2500
    n_warmup: int = 1000
    n_chains: int = 4

    def _chain(self, *arguments: Any) -> tuple[Array, float | None]:
        raise NotImplementedError

    def sample(
        self,
        log_density: Callable[[Any], float],
        start: Any,
        scale: Any = 1.0,
        random_state: Any = None,
    ) -> Chains:
        """Draws of a number or a vector, like `start`, as `draws_["x"]`.

        `log_density` need not be normalised, and gives minus infinity outside its support.
        `scale` is a first guess at each standard deviation, which warm-up corrects.
        """
        n_draws, n_warmup, n_chains = lengths_of(self)
        shape, first = np.shape(start), np.array(start, float).ravel()
        scales = np.broadcast_to(np.asarray(scale, float), shape).ravel()
        if not (first.size and np.isfinite([first, scales]).all() and (scales > 0).all()):
            raise ValueError("start must hold finite numbers, and scale positive ones")

        def density(x: Array) -> float:
            value = np.asarray(log_density(x.reshape(shape).copy()[()]), float)
            if value.size != 1 or not value.item() < np.inf:
                raise ValueError(f"log_density gave {value} at {x}: it must give a number or -inf")
            return value.item()

        if density(first) == -np.inf:
            raise ValueError(f"log_density is -inf at the start, {start}")

        def run(rng: np.random.Generator) -> tuple[Array, float | None]:
            return self._chain(density, first, np.diag(scales), n_draws, n_warmup, rng)

        # Without threads, which a density written in Python could not use, nor may be safe on.
        rngs = np.random.default_rng(random_state).spawn(n_chains)
        found = list(Pool(1, client_for()).spread(run, rngs))
        draws = np.array([path for path, _ in found]).reshape(n_chains, n_draws, *shape)
        rates = [rate for _, rate in found if rate is not None]
        return Chains({"x": draws}, float(np.mean(rates)) if rates else None)


@stored("Metropolis-Hastings")
class MetropolisHastings(_Sampler):
    """A Gaussian random walk, whose size and shape adapt in warm-up.

    Between two draws it takes a step for each dimension.
    """

    def _chain(self, *arguments: Any) -> tuple[Array, float]:
        (walk := metropolis.Walk(*arguments)).run_to(len(walk.path))
        return walk.path[self.n_warmup :], walk.acceptance


class SliceSampler(_Sampler):
    """Slice sampling along directions that adapt in warm-up. It needs no tuning."""

    def _chain(self, *arguments: Any) -> tuple[Array, None]:
        return slices.chain(*arguments), None
