"""The nested Chinese restaurant process topic model (Blei, Griffiths and Jordan, 2010).

    path_d        ~ nested Chinese restaurant(concentration), of a fixed depth
    proportions_d ~ Dirichlet(alpha), over the levels, or a stick whose breaks are Beta(alpha)
    topic_k       ~ Dirichlet(the eta of its level)
    word          ~ the topic at a level of path_d, drawn from proportions_d

Collapsed Gibbs steps draw documents' paths and tokens' levels. The last level takes what is left of
a stick. `growth` makes a fit of these steps.

Each level's nodes take a range of slots in whole vectors, so one token is scored against all of
them at once. The first slot of each range stays empty and stands for a new node.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import gammaln

from stickbreak.engine.crf import redraw_concentration
from stickbreak.models.topics import heuristics as tuned
from stickbreak.models.topics.corpus import (
    MOST_CELLS,
    Corpus,
    DirichletPrior,
    Fixed,
    starts_of,
    tally,
)
from stickbreak.models.topics.moves import nearest, paired
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.draws import BITS, pick
from stickbreak.numerics.jit import bare_kernel, inner_kernel, vector_kernel
from stickbreak.numerics.simd import LANES, PAD, full, load, log2, store
from stickbreak.persistence.archive import require, require_indices

_MOST_NODES = 2000  # at one level
_CHUNK = 12  # tokens whose chances are multiplied before a logarithm is taken


class Tree(NamedTuple):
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
    eta: Array
    """(levels, words)"""
    totals: Array


@bare_kernel
def seat(tree: Tree, documents: Array, top: int, step: int) -> None:
    """Add documents to the levels of their paths before `top`, or take them away."""
    words, levels, counts, sizes = tree.words, tree.levels, tree.counts, tree.sizes
    for d in documents:
        path = tree.paths[d]
        if path[0] >= 0:
            for level in range(top):
                tree.members[path[level]] += step
            for i in range(np.uint64(tree.starts[d]), np.uint64(tree.starts[d + 1])):
                if levels[i] < top:
                    k = np.uint64(path[np.uint8(levels[i])])
                    counts[np.uint64(words[i]), k] += np.float32(step)
                    sizes[k] += step


@bare_kernel
def _score_level(
    tree: Tree, documents: Array, level: int, seen: Array, rows: Array, priors: Array, bits: Array
) -> None:
    """Put in `bits` those of the documents' words of this level, under each of its nodes.

    `rows` and `priors` have room for the tokens, and `seen` is zero for each word.
    """
    words, levels, eta, n = tree.words, tree.levels, tree.eta[level], np.uint64(0)
    for d in documents:
        for i in range(np.uint64(tree.starts[d]), np.uint64(tree.starts[d + 1])):
            rows[n] = words[i]
            n += np.uint64(levels[i] == level)
    for j in range(n):
        priors[j] = eta[rows[j]] + seen[rows[j]]
        seen[rows[j]] += 1
    for j in range(n):
        seen[rows[j]] = 0
        rows[j] *= np.uint64(len(tree.sizes))
    for k in range(tree.bounds[level], tree.bounds[level + 1], LANES):
        found, size = full(0.0), load(tree.sizes, k) + tree.totals[level]
        for first in range(0, np.int64(n), _CHUNK):
            above = below = full(1.0)
            last = min(first + _CHUNK, int(np.int64(n)))
            for j in range(np.uint64(first), np.uint64(last)):
                above = above * (load(tree.counts, np.int64(rows[j]) + k) + priors[j])
                below, size = below * size, size + 1.0
            found = found + log2(above / below)
        store(bits, k, found)


@bare_kernel
def _vacant(tree: Tree, level: int) -> int:
    """An empty slot, or -1."""
    for k in range(tree.bounds[level] + 1, tree.bounds[level + 1]):
        if tree.members[k] == 0:
            return k
    return -1


@vector_kernel
def move_units(
    tree: Tree, units: Array, ends: Array, top: int, gammas: Array, new: float, uniforms: Array
) -> None:
    """Redraw the levels before `top` for runs of documents, each of which moves as one.

    `gammas[:, c]` is log2 Gamma(c) and log2 Gamma(c + concentration), and `new` is log2 of the
    concentration, or minus infinity to keep the shape of the tree as it is.
    """
    depth, slots, bounds = tree.paths.shape[1], len(tree.sizes), tree.bounds
    work, seen = np.empty((2, slots + LANES)), np.zeros(len(tree.counts))
    scores, choices, fresh = work[0], work[1], np.zeros(depth + 1)
    rows, priors = np.empty(len(tree.words) + 1, np.uint64), np.empty(len(tree.words))
    for unit in range(len(ends) - 1):
        documents = units[ends[unit] : ends[unit + 1]]
        n, path = len(documents), tree.paths[documents[0]]
        if new == -np.inf and tree.members[path[top - 1]] == n:
            continue
        seat(tree, documents, top, -1)
        for level in range(top - 1, 0, -1):  # what it takes to branch off above each level
            _score_level(tree, documents, level, seen, rows, priors, scores)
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


@inner_kernel
def _break_stick(counts: Array, old: int, deeper: float, alpha: Array, shares: Array) -> None:
    """Put in `shares` the chance of each level, after `counts` less a token at the `old` level.

    `deeper` is the number of those other tokens.
    """
    left = 1.0
    for level in range(len(counts) - 1):
        count = counts[level] - (level == old)
        left /= deeper + alpha[0] + alpha[1]
        deeper -= count
        shares[level] = left * (count + alpha[0])
        left *= deeper + alpha[1]
    shares[len(counts) - 1] = left


@bare_kernel
def sweep_levels(
    tree: Tree,
    documents: Array,
    alpha: Array,
    stick: bool,
    uniforms: Array,
    sums: Array,
    level_counts: Array,
    work: Array,
) -> None:
    """Redraw the levels of these documents' tokens, and add their chances to any rows of `sums`.

    `alpha` is the Dirichlet prior on levels, or the beta prior on each break of a `stick`. Each
    document's counts of the levels go to `level_counts`. Their tokens use `uniforms` in turn, and
    leave there their chance given all the others: without a stick, up to its document's factor.
    """
    words, levels, counts, sizes, eta = tree.words, tree.levels, tree.counts, tree.sizes, tree.eta
    depth, chances, totals, done = tree.paths.shape[1], work[0], work[1], 0
    for d in documents:
        first, last = np.uint64(tree.starts[d]), np.uint64(tree.starts[d + 1])
        path, held = tree.paths[d], level_counts[d]
        for level in range(depth):
            held[level], totals[level] = 0.0, sizes[path[level]] + tree.totals[level]
        for i in range(first, last):
            held[np.uint8(levels[i])] += 1
        for i in range(first, last):
            w, old, total = np.uint64(words[i]), np.uint8(levels[i]), 0.0
            if stick:
                _break_stick(held, int(old), last - first - 1.0, alpha, chances)
            for level in range(depth):
                own = np.float64(level == old)
                share = chances[level] if stick else held[level] - own + alpha[level]
                fit = counts[w, np.uint64(path[level])] - own + eta[level, w]
                chances[level] = fit * share / (totals[level] - own)
                total += chances[level]
            target, new = uniforms[done] * total, np.uint64(0)
            for level in range(depth - 1):
                target -= chances[level]
                new += np.uint64(target >= 0)
            for level in range(depth if len(sums) else 0):
                sums[w, np.uint64(path[level])] += chances[level] / total
            uniforms[done], done = total, done + 1
            if new != old:  # most stay, and then the next token need not wait for this one
                levels[i] = new
                for at, step in (np.uint64(old), -1.0), (new, 1.0):
                    held[at] += step
                    totals[at] += step
                    sizes[np.uint64(path[at])] += step
                    counts[w, np.uint64(path[at])] += np.float32(step)


class TreeChain:
    """One chain. It starts with common words near the root, and seats documents one by one."""

    _sized = (
        "tree.levels",
        "tree.paths",
        "tree.bounds",
        "tree.eta",
        "tree.totals",
        "alpha",
        "priors",
        "level_counts",
    )
    _constant = (
        "depth",
        "stick",
        "n_words",
        "most",
        "documents",
        "owners",
        "tree.words",
        "tree.starts",
    )

    def __init__(
        self,
        corpus: Corpus,
        depth: int,
        fixed: Fixed,
        rng: np.random.Generator,
        stick: bool = False,
    ) -> None:
        self.depth, self.fixed, self.rng, self.n_words = depth, fixed, rng, corpus.n_words
        self.most = min(_MOST_NODES, MOST_CELLS // (depth * corpus.n_words))
        self.concentration = fixed.concentration or tuned.TREE_CONCENTRATION
        self.smooth = min(len(corpus) / corpus.n_words / tuned.SMOOTH_TOKENS, tuned.SMOOTH_MOST)
        sharp = tuned.SHARP * self.smooth * tuned.SHARPER ** np.arange(depth)
        self.priors = [fixed.first_prior(corpus.frequencies, mean) for mean in sharp]
        total = fixed.document_concentration or tuned.LEVEL_CONCENTRATION
        self.stick, first = stick, tuned.FIRST_BREAK / (depth + 1)
        alpha = total * np.array([first, 1 - first]) if stick else np.full(depth, total / depth)
        self.alpha = DirichletPrior(alpha)
        words = corpus.words[corpus.by_document]
        rarity = -np.log(corpus.frequencies[words]) + rng.normal(size=len(words))
        levels = np.searchsorted(np.quantile(rarity, np.arange(1, depth) / depth), rarity)
        self.documents = np.arange(corpus.n_documents)
        self.owners = self.documents.repeat(corpus.lengths)
        self.tokens = words, starts_of(corpus.lengths), levels.astype(np.int8)
        self.level_counts = np.zeros((corpus.n_documents, depth))
        spare = min(tuned.FIRST_SPARE, corpus.n_documents)
        self.lay_out(np.full((corpus.n_documents, depth), -1), spare)

    def lay_out(self, paths: Array, spare: int = tuned.SPARE) -> None:
        """Count everything again, with `spare` empty slots or more at each level."""
        seated, bounds = paths[:, 0] >= 0, [0, 1]
        for level in range(1, self.depth):
            nodes, labels = np.unique(paths[seated, level], return_inverse=True)
            paths[seated, level] = bounds[-1] + 1 + labels
            room = max(min(spare + len(nodes) // tuned.NODES_PER_SPARE, self.most - len(nodes)), 0)
            bounds.append(bounds[-1] + PAD * -(-(len(nodes) + 1 + room) // PAD))
        parents = np.zeros(bounds[-1], np.int64)
        parents[paths[seated, 1:]] = paths[seated, :-1]
        self.tree = Tree(
            *self.tokens,
            paths,
            np.zeros((self.n_words, bounds[-1]), np.float32),
            np.zeros(bounds[-1]),
            np.zeros_like(parents),
            parents,
            np.array(bounds),
            np.array([prior.pseudocounts for prior in self.priors]),
            np.array([prior.total for prior in self.priors]),
        )
        seat(self.tree, self.documents, self.depth, 1)

    def _move(self, units: Array, ends: Array, top: int, penalty: float = 0.0) -> None:
        """A new node costs `penalty` bits more than it should. If infinite, the shape is kept."""
        counts = np.arange(len(units) + 1.0)
        gammas = BITS * gammaln([np.maximum(counts, 1), counts + self.concentration])
        new = math.log2(self.concentration) - penalty
        move_units(self.tree, units, ends, top, gammas, new, self.rng.random(len(ends)))

    def sweep(self, penalty: float = 0.0, sums: Array | None = None) -> Array:
        """Redraw paths and levels, and add each token's chances to any `sums`. As `_relevel`."""
        n = len(self.documents)
        self._move(self.rng.permutation(n), np.arange(n + 1), self.depth, penalty)
        return self._relevel(self.documents, sums)

    def _relevel(self, documents: Array, sums: Array | None = None) -> Array:
        """Redraw their levels. Returns how well each of their tokens is predicted by all others."""
        chances = self.rng.random(np.diff(self.tree.starts)[documents].sum())
        sums = self.tree.counts[:0] if sums is None else sums
        prior, work = (self.alpha.pseudocounts, self.stick), np.empty((2, self.depth))
        sweep_levels(self.tree, documents, *prior, chances, sums, self.level_counts, work)
        return chances

    def join_alike(self, level: int, depth: int) -> None:
        """Offer each node at `level` the first `depth` nodes on the path of the one most like it.

        That merges the two, or makes them siblings. Words may then belong at other levels, so these
        settle first, and a change is kept where the tokens are predicted better. It is for warm-up.
        """
        paths, levels = self.tree.paths, self.tree.levels
        _, firsts, own = np.unique(paths[:, level], return_index=True, return_inverse=True)
        count, below = len(firsts), levels >= depth - 1
        # By word first: the rows of a tally are sorted, which is quick only if they are short.
        words = tally(self.tree.words[below], own[self.owners[below]], (self.n_words, count)).T
        likest, shared = nearest(words.tocsr()), paths[firsts, depth - 1]
        order = self.rng.permutation(np.flatnonzero(shared[likest] != shared))
        hosts = paired(likest[order], order, count)[own]
        if not len(joined := np.flatnonzero(np.isin(hosts, hosts[hosts != own]))):
            return
        before, old_levels, trial = self._relevel(joined), levels.copy(), paths.copy()
        trial[:, :depth] = paths[firsts[hosts], :depth]
        self.lay_out(trial.copy())
        for _ in range(tuned.SETTLING):
            after = self._relevel(joined)
        owners = joined.repeat(np.diff(self.tree.starts)[joined])
        kept = np.bincount(hosts[owners], np.log(after / before), count)[hosts] > 0
        np.copyto(levels, old_levels, where=~kept[self.owners])
        self.lay_out(np.where(kept[:, None], trial, paths))

    def regraft(self, level: int, merge: bool = False) -> None:
        """Redraw the ancestors of each node at `level`, which keeps its subtree.

        With `merge` a leaf may also dissolve into another. That has no reverse: it is for warm-up.
        """
        nodes = self.rng.permutation(len(self.tree.sizes))[self.tree.paths[:, level]]
        ends = starts_of(np.unique(nodes, return_counts=True)[1])
        self._move(np.argsort(nodes, kind="stable"), ends, level + merge)

    def learn(self, names: tuple[str, ...]) -> None:
        """A Gibbs step on each hyperparameter named."""
        tree, rng = self.tree, self.rng
        if "concentration" in names:
            inner, tables = tree.members[: tree.bounds[-2]], int(np.count_nonzero(tree.members)) - 1
            self.concentration = redraw_concentration(
                self.concentration, inner, tables, tuned.TREE_RATE, rng
            )
        if "document_concentration" in names:
            rows = self.level_counts
            if self.stick:  # a row for each break: the tokens that stop there, and that go on
                deeper = rows.sum(axis=1, keepdims=True) - rows.cumsum(axis=1)
                rows = np.column_stack((rows[:, :-1].ravel(), deeper[:, :-1].ravel()))
            self.alpha = self.alpha.redrawn(sparse.csr_array(rows), rng)
        if "word_prior" in names:
            counts = sparse.csr_array(tree.counts.T, dtype=float)
            for level, prior in enumerate(self.priors):
                own = counts[tree.bounds[level] : tree.bounds[level + 1]]
                self.priors[level] = prior.redrawn(own, rng)
        self.lay_out(tree.paths)

    def level_prior(self) -> Array:
        """A Dirichlet on the levels. For a stick, the one with its means and its first break."""
        if not self.stick:
            return self.alpha.pseudocounts
        stop, onward = self.alpha.pseudocounts
        reach = (onward / self.alpha.total) ** np.arange(self.depth - 1)
        return np.append(stop * reach, onward * reach[-1])

    def check(self) -> None:
        tree, slots = self.tree, len(self.tree.sizes)
        widths = np.diff(tree.bounds)
        if (*tree.bounds[:2], tree.bounds[-1]) != (0, 1, slots) or (widths[1:] % PAD).any():
            raise ValueError("the levels of the tree do not add up")
        require_indices(widths, slots + 1, least=1)
        require_indices(tree.levels, self.depth)
        require_indices(tree.paths - tree.bounds[:-1], widths)
        require_indices(tree.parents, slots, slots)
        require(tree.counts.astype(float), self.n_words, slots)
        if not np.array_equal(tree.members, np.bincount(tree.paths.ravel(), minlength=slots)):
            raise ValueError("the counts of the tree do not add up")
        if self.tokens[1] is not tree.starts or self.tokens[2] is not tree.levels:
            raise ValueError("the tree does not match the tokens")
