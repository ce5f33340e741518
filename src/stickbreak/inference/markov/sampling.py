"""Running chains over paths, and summing up their draws."""

import logging
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from stickbreak.data.series import Series
from stickbreak.inference.diagnostics import diagnose, disagreements
from stickbreak.inference.markov.posterior import Posterior
from stickbreak.inference.markov.variational import Fit
from stickbreak.inference.sampling.consensus import consensus
from stickbreak.inference.sampling.engines import Gibbs
from stickbreak.mcmc.chains import run_chains
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.pool import Pool

log = logging.getLogger(__name__)

_TURN_ROWS = 100_000  # chains stop this often, for progress and for Ctrl-C
_MOST_PATHS = 250  # kept from each chain


class Walker(Protocol):
    @property
    def labels(self) -> Array: ...

    def step(self, warmth: float) -> dict[str, float]:
        """One sweep, and its label-free quantities. `warmth` rises to 1 during the warm-up."""


class _Record:
    def __init__(self, walker: Walker, engine: Gibbs, series: Series) -> None:
        self.walker, self.engine, self.done = walker, engine, 0
        self.draws: dict[str, list[float]] = {}
        self.paths: list[Array] = []
        self.changes = np.zeros(len(series))
        allowed = int(1e6 * engine.memory / (2 * len(series) * engine.n_chains))
        self.every = -(-engine.n_draws // int(np.clip(allowed, 1, _MOST_PATHS)))

    def run_to(self, goal: int) -> None:
        warmup = self.engine.n_warmup
        for sweep in range(self.done, goal):
            values = self.walker.step(min(1.0, 1.25 * sweep / warmup) if warmup else 1.0)
            if sweep < warmup:
                continue
            for name, value in values.items():
                self.draws.setdefault(name, []).append(value)
            labels = self.walker.labels
            self.changes[1:] += labels[1:] != labels[:-1]
            if (sweep - warmup) % self.every == 0:
                self.paths.append((np.cumsum(np.bincount(labels) > 0) - 1).astype(np.int16)[labels])
        self.done = goal


def sample(
    engine: Gibbs,
    walkers: Sequence[Walker],
    priors: Posterior,
    series: Series,
    pool: Pool,
    rng: np.random.Generator,
    *shared: Any,
) -> Fit:
    """Run `walkers` as `run_chains` does. The fit is held to the consensus of their paths."""
    records = [_Record(walker, engine, series) for walker in walkers]
    total, turn = engine.n_warmup + engine.n_draws, int(np.clip(_TURN_ROWS // len(series), 1, 20))
    records = run_chains(records, total, turn, pool, *shared)

    log.info("summarising the draws")
    draws = {name: np.array([r.draws[name] for r in records]) for name in records[0].draws}
    diagnostics, counts = diagnose(draws), np.bincount(draws["n_clusters"].ravel())
    changes = sum(record.changes for record in records) * ~series.starts[:-1] / counts.sum()
    found = {
        "draws_": draws,
        "diagnostics_": diagnostics,
        "n_states_posterior_": {
            k: n / int(counts.sum()) for k, n in enumerate(counts.tolist()) if n
        },
        "change_probabilities_": changes,
    }
    labels = consensus(np.concatenate([record.paths for record in records]), rng)
    labels = _without_specks(labels, int(np.median(draws["n_clusters"])))
    reason = "chains_disagree" if disagreements(diagnostics) else "converged"
    posterior = priors.held_to(series, labels, rng)
    return Fit(posterior, draws["log_likelihood"], total, reason, found, labels)


def _without_specks(labels: Array, count: int) -> Array:
    """The `count` largest states, numbered afresh. The others' rows go to the state before them.

    A consensus knows nothing of time, and gives doubtful rows at changes labels of their own.
    """
    kept = np.isin(labels, np.argsort(-np.bincount(labels), kind="stable")[:count])
    sources = np.maximum.accumulate(np.where(kept, np.arange(len(labels)), kept.argmax()))
    return np.unique(labels[sources], return_inverse=True)[1]
