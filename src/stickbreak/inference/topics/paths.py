"""Collapsed Gibbs steps on a tree of topics: documents' paths, and tokens' levels.

Each level's nodes take a range of slots in whole vectors, so one token is scored against all of
them at once. The first slot of each range stays empty and stands for a new node.
"""

from typing import NamedTuple

import numpy as np

from stickbreak.numerics.arrays import Array
from stickbreak.numerics.jit import bare_kernel, vector_kernel
from stickbreak.numerics.labels import pick
from stickbreak.numerics.simd import LANES, load, log2, store

_CHUNK = 12  # tokens whose chances are multiplied before a logarithm is taken


class Forest(NamedTuple):
    """Tokens are in the order of their documents. An unseated document's path is all -1."""

    words: Array
    starts: Array
    levels: Array
    paths: Array
    counts: Array
    """(words, slots)"""
    sizes: Array
    members: Array
    parents: Array
    bounds: Array
    pulls: Array
    """(levels, words)"""
    totals: Array


@bare_kernel
def seat(tree: Forest, documents: Array, top: int, step: int) -> None:
    """Add documents to the levels of their paths before `top`, or take them away."""
    for d in documents:
        if tree.paths[d, 0] >= 0:
            for level in range(top):
                tree.members[tree.paths[d, level]] += step
            for i in range(tree.starts[d], tree.starts[d + 1]):
                if tree.levels[i] < top:
                    tree.counts[tree.words[i], tree.paths[d, tree.levels[i]]] += step
                    tree.sizes[tree.paths[d, tree.levels[i]]] += step


@bare_kernel
def _score_level(tree: Forest, documents: Array, level: int, seen: Array, work: Array) -> None:
    """Put in `work[0]` the bits of the documents' words of this level, under each of its nodes."""
    first, last, n = tree.bounds[level], tree.bounds[level + 1], 0
    bits, above, below = work[0, first:last], work[1, first:last], work[2, first:last]
    sizes = tree.sizes[first:last]
    for k in range(len(bits)):
        bits[k], above[k], below[k] = 0.0, 1.0, 1.0
    for d in documents:
        for i in range(tree.starts[d], tree.starts[d + 1]):
            if tree.levels[i] == level:
                w = tree.words[i]
                row, pull = tree.counts[w, first:last], tree.pulls[level, w] + seen[w]
                total = tree.totals[level] + n
                for k in range(len(bits)):
                    above[k] *= row[k] + pull
                    below[k] *= sizes[k] + total
                seen[w] += 1
                n += 1
                if n % _CHUNK == 0:
                    _flush(bits, above, below)
    _flush(bits, above, below)
    for d in documents:
        for i in range(tree.starts[d], tree.starts[d + 1]):
            seen[tree.words[i]] = 0


@bare_kernel
def _flush(bits: Array, above: Array, below: Array) -> None:
    for k in range(0, len(bits), LANES):
        store(bits, k, load(bits, k) + log2(load(above, k) / load(below, k)))
    for k in range(len(bits)):
        above[k] = below[k] = 1.0


@bare_kernel
def _vacant(tree: Forest, level: int) -> int:
    """An empty slot, or -1."""
    for k in range(tree.bounds[level] + 1, tree.bounds[level + 1]):
        if tree.members[k] == 0:
            return k
    return -1


@vector_kernel
def move_units(
    tree: Forest, units: Array, ends: Array, top: int, gammas: Array, new: float, uniforms: Array
) -> None:
    """Redraw the levels before `top` for runs of documents, each of which moves as one.

    `gammas[:, c]` is log2 Gamma(c) and log2 Gamma(c + concentration), and `new` is log2 of the
    concentration, or minus infinity to keep the shape of the tree as it is.
    """
    depth, slots, bounds = tree.paths.shape[1], len(tree.sizes), tree.bounds
    work, seen = np.empty((4, slots + LANES)), np.zeros(len(tree.counts))
    scores, choices, fresh = work[0], work[3], np.zeros(depth + 1)
    for unit in range(len(ends) - 1):
        documents = units[ends[unit] : ends[unit + 1]]
        n, path = len(documents), tree.paths[documents[0]]
        if new == -np.inf and tree.members[path[top - 1]] == n:
            continue
        seat(tree, documents, top, -1)
        for level in range(top - 1, 0, -1):  # what it takes to branch off above each level
            _score_level(tree, documents, level, seen, work)
            opening = new + gammas[0, n] if _vacant(tree, level) >= 0 else -np.inf
            below = gammas[1, 0] - gammas[1, n] if level < depth - 1 else 0.0
            fresh[level] = fresh[level + 1] + scores[bounds[level]] + opening + below
        scores[0], choices[0] = 0.0, fresh[1]
        for k in range(1, bounds[1]):
            choices[k] = -np.inf
        for level in range(1, top):
            for k in range(bounds[level], bounds[level + 1]):
                c, choices[k] = tree.members[k], -np.inf
                if c:
                    scores[k] += scores[tree.parents[k]] + gammas[0, c + n] - gammas[0, c]
                    if level < depth - 1:
                        scores[k] += gammas[1, c] - gammas[1, c + n]
                    choices[k] = scores[k] + fresh[level + 1]
        node, level = pick(choices, bounds[top], uniforms[unit]), 0
        while node >= bounds[level + 1]:
            level += 1
        for deeper in range(level + 1, top):
            child = _vacant(tree, deeper)
            tree.parents[child], node = node, child
        if top < depth:
            tree.parents[path[top]] = node
        for level in range(top - 1, -1, -1):
            for d in documents:
                tree.paths[d, level] = node
            node = tree.parents[node]
        seat(tree, documents, top, 1)


@vector_kernel
def sweep_levels(tree: Forest, mix: Array, uniforms: Array, sums: Array) -> Array:
    """Redraw each token's level, and add its chances to `sums` if that has rows.

    `mix` is the Dirichlet prior on levels. Returns each document's counts of the levels. Each of
    `uniforms` is replaced by its token's chance given all the others, up to its document's factor.
    """
    depth = len(mix)
    spread, chances = np.zeros((len(tree.paths), depth)), np.empty(depth)
    for d in range(len(tree.paths)):
        for i in range(tree.starts[d], tree.starts[d + 1]):
            spread[d, tree.levels[i]] += 1
        for i in range(tree.starts[d], tree.starts[d + 1]):
            w, old, total = tree.words[i], tree.levels[i], 0.0
            for level in range(depth):
                k, own = tree.paths[d, level], level == old
                fit = (tree.counts[w, k] - own + tree.pulls[level, w]) / (
                    tree.sizes[k] - own + tree.totals[level]
                )
                chances[level] = fit * (spread[d, level] - own + mix[level])
                total += chances[level]
            target, new = uniforms[i] * total, 0
            for level in range(depth - 1):
                target -= chances[level]
                new += target >= 0
            for level in range(depth if len(sums) else 0):
                sums[w, tree.paths[d, level]] += chances[level] / total
            tree.levels[i], uniforms[i] = new, total
            spread[d, old] -= 1
            spread[d, new] += 1
            for k, step in (tree.paths[d, old], -1), (tree.paths[d, new], 1):
                tree.counts[w, k] += step
                tree.sizes[k] += step
    return spread
