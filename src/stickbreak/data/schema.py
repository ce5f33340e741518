"""From a frame with columns of any type to one numeric matrix, and back."""

import re
from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any, Self

import narwhals as nw
import numpy as np

from stickbreak.data.personal import PHONES, is_phone, personal
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.missing import objects
from stickbreak.persistence.archive import serializable

MOST_CATEGORIES = 1000
FEW_CATEGORIES = 20  # this many are categories however few rows there are
_FLAGS = {"false": 0, "true": 1, "0": 0, "1": 1}
DATE = re.compile(
    r"\d{4}[-/.]\d\d?([-/.]\d\d?)?([T ].*)?|\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?( .*)?|\d\d?:\d\d.*"
    r"|\d\d?/\d{4}|((mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(\d\d?(st|nd|rd|th|\.)?[- ]?)?"
    r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)([a-z.]*[- ])?(\d\d?(st|nd|rd|th))?"
    r"[\d, ]*\d\d(,? \d\d?:\d\d.*)?",
    re.IGNORECASE,
)


def cells_of(series: nw.Series[Any]) -> Array:
    """Numbers and flags as doubles with NaN for a gap; anything else as objects with None."""
    missing = series.is_null().to_numpy()
    if series.dtype.is_numeric() or series.dtype == nw.Boolean:
        cells = np.full(len(series), np.nan)
        if series.dtype in (nw.Boolean, nw.Int64, nw.UInt64):  # Arrow will not round an integer
            cells[~missing] = series.drop_nulls().to_numpy()
        else:
            cells[~missing] = series.drop_nulls().cast(nw.Float64).to_numpy()
        return cells
    cells = np.fromiter(series.to_list(), object, len(series))
    cells[missing] = None
    untyped = str(getattr(series.to_native(), "dtype", "")).lower() == "object"
    return cells_of_objects(cells) if untyped or series.dtype.is_nested() else cells


def cells_of_objects(cells: Array) -> Array:
    """The same for an array of objects or strings. A list or the like counts as its text."""
    kinds = set(map(type, cells := objects(cells)))
    if all(issubclass(kind, Real | Decimal | np.bool_ | None) for kind in kinds):
        return cells.astype(float)
    if all(issubclass(kind, Hashable) for kind in kinds):
        return cells
    lists = (cell.tolist() if isinstance(cell, np.ndarray) else cell for cell in cells)
    return np.fromiter((c if isinstance(c, Hashable) else str(c) for c in lists), object)


def is_missing(cells: Array) -> Array:
    return np.equal(cells, np.array(None)) if cells.dtype == object else np.isnan(cells)


def category_key(value: Any) -> str:
    """So that 1, 1.0 and "1" are one category, whichever way a file was read."""
    if isinstance(value, float | bool | np.bool_) and float(value).is_integer():
        return str(int(value))
    return str(value)


def distinct(cells: Array) -> list[Any]:
    if cells.dtype != object:
        return np.unique(cells[~np.isnan(cells)]).tolist()
    found = set(cells.tolist()) - {None}
    return [value for _, value in sorted({category_key(v): v for v in found}.items())]


def is_identifier(name: object, cells: Array) -> bool:
    """Whether numbers only tell rows apart: counted off, or many and named as such."""
    if len(cells) < 10 or not (cells[:100] == np.floor(cells[:100])).all():
        return False
    words, extent = re.split(r"[\W_]+", str(name).lower()), np.ptp(cells)
    unnamed = str(name) in ("", "column 1", "Unnamed: 0") and extent < 3 * len(cells)
    named = "id" in words or str(name).endswith("ID")
    if not (extent == len(cells) - 1 or unnamed or named) or (cells != np.floor(cells)).any():
        return False
    if unnamed and (np.diff(cells) == 1).mean() > 0.9:  # row numbers start again in each part
        return True
    count = len(np.unique(cells))
    return count == len(cells) or (named and count > FEW_CATEGORIES)


def unusable(values: list[Any], n: int) -> str | None:
    """Why distinct `values` among `n` cells are not categories."""
    if not values:
        return "empty"
    dated = all(DATE.fullmatch(str(value)) for value in values[:100]) or hasattr(values[0], "days")
    if not dated and (what := personal(values)):
        return what
    if len(values) == 1:
        return "constant"
    if dated:
        return "dates or times"
    if len(values) <= MOST_CATEGORIES and (
        2 * len(values) <= n or len(values) < min(n, FEW_CATEGORIES)
    ):
        return None
    wordy = np.mean([str(value).count(" ") for value in values[:100]]) >= 2
    return "free text" if wordy else "an identifier, or too many categories"


@serializable("schema")
@dataclass(frozen=True, eq=False)
class Schema:
    """Which columns are coded as categories, and which are not read at all. Both by place."""

    categories: dict[int, Array]
    skipped: dict[int, str]

    @classmethod
    def infer(
        cls,
        columns: Mapping[int, Array],
        names: list[Any],
        declared: Collection[int],
        categorical: Mapping[int, Any],
    ) -> Self:
        """`declared` columns are never skipped. `categorical` ones may bring their categories."""
        categories, skipped = {}, {}
        for j, cells in columns.items():
            if j in categorical or cells.dtype == object:
                values = distinct(cells) if categorical.get(j) is None else list(categorical[j])
                if j in declared and j not in categorical:
                    raise ValueError(
                        f"column {names[j]!r} holds {next(iter(values), None)!r}, not numbers"
                    )
                if j not in declared and (why := unusable(values, len(cells))):
                    skipped[j] = why
                elif not 0 < len(values) <= MOST_CATEGORIES:
                    raise ValueError(
                        f"column {names[j]!r} has {len(values)} categories, "
                        f"but must have from 1 to {MOST_CATEGORIES}"
                    )
                else:
                    plain = (v if isinstance(v, str | int | float) else str(v) for v in values)
                    categories[j] = np.fromiter(plain, object)
            elif j not in declared and is_phone(names[j], cells):
                skipped[j] = PHONES
            elif j not in declared and isinstance(names[j], str) and is_identifier(names[j], cells):
                skipped[j] = "a row number or identifier"
        return cls(categories, skipped)

    def encode(self, columns: Mapping[int, Array], names: list[Any], n: int) -> Array:
        """A column not among `columns` is missing. A new category gets the code after the last."""
        matrix = np.full((n, len(names)), np.nan, order="F")
        for j, cells in columns.items():
            if j in self.categories:
                matrix[:, j] = codes(cells, self.categories[j])
            elif j not in self.skipped:
                matrix[:, j] = numbers_of(cells, names[j])
        return matrix

    def decode(self, values: Array, column: int) -> Array:
        """One column of a matrix in the user's terms."""
        if column not in self.categories:
            return values
        known = np.array([*self.categories[column], None], object)
        return known[np.nan_to_num(values, nan=-1).astype(int)]

    def levels(self, width: int) -> Array:
        return np.array([len(self.categories.get(j, ())) for j in range(width)])

    def check(self) -> None:
        if not (isinstance(self.categories, dict) and isinstance(self.skipped, dict)):
            raise ValueError("the columns are not given by place")


def numbers_of(cells: Array, name: Any) -> Array:
    """The cells of a column that must hold numbers. A file spells a flag as true or false."""
    if cells.dtype != object:
        return cells
    if odd := [value for value in distinct(cells) if str(value).lower() not in _FLAGS]:
        raise ValueError(f"column {name!r} holds {odd[0]!r}, not numbers")
    return codes(cells, (0, 1))


def codes(cells: Array, categories: Iterable[Any]) -> Array:
    """The place of each cell among `categories`, their number if it is none of them, or NaN."""
    places = {category_key(value): float(place) for place, value in enumerate(categories)}
    if cells.dtype != object:
        values, which = np.unique(cells, return_inverse=True)
        cells_or_none = np.array([None if v != v else v for v in values.tolist()], object)
        return codes(cells_or_none, categories)[which]
    flags = {_FLAGS[key.lower()]: at for key, at in places.items() if key.lower() in _FLAGS}
    found = {
        cell: places.get(
            key := category_key(cell), flags.get(_FLAGS.get(key.lower(), -1), len(places))
        )
        for cell in set(cells.tolist())
    }
    return np.fromiter(map((found | {None: np.nan}).get, cells), float, len(cells))
