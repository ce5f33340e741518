"""The run of the tree of topics: growing it, and then averaging over draws in that tree."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from stickbreak.checkpoints import loop, so_far
from stickbreak.inference.topics.corpus import Corpus, DirichletPrior, Fixed, tally
from stickbreak.inference.topics.tree import TreeChain
from stickbreak.numerics.arrays import Array

log = logging.getLogger(__name__)

_ROUND = 5
_MERGING, _SMOOTHING, _LEARNING = 0.1, 0.3, 0.75  # shares of the warm-up at which each begins
_PRUNING = 20.0  # bits by which a lone document must prefer its own leaf, to keep it at the end


@dataclass(frozen=True, eq=False)
class Tree:
    """Nodes by falling number of documents, so a parent comes before its children."""

    words: Array
    sizes: Array
    paths: Array
    mix: Array
    concentration: float
    n_iter: int
    stop_reason: str


@dataclass(frozen=True, eq=False)
class Draw:
    """The state of a chain after `n_iter` sweeps."""

    tokens: tuple[Array, Array, Array]
    """The document, word and level of each."""
    paths: Array
    priors: Sequence[DirichletPrior]
    mix: Array
    concentration: float
    n_iter: int

    @classmethod
    def of(cls, chain: TreeChain, n_iter: int) -> Self:
        tree, learned = chain.tree, ([*chain.priors], chain.mix.pulls, chain.concentration)
        tokens = chain.owners, tree.words, tree.levels.copy()
        return cls(tokens, tree.paths.copy(), *learned, n_iter)

    def tree(self, averaged: Any = None, reason: str = "interrupted") -> Tree:
        """With the counts of its own tokens, or those `averaged`: (slots, words)."""
        (documents, words, own), members = self.tokens, np.bincount(self.paths.ravel())
        levels, order = np.zeros(len(members), int), np.argsort(-members, kind="stable")
        levels[self.paths], kept = np.arange(len(self.mix)), order[: np.count_nonzero(members)]
        paths, shape = np.argsort(order)[self.paths], (len(kept), len(self.priors[0].pulls))
        if averaged is None:
            counts = tally(paths[documents, own], words, shape).toarray()
        else:
            counts = averaged[kept].astype(float)
        topics = np.empty_like(counts)
        for level, prior in enumerate(self.priors):
            topics[levels[kept] == level] = prior.smoothed(counts[levels[kept] == level])
        learned = self.mix, self.concentration
        return Tree(topics, counts.sum(axis=1), paths, *learned, self.n_iter, reason)


def fit_tree(
    corpus: Corpus, depth: int, fixed: Fixed, sweeps: tuple[int, int], rng: np.random.Generator
) -> Tree:
    """With `sweeps` to grow the tree, and then to average over in that tree."""
    (n_warmup, n_draws), chain = sweeps, TreeChain(corpus, depth, fixed, rng)
    with loop(rng, chain.owners, chain.tree.words) as turns:
        chain, sums, done = turns.resume((chain, chain.tree.counts[:0], 0))
        for sweep in range(done + 1, n_warmup + n_draws + 1):
            if sweep <= n_warmup:
                _grow(chain, corpus, sweep, n_warmup)
            else:
                sums = _average(chain, sums, sweep - n_warmup, n_draws)
            so_far(Draw.of(chain, sweep))
            turns.keep((chain, sums, sweep))
    at_limit = max(len(np.unique(level)) for level in chain.tree.paths.T) >= chain.most
    last = Draw.of(chain, n_warmup + n_draws)
    return last.tree(sums.T / n_draws, "topic_limit" if at_limit else "completed")


def _grow(chain: TreeChain, corpus: Corpus, sweep: int, n_warmup: int) -> None:
    chain.sweep()
    log.info("sweep %d of %d: %d nodes", sweep, n_warmup, np.count_nonzero(chain.tree.members))
    if sweep % _ROUND == 0:
        _reshape(chain, corpus, sweep / n_warmup)


def _average(chain: TreeChain, sums: Array, sweep: int, n_draws: int) -> Array:
    log.info("averaging: sweep %d of %d", sweep, n_draws)
    if sweep == 1:
        chain.sweep(_PRUNING)
        chain.lay_out(chain.tree.paths)
        sums = np.zeros_like(chain.tree.counts)
    chain.sweep(math.inf, sums)
    if sweep % _ROUND == 0:
        chain.learn(chain.fixed.learned)  # the shape is the same, so the slots are too
    return sums


def _reshape(chain: TreeChain, corpus: Corpus, progress: float) -> None:
    """The moves and the learning between sweeps, at some share of the way through the warm-up.

    A sharp word prior first makes too many nodes, as they merge more easily than they split. A
    smooth one then removes those that fit only a few documents' repeated words.
    """
    depth, fixed = chain.depth, chain.fixed
    for level in range(2, depth):
        chain.regraft(level)
    if progress >= _MERGING:
        chain.regraft(depth - 1, merge=True)
        for level in range(1, depth - 1):
            chain.join_alike(level, level + 1)
            if progress >= _SMOOTHING:
                chain.join_alike(level + 1, level + 1)
    if _SMOOTHING <= progress < _LEARNING:
        chain.priors = [fixed.first_prior(corpus.frequencies, chain.smooth)] * depth
    chain.learn(fixed.learned if progress >= _LEARNING else ())
