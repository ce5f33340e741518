"""What sets each cluster apart, in the user's units."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from stickbreak.data.phrases import number, short
from stickbreak.numerics.arrays import Array

_STANDS_OUT = 0.5


@dataclass(frozen=True, eq=False)
class Column:
    """A modelled column. Categories are held as codes."""

    name: str
    kind: str
    categories: Any = None
    period: float = 0.0

    def cell(self, value: float) -> str:
        if np.isnan(value):
            return ""
        return number(value) if self.categories is None else short(self.categories[int(value)])


@dataclass(frozen=True)
class Trait:
    """How one cluster's values in a column compare with the other rows'."""

    label: str
    detail: str
    typical: str
    contrast: float
    """About how many standard deviations apart they are, above or below."""


@dataclass(frozen=True)
class Profile:
    number: int
    name: str
    size: int
    share: float
    columns: list[Trait]

    @property
    def traits(self) -> list[Trait]:
        """The few that stand out most."""
        ranked = sorted(self.columns, key=lambda trait: -abs(trait.contrast))
        return [trait for trait in ranked[:3] if abs(trait.contrast) > _STANDS_OUT]


def compare(column: Column, inside: Array, outside: Array) -> Trait:
    inside, outside = inside[~np.isnan(inside)], outside[~np.isnan(outside)]
    if not len(inside):
        return Trait(short(column.name), "", "", 0.0)
    outside = outside if len(outside) else inside
    if column.kind in ("categories", "flags"):
        return _compare_shares(column, inside.astype(int), outside.astype(int))
    if column.kind == "angles":
        return _compare_angles(column, inside, outside)
    (first, median, third), (low, middle, high) = _at(inside, 0.25), _at(outside, 0.1)
    width = max((high - low) / 2.56 or outside.std(), 1e-3 * abs(median - middle), 1e-300)
    return Trait(
        f"{'high' if median > middle else 'low'} {short(column.name)}",
        f"{number(median)} ({number(first)} to {number(third)}), others {number(middle)}",
        number(median),
        (median - middle) / width,
    )


def _at(values: Array, tail: float) -> Array:
    """The median, between the quantiles that cut off `tail` at each end."""
    places = np.array([tail, 0.5, 1 - tail]) * (len(values) - 1)
    return np.asarray(np.interp(places, np.arange(len(values)), np.sort(values)))


def _compare_shares(column: Column, inside: Array, outside: Array) -> Trait:
    size = max(inside.max(), outside.max(), 1) + 1
    here, there = (np.bincount(codes, minlength=size) / len(codes) for codes in (inside, outside))
    contrasts = 2 * (np.arcsin(np.sqrt(here)) - np.arcsin(np.sqrt(there)))
    code, flag = int((here - there).argmax()), column.kind == "flags"
    value = ("no", "yes")[code] if flag else column.cell(code)
    return Trait(
        f"{short(column.name)} = {value}",
        f"{here[code]:.0%}, others {there[code]:.0%}",
        f"{here[1]:.0%}" if flag else f"{column.cell(int(here.argmax()))} {here.max():.0%}",
        contrasts[1 if flag else code],
    )


def _compare_angles(column: Column, inside: Array, outside: Array) -> Trait:
    here, there = (np.exp(2j * np.pi * v / column.period).mean() for v in (inside, outside))
    mean, others = (number(np.angle(z) * column.period / (2 * np.pi)) for z in (here, there))
    return Trait(
        f"{short(column.name)} near {mean}", f"others {others}", mean, 1.5 * abs(here - there)
    )
