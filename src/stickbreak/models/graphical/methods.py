"""What all methods of inference share: their settings, their outcome, and the choice among them."""

import logging
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np

from stickbreak.models.graphical import heuristics
from stickbreak.models.graphical.graph import TooLarge
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import generator, positive, threads, whole

log = logging.getLogger(__name__)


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
        threads(self.n_jobs)

    def guide(self) -> "Settings":
        """For propagation that only finds a start."""
        return Settings(max_memory=self.max_memory, max_iter=heuristics.GUIDE_SWEEPS)

    def rng(self) -> np.random.Generator:
        return np.random.default_rng(generator(self.random_state).integers(2**63))


class Outcome(NamedTuple):
    values: Array
    """The probability of every state, or else the states that were asked for."""
    method: str
    stop_reason: str = "converged"
    n_iter: int = 0
    log_partition: float | None = None


Methods = Mapping[str, Callable[..., Outcome]]

ADVICE = {
    "max_iter": "stopped at its limit of sweeps: allow more, damp more, or use another method",
    "not_mixed": "left its chains apart or stuck: take more draws, or use another method",
    "no_state_found": "found no state of positive probability: the evidence may be impossible",
}


class Account:
    """How an answer was reached."""

    method: str
    """One of exact, loopy, mean_field and gibbs."""
    converged: bool
    stop_reason: str
    """Either converged or a key of `ADVICE`."""
    n_iter: int
    """Sweeps; for Gibbs, those of each chain."""
    log_partition: float | None
    """In nats, under the evidence, where the method gives it on the way."""

    def reached_by(self, outcome: Outcome) -> Self:
        _, self.method, self.stop_reason, self.n_iter, self.log_partition = outcome
        self.converged = self.stop_reason == "converged"
        return self


def solve(
    methods: Methods, method: str, problem: Any, given: dict[str, Any], *arguments: Any
) -> Outcome:
    """Run `method` on `problem`. "auto" is the first of `methods` if it fits, else the second."""
    if method != "auto" and method not in methods:
        raise ValueError(f"method must be one of {['auto', *methods]} here, got {method!r}")
    settings = Settings(**given)
    if given:
        settings.check()
    try:
        outcome = methods["exact" if method == "auto" else method](problem, settings, *arguments)
    except TooLarge:
        if method != "auto":
            raise
        outcome = list(methods.values())[1](problem, settings, *arguments)
    if outcome.stop_reason != "converged":
        from sklearn.exceptions import ConvergenceWarning  # slow to import, and seldom needed

        message = f"the {outcome.method} method {ADVICE[outcome.stop_reason]}"
        warnings.warn(message, ConvergenceWarning, stacklevel=4)
    return outcome


def iterate(
    sweep: Callable[[float], float], settings: Settings, stride: int = 1
) -> tuple[str, int]:
    """Call `sweep` with a damping until the change it gives is small. Gives why and when it ended.

    Unless damping is set, there is none while the changes shrink. A call makes `stride` sweeps.
    """
    damping, least, waited = float(settings.damping or 0), np.inf, 0
    for n_iter in range(stride, settings.max_iter + 1, stride):
        change = sweep(damping)
        if change < settings.tol:
            return "converged", n_iter
        log.info("iteration %d, change %.1e", n_iter, change)
        least, waited = (change, 0) if change < least else (least, waited + stride)
        if waited >= heuristics.PATIENCE and settings.damping is None:
            damping, least = heuristics.NEXT_DAMPING.get(damping, damping), np.inf
    return "max_iter", settings.max_iter
