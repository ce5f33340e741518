"""What sets each group of rows apart from the others, and a name for it."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from stickbreak.data.phrases import number
from stickbreak.numerics.arrays import Array
from stickbreak.reports.contrasts import STANDS_OUT, Column, Contrast, Grouping, Numbers, Trait

_LARGE = 0.8
_TRAITS, _NAMED, _TRIED = 4, 3, 20  # that are listed, that a name may take, that are looked at
_RESTATED = 0.88  # of the errors that guessing the largest group would make
_SAME = 0.9  # the correlation at which a second trait adds nothing to a name


@dataclass(frozen=True, eq=False)
class Profile:
    number: int
    name: str
    size: int
    share: float
    traits: list[Trait]
    """The few that stand out most, the strongest first."""


@dataclass(frozen=True, eq=False)
class Comparison:
    """Every column in every group."""

    columns: Sequence[Column]
    values: Array
    grouping: Grouping

    @cached_property
    def contrast(self) -> Callable[[int], Contrast]:
        columns, values, grouping = self.columns, self.values, self.grouping
        return cache(lambda j: Contrast.of(columns[j], values[:, j], grouping))

    @cached_property
    def _measured(self) -> tuple[Array, Array, Array]:
        each = map(self.contrast, range(len(self.columns)))
        facts = ((c.strengths, c.errors(), isinstance(c, Numbers) and not c.is_few) for c in each)
        strengths, errors, smooth = map(np.array, zip(*facts, strict=True))
        return strengths.T, errors, smooth

    @property
    def strengths(self) -> Array:
        """(groups, columns): the size of the effect."""
        return self._measured[0]

    @cached_property
    def telling(self) -> list[int]:
        """The columns, starting with those that differ most between the groups of most rows."""
        return list(
            np.argsort(-np.sqrt(self.grouping.sizes) @ self.strengths**2, kind="stable").tolist()
        )

    def _traits(self, k: int) -> tuple[list[Trait], list[Trait]]:
        """The strongest traits, and those for a name, none of which says what a stronger does."""
        found, apart, units = list[Trait](), list[Trait](), list[Array]()
        for j in np.argsort(-self.strengths[k], kind="stable")[:_TRIED].tolist():
            if self.strengths[k, j] < STANDS_OUT or (
                len(found) >= _TRAITS and len(apart) >= _NAMED
            ):
                break
            if trait := self.contrast(j).trait(k):
                signal = self.contrast(j).signal(trait)
                unit = (signal - signal.mean()) / (np.linalg.norm(signal - signal.mean()) or 1.0)
                if is_new := all(abs(unit @ earlier) < _SAME for earlier in units):
                    apart.append(trait)
                    units.append(unit)
                found += [trait] * (is_new or len(found) < _TRAITS)
        first, second = (
            sorted(own, key=lambda trait: -abs(trait.effect)) for own in (found, apart)
        )
        return first, second

    @cached_property
    def profiles(self) -> list[Profile]:
        """One for each group that has rows."""
        sizes, profiles, choices = self.grouping.sizes, [], []
        for k in np.unique(self.grouping.labels).tolist():
            traits, apart = self._traits(k)
            choices.append(apart)
            profiles.append(Profile(k, "", int(sizes[k]), sizes[k] / sizes.sum(), traits))
        names = _names(choices) if len(profiles) > 1 else ["all rows"]
        return [replace(p, name=name) for p, name in zip(profiles, names, strict=True)]

    @cached_property
    def restated(self) -> tuple[str, float] | None:
        """The column that the groups only restate, and the share of rows that it places.

        Groups are often ranges of some measurement, so that counts only if no other differs much.
        """
        (strengths, errors, smooth), sizes = self._measured, self.grouping.sizes
        if len(self.columns) < 2 or np.count_nonzero(sizes) < 2:
            return None
        alone = np.count_nonzero(strengths.max(axis=0) >= _LARGE) == 1
        j = int((errors := np.where(smooth & ~alone, np.inf, errors)).argmin())
        if errors[j] > (1 - _RESTATED) * (sizes.sum() - sizes.max()):
            return None
        return self.columns[j].name, 1 - errors[j] / sizes.sum()


def _names(choices: list[list[Trait]]) -> list[str]:
    """Two traits each. Groups that would share a name get a third, or else their figures."""

    def figured(trait: Trait) -> str:
        is_share = trait.measure in ("share", "missing")
        if trait.detail.startswith("others"):  # its label has the figure
            return trait.label
        figure = trait.detail.partition(",")[0] if is_share else number(trait.inside)
        return f"{trait.label} ({figure})"

    def name(traits: list[Trait], attempt: int) -> str:
        words = [figured(t) if attempt == 2 else t.label for t in traits[: _NAMED - (attempt == 0)]]
        return ", ".join(words) or "no column stands out"

    names = [name(own, 0) for own in choices]
    for attempt in 1, 2:
        times = Counter(names)
        names = [
            n if times[n] == 1 else name(own, attempt)
            for n, own in zip(names, choices, strict=True)
        ]
    return names
