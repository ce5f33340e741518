"""The report of `stickbreak topics`: each topic's words and documents, and families of topics."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

from stickbreak.data.phrases import counted, short
from stickbreak.io.texts import Documents
from stickbreak.numerics.arrays import Array
from stickbreak.reports.page import colour, image, label, provenance, render
from stickbreak.reports.topic_groups import Grouping, Shares, Sums, added, draw_course, sums_of

_CHUNK_NUMBERS = 8_000_000
_BEST = 3  # topics kept for each document
_SLIGHT = 0.05  # a smaller share does not make a document typical
_WORDS = 12
_EXCERPT = 220  # characters
_DRAWN = 15
_FIGURES = "concentration", "document_concentration", "n_iter", "mixed", "background_share"
_SHORT = 20  # tokens in the median document, up to which --embed is suggested
_COURSES, _TABLED = 6, (8, 40)  # topics that are drawn by group; topics and groups in the table
_FEW = 30  # topics that need no families


@dataclass(frozen=True, eq=False)
class Totals:
    """What adds up over blocks of documents."""

    n_documents: int
    n_empty: int
    n_tokens: int
    sizes: Array
    members: Array
    """How many documents have each topic first or, in a tree, on their path."""
    groups: Sums

    def __add__(self, other: Self) -> Self:
        sums = {
            name: own + vars(other)[name] for name, own in vars(self).items() if name != "groups"
        }
        return type(self)(**sums, groups=added(self.groups, other.groups))


@dataclass(frozen=True, eq=False)
class Topics:
    """A topic model's verdict on documents."""

    model: Any
    counts: Any
    documents: Documents
    fitted_here: bool
    notes: Sequence[str] = ()
    """On how the words were counted."""
    vectors: Array | None = None
    """For a model that goes by them. A document with no text has zeros."""
    grouping: Grouping | None = None
    of_all: Totals | None = None
    """If the documents are a sample."""

    @property
    def is_tree(self) -> bool:
        return hasattr(self.model, "parents_")

    @cached_property
    def lengths(self) -> Array:
        return np.asarray(self.counts.sum(axis=1), np.int64)

    @cached_property
    def worded(self) -> Array:
        """Which documents have something to go by."""
        return np.asarray(self.lengths > 0 if self.vectors is None else self.vectors.any(axis=1))

    @cached_property
    def _verdicts(self) -> tuple[Array, Array, Totals]:
        """Each document's best topics, or its path; their shares; and the totals."""
        model, best, shares, groups, worded = self.model, [], [], Sums(), self.worded
        sizes, step = np.zeros(model.n_topics_), 1 + _CHUNK_NUMBERS // max(model.n_topics_, 256)
        rows, weights = (
            (self.counts, self.lengths) if self.vectors is None else (self.vectors, worded)
        )
        cells = self.documents.groups
        keys = None if self.grouping is None or cells is None else self.grouping.keys(cells)
        for span in (slice(first, first + step) for first in range(0, len(worded), step)):
            found = model.transform(rows[span])
            sizes += weights[span] @ found
            if keys is not None:
                groups = added(
                    groups, sums_of(keys[span].filter(worded[span]), found[worded[span]])
                )
            if self.is_tree:
                best.append(model.paths_of(found))
            else:
                best.append(np.argsort(-found, axis=1, kind="stable")[:, :_BEST])
            shares.append(np.take_along_axis(found, best[-1], axis=1))
        firsts = np.concatenate(best)[worded, : None if self.is_tree else 1]
        members = np.bincount(firsts.ravel(), minlength=len(sizes))
        numbers = len(worded), int(np.count_nonzero(~worded)), int(self.lengths.sum())
        return (
            np.concatenate(best),
            np.concatenate(shares),
            Totals(*numbers, sizes, members, groups),
        )

    @property
    def totals(self) -> Totals:
        return self.of_all or self._verdicts[2]

    @cached_property
    def by_group(self) -> Shares | None:
        return Shares.of(self.grouping, self.totals.groups) if self.grouping else None

    @cached_property
    def background(self) -> list[str]:
        """Its most probable words, if there is one."""
        if not getattr(self.model, "background_share_", 0):
            return []
        top = np.argsort(-self.model.background_, kind="stable")[:_WORDS]
        return list(map(str, self.model.vocabulary_[top]))

    @cached_property
    def shares(self) -> Array:
        """Of the words that are not background or, from vectors, of the documents."""
        sizes = self.model.weights_ if self.fitted_here else self.totals.sizes
        return np.asarray(sizes / sizes.sum())

    @cached_property
    def by_size(self) -> list[int]:
        return list(np.argsort(-self.shares, kind="stable").tolist())

    @cached_property
    def words(self) -> list[list[str]]:
        return [list(map(str, words)) for words in self.model.top_words(_WORDS)]

    @cached_property
    def coherence(self) -> Array:
        return np.asarray(self.model.coherence(self.counts).round(3))

    def typical(self, topic: int, count: int) -> list[tuple[str, float, str]]:
        """The name, share and start of documents that are given to a topic and use its words."""
        best, shares, _ = self._verdicts
        worded, names = self.worded[:, None], self.documents.names
        rows, places = np.nonzero((best == topic) & (shares > _SLIGHT) & worded)
        top = np.argsort(-self.model.components_[topic], kind="stable")[:_WORDS]
        used = 1 + self.counts[:, top].sign().sum(axis=1)[rows]
        merits = shares[rows, places] ** 2 * used / np.sqrt(self.lengths[rows] + self._usual_length)
        numbers = range(len(best)) if self.documents.rows is None else self.documents.rows
        chosen, found = np.argsort(-merits, kind="stable")[: 10 * count], dict[str, Any]()
        for d, place in zip(rows[chosen].tolist(), places[chosen], strict=True):
            name, text = names[d] if names else f"row {numbers[d]}", self._excerpt(d)
            found.setdefault(text, (name, shares[d, place], text))  # copies are shown once
        return list(found.values())[:count]

    @cached_property
    def _usual_length(self) -> float:
        return float(np.median(self.lengths[self.worded]))

    def _excerpt(self, row: int) -> str:
        """Without the text, its most frequent words."""
        if self.documents.texts is None:
            own = self.counts[[row]]
            top = own.indices[np.argsort(-own.data, kind="stable")[:_WORDS]]
            return " ".join(map(str, self.model.vocabulary_[top]))
        text = " ".join(self.documents.texts[row][: 10 * _EXCERPT].split())
        return text if len(text) <= _EXCERPT else text[:_EXCERPT] + "…"

    def headline(self) -> str:
        count, documents = len(self.shares), counted(self.totals.n_documents, "document")
        topics = counted(count, "topic") + " in a tree" * self.is_tree
        if self.fitted_here:
            return f"{topics} in {self.documents.source} ({documents})."
        return f"Read {documents} of {self.documents.source} with a model of {topics}."

    def remarks(self) -> list[str]:
        found, n = [*self.documents.notes, *self.notes], len(self.lengths)
        if n < self.totals.n_documents:
            what = "The topics are learned" if self.fitted_here else "Typical documents come"
            found.append(f"{what} from a random {n:,} of the documents. All are labelled.")
        if empty := self.totals.n_empty:
            found.append(
                f"Documents with no word to go by keep their row, with no topic: {empty:,}."
            )
        if not getattr(self.model, "mixed_", True):
            found.append("The texts are short, so each is taken to have one topic.")
        if getattr(self.model, "count_limited_", False):
            found.append("The text would bear still finer topics than these.")
        return found

    def advice(self) -> list[str]:
        """What else the command can do for these documents."""
        found, levels = [], [] if self.is_tree else self.model.levels_
        if self.background:
            found.append(f"Background, in no topic: {' '.join(map(short, self.background[:8]))}.")
        most = self.totals.n_documents if self.fitted_here else math.inf
        if others := [str(n) for n in levels if n != self.model.n_topics_ and n <= most]:
            found.append(
                f"Other levels, for --count: {', '.join(others)}. --split K opens topic K."
            )
        plain = self.fitted_here and self.vectors is None and self.documents.texts
        if plain and self._usual_length <= _SHORT:
            found.append("For texts this short, --embed often finds better topics, by meaning.")
        return found

    def page(self) -> str:
        children: list[list[int]] = [[] for _ in self.shares]
        if self.is_tree:
            for k, parent in enumerate(self.model.parents_[1:], 1):
                children[parent].append(k)
        height = 0.7 + 0.25 * min(_DRAWN, len(self.shares))
        picture = image(height, draw_topics, self.shares, self.words, _DRAWN)
        related = families(self) if len(self.shares) > _FEW and not self.is_tree else []
        course, groups = None, self.by_group
        if groups and groups.grouping.ordered and len(groups.groups) > 1:
            names = [_name(self.words, k) for k in range(len(self.words))]
            course = image(4.2, draw_course, groups, names, _COURSES)
        parts = {"children": children, "picture": picture, "families": related, "course": course}
        return render("topics.html", self, (), tabled=_TABLED, **parts)

    def per_document(self) -> pl.DataFrame:
        """`topic` is the largest or, in a tree, the leaf."""
        best, shares, _ = self._verdicts
        first = -1 if self.is_tree else 0
        found = {"topic": best[:, first], "share": shares[:, first].round(4)}
        for place in range(best.shape[1]):
            if self.is_tree:
                found[f"level_{place}"] = best[:, place]
            elif place:
                found[f"topic_{place + 1}"] = best[:, place]
                found[f"share_{place + 1}"] = shares[:, place].round(4)
        table = pl.DataFrame(found).select(pl.when(pl.Series(self.worded)).then(pl.all()))
        named = {"file": self.documents.names} if self.documents.names else {}
        rows = pl.DataFrame({"row": np.arange(len(best)), **named, "tokens": self.lengths})
        return rows.hstack(table)

    def per_topic(self) -> pl.DataFrame:
        model = self.model
        tree = {"parent": model.parents_, "level": model.levels_} if self.is_tree else {}
        return pl.DataFrame(
            {
                "topic": np.arange(len(self.shares)),
                **tree,
                "share": self.shares.round(6),
                "documents": self.totals.members,
                "coherence": self.coherence,
                "words": [" ".join(words) for words in self.words],
            }
        )

    def summary(self) -> dict[str, Any]:
        model = self.model
        return {
            "n_topics": model.n_topics_,
            **({} if self.is_tree else {"levels": model.levels_}),
            "n_documents": self.totals.n_documents,
            "n_empty_documents": self.totals.n_empty,
            "n_tokens": self.totals.n_tokens,
            "n_words": model.n_features_in_,
            **provenance(model, self.documents.source),
            **{name: getattr(model, f"{name}_") for name in _FIGURES if hasattr(model, f"{name}_")},
            "background_words": self.background,
            "topics": [
                row | {"words": self.words[row["topic"]]} for row in self.per_topic().to_dicts()
            ],
        }


@dataclass(frozen=True)
class Family:
    """Related topics, largest first."""

    topics: list[int]
    share: float
    words: list[str]


def _name(words: list[list[Any]], k: int) -> str:
    return f"{label(' '.join(short(w, 16) for w in words[k][:4]), 68)} ({k})"


def draw_topics(axes: Axes, shares: Array, words: list[list[Any]], count: int) -> None:
    largest = np.argsort(-shares, kind="stable")[:count]
    names = [_name(words, k) for k in largest]
    axes.barh(np.arange(len(largest)), shares[largest], color=colour(0), tick_label=names)
    axes.set(xlabel="share", ylim=(len(largest) - 0.4, -0.6))
    axes.xaxis.set_major_formatter(lambda share, _: f"{100 * share:.3g}%")


def families(found: Topics) -> list[Family]:
    """Ward's clusters of the topics' square-rooted word chances, less what all topics share."""
    roots = np.sqrt(found.model.components_, dtype=np.float32)
    roots -= roots.mean(axis=0)
    roots /= np.linalg.norm(roots, axis=1, keepdims=True) + 1e-20
    distances = np.sqrt(np.maximum(2 - 2 * roots @ roots.T, 0))
    tree = linkage(squareform(distances, checks=False), "ward")
    labels = fcluster(tree, round(2 * math.sqrt(len(roots))), "maxclust")
    groups = [[k for k in found.by_size if labels[k] == label] for label in np.unique(labels)]
    each = [Family(own, found.shares[own].sum(), _words(found, own)) for own in groups]
    return sorted(each, key=lambda family: -family.share)


def _words(found: Topics, topics: list[int]) -> list[str]:
    """Those that rank high in many of the topics."""
    votes: Counter[str] = Counter()
    for k in topics:
        votes.update({word: 20 - rank for rank, word in enumerate(found.words[k])})
    return [word for word, _ in votes.most_common(7)]
