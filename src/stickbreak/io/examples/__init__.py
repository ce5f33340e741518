"""Two real tables of mixed columns with gaps. CREDITS.md says whose they are."""

from importlib.resources import files

import polars as pl

NAMES = "penguins", "credit"


def example(name: str) -> pl.DataFrame:
    """A real table, as a polars frame.

    "penguins" has 344 birds of three species from the Palmer Archipelago, as measured by Kristen
    Gorman and Palmer Station LTER. "credit" has 4,454 applicants for a loan, and how it turned out.
    """
    if name not in NAMES:
        raise ValueError(f"the example must be one of {NAMES}, got {name!r}")
    return pl.read_csv(files(__name__).joinpath(f"{name}.csv.gz").read_bytes())
