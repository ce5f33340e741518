"""Accumulated local effects (Apley and Zhu, 2020): how a column moves a model's predictions.

Each row is moved only across the step of the column that it lies in, and the mean changes are
summed. So the model is asked only about rows like real ones. Columns that rise and fall with this
one almost exactly move along with it, as no real row has one without the others.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import tails

_MOST_CURVES, _MOST_CATEGORIES = 6, 12
_ROUGH, _FINE, _DATED, _ALONE = (6, 4), (30, 10), (100, 3), (200, 1)  # steps, and rows in each
_ROWS, _LEVEL_ROWS, _DRAWS = 20_000, 1000, 200
_TWINS = 0.95  # the rank correlation from which columns move together


@dataclass(frozen=True, eq=False)
class Curve:
    values: pl.Series
    middle: Array
    """Shaped (value, line): one line for numbers, else one for each class."""
    band: Array
    twins: list[str]
    """The columns that moved along."""


@dataclass(frozen=True, eq=False)
class _Steps:
    values: pl.Series
    rows: pl.DataFrame
    """Some rows of each step at its lower value, and then the same at its upper one."""
    steps: Array
    shares: Array
    """Of the table's rows, at or nearest to each value."""

    def accumulated(self, answers: Array) -> Array:
        """The sums of the mean changes, about a mean of zero. Rows are the first axis."""
        low, high = np.split(answers, 2)
        member = self.steps == np.arange(len(self.shares) - 1)[:, None]
        changes = np.tensordot(member / member.sum(axis=1, keepdims=True), high - low, 1)
        sums = np.concatenate([0 * changes[:1], changes.cumsum(axis=0)])
        return sums - np.tensordot(self.shares, sums, 1)


def is_ordered(column: pl.Series) -> bool:
    return column.dtype.is_numeric() or column.dtype in (pl.Date, pl.Datetime)


class Effects:
    """`given` turns a frame into what the model takes. It reads the columns called `names`."""

    def __init__(
        self, model: Any, X: pl.DataFrame, names: list[str], given: Callable[[pl.DataFrame], Any]
    ) -> None:
        self.model, self.names, self.given = model, names, given
        self.X = X[np.random.default_rng(0).permutation(X.height)[:_ROWS]]
        self.numbers = {name: _numbers(self.X[name]) for name in names if is_ordered(X[name])}
        self.predictions = self._predict(self.X.head(_LEVEL_ROWS))
        ranks = pl.DataFrame(self.numbers, nan_to_null=True).select(pl.all().rank())
        centred = ranks.head(_LEVEL_ROWS).select(pl.all() - pl.all().mean()).fill_null(0).to_numpy()
        self.ranks = (centred / np.linalg.norm(centred, axis=0).clip(1e-300)).T
        """Of each number, centred and of length one, so that their products are correlations."""

    def curves(self, names: list[str], level: float) -> list[Curve]:
        """For those of these columns that move the prediction most, strongest first."""
        rough = {name: s for name in names if (s := self._steps(name, *_ROUGH))}
        if len(rough) > _MOST_CURVES:
            answers = self._predict(
                pl.concat([s.rows for s in rough.values()], how="vertical_relaxed")
            )
            parts = np.split(answers, np.cumsum([s.rows.height for s in rough.values()])[:-1])
            sizes = [
                _size(s.accumulated(a), s.shares)
                for s, a in zip(rough.values(), parts, strict=True)
            ]
            rough = {name: rough[name] for name in np.array(list(rough))[np.argsort(sizes)[::-1]]}
        chosen = list[str]()
        for name in sorted(rough, key=lambda n: self._first_twin(n, list(rough))):
            if len(chosen) < _MOST_CURVES and not any(name in self._twins(n) for n in chosen):
                chosen.append(name)
        with self.model._pool() as pool:
            found = list(pool.map(lambda name: self._curve(name, level), chosen))
        return [curve for _, curve in sorted(found, key=lambda each: -each[0])]

    def _first_twin(self, name: str, ranked: list[str]) -> tuple[int, int]:
        """Twins take the rank of their strongest, and the table's first of them gets the curve."""
        own = [n for n in (name, *self._twins(name)) if n in ranked]
        return min(map(ranked.index, own)), self.names.index(name)

    def _curve(self, name: str, level: float) -> tuple[float, Curve]:
        alone = len(self.names) == 1
        fineness = _DATED if self.X[name].dtype.is_temporal() else _FINE
        steps = self._steps(name, *fineness)
        assert steps is not None
        if alone:  # then the effect is the prediction itself, between the rows too
            values = self._grid(name) if name in self.numbers else steps.values
            rows = self.X[[0] * len(values)].with_columns(values)
            middle, draws = self._predict(rows), self._draws(rows)
            return 0.0, Curve(values, middle, np.quantile(draws, tails(level), axis=2), [])
        middle, draws = steps.accumulated(self._predict(steps.rows)), self._draws(steps.rows)
        size, middle = _size(middle, steps.shares), middle + self.predictions.mean(axis=0)
        draws = steps.accumulated(draws) + draws.mean(axis=0)
        band = middle + np.quantile(draws - draws.mean(axis=2, keepdims=True), tails(level), axis=2)
        if hasattr(self.model, "classes_"):
            middle, band = middle.clip(0, 1), band.clip(0, 1)
        order = np.arange(len(middle)) if name in self.numbers else np.argsort(middle[:, -1])
        twins = list(self._twins(name))
        return size, Curve(steps.values[order], middle[order], band[:, order], twins)

    def _grid(self, name: str) -> pl.Series:
        ends = np.nanmin(self.numbers[name]), np.nanmax(self.numbers[name])
        return _like(self.X[name], np.linspace(*ends, _ALONE[0]))

    def _steps(self, name: str, count: int, each: int) -> _Steps | None:
        """Nothing, if the column does not vary."""
        if name not in self.numbers:
            return self._category_steps(name, 2 * each)
        x = self.numbers[name]
        if len(places := np.unique(known := x[~np.isnan(x)])) < 2:
            return None
        if len(places) > count + 1:  # even steps of the rank and of the value together
            ends = np.quantile(known, [0.005, 0.995], method="nearest")
            places = places[(places >= ends[0]) & (places <= ends[1])] if np.ptp(ends) else places
            along = np.searchsorted(np.sort(known), places) / len(known) + places / np.ptp(places)
            wanted = np.linspace(along[0], along[-1], count + 1)
            places = places[np.unique(np.searchsorted(along, wanted).clip(0, len(along) - 1))]
        inside = np.where(x == places[0], 0, np.searchsorted(places, x) - 1)
        members = [np.flatnonzero(inside == k) for k in range(len(places) - 1)]
        rows, steps = _chosen(members, each)
        nearest = np.searchsorted((places[1:] + places[:-1]) / 2, known)
        shares = np.bincount(nearest, minlength=len(places)) / len(known)
        twice, moved = np.tile(rows, 2), np.append(places[steps], places[steps + 1])
        columns = [_like(self.X[name], moved)]
        for twin, sign in self._twins(name).items():
            other = self.numbers[twin]
            pairs = np.sort(x[both := ~np.isnan(x + other)]), sign * np.sort(sign * other[both])
            shifts = np.interp(moved, *pairs) - np.interp(x[twice], *pairs)
            columns.append(_like(self.X[twin], other[twice] + shifts))
        return _Steps(
            _like(self.X[name], places), self.X[twice].with_columns(columns), steps, shares
        )

    def _category_steps(self, name: str, each: int) -> _Steps | None:
        """The commonest categories, in the order of their predictions: neighbours are alike."""
        column = self.X[name].head(_LEVEL_ROWS)
        table = pl.DataFrame({"value": column, "mean": self.predictions[:, -1]}).drop_nulls()
        table = table.group_by("value", maintain_order=True).agg(pl.len(), pl.mean("mean"))
        table = table.sort("len", descending=True, maintain_order=True).head(_MOST_CATEGORIES)
        table = table.sort("mean", maintain_order=True)
        values, shares = table["value"].rename(name), (table["len"] / table["len"].sum()).to_numpy()
        if len(values) < 2:
            return None
        pairs = (values.slice(k, 2).implode() for k in range(len(values) - 1))
        rows, steps = _chosen([column.is_in(p).arg_true().to_numpy() for p in pairs], each)
        moved = values.gather(np.append(steps, steps + 1))
        return _Steps(values, self.X[np.tile(rows, 2)].with_columns(moved), steps, shares)

    def _twins(self, name: str) -> dict[str, float]:
        """With 1 for those that rise with the column, and -1 for those that fall."""
        if name not in self.numbers:
            return {}
        own = self.ranks[list(self.numbers).index(name)]
        pairs = zip(self.numbers, self.ranks @ own, strict=True)
        return {other: np.sign(r) for other, r in pairs if other != name and abs(r) >= _TWINS}

    def _predict(self, X: pl.DataFrame) -> Array:
        """Shaped (row, line)."""
        if hasattr(self.model, "classes_"):
            return self.model.predict_proba(self.given(X))
        return self.model.predict(self.given(X))[:, None]

    def _draws(self, X: pl.DataFrame) -> Array:
        """Shaped (row, line, draw)."""
        draws = self.model.sample_y(self.given(X), _DRAWS, random_state=0)
        return draws.reshape(X.height, -1, _DRAWS)


def _chosen(members: list[Array], each: int) -> tuple[Array, Array]:
    """The first rows of each step, and the step of each of those."""
    firsts = [rows[:each] for rows in members]
    return np.concatenate(firsts), np.repeat(np.arange(len(firsts)), list(map(len, firsts)))


def _size(effects: Array, shares: Array) -> float:
    """The mean square over the rows, of the line that moves most."""
    return float((shares @ effects**2).max())


def _numbers(column: pl.Series) -> Array:
    plain = column.to_physical() if column.dtype.is_temporal() else column
    return plain.cast(pl.Float64).to_numpy()


def _like(column: pl.Series, numbers: Array) -> pl.Series:
    found = pl.Series(column.name, numbers, nan_to_null=True)
    return found if column.dtype.is_numeric() else found.cast(pl.Int64).cast(column.dtype)
