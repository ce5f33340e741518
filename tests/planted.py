"""Data with known groups and features."""

import numpy as np


def planted(n=200, d=20, count=4, share=0.35, noise=0.3, seed=0):
    """Rows, their features, and the features' values."""
    rng = np.random.default_rng(seed)
    features, values = rng.random((n, count)) < share, rng.normal(size=(count, d))
    return features @ values + noise * rng.normal(size=(n, d)), features, values


def recovered(found, truth):
    """The share of the labels of the worst true feature that some found feature has right."""
    return (found[:, :, None] == truth[:, None, :]).mean(axis=0).max(axis=0, initial=0).min()


def grouped(gap=4.5, seed=0):
    """Rows, groups and labels. A group has two of four clusters on a line, never neighbours."""
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(12), 40)
    labels = groups % 2 + 2 * rng.integers(2, size=len(groups))
    return rng.normal(size=(len(groups), 2)) + np.outer(labels, [gap, 0]), groups, labels
