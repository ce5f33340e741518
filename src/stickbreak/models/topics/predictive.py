"""The proportions theta of new documents, folded in with fixed topics phi (Hofmann, 1999).

    theta_k <- (alpha_k + sum_w n_w theta_k phi_kw / sum_j theta_j phi_jw) / (sum alpha + sum n)

No draws are made, and no document affects another. Held-out documents are scored by document
completion (Wallach and others, 2009).
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.special import softmax

from stickbreak.models.topics import heuristics as tuned
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.jit import kernel
from stickbreak.numerics.pool import Pool

_BLOCK = 128  # documents


def by_blocks(fold: Callable[..., Array], counts: Any, pool: Pool, *model: Array) -> Array:
    """One of the kernels below, on all the rows of a CSR matrix of doubles."""
    starts, words = counts.indptr.astype(np.int64), counts.indices.astype(np.int64)
    times = np.array(counts.data)

    def visit(first: int) -> Array:
        return fold(starts[first : first + _BLOCK + 1], words, times, *model)

    return np.concatenate(list(pool.map(visit, range(0, counts.shape[0], _BLOCK))))


def proportions(counts: Any, pool: Pool, topics: Array, alpha: Array, mixed: bool) -> Array:
    """Of flat topics with prior weights `alpha`. Unless `mixed`, the chance of each."""
    by_word = np.array(topics.T, order="C")
    if mixed:
        return by_blocks(fold_in, counts, pool, by_word, alpha)
    return np.asarray(softmax(counts @ np.log(by_word) + np.log(alpha), axis=1))


def completion(
    counts: Any, topics: Array, fold: Callable[[Any], Array], seed: int = 0
) -> tuple[float, float]:
    """The log probability of about half of the tokens given the others, and their number."""
    seen, total = counts.copy(), 0.0
    # Alternate tokens would split each repeated word evenly, and so flatter the model.
    seen.data = np.random.default_rng(seed).binomial(counts.data.astype(int), 0.5).astype(float)
    unseen = counts - seen
    for own, first, last in zip(fold(seen), unseen.indptr, unseen.indptr[1:], strict=False):
        total += unseen.data[first:last] @ np.log(own @ topics[:, unseen.indices[first:last]])
    return total, unseen.sum()


def held_out_score(counts: Any, topics: Array, alpha: Array, mixed: bool = True) -> float:
    """The mean log probability of a token under flat topics, over several splits."""
    fold = partial(proportions, pool=Pool(), topics=topics, alpha=alpha, mixed=mixed)
    splits = [completion(counts, topics, fold, seed) for seed in range(tuned.SPLITS)]
    total, n = np.sum(splits, axis=0)
    return float(total / max(n, 1))


@kernel
def fold_in(starts: Array, words: Array, times: Array, by_word: Array, alpha: Array) -> Array:
    """Each document's expected counts of the topics plus `alpha`, normalised: a fixed point."""
    n_topics = len(alpha)
    found, sums = np.empty((len(starts) - 1, n_topics)), np.empty(n_topics)
    for d in range(len(found)):
        theta, total = found[d], alpha.sum() + times[starts[d] : starts[d + 1]].sum()
        theta[:] = 1.0 / n_topics
        for _ in range(tuned.FOLD_PASSES):
            sums[:] = 0.0
            for i in range(starts[d], starts[d + 1]):
                row, chance = by_word[words[i]], 0.0
                for k in range(n_topics):
                    chance += row[k] * theta[k]
                chance = times[i] / chance
                for k in range(n_topics):
                    sums[k] += row[k] * chance
            moved = 0.0
            for k in range(n_topics):
                updated = (theta[k] * sums[k] + alpha[k]) / total
                moved += abs(updated - theta[k])
                theta[k] = updated
            if moved < tuned.FOLD_TOL:
                break
    return found


@kernel
def fold_in_tree(
    starts: Array,
    words: Array,
    times: Array,
    by_word: Array,
    paths: Array,
    log_priors: Array,
    alpha: Array,
) -> Array:
    """(documents, nodes): each path's proportions of the levels, weighted by the path's chance."""
    found = np.zeros((len(starts) - 1, by_word.shape[1]))
    (n_paths, depth), scores = paths.shape, np.empty(len(paths))
    theta, sums = np.empty((n_paths, depth)), np.empty(depth)
    for d in range(len(found)):
        total = alpha.sum() + times[starts[d] : starts[d + 1]].sum()
        for p in range(n_paths):
            for level in range(depth):
                theta[p, level] = alpha[level] / alpha.sum()
            scores[p] = log_priors[p]
            for turn in range(tuned.PATH_PASSES + 1):
                sums[:] = 0.0
                for i in range(starts[d], starts[d + 1]):
                    chance = 0.0
                    for level in range(depth):
                        chance += theta[p, level] * by_word[words[i], paths[p, level]]
                    if turn == tuned.PATH_PASSES:
                        scores[p] += times[i] * math.log(chance)
                    chance = times[i] / chance
                    for level in range(depth):
                        sums[level] += chance * by_word[words[i], paths[p, level]]
                for level in range(depth):
                    theta[p, level] = (theta[p, level] * sums[level] + alpha[level]) / total
            for level in range(depth):
                scores[p] += alpha[level] * math.log(theta[p, level])
        top, norm = scores.max(), 0.0
        for p in range(n_paths):
            scores[p] = math.exp(scores[p] - top)
            norm += scores[p]
        for p in range(n_paths):
            for level in range(depth):
                found[d, paths[p, level]] += theta[p, level] * scores[p] / norm
    return found
