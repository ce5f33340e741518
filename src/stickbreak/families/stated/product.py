"""A family for each column."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from stickbreak.archive import stored
from stickbreak.families.stated.base import Stated
from stickbreak.families.stated.gaussian import Gaussian


@stored("Product")
@dataclass(frozen=True)
class Product:
    """Families side by side. Within a group, columns of different families are independent.

    `families` maps a column, or a tuple of columns, to its family, by name or by place. Columns
    that are not named get a family as with `family="auto"`, and those that hold numbers share
    the family `numbers`.

    >>> import stickbreak as sb
    >>> family = sb.Product({"visits": sb.Poisson(), ("phi", "psi"): sb.VonMises("degrees")})
    """

    families: Mapping[Any, Stated] = field(default_factory=dict)
    numbers: Stated = field(default_factory=Gaussian)

    def groups(self, names: list[Any]) -> list[tuple[Stated, list[int]]]:
        """Each family with the places of its columns."""
        if not isinstance(self.families, Mapping):
            raise ValueError("Product takes a dict from columns to families")
        places = {place: place for place in range(len(names))} | {n: j for j, n in enumerate(names)}
        groups, taken = [], set()
        for key, family in self.families.items():
            if not isinstance(family, Stated):
                raise ValueError(f"{family!r}, given for {key!r}, is not a family of one kind")
            columns = list(key) if isinstance(key, tuple | range) else [key]
            for column in columns:
                if column not in places:
                    raise ValueError(f"there is no column {column!r} for {family!r}")
                if places[column] in taken:
                    raise ValueError(f"column {column!r} is given two families")
                taken.add(places[column])
            groups.append((family, [places[column] for column in columns]))
        return groups
