"""Columns of text as dates."""

import contextlib

import polars as pl

from stickbreak.data.schema import DATE


def looks_like_dates(column: pl.Series) -> bool:
    """Whether most of the text spells days. Times of day alone do not count."""
    if column.dtype != pl.String or column.str.contains(r"^\d\d?:").any():
        return False
    cells = column.drop_nulls().head(100)
    return 2 * sum(bool(DATE.fullmatch(cell)) for cell in cells) > len(cells)


def as_dates(column: pl.Series, spelling: str | None) -> pl.Series:
    """In UTC. Only dates that begin with the year are read without their `spelling`."""
    if column.dtype != pl.String:
        return column
    year_first = column.drop_nulls().head(1).str.contains(r"^\d{4}").all()
    if year_first and not (spelling or "").startswith("%Y"):
        spelling = None
    dates = pl.Series(column.name, [None] * len(column), pl.Datetime("us", "UTC"))
    if spelling or year_first:
        with contextlib.suppress(pl.exceptions.ComputeError):  # no value fits any spelling
            dates = column.str.to_datetime(spelling, time_zone="UTC", strict=False)
    # Two digits would pass for a year of the first century.
    unread = (dates.dt.year() < 100).fill_null(True) & column.is_not_null()
    if unread.any():
        row = int(unread.arg_true()[0])
        fault = f"does not match {spelling}" if spelling else "has no certain reading as a date"
        raise ValueError(
            f"{column[row][:40]!r} in column {column.name!r}, row {row + 1} of the data, {fault}: "
            "give --date-format, such as %d/%m/%Y or %m/%d/%Y, correct it, or --ignore the column"
        )
    return dates
