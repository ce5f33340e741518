"""The scores of the benchmarks. A negative true label marks a row that is not scored."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.cluster import contingency_matrix

FOLD_IN_STEPS = 100
PSEUDOCOUNT = 0.1  # for each topic in a document


def _scored(truth, found):
    kept = np.asarray(truth) >= 0
    return np.asarray(truth)[kept], np.asarray(found)[kept]


def best_ari(labellings, found):
    """The highest adjusted Rand index over one true labelling or several, one in each row."""
    indices = [adjusted_rand_score(*_scored(truth, found)) for truth in np.atleast_2d(labellings)]
    return max(indices)


def hamming(truth, found):
    """The share of rows that are wrong once found groups are matched one to one with true ones."""
    overlaps = contingency_matrix(*_scored(truth, found))
    matched = linear_sum_assignment(overlaps, maximize=True)
    return 1 - overlaps[matched].sum() / overlaps.sum()


def covering(true_points, found_points, n):
    """The mean, over the `n` rows, of the best Jaccard index of a row's true segment."""
    labels = (
        np.searchsorted(np.sort(own), range(n), "right") for own in (true_points, found_points)
    )
    shared = contingency_matrix(*labels)
    sizes = shared.sum(axis=1)
    return float(sizes @ (shared / (sizes[:, None] + shared.sum(axis=0) - shared)).max(axis=1) / n)


def perplexity(topics, documents):
    """By document completion: a random half of each document is predicted from the other half.

    `topics` has a row of weights for each topic, and a document is an array of word ids.
    """
    chances = np.asarray(topics / topics.sum(axis=1)[:, None], float)
    rng, total, n_tokens = np.random.default_rng(0), 0.0, 0
    for tokens in map(rng.permutation, documents):
        given, hidden = tokens[: len(tokens) // 2], tokens[len(tokens) // 2 :]
        total += np.log(_proportions(chances, given) @ chances[:, hidden]).sum()
        n_tokens += len(hidden)
    return float(np.exp(-total / n_tokens))


def _proportions(chances, tokens):
    """A document's topic proportions by EM, with the topics held fixed."""
    words, times = np.unique(tokens, return_counts=True)
    likelihoods, proportions = chances[:, words], np.ones(len(chances)) / len(chances)
    for _ in range(FOLD_IN_STEPS):
        expected = proportions * (likelihoods @ (times / (proportions @ likelihoods)))
        proportions = (expected + PSEUDOCOUNT) / (expected + PSEUDOCOUNT).sum()
    return proportions
