"""Questions to a fitted mixture about rows with gaps, odd rows, and its own uncertainty."""

from collections.abc import Iterator

import numpy as np

from stickbreak.data.rows import Rows, Tile
from stickbreak.families.base import Tabulated
from stickbreak.inference.conditional import Conditional, mix
from stickbreak.inference.prediction import Predictor, log_sum
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.draws import log_dirichlet
from stickbreak.numerics.labels import choose

_REFERENCE_NUMBERS = 20_000_000  # in all the simulated rows that `unusualness` compares with
_BAND_DRAWS = 400


def _shares(predictor: Predictor, rows: Rows) -> Array:
    """(components, rows), unseen components included."""
    out = np.empty((len(rows), len(predictor.stats)))
    return predictor.fill(out, rows, lambda tile: predictor.shares(tile, predictor.log_weights).T).T


def conditional(predictor: Predictor, rows: Rows, column: int) -> Conditional:
    """Of one column, which is missing in all the rows."""
    return mix(predictor.components.column(rows.values, column), _shares(predictor, rows))


def imputed(
    predictor: Predictor, rows: Rows, closed: Array, rng: np.random.Generator | None
) -> Array:
    """The rows with each gap at its best value or, given `rng`, with their gaps drawn jointly.

    The `closed` columns hold categories, of which only known ones can be filled in.
    """
    filled = rows.read(slice(None))[0].copy()
    gapped = np.flatnonzero(np.isnan(filled).any(axis=1))
    for part in np.array_split(gapped, 1 + len(gapped) * len(predictor.stats) // 1_000_000):
        values = filled[part]
        shares, missing = _shares(predictor, Rows(values, pool=rows.pool)), np.isnan(values)
        if rng is not None:  # one component for the whole row, then each cell given the last
            chosen = choose(np.log(shares.T + 1e-300), rng)
            shares = (chosen == np.arange(len(shares))[:, None]).astype(float)
        for j in np.flatnonzero(missing.any(axis=0)).tolist():
            column = predictor.components.column(values[missing[:, j]], j)
            if closed[j] and isinstance(column, Tabulated):
                column = Tabulated(column.values[:-1], column.chances[:, :-1])
            answer = mix(column, shares[:, missing[:, j]])
            filled[part[missing[:, j]], j] = answer.best() if rng is None else answer.draw(rng)
            if rng is not None:
                values[:, j] = filled[part, j]
    return filled


def unusualness(predictor: Predictor, rows: Rows, rng: np.random.Generator) -> Array:
    """How far each row's log density lies below that of simulated rows with the same cells."""
    rows = rows.held()
    scores, values = predictor.log_density(rows), rows.values
    patterns, which = np.zeros((1, predictor.family.n_columns), bool), np.zeros(len(rows), int)
    if isinstance(values, np.ndarray) and (missing := np.isnan(rows.read(slice(None))[0])).any():
        patterns, which = np.unique(missing, axis=0, return_inverse=True)
    each = _REFERENCE_NUMBERS // (patterns.size + len(patterns) * len(predictor.stats))
    usual = predictor.sample(int(np.clip(each, 32, 2000)), rng)[0]
    levels = []
    for group in np.array_split(patterns, 1 + len(patterns) * usual.size // 2_000_000):
        simulated = np.where(group[:, None], np.nan, usual).reshape(-1, usual.shape[1])
        found = predictor.log_density(Rows(simulated, pool=rows.pool)).reshape(-1, len(usual))
        levels.append(np.quantile(found, [0.159, 0.5], axis=1))
    low, middle = np.hstack(levels)[:, which]
    return np.asarray((middle - scores) / np.maximum(middle - low, 0.1))


def density_draws(predictor: Predictor, rows: Rows, rng: np.random.Generator) -> Array:
    """(rows, draws) of the density itself, with weights and components drawn from the posterior."""
    family, stats = predictor.family.unrounded().for_gaps(predictor.stats)
    draws = [np.flatnonzero(predictor.draws == draw) for draw in range(predictor.draws[-1] + 1)]
    draws = [own[predictor.pulls[own] > 0] for own in draws] * -(-_BAND_DRAWS // len(draws))
    log_weights = [log_dirichlet(predictor.pulls[own], rng)[:, None] for own in draws]
    components = [family.draw(stats[own], rng) if family.conjugate else None for own in draws]

    def densities(tile: Tile) -> Iterator[Array]:
        averaged = predictor.components.log_density(tile.values)
        terms = family.expand(tile.values)
        for own, weights, drawn in zip(draws, log_weights, components, strict=True):
            scores = averaged[own]
            if drawn is not None:  # the unseen components are many, so they stay averaged
                seen = predictor.stats[own, 0] > 0
                scores[seen] = family.log_likelihood(drawn, terms)[seen]
            yield np.exp(log_sum(scores + weights))

    out = np.empty((len(rows), len(draws)))
    return predictor.fill(out, rows, lambda tile: np.column_stack(list(densities(tile))))
