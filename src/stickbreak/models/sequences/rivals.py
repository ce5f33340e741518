"""The hidden Markov model that stands for states in the choice of kind.

The first fit expects states to last, or it would cut an oscillation into phases. Where that prior
or its Gaussian states may have misled it, another is tried, and a yardstick of paths decides.
"""

import math
from collections.abc import Callable

import numpy as np

from stickbreak.engine.tree import Links
from stickbreak.models.sequences import heuristics
from stickbreak.models.sequences.cavi import stays_of
from stickbreak.models.sequences.estimators import HDPHMM
from stickbreak.models.sequences.exchangeability import has_short_memory
from stickbreak.models.sequences.pieces import agglomerate, pooling_loss
from stickbreak.models.sequences.signals import Signals
from stickbreak.numerics.arrays import Array

SETTINGS = "order", "power", "expected_duration", "emission"
"""In which the rivals differ."""


def best_states(
    fitted: Callable[..., HDPHMM],
    yardstick: Callable[[Array], float],
    signals: Signals,
    lags: bool,
    goal: float,
) -> tuple[float, HDPHMM]:
    """The score and the model, of those that are `fitted` to the `signals` with some settings.

    Pieces of one shape are fitted as one state only if that may reach the `goal`.
    """
    best = fitted()
    score = yardstick(best.labels_)
    if (brief := _briefer(best, fitted, signals)) and (own := yardstick(brief.labels_)) > score:
        score, best = own, brief
    untempered = best.power_ == 1  # a lower power has allowed for shapes already
    if (
        untempered
        and best.n_states_ > 2
        and yardstick(_with_nearest_joined(best)) > max(score, goal)
    ):
        mixed = fitted(emission="mixture", expected_duration=best.expected_duration)
        if 1 < mixed.n_states_ < best.n_states_ and (own := yardstick(mixed.labels_)) > score:
            score, best = own, mixed
    if signals.lengths.max() >= heuristics.LEAST_REGRESSED and lags:
        # One lag takes up part of the dependence, and leaves heavy tails that look like states.
        lagged = fitted(order=1, power=math.sqrt(best.power_))
        lasts = _median_stay(lagged) >= heuristics.LEAST_LAGGED_STAY
        odds = heuristics.LAG_ODDS * signals.values.size
        if lasts and (own := yardstick(lagged.labels_)) > score + odds:
            score, best = own, lagged
    return score, best


def _briefer(first: HDPHMM, fitted: Callable[..., HDPHMM], signals: Signals) -> HDPHMM | None:
    """With no prior on stays. That takes brief visits for a state between, or all for one state."""
    k, stay = first.n_states_, _median_stay(first)
    hidden = stay < heuristics.STAY / 2 if k > 1 else has_short_memory(signals)
    if not (hidden or (k > 2 and stay < 2 * heuristics.STAY)):
        return None
    brief = fitted(power=first.power_ if k > 1 else "auto", expected_duration=None)
    found = brief.n_states_ > 1 and recurs(brief, 0)
    return brief if found and (hidden or brief.n_states_ < k) else None


def _median_stay(model: HDPHMM) -> float:
    return float(np.median(stays_of(model.labels_)[1]))


def recurs(model: HDPHMM, visits: float) -> bool:
    """Whether its states last, and have so many `visits` each on average."""
    labels, transitions = model.labels_, model.transitions_
    shares = np.bincount(labels, minlength=len(transitions)) / len(labels)
    stay, chance = shares @ transitions.diagonal(), shares @ shares
    often = len(stays_of(labels)[0]) >= visits * len(transitions) - 1
    return bool(often and stay - chance > heuristics.LEAST_PERSISTENCE * (1 - chance))


def linked(model: HDPHMM) -> tuple[Array, Links, Links]:
    """Its states, as `agglomerate` links them by what pooling their rows would lose."""
    predictor, k = model._predictor, model.n_states_
    stats = np.array([predictor.stats[predictor.owners == state].sum(axis=0) for state in range(k)])
    return agglomerate(pooling_loss(stats, predictor.family.log_evidence), np.ones((k, k), bool), 0)


def _with_nearest_joined(model: HDPHMM) -> Array:
    a, b = linked(model)[2].pairs[0]
    return np.where(model.labels_ == b, a, model.labels_)
