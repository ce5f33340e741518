"""A made-up Bayesian network, for a first run."""

import numpy as np

from stickbreak.estimators.factor_graph import FactorGraph

# Name, states, parents, and the chance of the first state for each state of the parents.
_GREENHOUSE = [
    ("season", ["summer", "winter"], [], 0.5),
    ("pump", ["broken", "working"], [], 0.05),
    ("vent", ["stuck", "open"], [], 0.1),
    ("air", ["hot", "mild"], ["season", "vent"], [[0.95, 0.4], [0.2, 0.02]]),
    ("soil", ["dry", "moist"], ["pump", "air"], [[0.98, 0.7], [0.2, 0.03]]),
    ("aphids", ["present", "absent"], ["season"], [0.25, 0.04]),
    ("probe", ["alarm", "quiet"], ["soil"], [0.9, 0.05]),
    ("leaves", ["wilted", "firm"], ["soil", "aphids"], [[0.95, 0.8], [0.4, 0.02]]),
    ("ants", ["seen", "unseen"], ["aphids"], [0.7, 0.1]),
    ("harvest", ["poor", "good"], ["leaves", "air"], [[0.85, 0.65], [0.2, 0.05]]),
]


def greenhouse() -> FactorGraph:
    """Why are the tomatoes wilting?"""
    model = FactorGraph()
    for name, states, parents, chances in _GREENHOUSE:
        first = np.array(chances)
        model.add_variable(name, states)
        model.add_conditional(name, parents, np.stack([first, 1 - first], axis=-1))
    return model


EXAMPLES = {"greenhouse": greenhouse}
