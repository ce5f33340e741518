"""The loops that drive sweeps, on any graph or on a lattice, and judge whether they converged."""

import logging
from bisect import bisect
from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NamedTuple, Protocol

import numpy as np

from stickbreak.mcmc.chains import run_chains
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import generator, positive, threads, whole
from stickbreak.numerics.cluster import client_for
from stickbreak.numerics.pool import Pool, give_way

log = logging.getLogger(__name__)

_PATIENCE = 5  # sweeps without a new least change, after which damping begins or grows
_DAMPINGS = {0.0: 0.5, 0.5: 0.8}
_CALL_STATES = 20_000  # swept in one compiled call, as Ctrl-C waits for it
_TURN_STATES = 4_000_000  # and between reports of progress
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
        threads(self.n_jobs)

    def rng(self) -> np.random.Generator:
        return np.random.default_rng(generator(self.random_state).integers(2**63))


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
        log.info("iteration %d, change %.1e", n_iter, change)
        least, waited = (change, 0) if change < least else (least, waited + 1)
        if waited == _PATIENCE and settings.damping is None:
            damping, least = _DAMPINGS.get(damping, damping), np.inf
    return "max_iter", settings.max_iter


class Sweeps(Protocol):
    def __call__(self, state: Array, count: int, visits: Array, rng: np.random.Generator) -> None:
        """Make `count` sweeps of `state`, and add to the `visits` of each state after every one."""


@dataclass(eq=False)
class _Chain:
    sweeps: Sweeps
    state: Array
    rng: np.random.Generator
    marks: list[int]
    """The sweeps after which the warm-up ends, and each half of the rest."""
    wanted: list[int]
    """Those after which the state is a draw."""
    visits: Array
    """(halves, states)"""
    draws: list[Array] = field(default_factory=list)
    done: int = 0

    def run_to(self, goal: int) -> None:
        (warmup, middle, _), batch = self.marks, max(1, _CALL_STATES // self.visits.shape[1])
        while self.done < goal:
            give_way()
            draw = self.wanted[len(self.draws) : len(self.draws) + 1]
            stop = min(goal, self.done + batch, *draw, self.marks[bisect(self.marks, self.done)])
            self.sweeps(self.state, stop - self.done, self.visits[int(stop > middle)], self.rng)
            self.done = stop
            if stop == warmup:
                self.visits[:] = 0
            if stop in draw:
                self.draws.append(self.state.astype(np.int32))


def sample(
    sweeps: Sweeps,
    start: Callable[[int, np.random.Generator], Array],
    length: int,
    settings: Settings,
    n: int = 0,
) -> tuple[Outcome, Array]:
    """The frequency of each of `length` states, and `n` draws spread evenly over the chains.

    `start` gives a chain's first state, from its number and its generator.
    """
    count, warmup, share = settings.n_chains, settings.n_warmup, -(-n // settings.n_chains)
    half, rngs = (max(settings.n_draws, share) + 1) // 2, settings.rng().spawn(count)
    marks = [warmup, warmup + half, n_iter := warmup + 2 * half]
    wanted = [warmup + 2 * half * (i + 1) // share for i in range(share)]
    with Pool(settings.n_jobs, client_for()) as pool:
        states = pool.map(lambda number: start(number, rngs[number]), range(count))
        chains = [
            _Chain(sweeps, state, rng, marks, wanted, np.zeros((2, length)))
            for state, rng in zip(states, rngs, strict=True)
        ]
        chains = run_chains(chains, n_iter, _TURN_STATES // length, pool, sweeps, wanted)
    mean: Any = sum(chain.visits.sum(axis=0) for chain in chains) / half
    square: Any = sum(np.einsum("hs,hs->s", c.visits, c.visits) for c in chains) / half**2
    mean, square = mean / (2 * count), square / (2 * count)
    between, within = (square - mean**2) * 2 * count / (2 * count - 1), mean - square
    mixed = (between <= (_MIXED**2 - 1) * within + 1e-12).all()
    outcome = Outcome(mean, "gibbs", "converged" if mixed else "not_mixed", n_iter)
    return outcome, np.array([chains[i % count].draws[i // count] for i in range(n)])
