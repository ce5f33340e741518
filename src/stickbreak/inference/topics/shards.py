"""A corpus cut into shards, which threads work on here or workers keep on a cluster."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from operator import itemgetter
from typing import Any, Self

import numpy as np
from scipy import sparse

from stickbreak.data.stored import Stored
from stickbreak.inference.topics.corpus import Corpus
from stickbreak.inference.topics.shard import Shard
from stickbreak.numerics import cluster
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.pool import Pool

TURNS = 4
"""The runs that words are cut into, where there are several shards."""
_EXACT_TOKENS = 1_000_000  # a smaller corpus is one shard
_TURN_TOKENS = 10_000_000  # for each TURNS shards
_MOST_SHARDS = 32


def cuts(sizes: Array, count: int) -> list[int]:
    """The ends of `count` runs that hold about equally many tokens."""
    inner = np.searchsorted(sizes.cumsum(), sizes.sum() * np.arange(1, count) / count)
    return [0, *inner.tolist(), len(sizes)]


def shards_for(n_tokens: int) -> int:
    """It depends on the corpus alone, so that threads, workers and blocks change no result."""
    if n_tokens < _EXACT_TOKENS:
        return 1
    return min(TURNS * -(-n_tokens // _TURN_TOKENS), _MOST_SHARDS)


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
    """Each shard, and what its last step found."""

    @classmethod
    def whole(cls, corpus: Corpus) -> Self:
        return cls([corpus], [len(corpus)], corpus.lengths, corpus.frequencies, Pool())

    @classmethod
    def of(cls, counts: Any, lengths: Array, frequencies: Array, pool: Pool) -> Self:
        """From a CSR matrix or its blocks on a cluster, with the sums of its rows and columns."""
        ends = np.unique(cuts(lengths, shards_for(int(lengths.sum()))))
        spans = [slice(*pair) for pair in pairwise(ends.tolist())]
        client = pool.client if len(spans) > 1 else None
        if isinstance(counts, Stored):
            corpora = cluster.submit(pool.client, _joined, *_pieces(counts, spans))
            corpora = corpora if client else list(cluster.results(pool.client, corpora))
        elif client is None:
            corpora = list(pool.map(lambda span: Corpus.of(counts[span]), spans))
        else:
            corpora = cluster.submit(client, Corpus.of, [counts[span] for span in spans])
        tokens = [int(lengths[span].sum()) for span in spans]
        return cls(corpora, tokens, lengths.astype(int), frequencies.astype(int), pool, client)

    def __len__(self) -> int:
        return len(self.corpora)

    def deal(self, labels: Sequence[Array]) -> None:
        """Start from these topics. Nothing earlier is needed then to make a lost shard again."""
        self.states = self._map(_dealt, self.corpora, labels)

    def ask(self, step: Callable[..., Any], *each: Sequence[Any]) -> list[Any]:
        """What `step` finds in every shard. `each` holds further arguments, by shard."""
        return self._fetched(self._map(_ask, self.states, self._calls(step, each)))

    def change(self, step: Callable[..., tuple[Shard, Any]], *each: Sequence[Any]) -> list[Any]:
        """The same for a step that returns the next shard before its findings."""
        self.states = self._map(_ask, self.states, self._calls(step, each))
        return self._fetched(self._map(itemgetter(1), self.states))

    def _calls(self, step: Callable[..., Any], each: Sequence[Sequence[Any]]) -> list[Any]:
        """Dask would look for tasks among arguments that it could see."""
        return [partial(_call, step, [own[s] for own in each]) for s in range(len(self))]

    def _map(self, function: Callable[..., Any], *arguments: Sequence[Any]) -> list[Any]:
        if self.client is not None:
            return cluster.submit(self.client, function, *arguments)
        return list(self.pool.map(lambda own: function(*own), list(zip(*arguments, strict=True))))

    def _fetched(self, found: list[Any]) -> list[Any]:
        return found if self.client is None else list(cluster.results(self.client, found))


def _dealt(corpus: Corpus, topics: Array) -> tuple[Shard, None]:
    return Shard.of(corpus, topics), None


def _call(step: Callable[..., Any], arguments: list[Any], shard: Shard) -> Any:
    return step(shard, *arguments)


def _ask(state: tuple[Shard, Any], call: Callable[[Shard], Any]) -> Any:
    return call(state[0])


def _pieces(counts: Stored, spans: list[slice]) -> tuple[list[list[Any]], list[slice]]:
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
