"""The tuned constants of mixtures. None of them follows from the model.

Those of the power and of valleys were set by looking at the adjusted Rand index on the shapes, the
clustering suite and some forty labelled tables. `benchmarks/clusters.py held_out` chooses the main
ones on half of the sets and scores them on the rest. The others were set by hand, on those tables
and on planted Gaussian groups.
"""

import math

import numpy as np

from stickbreak.engine.ascent import Patience
from stickbreak.families.base import Family
from stickbreak.families.heuristics import FEW_COLUMNS
from stickbreak.numerics.arrays import Array

# Coordinate ascent
EMPTY = 0.02  # a component with less than this share of the lightest row is dropped
PATIENCE = Patience(least_gain=0.1, gain_per_component=0.02, horizon=8)
AT_REST = 0.01  # of the lightest row: a pass that changes no count by more need not be repeated
PRIOR_STEPS = 8  # after such a pass
SETTLING_STEPS, TRIAL_STEPS = 12, 6  # of two passes each


def speck_penalty(counts: Array) -> float:
    """Up to six nats for each component, fading as it grows past a dozen rows.

    A Dirichlet process adds a component for a few stray rows almost free. That is right for a
    posterior, which averages over such specks, but one partition should not show them.
    """
    return 6.0 * float(np.exp(-counts / 8).sum())


# The search
FIRST_CLUSTERS = 20
MARGIN = 0.05  # nats by which a move must raise the objective
NEAR_MISS = 12.0  # nats that refitting everything else may still add to a move's gain
IN_VAIN = 5.0  # nats lost by a split that is not tried again on the same rows
CRISP, BLURRED = 0.03, 0.4  # mean entropies of a row's responsibilities
MERGES_FIRST = 0.15  # gainful merges for each component, above which the other moves wait
SLIGHT_GAIN, SLIGHT_CHANGE = 0.01, 0.08  # nats a cell; the share of components that came or went
SAME_COUNTS = 0.02  # the share of rows by which two fits of one optimum may differ
MEMBER = 0.01  # a smaller responsibility does not make a row a member
NEIGHBOUR = 0.03  # the share of a component's rows for which another must come second


def optimum_noise(components: int) -> float:
    """How far the objective of one optimum varies with how well it has been settled."""
    return 1.0 + 0.1 * components


def many_components(n: int, family: Family) -> int:
    """A start with components enough for many close groups, within a budget."""
    least = min(n // 6, 50) if family.n_columns <= FEW_COLUMNS else 0  # for thin, wound shapes
    return max(min(n // 4, 20), least, min(n // 25, 20_000_000 // (n * (family.cost + 4))))


def perturbations(n: int, family: Family, components: int) -> tuple[float, float, bool]:
    """The most in all, the most in a row that may fail, and whether each is followed to the end."""
    work = n * (family.cost + 14) * (components + 4)
    return np.clip(1e8 // work, work < 5e7, 12), np.clip(5e6 // work, 1, 4), work < 2e7


# Large tables
ROWS_PER_CLUSTER = 60  # a sample with fewer is too small to trust
WHOLE_TABLE = 1.3  # a table within this factor of the sample is searched whole
QUOTA = 1000  # rows that a component counts for in a search, if the power is chosen
ODD_ROWS, BIRTHS, BIRTH_ROUNDS = 1024, 12, 6  # rows explained worst; candidates among them
DECISIVE = 10.0  # nats for a birth: the present mixture, fitted to a sample, is a weak rival


def sample_size(family: Family) -> int:
    """How many rows to search on at first."""
    return int(np.clip(600_000 // (family.cost + 14), 4000, 10_000))


# The power
IN_PIECES, OUTLAST = 0.02, 0.97  # rows outside whole clusters; components that survive a halving
MOST_CAUTIOUS_ROWS = 1500
BREAKING = 0.5  # the share of rows in splitting components
SMOOTH = 0.15  # a mean entropy at which components may be lumps of many clusters
ROWS_PER_COLUMN = 4  # in each component, for proved valleys to overrule a single cluster
FEW_COPIES = 0.9  # the share of independent rows above which copies are not discounted


def cautious_power(n: float) -> float:
    """For `n` rows that are no mixture of the family."""
    return min(1.0, (15 / n) ** (1 / 3), MOST_CAUTIOUS_ROWS / n)


# Valleys. Depths are in standard errors.
NEAR, FAR = 1.0, 8.0  # distances in widths: with no room for a valley, and at which no pieces touch
DEPTH_BY_CHANCE, FALSE_VALLEYS = 0.8, 0.05  # of the deepest stretch where there is no valley
ALONG, SECOND_LOOK = (
    0.3,
    0.7,
)  # a column's share of a distance, to be searched too; the price of that
DOUBT, SIGN_OF_VALLEY = 0.3, 2.0  # nats of entropy for each row of the smaller component; a depth
MOST_SCATTERED = 0.1  # of the rows, in a component that is background for being so wide
MOST_BACKGROUND = 0.15  # of the rows, above which the peaks take them over
WIDENING_STEPS = 3
WIDER, MOST_STROKES = 3.0, 4  # of groups that cross: their ratio of widths, and their number
VALLEY_ROWS = 5000  # that the distinct rows of a table of scales are spread into


def touching(n: int) -> int:
    """The nearest neighbours of a row, among `n`."""
    return min(max(5, round(math.sqrt(n) / 2.5)), 11, n - 1)


def prominence(rows: int) -> float:
    """The log ratio of a peak's density to that of a saddle of so many rows, for a cluster."""
    return 0.4 + 8 / math.sqrt(rows + 1)


def least_cluster(n: float) -> float:
    """Fewer rows than this, among `n`, are odd rows."""
    return min(10.5, n / 40)


# Levels below the components
LEAST_CELL = 8  # distinct rows, so that a model file gives none away
HELD_NUMBERS = 2_000_000  # of a table that a model keeps in memory, to label it at finer levels


def most_halvings(family: Family) -> int:
    return min(48, 400_000 // family.width)


# BIC. The second was chosen between wine, which gains, and breast cancer, which loses.
BIC_PATIENCE = 3  # counts past the best
ROWS_PER_PARAMETER = 10  # of one component, below which BIC charges more than far groups gain

# Known labels
IMPURITY = 1e-3  # the pseudocount of another class in a component
NEW_BELOW = 0.25  # of the share of labelled rows in the whole table

# Streams
LOOSER = 20  # on the tolerance: a long stream has many reviews, and each goes on from the last
GROWTH, MOVED = 1.5, 0.025  # of a component; of all the weight, between two reviews
STIRRED, CALM = (0.1, 16_000), (0.5, 10_000)  # for `refit_share`, with an alarm and without
ALARM, MOST_PATIENCE = 10.0, 64.0  # nats of surprise that call for a review; a factor on those
CROWDED = 4  # the sample is thinned at this many times the size of its uniform part
ROWS_PER_STATISTIC = 8  # with fewer, matching the statistics would make the weights too uneven
IDENTIFIER_ROWS = 1000  # that show an identifier for good


def usual_surprise(columns: int) -> float:
    """One Gaussian row in ten thousand is as odd as this."""
    return 5 + 2.5 * math.sqrt(columns)


def refit_share(seen: int, most: float, long: int) -> float:
    """The share of new weight at which all is chosen afresh: `most`, from `long` rows on.

    A short stream is quick to fit, and a few rows can change its clusters.
    """
    return min(most, max(4 / seen, 0.025, most * seen / long))


# Embeddings. The level's four constants were chosen with the labels in view, on five embedded
# corpora, MNIST, digits and subsets of those. The others were set by hand, on those and on clouds.
EMBEDDING_COLUMNS, LEAST_EMBEDDINGS = 64, 50  # the fewest columns and distinct rows
EQUAL_LENGTHS = 0.002  # the relative spread of the lengths of vectors that were normalised
UNEVEN = 5, 50  # the widest column over the upper quartile, for other rows and for such vectors
LEAST_RANK = 16  # principal axes above the noise. With fewer, a Gaussian on those axes does well
WILD = 1.5  # times the length that 99% of the rows stay within
EDGES_PER_ROW = 2.5  # that a row's neighbours count for, since neighbours share their neighbours
MOST_BETWEEN, BETWEEN_PENALTY = 0.11, 6.0  # a share of the edges; nats for each edge beyond it
COARSE = 0.5  # a resolution whose share of edges between groups is always allowed
DISCONNECTED = 0.005  # a share of edges between groups that no single cloud comes near
NULL_PENALTY, NULL_RATIO = 0.125, 0.8  # of modularity; the cost against a Gaussian's, for groups
HEAVY_TAILS = 4.0  # the kurtosis less 1 of most columns, above which they are shuffled for a null
LEAST_LEAF = 5  # rows
ROWS_PER_GROUP = 30  # a sample with fewer is too small to trust
SHORT_STREAM = 8000  # rows, up to which a stream is fitted afresh
NOVEL, NOVEL_GAPS = 0.75, (0.1, 0.5)  # of the usual gap between clusters, and the bounds on that
STRAY = 4.0  # the unusualness from which a batch's row moves no component


def embedding_sample(n: int) -> int:
    return n if n <= 16_000 else min(max(12_000, n // 16), 100_000)


def embedding_axes(n: int) -> int:
    """More rows show more principal axes."""
    return min(max(64, n // 64), 192)


def neighbours(n: int) -> int:
    return min(max(5, round(math.sqrt(n) / 3.5)), 10)


def most_leaves(n: int) -> int:
    """Noise falls into many tiny parts."""
    return min(max(8, n // 16), 400)


def leaf_resolution(n: int) -> float:
    """It gives leaves of about 20 rows."""
    return min(max(4.0, n / 150), 40.0)


# Samplers. These change how fast a chain mixes, and not what it samples.
AUXILIARY = 3  # components drawn from the prior for each row
LOWEST_SLICE = 0.1  # the lowest level at which a row may move, times the number of rows
LAUNCH_ROWS, LAUNCH_PASSES = 1024, 6  # of the fit that proposes a split
