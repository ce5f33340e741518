"""Whether the buffet can be trusted to count the features of a table.

It takes noise to be normal and white, so it would describe any other noise by features. It counts
only where the features of BP-means leave such noise, if need be with some faint or rare ones more.
Elsewhere its features are held at those of BP-means.
"""

import numpy as np
from scipy.special import chdtrc

from stickbreak.models.features import heuristics as tuned
from stickbreak.models.features.descent import Descent, Factors, are_rare, squares
from stickbreak.models.features.factors import are_related, leads
from stickbreak.models.features.white import are_spread, edge, has_tails
from stickbreak.numerics.arrays import Array


def can_count(values: Array, rows: Array, features: Array, rng: np.random.Generator) -> bool:
    """`rows` are `values`, narrowed, and `features` are what BP-means found in them."""
    step = -(-len(values) // tuned.SCREEN_ROWS)
    wide, descent = Descent(values[::step], rng), Descent(rows[::step], rng)
    features = np.insert(features[::step, ~features.all(axis=0)], 0, True, axis=1)
    state = first = descent.fit(features)
    n, d = wide.values.shape
    if n < tuned.LEAD_ROWS or state.error <= 1e-12 * descent.start().error:
        return True
    if len(first) == 1 and not are_related(wide.values):
        return False
    for added in range(min(tuned.MOST_FAINT, int(tuned.FAINT_PER_ROOT * n**0.5)) + 1):
        if added:
            state = with_rare(descent, state, d) or descent.add(state)
        new = np.arange(len(first), len(state))
        faint = new[~are_rare(state.features[:, new])]
        if len(new) - len(faint) > tuned.MOST_RARE:
            return False
        white = not _stands_out(descent, state, d)
        # Until then a cut may be a blend of real features. But with none to go on, it must pass.
        if (white or len(state) == 2) and (
            leads(descent, state, faint - 1).sum() < tuned.LEAST_LEAD * len(faint)
        ):
            return False
        if white:
            full = wide.fit(state.features)
            if not are_spread(full.components[new]).all():
                return False
            if not has_tails(wide.residuals(full.features, full.components)):
                return True
    return False


def _stands_out(descent: Descent, state: Factors, width: int) -> bool:
    """Whether the residuals have a direction that white noise in `width` columns would not."""
    residuals = descent.residuals(state.features, state.components)
    gram, spare = residuals.T @ residuals, len(residuals) - len(state)
    variance = state.error / width
    if (across := width - len(state) + 1) > 0:  # a faint feature takes up some noise along itself
        axes = np.linalg.qr(state.components[1:].T)[0]
        variance = max(variance, (state.error - (gram @ axes * axes).sum()) / across)
    return bool(np.linalg.eigvalsh(gram)[-1] > variance * edge(spare, width))


def with_rare(descent: Descent, state: Factors, width: int) -> Factors | None:
    """With a feature for the rows like the worst, if noise would not leave that one so far out."""
    residuals = descent.residuals(state.features, state.components)
    n, worst = len(residuals), residuals[squares(residuals).argmax()]
    if n * chdtrc(width, n * width * (worst @ worst) / (state.error or 1.0)) > tuned.WHITE_CHANCE:
        return None
    rare = np.column_stack((state.features, 2 * residuals @ worst > worst @ worst))
    return descent.alternate(descent.fit(rare))
