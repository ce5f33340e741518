"""Exact franchise probabilities, and small corpora with known topics."""

import itertools
from collections import Counter

import numpy as np
from helpers import partitions
from scipy.special import gammaln

from stickbreak.processes.partitions import ChineseRestaurant


def canonical(labels):
    names = {}
    return tuple(names.setdefault(label, len(names)) for label in labels)


def dish_prior(rooms, concentrations):
    """The chance of each partition of the rows into dishes, by seating them in every way.

    `rooms` gives each row's groups, outermost first, and `concentrations` starts with the root's.
    """
    chances = Counter()
    for tables in partitions(len(rooms)):
        heads = [rooms[tables.index(table)] for table in range(max(tables) + 1)]
        if [heads[table] for table in tables] != list(rooms):
            continue
        law, by_room = ChineseRestaurant(concentrations[-1]), {}
        for room, table in zip(rooms, tables, strict=True):
            by_room.setdefault(room, []).append(table)
        chance = np.exp(sum(map(law.log_prob, by_room.values())))
        above = {tuple(range(len(heads))): 1.0}
        if len(concentrations) > 1:
            above = dish_prior([head[:-1] for head in heads], concentrations[:-1])
        for dishes, more in above.items():
            chances[canonical(dishes[table] for table in tables)] += chance * more
    return chances


def log_dirichlet_multinomial(items, pseudocounts):
    counts, total = (
        np.bincount(np.array(items, int), minlength=len(pseudocounts)),
        np.sum(pseudocounts),
    )
    cells = (gammaln(counts + pseudocounts) - gammaln(pseudocounts)).sum()
    return cells + gammaln(total) - gammaln(total + len(items))


def distance(draws, chances):
    """The total variation between the draws and chances that need not sum to one."""
    seen, total = Counter(draws), sum(chances.values())
    keys = set(itertools.chain(seen, chances))
    return sum(abs(seen[key] / len(draws) - chances.get(key, 0) / total) for key in keys) / 2


def planted(n_topics=4, n_documents=120, length=50, n_words=120, seed=0):
    rng = np.random.default_rng(seed)
    topics = rng.dirichlet(np.full(n_words, 0.05), n_topics)
    shares = rng.dirichlet(np.full(n_topics, 0.1), n_documents)
    return rng.multinomial(length, shares @ topics), topics


def planted_tree(n_documents=300, seed=0):
    """Counts and paths, from a root with three children that have three each."""
    rng = np.random.default_rng(seed)
    topics, leaves = rng.dirichlet(np.full(400, 0.05), 13), rng.integers(9, size=n_documents)
    paths = np.column_stack((0 * leaves, 1 + leaves // 3, 4 + leaves))
    chances = np.einsum("dl,dlw->dw", rng.dirichlet([5, 5, 5], n_documents), topics[paths])
    return rng.multinomial(90, chances), paths


def themed(count, each, n, length, n_words, chatter=0.0, seed=0):
    """Counts and themes. A document uses a few of its theme's topics, which share some words.

    The share `chatter` of every document comes from the first 20 words, which no topic uses.
    """
    rng, labels = np.random.default_rng(seed), np.arange(n) % count
    shared = rng.dirichlet(np.full(n_words - 20, 0.1), (count, 1))
    topics = 0.4 * shared + 0.6 * rng.dirichlet(np.full(n_words - 20, 0.02), (count, each))
    chances = np.einsum("dk,dkw->dw", rng.dirichlet(np.full(each, 0.1), n), topics[labels])
    chances = np.hstack((np.full((n, 20), chatter / 20), (1 - chatter) * chances))
    return rng.multinomial(length, chances), labels
