"""The tuned constants of DP-means. They steer the search, and are no part of the objective."""

# The descent. Set by hand.
SAMPLE = 8192  # rows, beyond which a search starts on a sample
LLOYD_PASSES = 10  # between one round of moves and the next
TOL_FEW_ROWS, TOL_MANY_ROWS = 1e-5, 1e-3  # of the squared error, up to SAMPLE rows and beyond
GROWING = 1.25  # while a round multiplies the count by this, it has no merges or Lloyd passes
WHOLESALE = 0.75  # if this share of the clusters split, no row is reassigned after it
PERTURBATIONS = 4  # tries at leaving a local optimum
PERTURBED = 4  # the first adds or removes one cluster in this many, and each next half as many
SHORTLIST_REACH, SHORTLIST_USED = 1.6, 0.25  # its radius over that needed; the least share used

# The start on a sample. Set by hand.
START_ROWS_PER_CLUSTER = 16  # at least, for a fixed count
START_TOL = 1e-4
START_GAIN = 8  # a sample's clusters must gain the error of this many of its rows
PERTURBED_WORK = 4e7  # rows x clusters x columns, beyond which a start is perturbed only once

# The 2-means cut of a cluster. Set by hand.
CUT_ROUNDS, CUT_PROGRESS = 5, 1.02  # the most rounds, and the factor by which each must gain
CUT_ROWS, CUT_ROWS_PER_COLUMN = 512, 4  # that choose its direction
DISTANT = 16.0  # mean squared distances, beyond which a row may lead a group of its own
SKETCH = 48  # principal directions in which sparse clusters are cut

# The path over penalties, and the choice of one. Developed on the labelled sets s1 to s4, a1 to
# a3, d31, r15 and birch1: see the benchmarks. A ratio is the width of a range of penalties.
PATH_TOL = 1e-3
PATH_WORK = 4e8  # clusters squared times columns, at the fine end
PATH_ROWS_PER_CLUSTER = 8  # of the sample, at the fine end
ROUGH_ROWS, ROUGH_FINEST = 24, 3  # rows and finest clusters, for each of a rough count
ROUGH_FACTOR = 1.5  # counts within this factor of it are equally near
MERGED, MERGE_SPREAD = 5, 1.3  # a step merges one cluster in so many, at so much the least cost
FINEST_PASSES = 2  # of Lloyd's algorithm, at the fine end
STEP_PASSES, STEP_CLUSTERS = 3, 256  # and after each step that leaves under this many clusters
OUTLIER_ROWS, OUTLIER_RATIO = 3, 200  # outliers: fewer rows, or this much less than the largest
CLEAR_RATIO = 6.0  # no smooth cluster has it: cutting an even line in two gives 5.4
CLEAR_CROWDING = 8  # it grows by this times clusters / rows
FAINT_RATIO = 3.0  # ratios up to this arise by chance
CHANCE_EXPONENT = 1.5  # k clusters have ((k + 1/2) / (k - 1/2)) ** this by chance
FAINT_COST = 0.15  # off a faint log ratio, for each unit of the log count: in doubt, fewer
TRUSTED = 0.7  # of the finest count; ranges beyond are noise
FINER_SAMPLE, FINER_LEAD = 4, 1.2  # a second sample's size, and the factor by which it must win
FEW_ROWS, REPEATS = 64, 4  # so few distinct rows, repeated so often, may be the clusters
GAUSSIAN_LEAD, GAUSSIAN_NOISE = 0.05, 2.5  # beat one cloud by lead + noise / sqrt(rows)
TAILS = 0.5  # of the error: a clear solution that leaves more is tested against one cloud too
MODES = 11  # evenly spread ranks, at which a column's mode is tried

# Rare distant groups, for which a chosen penalty is lowered. Set by hand.
RARE_GROUPS = 8  # at most
RARE_ROWS, RARE_TABLE = 20, 2000  # the fewest rows of a group, and of a table that is searched
RARE_DISTANCE = 16.0  # mean squared errors, from the group to the cluster that holds it
RARE_LEAD = 1.2  # the least ratio of gains between which a penalty is put

# The importance sample of rows that are out of core. Set by hand.
DRAWN = 4 * SAMPLE  # rows, at least; a table under twice this is read whole
DRAWN_PER_COUNT = 4  # at least, for each cluster asked for
DRAWN_PER_CLUSTER, DRAWN_GROWTH = 64, 4  # with fewer for each one found, so many times more
PILOT_CENTRES = 32  # that tell which rows are far
FAVOUR = 200.0  # a far row is drawn at most this many times as readily as one at a centre
FARTHEST = 4  # rows of each block that are drawn for sure

# Streams, and the hard HDP. Set by hand.
SUMMARY_CLUSTERS = 2048  # that stand for the rows of a stream
LATEST_ROWS = 64  # against whose weight an old cluster is forgotten
LOCAL_PENALTY = 2  # times log(rows) times the variance within clusters
