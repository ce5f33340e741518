"""A column of times, as numbers or dates."""

import warnings
from collections.abc import Callable
from datetime import UTC, datetime

import polars as pl
from dateutil import parser

from stickbreak.data.schema import DATE

# A date with neither day nor month takes these. Parsing never depends on today's date.
_DEFAULT = datetime(2000, 1, 1)


Place = Callable[[int], str]  # names a row in a message


def looks_like_dates(column: pl.Series) -> bool:
    """Whether most of the text spells days. Times of day alone do not count."""
    if column.dtype != pl.String or column.str.contains(r"^\d\d?:").any():
        return False
    cells = column.drop_nulls().head(100)
    return 2 * sum(bool(DATE.fullmatch(cell)) for cell in cells) > len(cells)


def as_dates(column: pl.Series, written: str | None, place: Place = "row {}".format) -> pl.Series:
    """Text with gaps as dates in UTC. Those that begin with the year need no format."""
    if column.dtype != pl.String:
        return column
    if not column.count():
        return column.cast(pl.Int64).cast(pl.Datetime("us", "UTC"))
    text = column.fill_null(strategy="forward").fill_null(strategy="backward")  # rows keep places
    if text.head(1).str.contains(r"^\d{4}").all() and not (written or "").startswith("%Y"):
        written = None
    if not (dates := as_times(text, written, place)).dtype.is_temporal():
        raise ValueError(f"column {column.name!r} holds numbers, not dates")
    gaps = column.is_null().arg_true()
    return dates.cast(pl.Datetime("us")).scatter(gaps, None).dt.replace_time_zone("UTC")


def as_times(column: pl.Series, written: str | None, place: Place = "row {}".format) -> pl.Series:
    """`written` is a strftime format. Without one, dates that read two ways are refused."""
    if column.dtype == pl.String and not written:
        numbers = column.cast(pl.Float64, strict=False)
        column = column if numbers.has_nulls() else numbers
    if column.dtype.is_numeric() and not written:
        if not column.is_finite().all():
            raise ValueError(f"column {column.name!r} holds a time that is not finite")
        whole = column.abs().max() < 2**53 and (column == column.floor()).all()  # type: ignore[operator]
        return column.cast(pl.Int64) if whole else column
    if column.dtype.is_temporal():
        return column
    text = column.cast(pl.String)
    if column.dtype.is_numeric():
        text = text.str.strip_suffix(".0")
    try:
        if written or text.str.contains(r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d:\d\d(\.\d+)?)?$").all():
            dates = text.str.to_datetime(written)
            if (dates.dt.year() < 100).any():  # two digits where the format has %Y
                raise ValueError(f"column {column.name!r} does not match {written!r}")
            return dates
    except pl.exceptions.PolarsError as error:
        if written:
            raise ValueError(f"column {column.name!r} does not match {written!r}") from error
    readings = [_read(text, day_first, place) for day_first in (False, True)]
    (month_first, months_kept), (day_first, days_kept) = readings
    if months_kept and days_kept and month_first != day_first:
        row = next(i for i, (a, b) in enumerate(zip(month_first, day_first, strict=True)) if a != b)
        raise ValueError(
            f"{text[row]!r} in column {column.name!r} at {place(row)} reads two ways: "
            "give --date-format, such as %d/%m/%Y or %m/%d/%Y"
        )
    if not (months_kept or days_kept):
        raise ValueError(f"column {column.name!r} has both day-first and month-first dates")
    return pl.Series(column.name, month_first if months_kept else day_first)


def _read(text: pl.Series, day_first: bool, place: Place) -> tuple[list[datetime], bool]:
    """The dates, and whether none had to be read the other way round to make sense."""
    leading = text.str.extract(r"^\D*(\d\d?)[-/. ]+\d\d?[-/. ]+\d").cast(pl.Int64)
    dates, kept = [], True
    with warnings.catch_warnings(action="ignore"):  # of time zones known by name only
        for row, (cell, first) in enumerate(zip(text, leading, strict=True)):
            try:
                date = parser.parse(
                    cell, default=_DEFAULT, dayfirst=day_first and first is not None
                )
            except (ValueError, OverflowError):
                raise ValueError(
                    f"{cell[:40]!r} in column {text.name!r} at {place(row)} is not a time: "
                    "correct it, give --date-format, or --ignore the column"
                ) from None
            kept &= first is None or first == (date.day if day_first else date.month)
            dates.append(date.astimezone(UTC).replace(tzinfo=None) if date.tzinfo else date)
    return dates, kept
