"""The tuned constants of hidden Markov models. None of them follows from the model.

They were chosen on mocap6, the AMI meeting and planted sequences, and those for smooth series on
the motion captures. So none of these is a test of them.
"""

import numpy as np

from stickbreak.engine.ascent import Patience

# The shape and rate of each gamma prior. That on stickiness is highest at none.
TOP_CONCENTRATION, CONCENTRATION, STICKINESS = (2.0, 1.0), (2.0, 0.5), (1.0, 0.002)
MASS, BP_CONCENTRATION = (1.0, 0.5), (1.0, 1.0)  # of the beta process HMM
VISITS = 10.0  # as how many visits to each state a given duration counts

# The search
EMPTY = 0.05  # a component with fewer expected rows is dropped
PATIENCE = Patience(least_gain=0.2, gain_per_component=0.04, horizon=4)
SETTLING_STEPS, TRIAL_STEPS = 12, 5  # of two passes each
FIRST_STATES = 20
MARGIN = 0.5  # nats by which a move must raise the ELBO; ten times that if no count changes
NEAR_MISS = 25.0  # nats that refitting everything else may still add to a move's gain
STATE_COST = 6.0  # about how many nats the transitions pay for one more state
SAME_SIZES = 0.01  # the share of rows by which two searches may differ, and agree
MOST_WINDOWS = 120  # that a state is cut into, to propose a birth
FLICKER_STEPS, FLICKER_SHARE = 3, 0.02  # stays so short, for so many rows, call for mixtures
APART = 8.0  # nats a row, as between Gaussians that are four deviations apart

# Durations
SHAPES = 1, 2, 4, 8, 16  # of the negative binomial
SHAPE_ODDS = 4.0  # nats that those must gain over geometric stays

# Long sequences
STRETCHES = 32  # in the sample that is searched
WINDOW = 32  # rows whose fit is judged together, when looking for rare states


def sample_size(cost: int) -> int:
    return int(np.clip(1_200_000 // cost, 6000, 16_000))


# The power
POWER_RATIO = 0.7  # between neighbours on the ladder of powers
FIRST_RUNG, LAST_RUNG = 3, 24
LEAST_JUDGED = 30  # rows. With no more, the power is 1
BLOCKS, FOLDS = 60, 3
CLEARLY_BEHIND = 3.0  # standard errors
LEAST_ERROR = 1.0  # nats, added to each of those
SURE_GAIN = 10.0  # nats by which states beat a single one, even if all come from one block
MEMORY_RATES = np.array([1.0, 0.5, 0.15, 0.03])  # of the averages of a visit's errors
MOST_JUDGED = 24  # columns, beyond which their leading components are
SMOOTH = 2.5  # growth of the variogram as the lag doubles. It is 2 for a random walk
LEAST_STRIDES = 120  # rows that are left to score
FARTHEST = 12.0  # deviations
WORST_ROW = 50.0  # nats, and two a column, that a row can score below the median
RIDGE_ROWS, SHARED_ROWS = 1.0, 2.0  # that the pooled mean, and covariance, count as in a state's
TRIAL_ROWS, TRIAL_SWEEPS = 6000, 400  # of a chain from one state
LEAST_LONE = 0.1  # the share of its later draws that must have one state
ROUNDING = 6.0  # the square of a count's step over this is added to each squared error


def speaker_power(n: int) -> float:
    """A speaker's rows drift with the words, and more speech makes more of that look real."""
    return 0.35 * min(1.0, (2500 / n) ** 0.5)


# The beta process sampler. These change how fast it mixes, and not what it samples.
BIRTH_WINDOWS = 8, 60  # the lengths of the stretch that a newborn behaviour is fitted to
BIRTHS = 6  # sequences offered a birth or a death in each sweep

# Speech, in frames of 10 ms
BLOCK = 10  # averaged into one row
PAUSE = 30  # of quiet within which speech is taken to go on
LEAST_SOUND = 8  # anything shorter is a click
SILENT, LONG_PAUSE = 1 / 14, 50  # of the way from quiet to loud, and frames below that
LIKELY_SPEECH = 0.15  # a detector's chance, down to which speech goes on
REACH = 150  # by which a change of speaker may move
PAUSE_ODDS = 6.0  # nats for a change at a pause, times the log of its length
HANGOVER = 8  # added on either side of speech
ENCODED, HOP = 150, 25  # in a window for a speaker encoder, and between windows
ENCODED_POWER = 0.25  # at most, as such windows share most of their sound
VOICE_COMPONENTS = 10  # that are kept of its vectors


# Segmenter. These were chosen on planted series and on the three suites of the benchmarks: those of
# windows on all of the series, and the others on every other one, from the first.
SPIKE = 4.0  # local deviations from the running median
SPIKE_COST = 6.0  # nats
LEAST_CYCLES, HARMONICS = 3, 24  # of a season
LINE, SEASON_ODDS = 4.0, 4.0  # nats that a harmonic costs, and a season beside its log length
LEAKING_LINE = 50.0  # times the local median of the periodogram
SEASON_ROWS = 20_000  # the last, to which a season is fitted
MOST_HELD = 4_000_000  # numbers of a stored table. With more, a sample is fitted
JUDGED_ROWS = 16_384  # on which seasons, logarithms and windows are judged
WEIGHED_ROWS = 3000  # on which states are weighed against change points
FURTHER_CUTS = 24  # of segments, for the finer levels

# Change points
MOST_SIGNALS = 8  # beyond which columns give way to their leading components
LEAST_ROWS = 3  # in a segment
NOISE_DOF = 4.0
WIDTHS = 1.0, 0.1, 0.3, 12.0, 0.2  # prior variances: level, season, lag, slope, second lag
SLIGHT = 0.015  # the share of a smooth column's deviation below which errors are all alike
LONG_GAP = 4  # usual steps, across which no lag reaches
TRANSFORM_ODDS = 3.0  # nats that a logarithm or a season must gain
MOST_PILED = 0.9  # the share of rows at one value, beyond which the floor rises no more
MOST_PAIRS, PAIR_ODDS = 3, 9.0  # of columns whose correlation is followed, and nats to qualify
STATE_ODDS = 2.0  # nats that two segments may lose in sharing a state

# Columns that are read by their ranks. These were chosen on planted series.
LEAST_RANKED = 12  # values
ROUGH = 0.1  # the least by which the autocorrelation of the ranks falls short of 1
PILE = 0.25  # the share of rows at one value that gives a column a hurdle
LEAST_CROSSINGS = 12  # onto that value or off it, from which its spells may be autoregression
KNOT_GAP, KNOT_COST = 0.6, 1.0  # of the warp to normal scores: in deviations, and in nats
JUMPS = 0.01  # the share of innovations that may be changes, and so say nothing of the noise
SHAPE_NATS = 5.0  # that the skewness and kurtosis of the others must be worth
LEAST_RISE = 1.5  # deviations by which a level must trend, for the spread to follow it
LEAST_SPREAD = 0.1  # of the mean, to which a trend may take the size of innovations

# Windows
WINDOWS, NEIGHBOURS = (10, 25, 60), 2
SLOWEST = 14  # rows in which the autocorrelation halves. Slower series are averaged in runs
LEAST_THINNED = 500  # rows that such averaging leaves
MOST_CHANNELS = 12
MOST_LIBRARY = 20_000  # rows
QUERIES = 1500  # windows that look for neighbours, at each width
SEGMENT_COST, INNER_COST = 76.0, 88.0  # nats where each row has one edge; the same within a segment
GAUSSIAN_WEIGHT, RIDGE = 0.19, 0.05
SHARING = 0.5  # the share of that cost which two segments may lose in sharing a state
WINDOW_POWER = 0.15  # for probabilities, as the edges of overlapping windows repeat each other
OWN_SHARE = 0.6  # of the edges of a new window, which lead to its state

# The choice among them
LEAST_WINDOWED = 400  # rows
SKILL_ROWS, SKILL_WINDOWS, SKILL_NEIGHBOURS = 6000, (10, 20, 40), 3
LEAST_SKILL = 0.05  # the correlation between the next window's shape and its forecast
SURE_SKILL = 0.5  # from which no other kind is weighed
FAINT = 0.005  # the length, in deviations, of a window whose shape counts for half
CHANCE_SKILL = 4.0  # over the root of the rows, is taken from that correlation
WHITE = 1.5  # the most by which differences over two steps outgrow those over one, in variance
LEAST_REGRESSED = 100  # rows in a sequence, for states with lags to be tried
CATEGORY_ODDS = 0.1  # nats a row by which change points must win, to leave out the categories
CRISP = 0.02  # the share of rows that may be in doubt, for states to displace windows
REGULAR, LEAST_REGULAR = 0.05, 8  # stays that vary so little, and are so long, cost nothing
LEAST_LAGGED_STAY = 15  # rows in the median stay. Shorter ones with a lag are bursts of noise
WHITE_LAGS, WHITE_DEVIATIONS = 30, 4.0  # so many autocorrelations within these are those of chance
COVARIANCE_ODDS = 0.02  # nats a row for each further column that correlations may add, at most
LAG_ODDS = 0.015  # nats a value that a lag must gain
STAY = 15.0  # rows, for which the prior expects a state to last
LEAST_MEMORY = 0.15  # the autocorrelation from which one state may hide several brief ones
VISITS_A_STATE = 3.0, 1.9  # for states to win: in general, and among plateaus
LEAST_PERSISTENCE = 0.3  # Cohen's kappa between one step's state and the next
