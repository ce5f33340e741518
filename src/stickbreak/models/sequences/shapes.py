"""Telling states in time from the pieces of one state's shape.

A state that is skewed, heavy-tailed or of few values is fitted better by several Gaussians, between
which the path then flickers. Such pieces say nothing about the next row, so they are one state.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from stickbreak.engine.options import Variational
from stickbreak.models.sequences import heuristics
from stickbreak.models.sequences.cavi import Posterior, stays_of
from stickbreak.models.sequences.series import Series
from stickbreak.models.sequences.variational import Fit, optimum
from stickbreak.persistence.checkpoints import offers


def mixed_if_better(engine: Variational, fit: Fit, series: Series, rng: np.random.Generator) -> Fit:
    """The `fit` of single states, or one whose states are mixtures.

    The prior of mixtures holds single states as a case, at a few nats each. States that overlap
    are judged under it too, so that the pieces of one shape have no such lead.
    """
    single = replace(fit.posterior, mixture=True)
    if not _flickers(fit.posterior, series):
        return fit
    with offers():  # a rival is not the best so far
        rival = optimum(engine, single, series, single.power, rng)
    mixed = rival.posterior
    goal = single.elbo if _overlap(single) else fit.posterior.elbo
    return rival if len(mixed.stats) > len(mixed) and mixed.elbo > goal else fit


def tempered_to_whole(
    fit_at: Callable[[float], Fit], fit: Fit, count: int, splits: Callable[[Posterior], bool]
) -> Fit:
    """For a sampler of single states: at a power that leaves no more than `count` of them.

    A sampler cuts a shape up sooner than the bound does, so a lone state must also not be one that
    a trial chain `splits`.
    """
    least = heuristics.POWER_RATIO**heuristics.LAST_RUNG
    while (now := fit.posterior).power > least:
        if len(now) <= count and not (count == 1 and splits(now)):
            break
        fit = fit_at(now.power * heuristics.POWER_RATIO**2)
    return fit


def _overlap(single: Posterior) -> bool:
    """Whether the rows of some state fit another nearly as well."""
    fits = (single.stats / single.stats[:, :1]) @ single.family.expect(single.stats).T
    losses = fits.diagonal()[:, None] - fits
    return bool(losses[~np.eye(len(fits), dtype=bool)].min() < heuristics.APART)


def _flickers(posterior: Posterior, series: Series) -> bool:
    """Whether very short stays hold many of the rows, or most of some state's."""
    labels = posterior.over(series.at_power(posterior.power)).best_path()
    firsts, stays = stays_of(labels)
    brief = np.bincount(labels[firsts], stays * (stays <= heuristics.FLICKER_STEPS), len(posterior))
    sizes = np.bincount(labels, minlength=len(posterior))
    many = brief.sum() > heuristics.FLICKER_SHARE * len(series)
    return bool(len(posterior) > 1 and (many or (2 * brief >= sizes).any()))
