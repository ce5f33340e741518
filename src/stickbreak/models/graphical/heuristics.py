"""The tuned constants of inference on graphs. None changes what an exact answer is.

All were set by hand. The benchmark runs them on six bnlearn networks and three UAI grids.
"""

# The junction tree
CHEAP_ENTRIES = 2**21  # below which a second elimination order costs more than it could save
LONG_MODEL = 1000  # variables, from which the declared order is tried first
NARROW_ENTRIES = 128  # for each variable, below which no search for an order would repay its time

# Belief propagation
PATIENCE = 5  # sweeps without a new least change, after which damping begins or grows
NEXT_DAMPING = {0.0: 0.5, 0.5: 0.8}
GUIDE_SWEEPS = 50  # of propagation that only finds a start for another method
DECIMATIONS = 50  # searches for a state of positive probability
CACHED_SITES, STRIDE = 2**18, 4  # a larger lattice takes so many sweeps in one pass over memory

# Gibbs sampling. Moves by cutsets are for the zeros that trap it on alarm, win95pts and pigs.
CUTSETS = 12  # so that each variable is likely to be left out of one
CUTSET_ENTRIES = 64  # in a tree for each state in the graph, so that a move costs a few sweeps
CUTSET_INTERVAL = 8  # sweeps for each move by a cutset
MOST_R_HAT = 1.05  # the largest split R-hat that counts as converged
OVERDUE_VISITS = 50  # that propagation expects of a state, past which none means a stall

# Learning
BLOCK_ENTRIES = 2**17  # in the factors of one block of rows with gaps, so that its calls are short
