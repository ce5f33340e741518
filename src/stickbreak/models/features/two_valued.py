"""Whether features are two-valued, or only cuts through noise, which also lower the error.

A strong one leaves a valley. A faint one moves several columns together, and fits them better than
a continuous factor. A column of few values has valleys of its own, so they are filled by dither,
and a feature that is mostly one such column proves nothing. Nor is their noise the normal blur that
the comparison with a factor takes.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from stickbreak.models.features import heuristics as tuned
from stickbreak.models.features.descent import Descent, Factors, squares
from stickbreak.models.features.factors import are_related, leads
from stickbreak.models.features.valley import has_valley
from stickbreak.numerics.arrays import Array


class TwoValued:
    """Tests solutions for the rows of `descent`. Their first feature is a base."""

    def __init__(self, descent: Descent) -> None:
        values = descent.values
        steps = np.diff(np.sort(values, axis=0), axis=0)
        self.bits = np.log2(1 + np.count_nonzero(steps, axis=0)).sum()
        """The features that would fit any rows with these values exactly."""
        least = steps.min(axis=0, where=steps > 0, initial=np.inf)
        self.few = np.isfinite(least) & (least > tuned.COARSE * values.std(axis=0))
        widths = np.where(self.few, least, 0.0)
        dither = widths * np.random.default_rng(0).uniform(-0.5, 0.5, values.shape)
        self.given, self.descent = descent, replace(descent, values=values + dither)

    def __call__(self, features: Array) -> bool:
        """Whether the shortest feature is, which is the likeliest to be noise.

        Those nearly as short are pooled with it, since a few rows show little of one.
        """
        given = self.given.fit(features)
        if len(given) - 1 > tuned.MOST_BITS * self.bits:
            return False
        if self.is_exact(given):
            return True
        lengths = squares(given.components[1:])
        coarse = given.components[1:] ** 2 * self.few / lengths.clip(1e-300)[:, None]
        shortest = np.argsort(lengths, kind="stable")[: tuned.POOLED]
        chosen = shortest[lengths[shortest] <= tuned.ALIKE * lengths.min()]
        spread, fine = (
            chosen[s[chosen] < tuned.COARSE_SHARE] for s in (coarse.max(1), coarse.sum(1))
        )
        state = self.descent.fit(features)
        if (valley := has_valley(self.descent, state, spread)) or not self.related:
            return valley
        ahead = leads(self.descent, state, fine)
        return bool(ahead[np.isfinite(ahead)].sum() > tuned.CLEAR_LEAD)

    def is_exact(self, state: Factors) -> bool:
        return state.error <= 1e-12 * self.given.start().error

    @cached_property
    def related(self) -> bool:
        return are_related(self.given.values)
