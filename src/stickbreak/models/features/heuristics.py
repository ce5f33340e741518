"""The tuned constants of the feature models, and the scales of their default priors."""

# A row's search for its features, and the moves of the descent. Set by hand.
THOROUGH, BUDGET = 2048, 32  # steps: for all subsets of ten features, and from the last answer
CONDITIONING = 0.02  # of a feature's squared length, added to the diagonal to guide the search
PASSES = 8  # of K-features, after a move
TOL, SAMPLE_TOL = 1e-3, 1e-4  # of the squared error, within a restart and after it
CUTS, CUT_ROWS = 3, 2048  # 2-means cuts that propose a new feature, and the rows of each

# The start from independent components. Set by hand.
SAMPLE = 4096  # rows that the restarts search
ROWS_PER_COMPONENT = 3  # at least
FALL, FALLS = 1.2, 2  # between singular values where the features may end, and how many are tried
FEW = 12  # features that are also quick to find one at a time
SKEW_ROUNDS, ICA_ROUNDS = 30, 70  # the most that raise the skew, and that then seek two values
ICA_COSINE = 0.9999  # how little every axis turns in the last round
ICA_CUTS = 3  # tries at cutting a component in two
TWO_VALUED = 0.75  # of its variance, a normal keeps 0.64 when cut in two, and a feature all

# The stepwise search, and the choice of a penalty. Set by hand.
REACH = 20  # features beyond the start that are searched with care
REFITTED = 8  # features, under which each step down from the start gets a pass
STEP_BACK, STEP_BACK_PASSES = 0.25, 2  # of the last gain, that a step back must win; its passes
BETTER = 1e-4  # of the error, by which a solution must beat the best of its size
PATIENCE = 3  # sizes beyond the best
BEYOND_RUN = 8  # the search ends this far beyond twice the last run of real features
MARKED = 3.0  # a fall in the gain by this ratio ends a run of real features
INTO_NOISE = 1.5  # and by this ratio, if what follows is no more than noise would give
NOISE_MARGIN = 1.15  # over what a feature would gain from white noise
COMMON_ROWS = 3  # that have a feature and that lack it, for it to be more than outliers
SMALLER_BASE = 0.5  # in squared length, for the commoner of a feature and its complement to win
REDUNDANCY_COLUMNS, REDUNDANCY_ROWS = 200, 2000  # wider rows, such as images, are not searched

# The test for a valley. Chosen on seeds 0 to 2 of the `noise` part of benchmarks/small_variance.py.
VALLEY_CHANCE = 1e-3  # under which a feature is two-valued
POOLED, ALIKE = 4, 2.0  # the most features tested together, and the ratio of squared lengths
MOST_BITS = 0.6  # of those that spell the rows out, for features to be a shorter account
COARSE = 0.5  # the least step of a column of few values, over its standard deviation
COARSE_SHARE = 0.6  # of a feature's squared length, from which it lies in such columns
# The widths of the window at each level and of the valley, where the levels are 1 apart.
VALLEY_WINDOWS = (1 / 2, 1 / 2), (1 / 2, 1 / 4), (1 / 4, 3 / 4), (1 / 10, 9 / 10), (0.01, 0.99)

# The comparison with continuous factors. The leads were chosen on the same seeds.
CLEAR_LEAD, LEAST_LEAD = 6.0, -3.0  # in nats: to keep features, and for the buffet to seek more
RELATED_CHANCE = 1e-3  # under which columns are related
LEAD_ROWS = 30  # with fewer, the comparison cannot tell
FOLDS, GRID, EM_STEPS = 10, 0.1, 30  # of the rows; in deviations of the noise; for the two points
RAREST, RAREST_ROWS = 0.03, 10  # at the rarer point, for it to be more than a tail
OWN_GAP = 1.0  # in deviations of the noise, between the two points, apart from other features
STRAY = 1e-4  # the share of rows that fit nothing
FACTOR_POINTS, FACTOR_SCALES = 100, (0.5, 0.7, 0.85, 1.0, 1.15, 1.4)  # times the excess deviation

# A column that may replace a feature of groups. Set by hand.
UNSPANNED = 0.25  # its squared distance from the features' span, over the rows kept or lost
STANDS_IN = 0.25  # its least coefficient on the feature that it replaces

# Sifting out outliers and factors. Chosen on seeds 0 to 5 of tables like those of that benchmark.
REFUTING_LEAD = -12.0  # in nats, under which a feature with no valley is a cut through a factor
LOOSE = 2.0  # the squared error of a feature's few rows over that of others, if they are outliers
TWINS = 0.3  # of a feature's rows, in under which another differs from it if the two are one
RARE_SHARE = 0.1  # of the rows, and at most RAREST_ROWS, under which they could be outliers
RARE_SAMPLE = 30  # rows of each feature that are added to the sample

# The buffet's power="auto". Developed on the tabletop photographs: see docs/benchmarks/index.md.
POWER_ROWS = 10  # beyond the count of features, for the residuals to be judged
CROWDING = 2  # columns for each independent one, up to which the power is 1

# Its test of whether the noise is white and normal. Set by hand.
SCREEN_RESTARTS, SCREEN_ROWS = 4, 50_000  # of BP-means, and the rows whose residuals are tested
MOST_FAINT, MOST_RARE = 8, 3  # features that are added to those of BP-means, and rare ones of them
FAINT_PER_ROOT = 0.6  # times the root of the rows, too: enough cuts make any few rows look white
WHITE_CHANCE, WHITE_EDGE = 1e-3, 3.3  # under which noise is not; Tracy-Widom's point of that chance

# The normal model that fills gaps. Set by hand.
NOISE_RANK, NOISE_TURNS = 40, 12  # the most factors, and the turns of EM
NOISE_REACH = 6.0  # in its column's deviations, beyond which a cell says no more of the others
NOISE_FLOOR = 1e-4  # the least share of a column's variance that is its own
KEPT_LOADINGS = 200_000  # in a fitted model, unless one factor has more
FENCE = 0.01  # of the cells at each end. A cell is wild beyond the range of the others from them

# The buffet's prior, start and proposals. Set by hand.
NOISE_PRIOR = 1e-4  # the scale of the prior on the noise variance, over that on the values'
FAR, WILD = 10.0, 100.0  # typical distances, for the centre from zero and a row from the centre
TYPICAL = 0.9  # the quantile of the distances that is typical
PILOT_RESTARTS = 2  # of a quick BP-means fit
FILLS, RARE_FILL = 4, 2  # draws of the gaps from it, and those before rare features are sought
COLUMN_MOVES = 2  # recombinations, and births or deaths, in a sweep
PAIR_EXPONENT = 2.0  # by which recombination favours pairs that are nearly nested or apart
BIRTH_ROUNDS, BIRTH_FLOOR = 4, 0.1  # of soft 2-means; rows expected on the unlikely side
METROPOLIS_STEPS = 1.0, 2.0, 2.0, 8.0  # of the log variances, in rough posterior deviations

# The buffet for ratings. Set by hand.
START_SCALE = 0.5  # of the cells' deviation. Much less, and one feature is found as several
RESCALE_STEPS = 1.0, 2.0, 4.0, 8.0, 4.0, 2.0  # of the log scale, times the root of the cells
GROW_POWERS, GROW_PASSES = 10, 6  # power iterations that start a feature, and its Gibbs passes
KEPT_DRAWS = 10  # of each chain, that predictions average over
FIELD_TURNS = 24  # of mean field, for a row's features

# The concentrations of the hierarchical beta process. Set by hand.
LEARNING_FEATURES = 2000  # that they are learned from
LOG_START, LOG_RANGE = 2.0, (-3.0, 12.0)
