"""Limits that every model shares, checked before the memory is asked for."""

import math

from stickbreak.numerics.checks import whole

MOST_NUMBERS = 500_000_000  # in one set of draws
MOST_COLUMNS = 100_000  # and ten times as many if they are sparse
MOST_FIRST_CLUSTERS = 2000
MOST_DRAWS = 10_000_000  # that the chains of a sampler keep together


def check_numbers(advice: str, *shape: float) -> None:
    """An error, if draws of this shape are too many to hold."""
    if (size := math.prod(map(float, shape))) > MOST_NUMBERS:
        raise ValueError(
            f"the draws would hold {size:,.0f} numbers, and the limit is {MOST_NUMBERS:,}: {advice}"
        )


def check_columns(count: int, is_sparse: bool) -> None:
    if count > (most := MOST_COLUMNS * (10 if is_sparse else 1)):
        raise ValueError(f"the table has {count:,} columns, and the limit is {most:,}")


def check_start(init_clusters: int | None) -> None:
    if init_clusters is not None and whole("init_clusters", init_clusters) > MOST_FIRST_CLUSTERS:
        raise ValueError(f"init_clusters can be up to {MOST_FIRST_CLUSTERS:,}, got {init_clusters}")


def check_chains(n_draws: int, n_chains: int = 1) -> None:
    """An error, if a sampler is asked to keep too many draws."""
    if (size := int(n_draws) * int(n_chains)) > MOST_DRAWS:
        raise ValueError(
            f"the chains would keep {size:,} draws, and the limit is {MOST_DRAWS:,}: lower n_draws"
        )
