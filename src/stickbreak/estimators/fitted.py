"""What estimators with an inference engine share: choosing it, and their columns."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from stickbreak.families.base import Predictive, Tabulated
from stickbreak.families.design import Design


def chosen_engine(given: Any, named: Mapping[str, Any], kinds: Any) -> Any:
    """The checked engine that `inference=` states: one of `named`, or an instance of `kinds`."""
    engine = given
    if isinstance(given, str):
        name = given.lower().replace("_", "").replace("-", "")
        engine = named.get("slice" if name == "slicegibbs" else name)
    if not isinstance(engine, kinds):
        names = ", ".join(f'"{name}"' for name in named)
        raise ValueError(f"inference must be {names} or such an engine, got {given!r}")
    engine.check()
    return engine


def column_roles(design: Design, names: Sequence[Any]) -> tuple[dict[Any, str], dict[Any, str]]:
    """`columns_` and `set_aside_`."""
    kinds = sorted(zip(design.used.tolist(), design.kinds.tolist(), strict=True))
    return {names[j]: k for j, k in kinds}, {names[j]: why for j, why in design.unused.items()}


def shares_and_periods(
    design: Design, names: Sequence[Any], clusters: Predictive
) -> tuple[dict[Any, dict[Any, Any]], dict[Any, float]]:
    """`category_shares_` and `periods_`."""
    shares, periods, blank = {}, {}, np.full((1, len(design.used)), np.nan)
    for i in np.flatnonzero(np.isin(design.kinds, ["categories", "angles"])).tolist():
        column, j = clusters.column(blank, i), design.used[i]
        assert isinstance(column, Tabulated)
        if column.period:
            periods[names[j]] = column.period
        else:
            own = zip(design.schema.categories[j], column.chances.T, strict=False)
            shares[names[j]] = dict(own)
    return shares, periods
