"""The columns of a stream, whose first rows may mislead.

A stream's `vocabulary` is a schema that only grows. It codes every column of text, whether or not
that can be modelled yet, and skips only the columns that no later row could make useful.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from stickbreak.data.rows import Rows
from stickbreak.data.schema import MOST_CATEGORIES, Schema, codes, distinct, unusable
from stickbreak.data.survey import Extent
from stickbreak.families.base import Family
from stickbreak.families.design import Design, Groups
from stickbreak.families.stated.base import Stated
from stickbreak.families.stated.discrete import Multinomial
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.matrices import dense

_SO_FAR = ("constant", "empty")  # reasons for skipping a column that one more row can end
_PROOF = 1000  # rows that show an identifier for good


@dataclass(frozen=True, eq=False)
class Columns:
    """What the user said of the columns."""

    names: list[Any]
    declared: Groups
    numeric: Stated
    coded: Mapping[int, Any]

    @property
    def _asked(self) -> set[int]:
        return {j for _, own in self.declared for j in own}

    def grown(self, vocabulary: Schema, cells: Mapping[int, Array], older: Any) -> Schema:
        """With the new values among `cells`. `older` is the matrix of earlier rows, if any."""
        categories, skipped, asked = (
            dict(vocabulary.categories),
            {**vocabulary.skipped},
            self._asked,
        )
        for j, own in cells.items():
            if j in skipped or not (j in categories or j in self.coded or own.dtype == object):
                continue
            known, values = list(categories.get(j, ())), distinct(own)
            if not known and j not in self.coded and (j in asked or _has_numbers(older, j)):
                continue  # `encode` will name the text among these numbers
            if self.coded.get(j) is not None:
                values = list(self.coded[j])
            places = codes(np.fromiter(values, object), known) if known else np.zeros(len(values))
            fresh = [v for v, place in zip(values, places, strict=True) if place == len(known)]
            if not fresh:
                continue
            why = None if j in asked else unusable(fresh + known, 2 * MOST_CATEGORIES)
            if why in (None, *_SO_FAR):
                listed = Schema.infer({j: own}, self.names, [j], {j: known + fresh})
                categories[j] = listed.categories[j]
            else:
                skipped[j] = str(why)
                categories.pop(j, None)
        return Schema(categories, skipped)

    def plan(
        self, vocabulary: Schema, rows: Rows, seen: int, rng: np.random.Generator
    ) -> tuple[Schema, Design, Family]:
        """The vocabulary, less any proven identifiers, and a design for `rows` of `seen` so far."""
        asked, closed, text = self._asked, vocabulary.skipped, vocabulary.categories
        first = dense(rows.values[:1])[0]
        suspects = {
            j: dense(rows.values[:, [j]])[:, 0]
            for j in np.flatnonzero(first == np.floor(first)).tolist()
            if isinstance(self.names[j], str) and j not in text
        }
        skipped = Schema.infer(suspects, self.names, asked, {}).skipped
        if len(rows) >= _PROOF:
            closed = closed | skipped
        doubted = {j: why for j in text.keys() - asked if (why := unusable(list(text[j]), seen))}
        empty = np.flatnonzero((extent := Extent.of(rows)).low > extent.high)
        if len({*closed, *skipped, *doubted, *empty.tolist()}) < len(self.names):
            skipped |= doubted  # unless they are all there is
        kept = {j: values for j, values in text.items() if j not in skipped}
        schema = Schema(kept, skipped | closed)
        planned = Design.plan(self.declared, self.numeric, schema, rows, self.names, rng)
        return Schema(text, closed), *planned


def reopened(schema: Schema) -> Schema:
    """The vocabulary with which to go on from a fitted model's schema."""
    closed = {j: why for j, why in schema.skipped.items() if why not in _SO_FAR}
    return Schema(schema.categories, closed)


def ranges(values: Any) -> Array:
    """(2, columns): the least and the greatest value."""
    extent = Extent.of(Rows(values))
    return np.array([extent.low, extent.high])


def outgrown(design: Design, known: Array, vocabulary: Schema, values: Any) -> bool:
    """Whether new rows need another design than that for rows within the `known` ranges."""
    for j, categories in design.schema.categories.items():
        if j in vocabulary.skipped or len(vocabulary.categories[j]) > 1.1 * len(categories):
            return True
    extent, (least, most, whole) = Extent.of(Rows(values).select(design.used)), design.limits
    gapless = (design.kinds == Multinomial.kind) | sparse.issparse(values)
    broken = (extent.low < least) | (extent.high > most) | ((whole > 0) & ~extent.whole)
    if (broken | (extent.gapped & gapless)).any():
        return True
    watched = [j for j in design.unused if design.schema.skipped.get(j, "empty") in _SO_FAR]
    if not watched:
        return False
    low, high = known[:, watched]
    slack = 1e-4 * np.maximum(high - low, 0.0)
    for block in Rows(values).blocks():
        cells = dense(values[block])
        expected = design.restore(cells[:, design.used])[:, watched]
        expected, found = np.where(np.isnan(expected), high, expected), cells[:, watched]
        if ((found < expected - slack) | (found > expected + slack)).any():
            return True
    return False


def _has_numbers(values: Any, column: int) -> bool:
    return values is not None and not np.isnan(dense(values[:, [column]])).all()
