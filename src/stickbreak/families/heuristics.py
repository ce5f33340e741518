"""Where the default families leave the textbook models, and the tuned constants that they use.

`Gaussian()` differs from the textbook normal-inverse-Wishart model in three ways:

1. Rounding variance. Each value carries the variance, step^2 / 12, of its column's rounding step,
   which is read from the ties (`data.columns.Units`). So no component collapses on tied values.
2. A robust base measure. A component may take a fixed vague prior instead (`robust.py`).
3. A learned and shrunk prior. The scale matrix, degrees of freedom and mean precision maximise the
   ELBO under weak hyperpriors, and that of the scale matrix shrinks it towards no correlation.

Give `mean`, `mean_precision`, `dof` and `scale`, and it is the textbook model.

Unless its comment names some data, a constant was set by hand, and nothing records on what.
Variances are on the standard scale of `Units`.
"""

import numpy as np

# Gaussians
START_VARIANCE = 0.2  # within a component, before any learning
START_MEAN_PRECISION = 0.1
START_DOF = 2  # times one more than the vague prior's
DOF_MEDIAN = 7.4  # of the hyperprior on the excess dof, in the rows that pin down one covariance
LOOSE_DOF = 3  # the most excess dof, in the same unit, under which moves are proposed
SHRINKAGE_ROWS = 1  # uncorrelated pseudo-rows for each column; fewer can leave wide data singular
# With one shared covariance, a learned matrix has the hyperprior of one pseudo-row of this variance
SHARED_HYPERPRIOR = {"covariance": 1e-6, "mean_covariance": 1.0}

# Samplers
HYPERPRIOR_VARIANCE = 0.5  # the mean of the Wishart hyperprior on `covariance`, of d + 1 dof
METROPOLIS_STEPS = 2.0, 0.4  # on a logarithm: one for its prior's width, one for a posterior's

# The robust base measure
VAGUE_PROBABILITY = 1e-3
VAGUE_MEAN_PRECISION = 1e-4
VAGUE_PENALTY = 0.5  # nats for each value under the vague prior, so that no ordinary group takes it
LOST_FRACTION = 0.5  # with no more of the rows than this, the learned prior is fitted anew,
REFIT_FRACTION = 0.75  # to the largest components that hold this many,
REFIT_STEPS = 4  # in so many steps

# Warps, and columns that carry no cluster. These were chosen on the shapes, the labelled tables and
# simulated clouds: with a lower gain, the flat margins of shapes get warped.
FEW_COLUMNS = 3  # up to which rows are dense enough to show shapes, and every column is kept
MOST_WARPED_COLUMNS, LEAST_MARGIN_ROWS = 1000, 30
WARP_GAIN, COMPONENT_CHARGE = 0.03, 0.005  # nats a row, beyond BIC's
WARPED_HUMPS, MOST_LEVELS = 1, 10  # components after a warp; values of a scale, which gets none
MARGIN_DIP = 0.7  # of the lower peak, below which a column has a valley
LEAST_SPIKE, LEAST_PILE = 0.1, 0.02  # shares of the rows on the least value, and on a bound
SPIKE_GAP = 0.25  # from the spike to the first twentieth of the rest, over that to their median

# Wide tables
MOST_AUTO_FULL_COLUMNS = 100  # for which covariance="auto" keeps full matrices
MOST_AXES, ROWS_PER_AXIS = 24, 8  # of the principal subspace
EDGE_MARGIN = 1.2  # an axis counts if its variance is this many times the Marchenko-Pastur edge
LEAST_NOISE = 0.02  # the fraction of a column's variance that the axes never explain
CLIP = 30  # standard deviations at which values are clipped to find the axes


def is_wide(n: int, d: int) -> bool:
    """Whether `d` columns are too many for full covariances, outright or for `n` rows."""
    return d > MOST_AUTO_FULL_COLUMNS or (d > 20 and 16 <= n < 5 * d)


# Autoregression, whose prior is centred on one ridge regression
AR_RIDGE = 0.01
AR_OUTLIER = 8.0  # standard deviations past which a row has no say in the prior
AR_START_VARIANCE = 0.5  # as a fraction of the residual covariance, its correlations halved
AR_MOST_PRECISION = 30.0  # of the learned prior on the coefficients
AR_EXTRA_DOF = 2.0  # over d. The d + 2 of sequences was chosen on mocap6 and the benchmark meeting

# Counts, categories and angles
LOOSE_STRENGTH = 5.0  # the most, in hyperprior medians, under which moves are proposed
START_BETA_STRENGTH = 2.0
START_WORD_STRENGTH = 0.1  # for each word
WORD_SMOOTHING = 0.5  # added to each word's count in the prior mean
SIZES = np.append(2.0 ** np.arange(-3, 6, 0.5), [64, 128, 256, 1024, 1e4])  # negative binomial
START_SIZE = 12  # a place in SIZES
KAPPAS, KAPPA_MEDIAN = np.geomspace(0.05, 5e4, 120), 10.0  # von Mises: the grid, and its prior

# Proposal embeddings: how far apart k-means sees each kind of column, beside whitened numbers
BINOMIAL_SCALE, CATEGORY_SCALE, ANGLE_SCALE = 2, 1.5, 2
COMMON_CATEGORY = 1 / 40  # a rarer category has no axis
COUNT_AXES = 32  # principal axes of many columns of counts
