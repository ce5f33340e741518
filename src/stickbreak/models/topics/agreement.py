"""Which themes hold: those that two halves of the words give to the same documents.

Each half places a document in the theme whose other documents it is most like. Agreement is how
often both choose the document's own theme, beyond chance, as in Cohen's kappa. The theme with the
least is dissolved into the others, and so on until all of them hold. Of the levels on that way,
that of least disagreement is taken, with an allowance for more themes.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from stickbreak.models.topics import heuristics as tuned
from stickbreak.models.topics.halves import tested_rows
from stickbreak.models.topics.ties import rarities_of
from stickbreak.numerics.arrays import Array


def held(counts: Any, labels: Array, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Which of `count` themes hold, given the `labels` of the rows of CSR `counts`.

    Also each row's theme among those.
    """
    present, some = counts.sign(), tested_rows(counts, tuned.JUDGED_DOCUMENTS, rng)
    for theme in np.flatnonzero(np.bincount(labels[some], minlength=count) < 2):
        some = np.union1d(some, np.flatnonzero(labels == theme)[:2])  # it may be all copies
    rows = present @ sparse.diags_array(rarities_of(present, 0.5))
    rows = (sparse.diags_array(rows.power(2).sum(axis=1) ** -0.5) @ rows).tocsr()
    halves = [half for _ in range(tuned.HALVINGS) for half in _halved(rows[some], rng)]
    levels = _levels(halves, labels[some], count)
    alive, own, _ = min(levels, key=lambda level: (1 - level[2]) / len(level[0]) ** tuned.BONUS)
    if len(alive) == count:
        return alive, labels
    nearest = alive[_cosines(rows, _members(labels, alive)).argmax(axis=1)]
    labels = np.where(np.isin(labels, alive), labels, nearest)
    labels[some] = own
    return alive, labels


def _levels(halves: list[Any], labels: Array, count: int) -> Iterator[tuple[Array, Array, float]]:
    """Ever fewer themes, down to two: those left, the labels, and the agreement."""
    alive = np.arange(count)
    while True:
        members = _members(labels, alive)
        cosines = [_cosines(half, members) for half in halves]
        each, overall = _kappas(cosines, members.argmax(axis=1))
        yield alive, labels, overall
        weak = each < tuned.holds(members.sum(axis=0))
        if len(alive) == 2 or not weak.any():
            return
        weakest = np.argsort(each, kind="stable")
        weakest = weakest[weak[weakest]][: max(len(alive) // tuned.THEMES_PER_STEP, 1)]
        alive, nearest = np.delete(alive, weakest), np.delete(sum(cosines), weakest, 1).argmax(1)
        labels = np.where(np.isin(labels, alive), labels, alive[nearest])


def _members(labels: Array, alive: Array) -> Array:
    return np.asarray(labels[:, None] == alive, float)


def _halved(rows: Any, rng: np.random.Generator) -> tuple[Any, Any]:
    """Of each two words that are about equally common, one goes to either half."""
    order = np.argsort(-rows.sign().sum(axis=0), kind="stable")
    sides = (np.arange(len(order)) + rng.integers(2, size=len(order)).repeat(2)[: len(order)]) % 2
    return rows[:, order[sides == 0]], rows[:, order[sides == 1]]


def _cosines(rows: Any, members: Array) -> Array:
    """(documents, themes), up to each row's length, with the sum of the theme's other rows."""
    centres, own = rows.T @ members, rows.power(2).sum(axis=1)[:, None]
    products = rows @ centres
    squares = (centres**2).sum(axis=0) - members * (2 * products - own)
    return np.asarray((products - members * own) / np.sqrt(squares.clip(1e-6)))


def _kappas(cosines: list[Array], labels: Array) -> tuple[Array, float]:
    """Of each theme against the rest, and of all. Rows with no word in one half have no say."""
    placed = np.array([np.where(own.max(axis=1) > 1e-9, own.argmax(axis=1), -1) for own in cosines])
    votes = np.array([placed[::2].ravel(), placed[1::2].ravel(), np.tile(labels, tuned.HALVINGS)])
    votes, count = votes[:, votes.min(axis=0) >= 0], cosines[0].shape[1]
    if not votes.size:
        return np.ones(count), 1.0
    alike = np.bincount(votes[0, (votes == votes[0]).all(axis=0)], minlength=count) / votes.shape[1]
    shares = np.bincount(votes.ravel(), minlength=count) / votes.size
    beyond, most = alike - shares**3, shares - shares**3 + 1e-12
    return beyond / most, float(beyond.sum() / most.sum())
