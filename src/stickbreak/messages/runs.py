"""The loops that drive sweeps, on any graph or on a lattice, and judge whether they converged."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import positive, whole
from stickbreak.numerics.pool import Pool

log = logging.getLogger("stickbreak")

_PATIENCE = 5  # sweeps without a new least change, after which damping begins or grows
_DAMPINGS = {0.0: 0.5, 0.5: 0.8}
_MIXED = 1.05  # the largest split R-hat that counts as converged


@dataclass
class Settings:
    """What a query can be told, beside its evidence and its method."""

    max_memory: float = 2**30
    max_iter: int = 1000
    tol: float = 1e-6
    damping: float | None = None
    n_draws: int = 2000
    n_warmup: int = 500
    n_chains: int = 4
    random_state: Any = None
    n_jobs: int | None = None

    def check(self) -> None:
        self.max_memory = positive("max_memory", self.max_memory)
        self.tol = positive("tol", self.tol)
        for name, least in ("max_iter", 1), ("n_draws", 2), ("n_warmup", 0), ("n_chains", 1):
            whole(name, getattr(self, name), least)
        damping: Any = self.damping
        if not (damping is None or (isinstance(damping, Real) and 0 <= float(damping) < 1)):
            raise ValueError(f"damping must be None, or from 0 to below 1, got {damping!r}")
        if not (self.n_jobs is None or (isinstance(self.n_jobs, int | np.integer) and self.n_jobs)):
            raise ValueError(f"n_jobs must be None or a whole number but 0, got {self.n_jobs!r}")

    def rng(self) -> np.random.Generator:
        try:
            return np.random.default_rng(np.random.default_rng(self.random_state).integers(2**63))
        except (TypeError, ValueError):
            raise ValueError(f"{self.random_state!r} is not a seed or a generator") from None


class Outcome(NamedTuple):
    values: Array
    """The probability of every state, or else the states that were asked for."""
    method: str
    stop_reason: str = "converged"
    n_iter: int = 0
    log_partition: float | None = None


def iterate(sweep: Callable[[float], float], settings: Settings) -> tuple[str, int]:
    """Call `sweep` with a damping until the change it gives is small. Gives why and when it ended.

    Unless damping is set, there is none while the changes shrink.
    """
    damping, least, waited = float(settings.damping or 0), np.inf, 0
    for n_iter in range(1, settings.max_iter + 1):
        change = sweep(damping)
        if change < settings.tol:
            return "converged", n_iter
        log.info("sweep %d, change %.1e", n_iter, change)
        least, waited = (change, 0) if change < least else (least, waited + 1)
        if waited == _PATIENCE and settings.damping is None:
            damping, least = _DAMPINGS.get(damping, damping), np.inf
    return "max_iter", settings.max_iter


Chain = Callable[[int, Array], Array]
"""Makes some sweeps, adds to the count of each state after every one, and gives the last state."""


def run_chains(
    start: Callable[[int, np.random.Generator], Chain], length: int, settings: Settings, n: int = 0
) -> tuple[Outcome, Array]:
    """The frequency of each of `length` states, and `n` draws spread evenly over the chains."""
    chains, share = settings.n_chains, -(-n // settings.n_chains)
    half = (max(settings.n_draws, share) + 1) // 2
    kept = {2 * half * (i + 1) // share for i in range(share)}

    def run(number: int) -> tuple[Array, list[Array]]:
        chain, done = start(number, rngs[number]), -settings.n_warmup
        counts, draws = np.zeros((2, length)), []
        batch = max(1, 20_000 // length)  # calls stay short, as Ctrl-C waits for them
        for stop in sorted(kept | {0, half, 2 * half}):
            while done < stop and not abandoned:
                sweeps = min(batch, stop - done)
                state = chain(sweeps, counts[int(done >= half)])
                done += sweeps
                log.info("Gibbs sweep %d of %d", done + settings.n_warmup, n_iter)
            if stop == 0:
                counts[:] = 0
            elif stop in kept and not abandoned:
                draws.append(state.astype(np.int32))
        counts /= half
        return counts, draws

    n_iter, rngs, abandoned = settings.n_warmup + 2 * half, settings.rng().spawn(chains), False
    mean, square, draws = np.zeros(length), np.zeros(length), []
    with Pool(settings.n_jobs) as pool:
        try:
            for halves, states in pool.map(run, range(chains)):
                mean += halves.sum(axis=0)
                square += np.einsum("hs,hs->s", halves, halves)
                draws.append(states)
        finally:
            abandoned = True
    mean, square = mean / (2 * chains), square / (2 * chains)
    between, within = (square - mean**2) * 2 * chains / (2 * chains - 1), mean - square
    mixed = (between <= (_MIXED**2 - 1) * within + 1e-12).all()
    outcome = Outcome(mean, "gibbs", "converged" if mixed else "not_mixed", n_iter)
    return outcome, np.array([draws[i % chains][i // chains] for i in range(n)])
