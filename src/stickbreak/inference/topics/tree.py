"""The nested Chinese restaurant process topic model (Blei, Griffiths and Jordan).

path_d        ~ nested Chinese restaurant(concentration), of a fixed depth
proportions_d ~ Dirichlet(mix), over the levels
topic_k       ~ Dirichlet(the word prior of its level)
word          ~ the topic at a level of path_d, drawn from proportions_d
"""

import math

import numpy as np
from scipy import sparse
from scipy.special import gammaln

from stickbreak.inference.grouped.seating import redraw_concentration
from stickbreak.inference.topics.corpus import (
    MOST_CELLS,
    Corpus,
    DirichletPrior,
    Fixed,
    starts_of,
    tally,
)
from stickbreak.inference.topics.moves import nearest, paired
from stickbreak.inference.topics.paths import Forest, move_units, seat, sweep_levels
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.labels import BITS
from stickbreak.numerics.simd import LANES

_MOST_NODES = 2000  # at one level
_SETTLING = 8  # sweeps of the levels before a merge is judged


class TreeChain:
    """One chain. It starts with common words near the root, and seats documents one by one."""

    def __init__(self, corpus: Corpus, depth: int, fixed: Fixed, rng: np.random.Generator) -> None:
        self.depth, self.fixed, self.rng, self.n_words = depth, fixed, rng, corpus.n_words
        self.most = min(_MOST_NODES, MOST_CELLS // (depth * corpus.n_words))
        self.concentration = fixed.concentration or 1.0
        self.smooth = min(len(corpus) / corpus.n_words / 50, 0.7)
        sharp = 0.3 * self.smooth * 0.5 ** np.arange(depth)
        self.priors = [fixed.first_prior(corpus.frequencies, mean) for mean in sharp]
        self.mix = DirichletPrior(np.full(depth, (fixed.document_concentration or 10.0) / depth))
        words = corpus.words[corpus.by_document]
        rarity = -np.log(corpus.frequencies[words]) + rng.normal(size=len(words))
        levels = np.searchsorted(np.quantile(rarity, np.arange(1, depth) / depth), rarity)
        self.documents = np.arange(corpus.n_documents)
        self.owners = self.documents.repeat(corpus.lengths)
        self.tokens = words, starts_of(corpus.lengths), levels.astype(np.int8)
        self.lay_out(np.full((corpus.n_documents, depth), -1), spare=min(100, len(self.documents)))

    def lay_out(self, paths: Array, spare: int = 8) -> None:
        """Count everything again, with `spare` empty slots or more at each level."""
        seated, bounds = paths[:, 0] >= 0, [0, 1]
        for level in range(1, self.depth):
            nodes, labels = np.unique(paths[seated, level], return_inverse=True)
            paths[seated, level] = bounds[-1] + 1 + labels
            room = max(min(spare + len(nodes) // 8, self.most - len(nodes)), 0)
            bounds.append(bounds[-1] + LANES * -(-(len(nodes) + 1 + room) // LANES))
        parents = np.zeros(bounds[-1], np.int64)
        parents[paths[seated, 1:]] = paths[seated, :-1]
        self.tree = Forest(
            *self.tokens,
            paths,
            np.zeros((self.n_words, bounds[-1]), np.float32),
            np.zeros(bounds[-1]),
            np.zeros_like(parents),
            parents,
            np.array(bounds),
            np.array([prior.pulls for prior in self.priors]),
            np.array([prior.total for prior in self.priors]),
        )
        seat(self.tree, self.documents, self.depth, 1)

    def _move(self, units: Array, ends: Array, top: int, toll: float = 0.0) -> None:
        """A new node costs `toll` bits more than it should. If infinite, the shape is kept."""
        counts = np.arange(len(units) + 1.0)
        gammas = BITS * gammaln([np.maximum(counts, 1), counts + self.concentration])
        new = math.log2(self.concentration) - toll
        move_units(self.tree, units, ends, top, gammas, new, self.rng.random(len(ends)))

    def sweep(self, toll: float = 0.0, sums: Array | None = None) -> None:
        """Redraw paths and levels, and add each token's chances to any `sums`."""
        n = len(self.documents)
        self._move(self.rng.permutation(n), np.arange(n + 1), self.depth, toll)
        self._relevel(sums)

    def _relevel(self, sums: Array | None = None) -> Array:
        """Redraw the levels. Returns how well each token is predicted by all the others."""
        chances = self.rng.random(len(self.owners))
        sums = self.tree.counts[:0] if sums is None else sums
        self.spread = sweep_levels(self.tree, self.mix.pulls, chances, sums)
        return chances

    def join_alike(self, level: int, depth: int) -> None:
        """Offer each node at `level` the first `depth` nodes on the path of the one most like it.

        That merges the two, or makes them siblings. Words may then belong at other levels, so these
        settle first, and a change is kept where the tokens are predicted better. It is for warm-up.
        """
        paths, levels = self.tree.paths, self.tree.levels
        _, firsts, own = np.unique(paths[:, level], return_index=True, return_inverse=True)
        count, below = len(firsts), levels >= depth - 1
        words = tally(own[self.owners[below]], self.tree.words[below], (count, self.n_words))
        likest, shared = nearest(words), paths[firsts, depth - 1]
        order = self.rng.permutation(np.flatnonzero(shared[likest] != shared))
        hosts = paired(likest[order], order, count)[own]
        before, old_levels, trial = np.log(self._relevel()), levels.copy(), paths.copy()
        trial[:, :depth] = paths[firsts[hosts], :depth]
        self.lay_out(trial.copy())
        for _ in range(_SETTLING):
            after = self._relevel()
        kept = np.bincount(hosts[self.owners], np.log(after) - before, count)[hosts] > 0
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
            self.concentration = redraw_concentration(self.concentration, inner, tables, 1.0, rng)
        if "document_concentration" in names:
            self.mix = self.mix.redrawn(sparse.csr_array(self.spread), rng)
        if "word_prior" in names:
            nodes = tree.paths[self.owners, tree.levels]
            counts = tally(nodes, tree.words, tree.counts.T.shape)
            for level, prior in enumerate(self.priors):
                own = counts[tree.bounds[level] : tree.bounds[level + 1]]
                self.priors[level] = prior.redrawn(own, rng)
        self.lay_out(tree.paths)
