"""Random-walk Metropolis-Hastings, with a proposal that adapts during warm-up only."""

from typing import Any

import numpy as np

from stickbreak.mcmc.warmup import reshaped, windows
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.jit import kernel

_TURN = 4096  # proposals made at a time
_TUNING = 50  # and between changes to their size


def density(target: Any, x: Array) -> float:
    """The log density at `x`. A tuple with a Numba overload of this function runs compiled."""
    return target(x)


def _walk(target: Any, x: Array, moves: Array, allowances: Array, path: Array) -> int:
    """Try `moves` from `x`, which follows. `path` gets evenly spaced states. Counts those taken."""
    current, taken, thin, proposed = density(target, x), 0, len(moves) // len(path), x.copy()
    for i in range(len(moves)):
        for j in range(len(x)):
            proposed[j] = x[j] + moves[i, j]
        found = density(target, proposed)
        accept = current - found < allowances[i]
        if accept:
            current, taken = found, taken + 1
        for j in range(len(x)):
            x[j] = path[i // thin, j] = proposed[j] if accept else x[j]
    return taken


_compiled_walk = kernel(_walk)


def chain(
    target: Any, start: Array, root: Array, n_draws: int, n_warmup: int, rng: np.random.Generator
) -> tuple[Array, float]:
    """Draws, and the share of proposals taken. Between two draws is a step for each dimension.

    `root @ root.T` is a guess at the covariance.
    """
    x, d = start.copy(), len(start)
    walk: Any = _walk if callable(target) else _compiled_walk
    size, aim = 2.38 / np.sqrt(d), 0.234 + 0.206 / d

    def advance(path: Array) -> float:
        moves = rng.standard_normal((len(path) * d, d)) @ (size * root.T)
        return walk(target, x, moves, rng.standard_exponential(len(moves)), path) / len(moves)

    for number, length in enumerate(lengths := windows(n_warmup)):
        path = np.empty((length, d))
        for part in np.array_split(path, min(length, 1 + length * d // _TUNING)):
            rate = advance(part)
            size *= np.exp(rate - aim) * (0.3 if rate < 0.01 else 3.0 if rate > 0.9 else 1.0)
        if number < len(lengths) - 1:
            root = reshaped(root * (size * np.sqrt(d) / 2.38), path, len(path) / 4)
            size = 2.38 / np.sqrt(d)
    draws = np.empty((n_draws, d))
    parts = np.array_split(draws, min(n_draws, 1 + n_draws * d // _TURN))
    return draws, sum(advance(part) * len(part) for part in parts) / n_draws
