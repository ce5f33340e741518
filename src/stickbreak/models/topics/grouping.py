"""How the themes of a fit, or of a stream, are found.

`modularity` groups the fine topics. The tokens of a sample then start in their topic's theme, or in
a background, and the sampler of `gibbs` moves them among just those. That mends the topics which
straddled two themes. Themes that do not hold, by `agreement`, are then dissolved into the others.
Repeated `passages` have no part in any of this, and end in the background.
"""

import logging
from dataclasses import replace
from operator import call
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from stickbreak.engine.block_model import compact
from stickbreak.engine.streams import matched
from stickbreak.models.topics import heuristics as tuned
from stickbreak.models.topics.agreement import held
from stickbreak.models.topics.corpus import Corpus, Fixed, repeats, tally
from stickbreak.models.topics.gibbs import Franchise, Past
from stickbreak.models.topics.halves import are_related, has_themes
from stickbreak.models.topics.modularity import themes_of
from stickbreak.models.topics.passages import in_passages
from stickbreak.models.topics.shards import Shards
from stickbreak.models.topics.themes import Themes, added, are_grouped, by_size, common_of, distinct
from stickbreak.models.topics.ties import Ties
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.pool import Pool

log = logging.getLogger(__name__)


class Labelled(NamedTuple):
    """Tokens, in the order of their words, and the fine topic of each."""

    corpus: Corpus
    topics: Array

    @classmethod
    def of(cls, tokens: Array, n_words: int) -> Self:
        """From (3, tokens): documents, words and topics. Tokens of topic -1 are left out."""
        tokens = tokens[:, tokens[2] >= 0]
        documents, words, topics = tokens[:, np.argsort(tokens[1], kind="stable")]
        documents = compact(documents)
        return cls(Corpus(documents, words.astype(np.int32), documents.max() + 1, n_words), topics)

    @property
    def counts(self) -> Any:
        corpus = self.corpus
        return tally(corpus.documents, corpus.words, (corpus.n_documents, corpus.n_words))

    def words(self, n_topics: int) -> Any:
        return tally(self.topics, self.corpus.words, (n_topics, self.corpus.n_words))

    def uses(self, n_topics: int) -> Any:
        return tally(self.corpus.documents, self.topics, (self.corpus.n_documents, n_topics))

    def only(self, kept: Array) -> Self:
        """The `kept` tokens. Documents keep their numbers."""
        documents, words = self.corpus.documents[kept], self.corpus.words[kept]
        return type(self)(replace(self.corpus, documents=documents, words=words), self.topics[kept])

    @property
    def once(self) -> Self:
        """With one token for each word of a document, or one long table would take a theme over."""
        corpus = self.corpus
        return self.only(np.append(True, np.diff([corpus.words, corpus.documents]).any(axis=0)))

    def by_theme(self, homes: Array, general: Array) -> Self:
        """Labelled with their topics' `homes`. The `general` topics get one more label."""
        return self._replace(topics=np.where(general, homes.max() + 1, homes)[self.topics])

    def ties(self, n_topics: int) -> Ties:
        return Ties.of(
            self.counts, sparse.diags_array(1 / self.corpus.lengths) @ self.uses(n_topics)
        )


def guessed(words: Array, fine: Array) -> Themes:
    """From the fine topics and their counts alone, for a fit that was cut short."""
    rng, sizes = np.random.default_rng(0), fine.sum(axis=1)
    ties = Ties.of_words(words, sizes)
    homes, general = themes_of(ties, are_related(sparse.csr_array(fine.round()), rng), rng)
    return added(by_size(homes, sizes)[homes], general, ties, fine)


def found(
    sample: Labelled, fine: Array, limited: bool, sweeps: int, rng: np.random.Generator, pool: Pool
) -> Themes:
    """Of fine topics with the counts `fine`. The refit, if any, takes so many `sweeps`.

    Topics whose number was `limited` by the offer are no answer, so they are grouped with no test.
    """
    log.info("grouping %d topics into themes", n := len(fine))
    sample, passages = _without_passages(sample, rng)
    one, other = rng.spawn(2)
    tasks = (
        lambda: sample.ties(n),
        lambda: n > 1 and has_themes(sample.counts, one),
        lambda: limited or not _are_independent(sample, n, other),
    )
    results: list[Any] = [*pool.map(call, tasks)]
    ties, themed, related = results
    if not themed:
        return Themes.around(np.zeros(n, int), np.zeros(n, bool), ties)
    homes, general = themes_of(ties, related, rng, pool=pool, finer=tuned.finer(fine.sum()))
    homes, count = by_size(homes, fine.sum(axis=1) * ~general)[homes], homes.max() + 1
    single = sample.uses(n).nnz == sample.corpus.n_documents
    counts, sample, refit = sample.counts, sample.once, None
    tokens = sample.by_theme(homes, general)
    if are_grouped(homes, general) or (count > 1 and passages.any()):
        refit = _refitted(tokens, count, sweeps, rng)
    if count > 2 and (related or single):
        homes, labels = _dissolved(counts, sample, refit.tokens if refit else tokens, homes, rng)
        if len(alive := np.unique(homes)) < count:
            homes, count = compact(homes), len(alive)
            tokens = tokens._replace(topics=np.searchsorted(alive, labels))
            refit = _refitted(tokens, count, sweeps, rng)
    if refit is None:
        return added(homes, general & (count > 1), ties, fine)
    refit.counts[-1] += passages
    counts = distinct(refit.counts * fine.sum() / refit.counts.sum(), *tuned.DISTINCT)
    numbers = by_size(np.arange(count), counts[:-1].sum(axis=1))
    counts[numbers] = counts[:-1].copy()
    themes = Themes.around(numbers[homes], general, ties)
    return replace(themes, counts=counts, concentration=refit.concentration)


def _without_passages(sample: Labelled, rng: np.random.Generator) -> tuple[Labelled, Array]:
    """Also the documents that lose each word. They stay if the rest of the words has no themes."""
    corpus, cells = sample.corpus, in_passages(sample.counts)
    if cells.nnz:
        kept = cells[corpus.documents, corpus.words] == 0
        tokens = np.array([corpus.documents, corpus.words, sample.topics])
        if has_themes((rest := Labelled.of(tokens[:, kept], corpus.n_words)).counts, rng):
            return rest, cells.sum(axis=0)
    return sample, np.zeros(corpus.n_words)


def _dissolved(
    counts: Any, sample: Labelled, tokens: Labelled, homes: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """New `homes` for a sample's fine topics, and labels for its `tokens`, in themes that hold.

    The tokens of the others go to their document's theme, and a fine topic follows most of its own.
    Themes keep their numbers.
    """
    count = homes.max() + 1
    largest = tokens.uses(count + 1)[:, :count].toarray().argmax(axis=1)
    alive, largest = held(counts, largest, count, rng)
    kept = np.isin(np.arange(count + 1), [*alive, count])
    labels = np.where(kept[tokens.topics], tokens.topics, largest[tokens.corpus.documents])
    votes = tally(sample.topics, labels, (len(homes), count + 1)).toarray()
    hosts = alive[votes[:, alive].argmax(axis=1)]
    return np.where(kept[homes], homes, hosts), labels


def _are_independent(sample: Labelled, n_topics: int, rng: np.random.Generator) -> bool:
    """Whether the fine topics are what the model takes them for, and so an answer themselves.

    They must each span several documents, explain how those repeat words, and be unrelated.
    """
    uses, order = sample.uses(n_topics).T.tocsr(), np.argsort(sample.topics, kind="stable")
    spread = uses.sum() / (uses.power(2).sum(axis=1) / uses.sum(axis=1).clip(1)).sum()
    each = np.split(order, np.flatnonzero(np.diff(sample.topics[order])) + 1)
    found, by_chance = np.sum([repeats(sample.only(own).counts) for own in each], axis=0)
    return not (
        spread < tuned.SPREAD
        or found > tuned.REPEATS * by_chance + tuned.DEVIATIONS * np.sqrt(by_chance)
        or are_related(sample.words(n_topics), rng)
        or are_related(uses, rng)
    )


class _Refit(NamedTuple):
    tokens: Labelled
    counts: Array
    """The mean over draws, with the background last."""
    concentration: float


def _refitted(tokens: Labelled, count: int, sweeps: int, rng: np.random.Generator) -> _Refit:
    """From `tokens` that are labelled with one of `count` themes or, last, the background."""
    (corpus, labels), first = tokens, tokens.words(count + 1).toarray()
    common = np.pad(common_of(first[:-1], *tuned.SEEDED), ((0, 1), (0, 0)))
    places = labels, corpus.words
    labels = np.where(rng.random(len(labels)) * first[places] < common[places], count, labels)
    prior = Fixed().first_prior(corpus.frequencies, tuned.THEME_START[1])
    past = Past.none(corpus.n_words).widened(count + 1)  # so that each keeps its slot
    start = [labels.astype(np.int16)], 1.0, tuned.THEME_START[0], prior
    chain = Franchise(Shards.whole(corpus), *start, rng, past, closed=True)
    for sweep in range(sweeps):
        chain.sweep(record=sweep >= sweeps // 2)
        chain.draw_weights(("document_concentration",))
    chain.anchor()
    counts = chain.sums[:, : count + 1].T / np.float64(sweeps - sweeps // 2)
    counts += tuned.THEME_MEMORY * first
    return _Refit(Labelled(corpus, chain.labels[0]), counts, chain.document_concentration)


def followed(
    old: Themes | None, window: Labelled, fine: Array, news: int, fading: float, seed: int
) -> Themes:
    """After a batch of `news` documents of a stream. Every `old` theme keeps its number.

    `fine` has the fine topics' counts. The documents of the past are gone, so there is no refit.
    """
    rng, sizes, ties = np.random.default_rng(seed), fine.sum(axis=1), window.ties(len(fine))
    known, kept = np.zeros(0, int) if old is None else old.homes, ties
    if old is not None and old.ties is not None:  # a document is in several windows, and kept once
        kept = old.ties.then(ties, fading, min(news / window.corpus.n_documents, 1.0))
        ties = old.ties.then(ties, fading, 1.0)
    if not known.any() and not has_themes(window.counts, rng):
        return Themes.around(np.zeros(len(fine), int), sizes < 0, kept)
    related = are_related(sparse.csr_array(fine.round()), rng)
    if old is None:
        related = related or not _are_independent(window, len(fine), rng)
        homes, general = themes_of(ties, related, rng)
        homes = by_size(homes, sizes * ~general)[homes]
    else:
        start = np.append(known, np.arange(len(known), len(fine)))
        homes, general = _numbered(old, *themes_of(ties, related, rng, start), sizes)
    first_new = known.max(initial=-1) + 1
    if related and homes.max() >= max(first_new, 2):
        hosts = _dissolved(window.counts, window, window.by_theme(homes, general), homes, rng)[0]
        homes = compact(np.where((homes >= first_new) | general, hosts, homes))
    return replace(added(homes, general, ties, fine), ties=kept)


def _numbered(old: Themes, groups: Array, general: Array, sizes: Array) -> tuple[Array, Array]:
    """Homes, and the general topics. An old theme that no group continues keeps its topics."""
    n, count = len(old.homes), old.tree.default
    weights = (sizes[:n] + 1e-9) * ~(general[:n] | old.general)
    shared = sparse.csr_array((weights, (old.homes, groups[:n])), (count, groups.max() + 1))
    numbers = matched(shared, 0.0)
    lost = np.flatnonzero(~np.isin(old.homes, numbers) & ~old.general)
    numbers[numbers < 0] = count + np.arange(np.count_nonzero(numbers < 0))
    homes, general = numbers[groups], general.copy()
    homes[lost], general[lost] = old.homes[lost], False
    homes[general & ~np.isin(homes, homes[~general])] = 0
    return compact(homes), general
