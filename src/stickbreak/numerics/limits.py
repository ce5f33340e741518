"""Limits that every model shares, checked before the memory is asked for."""

import math

MOST_NUMBERS = 500_000_000  # in one set of draws
MOST_DRAWS = 10_000_000  # that the chains of a sampler keep together


def check_numbers(advice: str, *shape: float) -> None:
    """An error, if draws of this shape are too many to hold."""
    if (size := math.prod(map(float, shape))) > MOST_NUMBERS:
        raise ValueError(
            f"the draws would hold {size:,.0f} numbers, and the limit is {MOST_NUMBERS:,}: {advice}"
        )


def check_chains(n_draws: int, n_chains: int = 1) -> None:
    """An error, if a sampler is asked to keep too many draws."""
    if (size := int(n_draws) * int(n_chains)) > MOST_DRAWS:
        raise ValueError(
            f"the chains would keep {size:,} draws, and the limit is {MOST_DRAWS:,}: lower n_draws"
        )
