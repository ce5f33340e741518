"""Planted sequences, and every path of a short chain."""

from itertools import product

import numpy as np
from scipy.optimize import linear_sum_assignment


def planted(n=900, k=3, d=2, stay=0.97, seed=0, gap=6.0):
    """States on a grid in the first two columns, each visited as often as the others."""
    rng = np.random.default_rng(seed)
    labels = np.cumsum((rng.random(n) > stay) * rng.integers(1, k, n)) % k
    X = rng.normal(size=(n, d))
    X[:, :2] += gap * np.column_stack(np.divmod(labels, 3))
    return X, labels


def switching(lengths=(300, 200, 250), uses=((0, 1), (1, 2), (0, 2)), seed=0):
    """Autoregressions about one centre, which only their dynamics tell apart."""
    rng = np.random.default_rng(seed)
    matrices = 0.95 * np.array([np.eye(2), -np.eye(2), [[0, 1], [-1, 0]]])
    labels = np.concatenate(
        [np.array(own)[np.arange(n) // 50 % len(own)] for n, own in zip(lengths, uses, strict=True)]
    )
    X = rng.normal(size=(len(labels), 2))
    for t in range(1, len(X)):
        X[t] += matrices[labels[t]] @ X[t - 1]
    return X, labels, matrices


def hamming(truth, found):
    table = np.zeros((max(truth) + 1, max(found) + 1))
    np.add.at(table, (truth, found), 1)
    return 1 - table[linear_sum_assignment(-table)].sum() / len(truth)


def all_paths(starts, k, least=1):
    """Each allowed path, with its transition counts and whether its segments are all whole."""
    for path in product(range(k), repeat=len(starts) - 1):
        counts, age, whole = np.zeros((k + 1, k)), 0, True
        for t, state in enumerate(path):
            if starts[t]:
                counts[k, state], age = counts[k, state] + 1, 0
            elif age >= least:
                counts[path[t - 1], state] += 1
                age *= state == path[t - 1]
            elif state != path[t - 1]:
                break
            age += 1
            whole &= age >= least or not starts[t + 1]
        else:
            yield np.array(path), counts, whole
