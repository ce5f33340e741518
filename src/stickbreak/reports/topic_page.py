"""The report of `stickbreak topics`."""

import math
from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

from stickbreak.data.phrases import short
from stickbreak.numerics.arrays import Array
from stickbreak.reports.page import colour, image, label, render
from stickbreak.reports.topics import Topics

_DRAWN = 15
_FEW = 30  # topics that need no families


@dataclass(frozen=True)
class Family:
    """Related topics, largest first."""

    topics: list[int]
    share: float
    words: list[str]


def topic_page(found: Topics) -> str:
    children: list[list[int]] = [[] for _ in found.shares]
    if found.is_tree:
        for k, parent in enumerate(found.model.parents_[1:], 1):
            children[parent].append(k)
    many = len(found.shares) > _FEW and not found.is_tree
    draw = partial(draw_topics, shares=found.shares, words=found.words, count=_DRAWN)
    return render(
        "topics.html",
        found=found,
        model=found.model,
        children=children,
        picture=image(draw, 0.7 + 0.25 * min(_DRAWN, len(found.shares))),
        families=families(found) if many else [],
    )


def draw_topics(axes: Axes, shares: Array, words: list[list[Any]], count: int) -> None:
    largest = np.argsort(-shares, kind="stable")[:count]
    names = [f"{label(' '.join(short(w, 16) for w in words[k][:4]), 68)} ({k})" for k in largest]
    axes.barh(np.arange(len(largest)), shares[largest], color=colour(0), tick_label=names)
    axes.set(xlabel="share of the tokens", ylim=(len(largest) - 0.4, -0.6))
    axes.xaxis.set_major_formatter(PercentFormatter(1))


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
