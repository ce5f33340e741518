"""The tuned constants of the topic models, and the rates of their default priors."""

import numpy as np

from stickbreak.numerics.arrays import Array

# The exponential priors on what is learned. Set by hand.
TOP_RATE, TREE_RATE = 0.1, 1.0  # on the concentration of a corpus, and of a tree
PSEUDOCOUNT_RATE = 1e-3  # on the rate of the pseudocounts of words, or of levels

# The warm-up of flat topics. Tuned on the benchmark corpora: AP, Cora and 20 newsgroups.
CONCENTRATION, WORD_PRIOR = 10.0, 0.02  # at the start; the latter is a mean over words
TOKENS_PER_TOPIC, DOCUMENT_CONCENTRATION = 5, 20.0  # it starts at length / this, up to that
TOKENS_PER_OFFER = 500  # one topic is offered for so many tokens,
FEWEST_OFFERED, USUAL_OFFER = 20, 250  # but at least and at most so many,
OFFER_PER_ROOT = 0.25  # or this times the square root of the tokens, if that is more
ROUND, MOST_ROUNDS = 5, 60  # sweeps between moves, and rounds of them
STEADY = 0.97, 1.3  # the change in the count, within which the moves end
MANY_TOPICS, PATIENCE_MANY, PATIENCE_FEW = 100, 3, 8  # the rounds over which that is measured
MERGE_LENIENCY = 3.0  # nats of entropy that a merge is spared, for each topic there is
SPLIT_PASSES, SPLIT_MARGIN = 4, 10.0  # nats by which a split must win, as chance gives a few
SPLIT_MARGIN_PER_TOKEN = 0.25  # as repeated words cut 20 newsgroups into a thousand topics
SPLIT_ROOM = 0.9  # of the slots; the rest are left for births
NEGLIGIBLE = 0.1  # a topic under this share of the mean size is not counted or reported

# A second warm-up, if the count outgrows the offer. Set by hand.
NEAR = 0.8  # counts of topics this close are alike
SECOND_OFFER, FALLEN = 3, 0.65  # times the count; it is kept if it ends under this share of that
CHEAP_OFFER = 50  # a run this small costs little to repeat

# The pilot for topics that overlap heavily. Set by hand.
PILOT_TOKENS, PILOT_DOCUMENTS, PILOT_TOPICS = 200_000, 60, 64  # the most, the fewest, the most
BURSTINESS = 3.5  # news and abstracts repeat their words tens of times as often as chance would
PILOT_START = 5.0, 0.1  # the document concentration, and the mean word prior
SHORT_WARMUP, STEP_WARMUP = 3, 8  # n_warmup over the sweeps of a start, and of each later step
PILOT_ROUND = 3  # sweeps between draws of the word prior
HELD_OUT, SPLITS = 6, 3  # one document in this many, scored on so many splits of its tokens
KEPT, KEPT_OF_MANY, PILOT_MANY = 0.9, 0.75, 32  # of the topics, at each step
PILOT_PATIENCE = 3  # steps beyond the best
TIE = 0.002  # nats a token. More topics win a tie, as merges can mend that and splits cannot

# One topic a document. Set by hand, on the four short corpora of the benchmarks.
SHORT_TEXT = 40  # the median tokens of a document, up to which it is tried
SINGLE_GAIN = 0.05  # nats a held-out token by which it must win, as mixed topics include it
SHORT_OFFER = 2  # times its count of topics, as the offer to mixed ones
TRIAL_TOKENS, SINGLE_TOKENS = 60_000, 2_000_000  # that the trial, and the fit, take at most
DOCUMENTS_PER_SLOT, USUAL_SLOTS, SLOTS_PER_ROOT = 6, 300, 2.0  # as for the offer, by documents

# Themes. The form of the ties and of the resolution was chosen with the labels in view, on the five
# labelled corpora of the benchmarks and seven subsets of those. These were then set by hand.
THEME_TOKENS, THEME_SWEEPS = 500_000, 0.3  # in the sample; sweeps of the refit, over n_draws
THEME_START = 0.5, 0.05  # the document concentration of the refit, and its mean word prior
THEME_MEMORY = 0.001  # of the counts that a theme loses, it keeps this, so that none is left empty
RESTARTS = 4  # of the search for the greatest modularity
LEAST_THEME, SPECK = 1.75, 0.125  # documents; and its size over that of a usual document's theme
GENERAL, EVEN = 0.6, 0.1  # a general topic's leaning, or its unevenness, over the median topic's
# Background is what a theme has of a word up to (a quantile of the themes' rates, times a factor):
SEEDED, DISTINCT, FLOOR = (0.5, 1.0), (0.25, 60.0), (0.1, 1.0)  # before a refit; after; if apart
FLOOR_SHARE, FLOOR_TOPICS = 0.15, 4  # of the tokens, and the topics, that bear out that last
TESTED_DOCUMENTS, FEWEST_TESTED_WORDS = 600, 20  # in the test for any themes at all
FEWEST_DISTINCT = 30  # documents, from which copies do not count in it
PERMUTATIONS, DEVIATIONS = 30, 3.0  # of that test, and by how many it must be passed


def finer(n_tokens: float) -> float:
    """A factor on the resolution, as a large corpus has ties that are sure enough for more themes.

    Chosen on five subsets of the newsgroups.
    """
    return 1 + 0.08 * min(n_tokens / 250_000, 1) ** 2


# Which themes hold. Chosen with the labels in view, on 64 corpora of 30 to 4,000 documents and 1 to
# 89 classes: the five labelled ones, and samples of ten newsgroups, of AG News and of the tweets.
# `holds` was then set with the titles of Cora and Python's language reference in view too.
BONUS = 0.25  # disagreement may grow as this power of the number of themes
HALVINGS, JUDGED_DOCUMENTS, THEMES_PER_STEP = 4, 4000, 12  # one in so many is dissolved at a time
SPREAD, REPEATS = 3, 1.1  # an independent topic's least documents, and most repeats over chance


def holds(n_documents: Array) -> Array:
    """The agreement at which a theme holds. One with many documents is a finding with less."""
    return np.asarray(0.6 * np.sqrt(160 / np.maximum(n_documents, 160)))


# Repeated passages. Set by hand.
HASHES = 16, 4  # draws, and the minima that must be equal in each
PASSAGE_WORDS, PASSAGE_DOCUMENTS = 5, 5  # the least in a core
OWN_WORDS = 3  # that its documents must have besides, on average


# Topics of sentence vectors. Set by hand.
DOCUMENTS_PER_CENTRE, MOST_CENTRES = 12, 400  # for the fine topics
PULL = 0.75  # the share of a fine topic's centre that is its theme's. On the five labelled corpora
SHARPNESS = 25.0  # nats for each unit of cosine, in memberships

# Shards, whose number changes the approximation. Set by hand.
EXACT_TOKENS = 1_000_000  # a smaller corpus is one shard
FEWEST_SHARDS, SHARDED_TOKENS = 4, 10_000_000  # so many shards for so many tokens

# Streams. Set by hand.
PIECE_TOKENS = 100_000  # a larger batch is learned in pieces
WINDOW_BATCHES, WINDOW_TOKENS = 3, (20_000, 200_000)  # that are held, within this range
FEWEST_DOCUMENTS = 100  # are held or learned at a time, however short the half-life
FEWEST_FRESH = 3  # topics that are offered to a batch
BATCH_WARMUP, BATCH_DRAWS = 4, 3  # n_warmup and n_draws, over those of a later batch
SHARING_SWEEPS = 5  # for the tokens of topics that got no number to find others
BARELY_MIXED = 0.1  # the document concentration, after a fit with one topic a document
FADED = 0.01  # a count below this is dropped
NOVEL_SHARE, NOVEL_TABLES = 0.005, 5  # in the window, for a topic that is sure of a number

# The warm-up of a tree. Set by hand.
TREE_CONCENTRATION, LEVEL_CONCENTRATION = 1.0, 10.0  # at the start
SMOOTH_TOKENS, SMOOTH_MOST = 50, 0.7  # the smooth word prior is tokens a word over this, up to that
SHARP, SHARPER = 0.3, 0.5  # the first word prior over the smooth one, and a level's over the last
FIRST_SPARE, SPARE, NODES_PER_SPARE = 100, 8, 8  # new nodes that a level can gain in a round
TREE_ROUND = 5  # sweeps between moves
MERGING, SMOOTHING, LEARNING = 0.1, 0.3, 0.75  # shares of the warm-up at which each begins
SETTLING = 8  # sweeps of the levels before a merge is judged
PRUNING = 20.0  # bits by which a lone document must prefer its own leaf, to keep it at the end

# The depth of a tree. Set by hand, and checked on 15 planted corpora of 300 documents, 90 tokens
# each, and up to 4 levels. A true level gained 0.005 to 0.05 nats a token, a spare one to 0.0023.
FIRST_BREAK = 1.5  # over one more than the depth: the mean break of the stick, at the start
SCORING = 10  # sweeps over which a tree is scored
LEVEL_GAIN = 0.003  # nats a token by which one more level must predict better
DEPTH_PATIENCE = 2  # depths tried beyond the best, as one fit may be poor

# The proportions of new documents. Set by hand.
FOLD_PASSES, FOLD_TOL, PATH_PASSES = 100, 1e-3, 6  # at most, until so still; and along each path
