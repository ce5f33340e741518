"""The report of `stickbreak topics`."""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

from stickbreak.reports.page import render
from stickbreak.reports.topics import Topics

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
    return render(
        "topics.html",
        found=found,
        model=found.model,
        children=children,
        families=families(found) if many else [],
    )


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
