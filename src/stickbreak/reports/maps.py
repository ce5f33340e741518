"""Rows as points in a plane: their own two columns, a projection, or a map of neighbours.

The projection is Fisher's discriminant. Where it hides what the rows' neighbours show, as for
rings and embeddings, the map takes over. That pulls near neighbours together and pushes random
pairs apart, with the losses of PaCMAP (Wang, Huang, Rudin and Shaposhnik, 2021).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh

from stickbreak.numerics.arrays import Array
from stickbreak.reports.contrasts import Column
from stickbreak.reports.page import label

MAPPED = 2500  # rows in a map
_MOST_AXES, _COMPONENTS = 200, 40  # columns in a projection; principal components in a map
_WIDE = 48  # columns of numbers, from which a projection would part even clusters made of noise
_NEAR, _FAR, _STEPS = 8, 12, 120
_GRAVITY = 0.003  # without which clusters drift apart until each is a dot
_HIDES = 0.1  # the share of neighbours that a projection may put in another cluster


class Plane(NamedTuple):
    kind: str
    """"columns", "projection" or "map"."""
    points: Array
    """Of the first rows."""
    titles: list[str]


def plane_of(columns: Sequence[Column], values: Array, labels: Array) -> Plane:
    """The rows are in random order."""
    points, names, smooth = _axes(columns, values, labels)
    if len(names) <= 2 and smooth.all():
        return Plane("columns", points, names)
    wide = bool(smooth.all()) and len(names) >= _WIDE
    points = np.where(smooth, _tamed(points, wide), points)
    points = points - points.mean(axis=0)
    points /= (
        points.std() + 1e-100
        if wide
        else np.maximum(points.std(axis=0), np.where(smooth, 1e-100, 0.4))
    )
    if len(names) <= 2:
        return Plane("projection", _shaken(np.c_[points, 0 * labels][:, :2]), [*names, ""][:2])
    flat, titles = _discriminants(points, labels, names)
    if len(labels) > 5 * _NEAR:
        scores, own = _principal(points[:MAPPED]), labels[:MAPPED]
        near = _neighbours(scores)
        kept = [(own[each] == own[:, None]).mean() for each in (near, _neighbours(flat[:MAPPED]))]
        if wide or kept[1] < kept[0] - _HIDES:
            return Plane("map", _mapped(scores, near), ["", ""])
    return Plane("projection", flat if smooth.any() else _shaken(flat), titles)


def _axes(
    columns: Sequence[Column], values: Array, labels: Array
) -> tuple[Array, list[str], Array]:
    """Named axes with each gap at its cluster's mean, and which of them are measurements."""
    axes, names, smooth = [], [], []
    for column, cells in zip(columns, values.T, strict=True):
        own, gaps = [cells], np.isnan(cells)
        if column.categories is not None:
            counts = np.bincount(cells[~gaps].astype(int))
            common = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), 10)]
            own = [np.where(gaps, np.nan, cells == code) for code in common] or own
        elif column.kind == "angles" and len(columns) > 2:
            own = [wave(2 * np.pi * cells / column.period) for wave in (np.cos, np.sin)]
        axes += own
        names += [label(column.name, 28)] * len(own)
        smooth += [column.kind not in ("categories", "flags")] * len(own)
    points = np.column_stack(axes)
    for axis in points.T:
        if (gaps := np.isnan(axis)).any():
            known = np.nan_to_num(axis)
            overall = known.sum() / max((~gaps).sum(), 1)
            sums, counts = np.bincount(labels, known), np.bincount(labels, ~gaps)
            axis[gaps] = ((sums + 1e-9 * overall) / (counts + 1e-9))[labels[gaps]]
    return points, names, np.array(smooth)


def _tamed(points: Array, alike: bool) -> Array:
    """With long tails drawn in. Columns in `alike` units keep their relative sizes."""
    low, middle, high = np.quantile(points[:MAPPED], [0.05, 0.5, 0.95], axis=0)
    width = np.where(high > low, high - low, np.abs(points - middle).max(axis=0) + 1e-300)
    alike = alike and width.max() < 20 * np.median(width)
    return np.asarray(np.arcsinh((points - middle) / width).clip(-2, 2) * (width if alike else 1))


def _shaken(points: Array) -> Array:
    """So that equal rows do not hide each other."""
    noise = np.random.default_rng(0).normal(size=points.shape)
    return np.asarray(points + 0.08 * (points.std() or 1.0) * noise)


def _discriminants(values: Array, labels: Array, names: list[str]) -> tuple[Array, list[str]]:
    """The two directions with most spread between clusters for the spread within them."""
    _, groups, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    means = np.array([values[groups == k].mean(axis=0) for k in range(len(sizes))])
    chosen = np.sort(np.argsort(-(sizes @ means**2), kind="stable")[:_MOST_AXES])
    values, centres, n = values[:, chosen], means[:, chosen][groups], len(values)
    within = (values - centres).T @ (values - centres) / n
    # A little of the total spread settles the directions that two clusters or one leave open.
    between = centres.T @ centres / n + 0.01 * within @ within
    ridge = 0.1 + len(chosen) / n  # without which a category would shrink its cluster to a dot
    directions = eigh(between, within + ridge * np.eye(len(chosen)))[1][:, :-3:-1]
    loadings = values.T @ (values @ directions)
    leaders = np.argsort(-np.abs(loadings), axis=0, kind="stable").T
    directions = directions * np.where(loadings[leaders[:, 0], [0, 1]] < 0, -1, 1)
    ranked = [list(dict.fromkeys(names[j] for j in chosen[order])) for order in leaders]
    return values @ directions, ["a blend led by " + "\nand ".join(best[:2]) for best in ranked]


def _principal(points: Array) -> Array:
    """The leading principal components, from a randomised range if there are many."""
    points = points - points.mean(axis=0)
    if points.shape[1] > 3 * _COMPONENTS:
        basis = np.random.default_rng(0).normal(size=(points.shape[1], 2 * _COMPONENTS))
        for _ in range(3):
            basis = np.linalg.qr(points.T @ (points @ basis))[0]
        points = points @ basis
    return np.asarray(points @ eigh(points.T @ points)[1][:, : -_COMPONENTS - 1 : -1])


def _neighbours(points: Array) -> Array:
    points = points.astype(np.float32)
    distances = (points**2).sum(axis=1) / 2 - points @ points.T
    np.fill_diagonal(distances, np.inf)
    return np.argpartition(distances, _NEAR, axis=1)[:, :_NEAR]


def _mapped(scores: Array, near: Array) -> Array:
    """By Adam, from the first two components. Points are complex numbers."""
    n, rng = len(scores), np.random.default_rng(0)
    z = (scores[:, 0] + 1j * scores[:, 1]) / (scores[:, 0].std() or 1.0)
    z = (z + 1e-3 * (rng.normal(size=n) + 1j * rng.normal(size=n))).astype(np.complex64)
    mean, square = np.zeros_like(z), np.zeros(n, np.float32)
    for step in range(1, _STEPS + 1):
        close, far = z[:, None] - z[near], z[:, None] - z[rng.integers(n, size=(n, _FAR))]
        pulls = close * (10 * (3 if 3 * step < _STEPS else 1) / (11 + np.abs(close) ** 2) ** 2)
        gradient = pulls.sum(axis=1) - 6 * (far / (2 + np.abs(far) ** 2) ** 2).sum(axis=1)
        ends = (np.bincount(near.ravel(), part.ravel(), n) for part in (pulls.real, pulls.imag))
        gradient -= next(ends) + 1j * next(ends)
        gradient += _GRAVITY * z
        mean, square = 0.8 * mean + 0.2 * gradient, 0.95 * square + 0.05 * np.abs(gradient) ** 2
        z -= (1.1 - step / _STEPS) * mean / (np.sqrt(square / (1 - 0.95**step)) + 1e-7)
    return np.column_stack((z.real, z.imag)).astype(float)
