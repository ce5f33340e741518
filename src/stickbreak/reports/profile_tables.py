"""The columns of a `Comparison` in every group: as lines of the page, as frames, and for JSON."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from stickbreak.data.phrases import number, percent, short
from stickbreak.reports.contrasts import STANDS_OUT, Angles, Contrast, Numbers, Shares
from stickbreak.reports.profiles import Comparison, Profile

MOST_GROUPS = 36  # on the page, twelve to a table
_VALUES = 8  # of a described column of categories


class Cell(NamedTuple):
    text: str
    effect: float
    """Or 0, if it is slight."""
    gaps: str = ""


class Line(NamedTuple):
    column: str
    measure: str
    cells: dict[int, Cell]


def _cell(text: str, effect: float, gaps: float = 0.0) -> Cell:
    marked = float(effect) if abs(effect) >= STANDS_OUT else 0.0
    return Cell(text, marked, f"{percent(gaps)} missing" if gaps >= 0.05 else "")


def _groups(found: Comparison) -> list[int]:
    return [int(k) for k in np.flatnonzero(found.grouping.sizes)]


def typical(found: Comparison, most: int) -> list[Line]:
    """The most telling columns."""
    lines, groups = [], _groups(found)[:MOST_GROUPS]
    for own in map(found.contrast, found.telling[:most]):
        cells = {}
        for k in groups:
            effect = (
                own.all_effects[k, own.commonest(k)] if isinstance(own, Shares) else own.effects[k]
            )
            cells[k] = _cell(
                own.typical(k), effect * (not isinstance(own, Angles)), own.missing[0][k]
            )
        lines.append(Line(own.column.name, own.measure if isinstance(own, Numbers) else "", cells))
    return lines


def described(found: Comparison | None) -> list[Line]:
    """A number's mean and median, and a line for each of the commonest categories."""
    if found is None:
        return []
    lines, groups = [], _groups(found)[:MOST_GROUPS]
    for own in map(found.contrast, range(len(found.columns))):
        name, gaps = own.column.name, own.missing[0]
        if isinstance(own, Numbers):
            means = {k: _cell(_figure(own.means[0][k]), own.effects[k], gaps[k]) for k in groups}
            medians = {k: _cell(_figure(own.median(k)), own.effects[k]) for k in groups}
            lines += [Line(name, "mean", means), Line(name, "median", medians)]
        elif isinstance(own, Shares):
            common = np.argsort(-own.totals, kind="stable")[: np.count_nonzero(own.totals)]
            two = int(len(common) == 2 and own.known.mean() > 0.99)
            for code in [1] if own.column.kind == "flags" else common[two:_VALUES]:
                cells = {
                    k: _cell(percent(own.here[k, code]), own.all_effects[k, code]) for k in groups
                }
                lines.append(Line(name, f"= {short(own.column.cell(code), 30)}", cells))
    return lines


def _figure(value: float) -> str:
    return "" if np.isnan(value) else number(value)


def _facts(own: Contrast, k: int) -> Iterator[tuple[str, str | None, float, float]]:
    """The measure, any category, the figure and its effect size."""
    if isinstance(own, Numbers):
        yield "mean", None, own.means[0][k], own.effects[k]
        yield "median", None, own.median(k), own.effects[k]
    elif isinstance(own, Shares):
        for code in np.flatnonzero(own.totals).tolist():
            name = (
                own.column.cell(code)
                if own.column.categories is None
                else own.column.categories[code]
            )
            yield "share", str(name), own.here[k, code], own.all_effects[k, code]
    elif isinstance(own, Angles):
        yield "direction", None, own.direction(own.here[k]), own.effects[k]
    if not own.known.all():
        yield "missing", None, own.missing[0][k], own.gap_effects[k]


def _long(found: Comparison) -> pl.DataFrame:
    each, groups = map(found.contrast, range(len(found.columns))), _groups(found)
    rows = [
        (k, own.column.name, *facts) for own in each for k in groups for facts in _facts(own, k)
    ]
    schema: Any = {
        "cluster": pl.Int64,
        "column": pl.String,
        "measure": pl.String,
        "category": pl.String,
    }
    schema |= {"value": pl.Float64, "effect": pl.Float64}
    return pl.DataFrame(rows, schema, orient="row").fill_nan(None)


def frames(
    found: Comparison, profiles: list[Profile], description: Comparison | None
) -> dict[str, pl.DataFrame]:
    clusters = [(p.number, p.name, p.size, p.share) for p in profiles]
    traits = [
        (p.number, t.column, t.label, t.measure, t.inside, t.outside, t.effect)
        for p in profiles
        for t in p.traits
    ]
    schema: Any = {"cluster": pl.Int64} | dict.fromkeys(("column", "trait", "measure"), pl.String)
    schema |= dict.fromkeys(("value", "others", "effect"), pl.Float64)
    return {
        "clusters": pl.DataFrame(clusters, ["cluster", "name", "rows", "share"], orient="row"),
        "traits": pl.DataFrame(traits, schema, orient="row"),
        "profiles": _long(found),
        **({} if description is None else {"described": _long(description)}),
    }


def by_column(found: Comparison) -> dict[str, dict[str, list[Any]]]:
    """{column: {measure or category: its figure in each group}}"""
    result, count = dict[str, dict[str, list[Any]]](), len(found.grouping.sizes)
    for k, column, measure, category, value, _ in _long(found).iter_rows():
        key = measure if category is None else f"share of {category}"
        result.setdefault(column, {}).setdefault(key, [None] * count)[k] = value
    return result
