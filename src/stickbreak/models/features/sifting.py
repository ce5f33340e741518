"""Takes out of a solution the features that are only outliers, or cuts through a continuous factor.

Either can save more squared error than a real feature, so no penalty keeps them out. A feature goes
if it leaves no valley and one of the two is the better account of it. Its rows are then left out,
or its direction is, and the other features are fitted again.
"""

from dataclasses import dataclass, replace

import numpy as np

from stickbreak.data.rows import Rows
from stickbreak.models.features import heuristics as tuned
from stickbreak.models.features.descent import Descent, Factors, are_rare, encode, rarer, squares
from stickbreak.models.features.factors import leads
from stickbreak.models.features.two_valued import TwoValued
from stickbreak.models.features.valley import has_valley
from stickbreak.models.features.white import are_spread, has_tails
from stickbreak.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class Sifted:
    features: Array
    """The first is a base."""
    outliers: Array
    """True for their rows."""
    factors: Array
    """(rows, factors): how much each row has of each."""

    def _slopes(self, values: Array) -> list[Array]:
        """What one of each factor adds to a row, and what each feature does."""
        sizes = np.append(self.factors.std(axis=0), np.ones(self.features.shape[1]))
        some = np.column_stack((self.factors, self.features)) / sizes * ~self.outliers[:, None]
        slopes = np.linalg.pinv(some.T @ some, hermitian=True) @ (some.T @ values)
        return np.split(slopes / sizes[:, None], [self.factors.shape[1]])

    def directions(self, values: Array) -> Array:
        """Those of the factors, in these rows or any rotation of them."""
        return self._slopes(values)[0]

    def clean(self, values: Array) -> Array:
        """Such rows less the factors, and with the outliers as they are fitted."""
        directions, components = self._slopes(values)
        values = values - self.factors @ directions
        values[self.outliers] = self.features[self.outliers] @ components
        return values


def sift(whole: Descent, features: Array, rotated: bool) -> Sifted | None:
    """None if every feature stands. Rows that were `rotated` have no columns to speak of."""
    whole, (n, d) = replace(whole, anchored=True), whole.values.shape
    descent, kept, axes = whole, np.ones(n, bool), np.zeros((0, d))
    state = whole.fit(np.insert(features[:, ~features.all(axis=0)], 0, True, axis=1))
    while len(state) > 1:
        outliers, factor = _refuted(descent, state, rotated, len(axes))
        if outliers.any():
            kept[kept] = ~outliers
        elif factor is not None:
            axes = np.vstack((axes, factor / np.linalg.norm(factor)))
        else:
            break
        values = whole.values[kept]
        descent = replace(whole, values=values - values @ axes.T @ axes)
        state = descent.alternate(descent.fit(state.features[~outliers]))
        while descent.objective(fewer := descent.remove(state)) < descent.objective(state):
            state = fewer
    if descent is whole:
        return None
    features = np.ones((n, len(state)), bool)
    features[kept] = state.features
    if not kept.all():
        rest = Rows(whole.values[~kept] - state.components[0])
        features[~kept, 1:] = encode(rest, state.components[1:], np.array(False), tuned.THOROUGH)
    amounts = whole.values @ axes.T
    fitted = features @ Descent(amounts[kept], whole.rng).fit(state.features).components
    return Sifted(features, ~kept, amounts - fitted)


def _refuted(
    descent: Descent, state: Factors, rotated: bool, lost: int
) -> tuple[Array, Array | None]:
    """The rows that are outliers or else, if there is one, the direction of the clearest factor."""
    n = len(descent.values)
    outliers, features = np.zeros(n, bool), _untwinned(state.features)
    members = rarer(features[:, 1:])
    sizes = members.sum(axis=0)
    # A sample would miss the rare features, so it is given some rows of each.
    firsts = (members.cumsum(axis=0, dtype=np.int32) <= tuned.RARE_SAMPLE) & members
    rows = firsts.any(axis=1) | (np.arange(n) % -(-n // tuned.SAMPLE) == 0)
    test = TwoValued(Descent(descent.values[rows], descent.rng))
    given, dithered = test.given.fit(features[rows]), test.descent.fit(features[rows])
    if len(given) < len(state) or test.is_exact(given):
        return outliers, None
    residuals = test.given.residuals(given.features, given.components)
    errors, spread = squares(residuals), are_spread(given.components[1:]) | rotated
    for k in np.flatnonzero(rare := are_rare(members)):
        own = np.median(errors[members[rows, k]]) * sizes[k]
        alike = own < tuned.LOOSE * np.median(errors) * (sizes[k] - 1)
        if sizes[k] == 1 or (not (alike and spread[k]) and has_tails(residuals)):
            outliers |= members[:, k]
    common = np.flatnonzero(~rare)
    doubtful = common[[not has_valley(test.descent, dithered, k) for k in common[:, None]]]
    behind = 1 + doubtful[leads(test.descent, dithered, doubtful, lost) < tuned.REFUTING_LEAD]
    twins = behind[(features != state.features)[:, behind].any(axis=0)]
    outliers |= members[:, twins - 1].any(axis=1)
    if outliers.any() or not len(behind):
        return outliers, None
    return outliers, given.components[behind[squares(given.components[behind]).argmax()]]


def _untwinned(features: Array) -> Array:
    """Two features that differ in few of their rows are one feature, and one for those rows."""
    features, real = features.copy(), features.astype(float)
    n, both = len(real), real.T @ real
    sizes = both.diagonal()
    apart = sizes + sizes[:, None] - 2 * both
    alike = np.minimum(apart, n - apart) < tuned.TWINS * np.minimum(sizes, n - sizes)
    for j, k in np.argwhere(np.triu(alike, 1)):
        features[:, k] = real[:, j] != real[:, k]
    return features
