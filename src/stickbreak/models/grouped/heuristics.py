"""The tuned constants of grouped mixtures, set by hand on planted groups and on protein angles."""

from stickbreak.engine.ascent import Patience

FIRST_CONCENTRATION = 10.0
PATIENCE = Patience(least_gain=0.1, gain_per_component=0.02, horizon=10)
SETTLING_STEPS = 16  # of two passes each
EMPTY = 0.02  # the search drops a component with less than this share of a row
MARGIN = 1.0  # nats by which a move must raise the ELBO
NEAR_MISS = 20.0  # nats that the groups may still add to a merge's gain
MERGES, SPLITS = 3, 5  # that are tried one by one
MOVE_WORK = 1.5e9  # rows times components, over all the steps of the search
MOST_TRIAL_STEPS = 600

# Groups part two components of one pooled cluster if Pearson's statistic exceeds its mean by
CLEAR = 6.0  # standard deviations, which allows for its long tail and for many pairs, and by
SLIGHT = 0.02  # for each row: the share of the variance in membership that the groups explain
LEAST_ROWS = 10  # in each
