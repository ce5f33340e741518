"""Reading tables as sequences: which rows belong together, and in what order."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from stickbreak.io.tables.dates import looks_like_dates
from stickbreak.io.tables.reader import Options, find, match
from stickbreak.io.tables.table import Table, read_tables, table_of
from stickbreak.io.times import Place, as_running_times
from stickbreak.numerics.arrays import Array

_CLOCK = "it only rises"


@dataclass(frozen=True)
class Layout:
    """The columns that arrange the rows. Left out, the `usual` ones do, if they are there."""

    sequence: str | None = None
    time: str | None = None
    date_format: str | None = None
    usual: tuple[str, str] = ("sequence", "time")


@dataclass(frozen=True, eq=False)
class Sequences:
    """The signals, one sequence after another and each in time order."""

    frame: pl.DataFrame
    names: list[str]
    lengths: Array
    rows: Array
    """Where each row stood in the input."""
    times: pl.Series | None
    set_aside: dict[str, str]
    table: Table
    held: Array | None = None
    """The places of the rows in `frame`, `rows` and `times`, if those do not have them all."""

    def places(self, among_all: Array) -> Array:
        return among_all if self.held is None else np.searchsorted(self.held, among_all)

    def only(self, places: Array) -> "Sequences":
        """Holding only these of the rows that it holds."""
        times, held = self.times, places if self.held is None else self.held[places]
        times = None if times is None else times[places]
        return replace(
            self, frame=self.frame[places], rows=self.rows[places], times=times, held=held
        )

    @property
    def clock(self) -> Array | None:
        return None if self.times is None else self.times.to_numpy()


def read_sequences(paths: Sequence[Path], options: Options, layout: Layout) -> Sequences:
    """The first file decides the columns."""
    table = read_tables(paths, with_layout(options, layout))
    return arranged(table, layout, options.columns is not None)


def with_layout(options: Options, layout: Layout) -> Options:
    """Options that also read the columns which arrange the rows."""
    named = [name for name in (layout.sequence, layout.time) if name]
    asked = options.columns
    return replace(
        options,
        columns=asked and [*asked, *named],
        text=[*options.text, layout.sequence or layout.usual[0]],
        optional=[layout.sequence or layout.usual[0], layout.time or layout.usual[1]],
    )


def arranged(table: Table, layout: Layout, asked: bool = False) -> Sequences:
    """No sequence runs across two files. Columns that were `asked` for are not set aside.

    With no column named as the time, one of dates or a clock serves, if the rows are in its order.
    """
    found = arranged_as_named(table, layout, asked)
    if found.times is not None:
        return found
    dated = [own.name for own in found.frame if own.dtype.is_temporal() or looks_like_dates(own)]
    rising = (name for name, why in found.set_aside.items() if why == _CLOCK)
    clocks = [name for name in rising if _is_clock(table.frame[name][found.rows], found.lengths)]
    for name in dated + clocks:
        with suppress(ValueError):  # such as dates that read two ways, or have gaps
            timed = arranged_as_named(table, replace(layout, time=name), asked)
            if np.array_equal(timed.rows, found.rows):
                return timed
    return found


def arranged_as_named(table: Table, layout: Layout, asked: bool) -> Sequences:
    frame, set_aside, place = table.frame.clone(), dict(table.set_aside), table.origins.place
    sources = table.origins.files
    files = table.origins.places(np.arange(frame.height))[0] if sources[1:] else 0

    def column(given: str | None, usual: str, role: str) -> pl.Series | None:
        name = find(given, table.whole) if given else match(usual, table.whole.columns)
        if name is None or (not given and name in set_aside):
            return None
        cells = table.whole[name]
        if own := match(name, frame.columns):
            cleaned = frame.drop_in_place(own).alias(name)
            cells = cleaned if role == "time" else cells
        if cells.has_nulls():
            raise ValueError(f"column {name!r} is empty at {place(cells.is_null().arg_true()[0])}")
        set_aside[name] = f"the {role} of each row"
        return cells

    keys = column(layout.sequence, layout.usual[0], "sequence")
    times = column(layout.time, layout.usual[1], "time")
    if not frame.width:
        raise ValueError("there is no column of signals besides the sequence and the time")
    places = pl.DataFrame({"row": np.arange(frame.height)})
    places = places.with_columns(
        file=files, key=pl.lit("") if keys is None else keys.cast(pl.String)
    )
    places = places.with_columns(first=pl.min("row").over("file", "key"))
    if times is not None:
        times = times_in(times, places["first"], layout.date_format, place)
        places = places.with_columns(time=times)
        _require_order(places, times.name, keys is not None, place)
    places = places.sort("first", *["time"] * (times is not None), maintain_order=True)
    runs = places.group_by("file", "key", maintain_order=True).len()
    rows = places["row"].to_numpy().astype(int)
    times = None if times is None else times[rows]
    lengths = runs["len"].to_numpy().astype(int)
    frame = frame[rows]
    clocks = [] if asked else [column.name for column in frame if _only_rises(column, lengths)]
    if len(clocks) == frame.width:  # as do totals and populations
        clocks = [name for name in clocks[:-1] if _steps_evenly(frame[name], lengths)]
    frame, set_aside = frame.drop(clocks), set_aside | dict.fromkeys(clocks, _CLOCK)
    return Sequences(frame, sequence_names(table, runs), lengths, rows, times, set_aside, table)


def times_in(
    cells: pl.Series, sequences: pl.Series, written: str | None, place: Place
) -> pl.Series:
    """Numbers, durations or times, which are dates if all are at midnight."""
    times = as_running_times(cells, sequences, written, place)
    midnights = times.dtype == pl.Datetime and (times.dt.truncate("1d") == times).all()
    return times.dt.date() if midnights else times


def sequence_names(table: Table, runs: pl.DataFrame) -> list[str]:
    """From the file and the key of each."""
    sources = table.origins.files
    titles = [Path(source).name for source in sources] or [table.source]
    titles = titles if len(set(titles)) == len(titles) else list(sources)
    return [
        key if len(titles) == 1 and key else f"{titles[file]} {key}".strip()
        for file, key in runs.select("file", "key").rows()
    ]


def _only_rises(column: pl.Series, lengths: Array) -> bool:
    """Whether it is a clock or a counter, which would cut every sequence into slices of time."""
    if not column.dtype.is_numeric() or len(column) < len(lengths) + 20:
        return False
    return bool((_steps(column, lengths) > 0).all())


def _steps(column: pl.Series, lengths: Array) -> Array:
    return np.delete(np.diff(column.cast(pl.Float64).to_numpy()), lengths.cumsum()[:-1] - 1)


def _steps_evenly(column: pl.Series, lengths: Array) -> bool:
    steps = _steps(column, lengths)
    return bool(np.isclose(steps, np.median(steps), 0.01, 0).mean() > 0.9)


def _is_clock(column: pl.Series, lengths: Array) -> bool:
    """Such as years or seconds, but not the numbers of the rows."""
    return _steps_evenly(column, lengths) and column[:2].to_list() not in ([0, 1], [1, 2])


def _require_order(places: pl.DataFrame, name: str, keyed: bool, place: Place) -> None:
    """Sorting by a time that starts again, or that sequences share, would shuffle them together."""
    repeats = places.select(~pl.struct("first", "time").is_first_distinct()).to_series()
    falls = places.select((pl.col("time") < pl.col("time").shift()).over("first")).to_series()
    if repeats.any() and falls.any():
        row = int(repeats.arg_true()[0])
        advice = "give each row a full time" if keyed else "name their column with --sequence"
        raise ValueError(
            f"column {name!r} runs backwards, and repeats {places[row, 'time']} at {place(row)}: "
            f"if there are several sequences, {advice}. "
            "To keep the rows' order, --ignore the column"
        )


def regimes(options: Options) -> Table:
    """Three runs of a machine that is off, idle, loaded or shaking."""
    rng = np.random.default_rng(0)
    states = np.repeat(np.cumsum(rng.integers(1, 4, 60)) % 4, rng.integers(20, 90, 60))[:1800]
    means = np.array([[0.2, 0.1, 21], [4, 0.8, 24], [11, 1.5, 31], [10, 4, 30]])
    widths = np.array([[0.1, 0.05, 1], [0.6, 0.2, 1], [1.2, 0.3, 1.5], [2, 1.2, 1.5]])
    values = rng.normal(means[states], widths[states])
    frame = pl.DataFrame(values, ["current", "vibration", "temperature"]).with_columns(
        sequence=pl.Series([f"run {1 + i // 600}" for i in range(1800)]), time=np.arange(1800) % 600
    )
    return table_of("the regimes example", frame, options)
