"""The prior's part in a split or merge of a component that groups share.

The innermost groups' weights are integrated out, and those above them are part of the state. A
split parts the component's weight w at each of those nodes into u w and (1 - u) w. Against the
merged state, with a = the concentration times the parent's two weights:

    the root          top concentration / (u (1 - u))
    a node below      Beta(u; a_1, a_2)
    an inner group    (a_1)_{n_1} (a_2)_{n_2} / (a_1 + a_2)_{n_1 + n_2}

u is proposed from Beta(a_1 + m_1, a_2 + m_2), where m are the tables that its children can be
expected to fill, and a is 0 at the root. It is a reversible jump (Green, 1995).
"""

import math

import numpy as np
from scipy.special import betaln, xlogy

from stickbreak.data.groups import Nesting
from stickbreak.engine.crf import LEAST_PSEUDOCOUNT, expected_tables, log_rising
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.draws import log_dirichlet

LEAST_WEIGHT = 1e-300


def parted(
    nesting: Nesting,
    top: float,
    concentrations: Array,
    counts: Array,
    wholes: list[Array],
    shares: list[Array] | None,
    rng: np.random.Generator,
) -> tuple[float, list[Array]]:
    """The log odds of the split state, over the density of proposing its `shares`, and those.

    `counts` is (inner groups, 2). From the root down, `wholes` has each node's merged weight, and
    `shares` (nodes, 2) its u and 1 - u. They are drawn if they are not given.
    """

    def pseudocounts(level: int, share: Array | float) -> Array:
        own = concentrations[level] * wholes[level][:, None] * share
        return np.asarray(own[nesting.parents[level]] + LEAST_PSEUDOCOUNT)

    tables = [counts.astype(float)]
    for level in reversed(range(len(nesting))):
        even = pseudocounts(level, np.full(2, 0.5))
        tables.insert(0, nesting.gather(level, expected_tables(even, tables[0])))
    odds, prior, found = math.log(top), np.zeros((1, 2)), []
    for level, own in enumerate(tables[:-1]):
        share = np.exp(log_dirichlet(prior + own, rng)) if shares is None else shares[level]
        odds += betaln(*(prior + own).T).sum() - xlogy(own, share).sum()
        odds -= betaln(*prior.T).sum() if level else 0.0
        prior = pseudocounts(level, share)
        found.append(share)
    odds += log_rising(prior, tables[-1]).sum()
    return float(odds - log_rising(prior.sum(axis=1), tables[-1].sum(axis=1)).sum()), found
