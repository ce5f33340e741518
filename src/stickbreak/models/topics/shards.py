"""The Gibbs sweep over the tokens of a corpus, in shards that threads or workers keep.

Without its own counts, a token of word w in document d takes topic k in proportion to

    (n_dk + alpha_k) fit_k,   fit_k = (n_kw + eta_w) / (n_k + sum eta),

where alpha is the document concentration times the weights, and eta the word prior (Teh and others,
2006, section 5.3). The sum is taken in parts (Yao, Mimno and McCallum, 2009). The n_dk part is over
a short list of the document's topics. The alpha part is the same for all tokens of a word, and is
kept summed in runs of topics. A list is its length followed by entries, each a count shifted left
with a topic in the low bits.

A shard never changes, and no step reads anything but its arguments, so a lost one can be repeated.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from operator import itemgetter
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from stickbreak.data.out_of_core import OutOfCoreTable
from stickbreak.engine.crf import draw_tables
from stickbreak.models.topics import heuristics as tuned
from stickbreak.models.topics.cells import BITS, MOST_TOPICS, Cells, changes_of
from stickbreak.models.topics.corpus import Corpus, starts_of
from stickbreak.numerics import distributed
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.jit import bare_kernel, kernel
from stickbreak.numerics.pool import Pool

_ONE = MOST_TOPICS
_TOPIC = _ONE - 1
RUN = 16
_MOST_SHARDS = 32


class Tokens(NamedTuple):
    """Those of one shard."""

    documents: Array
    topics: Array
    word_starts: Array
    lists: Array
    list_starts: Array
    uniforms: Array
    sums: Array
    """(words, slots): takes each token's chances of the topics, unless it has no rows."""


class Words(NamedTuple):
    """Their prior, and their counts by topic as in `Cells`."""

    eta: Array
    eta_sum: float
    counts: Array
    topics: Array
    starts: Array
    whole: bool
    """Whether the counts include the shard's own tokens."""


class Menu(NamedTuple):
    """A shard's own copy of the topics, in a whole number of runs."""

    sizes: Array
    alpha: Array
    spare: Array
    """Empty slots, for the topics that are born."""
    left: Array
    """The alpha of all unborn topics after each birth."""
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
    return entries[:used] & _TOPIC, entries[:used] >> BITS


@bare_kernel
def _from_menu(target: float, runs: Array, alpha: Array, fits: Array) -> int:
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
        if alpha[k] > 0:
            chosen = k
            within -= alpha[k] * fits[k]
            if within < 0:
                break
    return chosen


@bare_kernel
def sweep_words(tokens: Tokens, words: Words, menu: Menu, work: Array) -> None:
    """Redraw the topics of the tokens. `work` is (5, slots)."""
    sizes, alpha, slots, topics = menu.sizes, menu.alpha, len(menu.sizes), tokens.topics
    row, fits, inverses, partial, runs = work[0], work[1], work[2], work[3], work[4, : slots // RUN]
    eta_sum = words.eta_sum
    for k in range(slots):
        inverses[k] = 1.0 / (sizes[k] + eta_sum)
    for w in range(len(words.eta)):
        first, last, prior = tokens.word_starts[w], tokens.word_starts[w + 1], words.eta[w]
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
                run += alpha[(r * RUN + k) & _TOPIC] * fits[(r * RUN + k) & _TOPIC]
            runs[r] = run
            shared += run
        for i in range(first, last):
            head, old = tokens.list_starts[tokens.documents[i]], topics[i] & _TOPIC
            own, n = tokens.lists[head + 1 :], tokens.lists[head]
            shared += _shift(old, -1.0, prior, eta_sum, sizes, alpha, work)
            listed, was = 0.0, 0
            for j in range(n):
                k = own[j] & _TOPIC
                was += j * (k == old)
                listed += fits[k] * ((own[j] >> BITS) - (k == old))
                partial[j] = listed
            own[was] -= _ONE
            born = menu.born[0]
            unborn = menu.left[born] * prior / eta_sum if born < len(menu.spare) else 0.0
            total = listed + shared + unborn
            if len(tokens.sums):
                sums, below, scale = tokens.sums[w], 0.0, 1.0 / total
                for j in range(n):
                    sums[own[j] & _TOPIC] += (partial[j] - below) * scale
                    below = partial[j]
            target, place = tokens.uniforms[i] * total, 0
            if target < listed:
                for j in range(n):
                    place += partial[j] <= target
                new = own[place] & _TOPIC
            else:
                if target < listed + shared or unborn == 0:
                    new = _from_menu(target - listed, runs, alpha, fits)
                else:
                    new, menu.born[0] = menu.spare[born], born + 1
                    alpha[new] = menu.left[born] - menu.left[born + 1]
                    runs[new // RUN] += alpha[new] * fits[new]
                    shared += alpha[new] * fits[new]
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
            shared += _shift(new & _TOPIC, 1.0, prior, eta_sum, sizes, alpha, work)


@bare_kernel
def _shift(
    k: int, step: float, prior: float, eta_sum: float, sizes: Array, alpha: Array, work: Array
) -> float:
    """Add a token to topic `k`, or take one away. Returns the change in the shared part."""
    sizes[k] += step
    work[0, k] += step
    work[2, k] = 1.0 / (sizes[k] + eta_sum)
    fit = (work[0, k] + prior) * work[2, k]
    change = alpha[k] * (fit - work[1, k])
    work[1, k] = fit
    work[4, k // RUN] += change
    return change


@dataclass(frozen=True, eq=False)
class Shard:
    corpus: Corpus
    topics: Array
    lists: Array
    halves: Array | None = None
    """Each token's topic if all were cut in two, between the offer of splits and their choice."""

    @classmethod
    def of(cls, corpus: Corpus, topics: Array) -> Self:
        lists = make_lists(topics[corpus.by_document], corpus.list_starts, MOST_TOPICS)
        return cls(corpus, topics, lists)

    def __sizeof__(self) -> int:
        """Dask moves what it takes to be small."""
        return self.corpus.__sizeof__() + self.topics.nbytes + self.lists.nbytes

    def labels(self) -> Array:
        return self.topics

    def word_counts(self) -> Cells:
        return changes_of(self.corpus.word_starts, self.topics[:0], self.topics)

    def document_counts(self, slots: int) -> Any:
        """(slots, documents)"""
        heads = self.corpus.list_starts
        (topics, counts), starts = read_lists(self.lists, heads), starts_of(self.lists[heads[:-1]])
        shape = slots, self.corpus.n_documents
        return sparse.csc_array((counts.astype(float), topics, starts), shape).tocsr()

    def tables(self, alpha: Array, seed: int) -> Array:
        """A draw of the number of tables that serve each topic."""
        topics, counts = read_lists(self.lists, self.corpus.list_starts)
        tables = draw_tables(counts, alpha[topics], np.random.default_rng(seed))
        return np.bincount(topics, tables, len(alpha))

    def relabelled(self, numbers: Array) -> tuple[Self, None]:
        """With `numbers` in place of the topics or, if there are any, of the halves."""
        labels = self.topics if self.halves is None else self.halves
        return self.of(self.corpus, numbers.astype(np.int16)[labels]), None

    def sweep(
        self, menu: Menu, seed: int, words: Words, sums: Array | None, seat: bool
    ) -> tuple[Self, tuple[Array, Array, Any, Any]]:
        """With the tokens redrawn. Also the sizes, alpha, any change in counts, and any tables.

        The tokens' chances are added to `sums`, which is only for a shard in this process.
        """
        corpus, menu, rng = self.corpus, Menu(*map(np.copy, menu)), np.random.default_rng(seed)
        after = replace(self, topics=self.topics.copy(), lists=self.lists.copy())
        tokens = Tokens(
            corpus.documents,
            after.topics,
            corpus.word_starts,
            after.lists,
            corpus.list_starts,
            rng.random(len(corpus)),
            np.zeros((0, 0), np.float32) if sums is None else sums,
        )
        # What came from another process may be read-only, and would compile anew.
        own = Words(
            words.eta.copy(),
            words.eta_sum,
            words.counts.astype(float),
            words.topics.copy(),
            words.starts.copy(),
            words.whole,
        )
        sweep_words(tokens, own, menu, np.empty((5, len(menu.sizes))))
        changes = changes_of(corpus.word_starts, self.topics, after.topics) if words.whole else None
        tables = after.tables(menu.alpha, int(rng.integers(2**63))) if seat else None
        return after, (menu.sizes, menu.alpha, changes, tables)


def cuts(sizes: Array, count: int) -> list[int]:
    """The ends of `count` runs that hold about equally many tokens."""
    inner = np.searchsorted(sizes.cumsum(), sizes.sum() * np.arange(1, count) / count)
    return [0, *inner.tolist(), len(sizes)]


def shards_for(n_tokens: int) -> int:
    """It depends on the corpus alone, so that threads, workers and blocks change no result."""
    if n_tokens < tuned.EXACT_TOKENS:
        return 1
    return min(tuned.FEWEST_SHARDS * -(-n_tokens // tuned.SHARDED_TOKENS), _MOST_SHARDS)


@dataclass(eq=False)
class Shards:
    """`corpora` and `states` are futures if `client` is set."""

    corpora: list[Any]
    tokens: list[int]
    """How many each shard has."""
    lengths: Array
    frequencies: Array
    pool: Pool
    client: Any = None
    states: list[Any] = field(default_factory=list)
    """For each bundle: its shards, and what their last step found."""
    bundles: list[list[int]] = field(default_factory=list)
    """The shards that go in one task, as each task costs a cluster some milliseconds."""

    @classmethod
    def whole(cls, corpus: Corpus) -> Self:
        return cls([corpus], [len(corpus)], corpus.lengths, corpus.frequencies, Pool())

    @classmethod
    def of(cls, counts: Any, lengths: Array, frequencies: Array, pool: Pool) -> Self:
        """From a CSR matrix or its blocks on a cluster, with the sums of its rows and columns."""
        ends = np.unique(cuts(lengths, shards_for(int(lengths.sum()))))
        spans = [slice(*pair) for pair in pairwise(ends.tolist())]
        client = pool.client if len(spans) > 1 else None
        if isinstance(counts, OutOfCoreTable):
            corpora = distributed.submit(pool.client, _joined, *_pieces(counts, spans))
            corpora = corpora if client else list(distributed.results(pool.client, corpora))
        elif client is None:
            corpora = list(pool.map(lambda span: Corpus.of(counts[span]), spans))
        else:
            corpora = distributed.submit(client, Corpus.of, [counts[span] for span in spans])
        tokens = [int(lengths[span].sum()) for span in spans]
        return cls(corpora, tokens, lengths.astype(int), frequencies.astype(int), pool, client)

    def __len__(self) -> int:
        return len(self.corpora)

    def deal(self, labels: Sequence[Array]) -> None:
        """Start from these topics. Nothing earlier is needed then to make a lost shard again."""
        threads = sum(self.client.nthreads().values()) if self.client else 0
        size = max(len(self) // threads, 1) if threads else 1
        self.bundles = [list(range(len(self))[s : s + size]) for s in range(0, len(self), size)]
        self.states = self._map(_dealt, self._bundled(self.corpora), self._bundled(labels))

    def ask(self, step: Callable[..., Any], *each: Sequence[Any]) -> list[Any]:
        """What `step` finds in every shard. `each` holds further arguments, by shard."""
        return self._fetched(self._map(_ask, self.states, self._calls(step, each)))

    def change(self, step: Callable[..., tuple[Shard, Any]], *each: Sequence[Any]) -> list[Any]:
        """The same for a step that returns the next shard before its findings."""
        self.states = self._map(_change, self.states, self._calls(step, each))
        return self._fetched(self._map(itemgetter(1), self.states))

    def _calls(self, step: Callable[..., Any], each: Sequence[Sequence[Any]]) -> list[Any]:
        """Dask would look for tasks among arguments that it could see."""
        arguments = [[own[s] for own in each] for s in range(len(self))]
        return [partial(_call, step, own) for own in self._bundled(arguments)]

    def _bundled(self, items: Sequence[Any]) -> list[list[Any]]:
        return [[items[s] for s in bundle] for bundle in self.bundles]

    def _map(self, function: Callable[..., Any], *arguments: Sequence[Any]) -> list[Any]:
        if self.client is not None:
            return distributed.submit(self.client, function, *arguments)
        return list(self.pool.map(lambda own: function(*own), list(zip(*arguments, strict=True))))

    def _fetched(self, found: list[Any]) -> list[Any]:
        fetched = found if self.client is None else distributed.results(self.client, found)
        return [own for bundle in fetched for own in bundle]


_State = tuple[Sequence[Shard], Sequence[Any]]


def _dealt(corpora: list[Corpus], topics: list[Array]) -> _State:
    return list(map(Shard.of, corpora, topics)), []


def _call(step: Callable[..., Any], arguments: list[Any], shards: Sequence[Shard]) -> list[Any]:
    return [step(shard, *own) for shard, own in zip(shards, arguments, strict=True)]


def _ask(state: _State, call: Callable[..., list[Any]]) -> list[Any]:
    return call(state[0])


def _change(state: _State, call: Callable[..., list[Any]]) -> _State:
    shards, found = zip(*call(state[0]), strict=True)
    return shards, found


def _pieces(counts: OutOfCoreTable, spans: list[slice]) -> tuple[list[list[Any]], list[slice]]:
    """The blocks that each span of documents lies in, and the span within those."""
    blocks, within = [], []
    for span in spans:
        own = [b for b, s in enumerate(counts.spans) if s.start < span.stop and span.start < s.stop]
        first = counts.spans[own[0]].start
        blocks.append([counts.blocks[b] for b in own])
        within.append(slice(span.start - first, span.stop - first))
    return blocks, within


def _joined(blocks: list[Any], span: slice) -> Corpus:
    return Corpus.of(sparse.vstack(blocks, "csr")[span])
