"""Every step of the topic samplers against the enumerated posterior."""

import itertools
from collections import Counter

import numpy as np
import pytest
from franchise_helpers import canonical, dish_prior, distance, log_dirichlet_multinomial, planted
from helpers import partitions
from scipy import sparse
from scipy.special import betaln

from stickbreak.engine.crf import GROUP_RATE
from stickbreak.models.topics import moves, shards
from stickbreak.models.topics.corpus import Corpus, DirichletPrior, Fixed, tally
from stickbreak.models.topics.gibbs import Franchise, Past
from stickbreak.models.topics.heuristics import TOP_RATE
from stickbreak.models.topics.ncrp import TreeChain
from stickbreak.models.topics.shards import Shard, Shards
from stickbreak.numerics.pool import Pool
from stickbreak.processes.hierarchies import NestedChineseRestaurant
from stickbreak.processes.partitions import ChineseRestaurant

TINY, ETA = Corpus.of(np.array([[2, 1], [0, 1]])), np.array([0.2, 0.5])
ROOMS = [(d,) for d in TINY.documents.tolist()]


def chain_of(corpus, topics, pseudocounts, seed=0, past=None):
    return chain_on(Shards.whole(corpus), [topics], pseudocounts, seed, past)


def chain_on(shards, labels, pseudocounts, seed=0, past=None):
    rng, past = np.random.default_rng(seed), past or Past.none(len(pseudocounts))
    labels = [own.astype(np.int16) for own in labels]
    return Franchise(shards, labels, 1.5, 0.8, DirichletPrior(pseudocounts), rng, past)


def topics_of(chain):
    return np.concatenate(chain.shards.ask(Shard.labels))


def word_chance(labels, words=TINY.words):
    groups = (words[np.equal(labels, k)] for k in set(labels))
    return np.exp(sum(log_dirichlet_multinomial(own, ETA) for own in groups))


def draws_of(learn, n):
    chain, draws = chain_of(TINY, np.zeros(4, int), ETA), []
    for _ in range(n):
        chain.sweep()
        chain.draw_weights(learn)
        draws.append(canonical(topics_of(chain).tolist()))
    return draws


def test_the_franchise_sampler_draws_from_the_posterior():
    exact = {z: p * word_chance(z) for z, p in dish_prior(ROOMS, [1.5, 0.8]).items()}
    assert distance(draws_of((), 8000), exact) < 0.025


@pytest.mark.parametrize("name", ["concentration", "document_concentration"])
def test_learned_concentrations_are_integrated_out(name):
    exact, rate = Counter(), TOP_RATE if name == "concentration" else GROUP_RATE
    for value in -np.log((np.arange(40) + 0.5) / 40) / rate:
        prior = dish_prior(ROOMS, [value, 0.8] if name == "concentration" else [1.5, value])
        exact.update({z: p * word_chance(z) for z, p in prior.items()})
    assert distance(draws_of((name,), 5000), exact) < 0.035


def test_the_word_prior_is_drawn_from_its_posterior():
    rows = [[0] * 6, [0, 0, 0, 1], [1] * 5, [0] * 7, [0, 1, 1, 1, 1], [0] * 4]
    counts = sparse.csr_array(np.array([np.bincount(row, minlength=2) for row in rows], float))
    grid = np.array(list(itertools.product(np.geomspace(1e-3, 100, 30), repeat=2)))
    logs = [
        sum(log_dirichlet_multinomial(row, pseudocounts) for row in rows) for pseudocounts in grid
    ]
    chances = np.exp(logs) * grid.prod(axis=1) / (1e-3 + grid.sum(axis=1)) ** 3
    prior, rng, draws = DirichletPrior(np.ones(2)), np.random.default_rng(0), []
    for _ in range(15_000):
        draws.append(np.log((prior := prior.redrawn(counts, rng)).pseudocounts))
    exact = chances @ np.log(grid) / chances.sum()
    np.testing.assert_allclose(np.mean(draws, axis=0), exact, atol=0.12)


@pytest.mark.parametrize("seed", range(6))
def test_counts_stay_true_to_the_labels_for_any_shards_and_threads(seed, monkeypatch):
    rng, results = np.random.default_rng(seed), []
    counts = sparse.csr_array(rng.poisson(rng.exponential(0.5, (rng.integers(2, 30), 25)) ** 2))
    monkeypatch.setattr(shards, "shards_for", lambda n: [1, 2, 4, 8][seed % 4])
    for threads in 1, 3:
        with Pool(threads) as pool:
            cut = Shards.of(counts, counts.sum(axis=1), counts.sum(axis=0), pool)
            first = [np.random.default_rng(n).integers(1 + 8 * seed, size=n) for n in cut.tokens]
            chain = chain_on(cut, first, np.full(25, 0.1))
            for move in moves.merge, moves.split, moves.merge:
                move(chain)
                chain.sweep(record=True)
                chain.draw_weights(("concentration",))
        slots, words = len(chain.sizes), np.concatenate([own.words for own in cut.corpora])
        for (shard,), _ in cut.states:
            true = tally(shard.topics, shard.corpus.documents, (slots, shard.corpus.n_documents))
            np.testing.assert_array_equal(shard.document_counts(slots).toarray(), true.toarray())
        true = tally(topics_of(chain), words, (slots, 25))
        np.testing.assert_array_equal(chain.word_counts().toarray(), true.toarray())
        np.testing.assert_array_equal(chain.sizes, true.sum(axis=1))
        results.append(topics_of(chain))
    np.testing.assert_array_equal(*results)


def test_tokens_are_drawn_from_their_posterior_given_a_past():
    """Two topics have a past, and their weights are held still."""
    old, weights, draws = np.array([[2.5, 0.0], [0.3, 1.0]]), np.array([0.3, 0.7]), []
    past = Past(sparse.csr_array(old), np.ones(2), sparse.csr_array(old))
    chain, exact = chain_of(TINY, np.zeros(4), ETA, past=past), {}
    for _ in range(4000):
        chain.weights[:2], chain.unborn = weights, 0.0
        chain.sweep()
        draws.append(tuple(topics_of(chain).tolist()))
    for z in map(np.array, itertools.product(range(2), repeat=4)):
        seats = (log_dirichlet_multinomial(z[TINY.documents == d], 0.8 * weights) for d in (0, 1))
        fits = (log_dirichlet_multinomial(TINY.words[z == k], ETA + old[k]) for k in (0, 1))
        exact[tuple(z.tolist())] = np.exp(sum(seats) + sum(fits))
    assert distance(draws, exact) < 0.035


def test_moves_are_scored_by_the_joint_probability():
    found, exact = [], []
    for labels in partitions(4):
        chain = chain_of(TINY, np.array(labels), ETA)
        weights = np.arange(1.0, len(chain.sizes) + 1)
        weights /= weights.sum()
        alone = sparse.eye_array(len(weights), format="csr")
        found.append(moves.log_joints(chain, chain.word_counts(), weights, alone).sum())
        seats = (topics_of(chain)[TINY.documents == d] for d in range(2))
        exact.append(sum(log_dirichlet_multinomial(own, 0.8 * weights) for own in seats))
        exact[-1] += np.log(word_chance(labels))
    assert np.ptp(np.subtract(found, exact)) < 1e-7


def test_moves_split_a_joined_topic_and_merge_a_cut_one():
    corpus = Corpus.of(np.kron(np.eye(2, dtype=int), planted(1, 30, 30, 40)[0]))
    truth = corpus.documents // 30
    chain = chain_of(corpus, 0 * truth, np.full(80, 0.1))
    moves.split(chain)
    assert canonical(topics_of(chain).tolist()) == canonical(truth.tolist())
    chain = chain_of(corpus, 2 * truth + corpus.documents % 2, np.full(80, 0.1))
    moves.merge(chain)
    assert canonical(topics_of(chain).tolist()) == canonical(truth.tolist())


def tree_posterior(chain, all_levels):
    """The chance of each pair of nested partitions of three documents."""
    exact, words = Counter(), chain.tree.words
    for upper, lower in itertools.product(partitions(3), repeat=2):
        if canonical(zip(upper, lower, strict=True)) == lower:
            paths = np.column_stack(((0, 0, 0), np.add(upper, 1), np.add(lower, 4)))
            prior = NestedChineseRestaurant(0.7, 2).log_prob(paths[:, 1:])
            for levels in map(np.array, all_levels):
                mixes = (levels[chain.owners == d] for d in range(3))
                seats = sum(log_dirichlet_multinomial(own, np.full(3, 0.5)) for own in mixes)
                chance = word_chance(paths[chain.owners, levels].tolist(), words)
                exact[upper, lower] += np.exp(prior + seats) * chance
    return exact


def tiny_tree(counts, stick=False):
    chain = TreeChain(
        Corpus.of(np.array(counts)), 3, Fixed(0.7, 1.5, 1.0), np.random.default_rng(0), stick
    )
    chain.priors = [DirichletPrior(ETA)] * 3
    chain.lay_out(chain.tree.paths)
    chain.sweep()
    return chain


def shape_of(chain):
    return tuple(canonical(level.tolist()) for level in chain.tree.paths.T[1:])


def test_the_tree_sampler_draws_from_the_posterior():
    chain, draws = tiny_tree([[2, 0], [1, 0], [0, 2]]), []
    for _ in range(10_000):
        chain.sweep()
        draws.append(shape_of(chain))
    exact = tree_posterior(chain, list(itertools.product(range(3), repeat=5)))
    assert distance(draws, exact) < 0.02


def test_regrafting_draws_from_the_posterior_given_the_leaves():
    chain, draws = tiny_tree([[2, 0], [1, 1], [1, 2]]), []
    chain.tree.levels[:] = [1, 2, 1, 1, 1, 1, 0]
    chain.lay_out(np.array([[0, 0, 0], [0, 0, 0], [0, 0, 1]]))
    for _ in range(5000):
        chain.regraft(2)
        draws.append(shape_of(chain))
    exact = tree_posterior(chain, [chain.tree.levels])
    assert distance(draws, {s: p for s, p in exact.items() if s[1] == (0, 0, 1)}) < 0.015


def test_the_concentration_of_a_tree_is_drawn_from_its_posterior():
    chain, draws = tiny_tree([[2, 0], [1, 0], [0, 2]]), []
    chain.lay_out(np.array([[0, 0, 0], [0, 0, 1], [0, 1, 2]]))
    for _ in range(2000):
        chain.learn(("concentration",))
        draws.append(chain.concentration)
    grid = np.linspace(0.02, 15, 200)
    laws = map(ChineseRestaurant, grid)
    chances = np.exp([law.log_prob([0, 0, 1]) + law.log_prob([0, 1]) for law in laws] - grid)
    assert np.mean(draws) == pytest.approx(chances @ grid / chances.sum(), rel=0.06)


def log_stick(levels, a, b):
    """Of one document's levels, out of three."""
    breaks = (betaln(a + sum(levels == k), b + sum(levels > k)) - betaln(a, b) for k in (0, 1))
    return sum(breaks)


def test_levels_are_drawn_from_their_posterior_under_a_stick():
    chain, draws, exact = tiny_tree([[2, 1], [0, 1]], stick=True), [], {}
    chain.lay_out(np.array([[0, 0, 0], [0, 0, 1]]))
    for _ in range(30_000):
        chain._relevel(chain.documents)
        draws.append(tuple(chain.tree.levels.tolist()))
    for z in map(np.array, itertools.product(range(3), repeat=4)):
        seats = sum(log_stick(z[chain.owners == d], *chain.alpha.pseudocounts) for d in (0, 1))
        fit = word_chance(chain.tree.paths[chain.owners, z].tolist(), chain.tree.words)
        exact[tuple(z.tolist())] = np.exp(seats) * fit
    assert distance(draws, exact) < 0.03


def test_the_prior_on_a_stick_is_drawn_from_its_posterior():
    rows = np.array([[6, 0, 0], [0, 1, 5], [0, 6, 0], [1, 0, 5], [0, 0, 6], [0, 0, 6]])
    chain, draws = tiny_tree([[3, 3]] * 6, stick=True), []
    chain.level_counts = rows.astype(float)
    for _ in range(3000):
        chain.learn(("document_concentration",))
        draws.append(np.log(chain.alpha.pseudocounts))
    grid = np.array(list(itertools.product(np.geomspace(1e-3, 100, 40), repeat=2)))
    logs = sum(log_stick(np.arange(3).repeat(row), *grid.T) for row in rows)
    chances = np.exp(logs) * grid.prod(axis=1) / (1e-3 + grid.sum(axis=1)) ** 3
    exact = chances @ np.log(grid) / chances.sum()
    np.testing.assert_allclose(np.mean(draws, axis=0), exact, atol=0.12)
