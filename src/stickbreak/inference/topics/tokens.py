"""The sweep over tokens, word by word, with each document's topics held as a short list.

A token takes topic k in proportion to (count in its document + pull_k) * fit_k, where fit_k is the
topic's predictive chance of the word. The first part is a sum over the document's list. The second
is the same for all tokens of a word, and is kept summed in runs of topics.

A list is its length followed by entries, each a count shifted left with a topic in the low bits.
"""

from typing import NamedTuple

import numpy as np

from stickbreak.numerics.arrays import Array
from stickbreak.numerics.jit import bare_kernel, kernel

_BITS = 11
MOST_TOPICS = _ONE = 1 << _BITS
_TOPIC = _ONE - 1
RUN = 16


class Tokens(NamedTuple):
    """Those of one shard. `word_starts` and `uniforms` are for one run of words."""

    documents: Array
    topics: Array
    word_starts: Array
    lists: Array
    list_starts: Array
    uniforms: Array
    sums: Array
    """(words, slots): takes each token's chances of the topics, unless it has no rows."""


class Words(NamedTuple):
    """A run of words from `first` on: their prior, and their counts by topic as a CSR matrix."""

    first: int
    pulls: Array
    total_pull: float
    starts: Array
    topics: Array
    counts: Array
    whole: bool
    """Whether the counts include the shard's own tokens."""


class Menu(NamedTuple):
    """A shard's own copy of the topics, in a whole number of runs."""

    sizes: Array
    pulls: Array
    spare: Array
    """Empty slots, for the topics that are born."""
    left: Array
    """The pull of all unborn topics after each birth."""
    born: Array
    """One number: how many of `spare` are taken."""


@kernel
def make_lists(topics: Array, starts: Array, slots: int) -> Array:
    """From topics in the order of their documents. A list has room for each of its tokens."""
    lists, counts = np.zeros(starts[-1], np.int32), np.zeros(slots, np.int32)
    for d in range(len(starts) - 1):
        for i in range(starts[d] - d, starts[d + 1] - d - 1):
            counts[topics[i]] += 1
        for i in range(starts[d] - d, starts[d + 1] - d - 1):
            if counts[topics[i]]:
                lists[starts[d]] += 1
                lists[starts[d] + lists[starts[d]]] = counts[topics[i]] * _ONE + topics[i]
                counts[topics[i]] = 0
    return lists


@kernel
def read_lists(lists: Array, starts: Array) -> tuple[Array, Array]:
    """The topics and counts of all entries, document after document."""
    entries, used = np.empty(len(lists), np.int32), 0
    for d in range(len(starts) - 1):
        for j in range(lists[starts[d]]):
            entries[used] = lists[starts[d] + 1 + j]
            used += 1
    return entries[:used] & _TOPIC, entries[:used] >> _BITS


@kernel
def count_changes(starts: Array, before: Array, after: Array) -> tuple[Array, Array, Array]:
    """For each word, its tokens' topics `after` less any `before`: the parts of a CSR matrix."""
    room = min(2 * (starts[-1] - starts[0]), MOST_TOPICS * len(starts))
    counts, topics = np.empty(room), np.empty(room, np.int32)
    row, ends, used = np.zeros(MOST_TOPICS), np.zeros(len(starts), np.int32), 0
    for w in range(len(starts) - 1):
        own, old = after[starts[w] : starts[w + 1]], before[starts[w] : starts[w + 1]]
        for i in range(len(own)):
            row[own[i]] += 1.0
        for i in range(len(old)):
            row[old[i]] -= 1.0
        for i in range(len(own) + len(old)):
            k = own[i] if i < len(own) else old[i - len(own)]
            if row[k] != 0:
                counts[used], topics[used], row[k] = row[k], k, 0.0
                used += 1
        ends[w + 1] = used
    return counts[:used].copy(), topics[:used].copy(), ends


@bare_kernel
def _from_menu(target: float, runs: Array, pulls: Array, fits: Array) -> int:
    """Rounding can carry `target` past the end, so each loop keeps its last possible choice."""
    run, within = 0, target
    for r in range(len(runs)):
        if runs[r] > 0:
            run, within = r, target
            target -= runs[r]
            if target < 0:
                break
    chosen = 0
    for k in range(run * RUN, run * RUN + RUN):
        if pulls[k] > 0:
            chosen = k
            within -= pulls[k] * fits[k]
            if within < 0:
                break
    return chosen


@bare_kernel
def sweep_words(tokens: Tokens, words: Words, menu: Menu, work: Array) -> None:
    """Redraw the topics of the tokens of a run of words. `work` is (5, slots)."""
    sizes, pulls, slots, topics = menu.sizes, menu.pulls, len(menu.sizes), tokens.topics
    row, fits, inverses, partial, runs = work[0], work[1], work[2], work[3], work[4, : slots // RUN]
    total_pull, skipped = words.total_pull, tokens.word_starts[0]
    for k in range(slots):
        inverses[k] = 1.0 / (sizes[k] + total_pull)
    for w in range(len(words.pulls)):
        first, last, prior = tokens.word_starts[w], tokens.word_starts[w + 1], words.pulls[w]
        if first == last:
            continue
        for k in range(slots):
            row[k] = 0.0
        for j in range(words.starts[w], words.starts[w + 1]):
            row[words.topics[j] & _TOPIC] = words.counts[j]
        for i in range(first, first if words.whole else last):
            row[topics[i] & _TOPIC] += 1.0
        for k in range(slots):
            fits[k] = (row[k] + prior) * inverses[k]
        shared = 0.0
        for r in range(len(runs)):
            run = 0.0
            for k in range(RUN):
                run += pulls[(r * RUN + k) & _TOPIC] * fits[(r * RUN + k) & _TOPIC]
            runs[r] = run
            shared += run
        for i in range(first, last):
            head, old = tokens.list_starts[tokens.documents[i]], topics[i] & _TOPIC
            own, n = tokens.lists[head + 1 :], tokens.lists[head]
            shared += _shift(old, -1.0, prior, total_pull, sizes, pulls, work)
            listed, was = 0.0, 0
            for j in range(n):
                k = own[j] & _TOPIC
                was += j * (k == old)
                listed += fits[k] * ((own[j] >> _BITS) - (k == old))
                partial[j] = listed
            own[was] -= _ONE
            born = menu.born[0]
            unborn = menu.left[born] * prior / total_pull if born < len(menu.spare) else 0.0
            total = listed + shared + unborn
            if len(tokens.sums):
                sums, below, scale = tokens.sums[w], 0.0, 1.0 / total
                for j in range(n):
                    sums[own[j] & _TOPIC] += (partial[j] - below) * scale
                    below = partial[j]
            target, place = tokens.uniforms[i - skipped] * total, 0
            if target < listed:
                for j in range(n):
                    place += partial[j] <= target
                new = own[place] & _TOPIC
            else:
                if target < listed + shared or unborn == 0:
                    new = _from_menu(target - listed, runs, pulls, fits)
                else:
                    new, menu.born[0] = menu.spare[born], born + 1
                    pulls[new] = menu.left[born] - menu.left[born + 1]
                    runs[new // RUN] += pulls[new] * fits[new]
                    shared += pulls[new] * fits[new]
                if len(tokens.sums):
                    tokens.sums[w, new] += 1.0
                while place < n and own[place] & _TOPIC != new:
                    place += 1
                if place == n:
                    place = was if own[was] < _ONE else n
                    own[place], n = new, max(n, place + 1)
            own[place] += _ONE
            if own[was] < _ONE:
                n -= 1
                own[was] = own[n]
            tokens.lists[head], topics[i] = n, new
            shared += _shift(new & _TOPIC, 1.0, prior, total_pull, sizes, pulls, work)


@bare_kernel
def _shift(
    k: int, step: float, prior: float, total_pull: float, sizes: Array, pulls: Array, work: Array
) -> float:
    """Add a token to topic `k`, or take one away. Returns the change in the shared part."""
    sizes[k] += step
    work[0, k] += step
    work[2, k] = 1.0 / (sizes[k] + total_pull)
    fit = (work[0, k] + prior) * work[2, k]
    change = pulls[k] * (fit - work[1, k])
    work[1, k] = fit
    work[4, k // RUN] += change
    return change
