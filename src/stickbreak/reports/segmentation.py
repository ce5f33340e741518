"""The report of `stickbreak segment`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from stickbreak.data.phrases import counted, short
from stickbreak.io.sequences import Sequences
from stickbreak.models.sequences.base import SequenceModel
from stickbreak.models.sequences.segmenter import Segmenter
from stickbreak.numerics.arrays import Array
from stickbreak.reports.forecasts import PAST, Forecasts, draw_forecast
from stickbreak.reports.page import image, left_out, provenance, render
from stickbreak.reports.state_figures import (
    MOST_CHANGES,
    MOST_SIGNALS,
    draw_durations,
    draw_signals,
    draw_transitions,
    telling_signals,
)

_MOST_SEQUENCES, _MOST_STATES = 12, 40


@dataclass(frozen=True, eq=False)
class Segmentation:
    model: SequenceModel | Segmenter
    data: Sequences
    runs: dict[str, Array]
    """As `segments_` has them."""
    found_changes: dict[str, Array]
    """As `changes_` has them."""
    fitted_here: bool
    forecasts: Forecasts | None = None

    @cached_property
    def n_rows(self) -> int:
        return int(self.data.lengths.sum())

    @cached_property
    def labels(self) -> Array:
        """Of the rows that the data holds."""
        held = np.arange(self.n_rows) if self.data.held is None else self.data.held
        return np.asarray(self.runs["state"][np.searchsorted(self.runs["stop"], held, "right")])

    @cached_property
    def spreads(self) -> dict[int, Array]:
        """The standard deviation of each of the `signals` in each state."""
        if isinstance(self.model, Segmenter):
            return {j: self.model.spreads_[:, j] for j in self.signals}
        found = {j: np.full(self.model.n_states_, np.nan) for j in self.signals}
        table = pl.DataFrame(
            {"state": self.labels} | {str(j): own for j, own in self.signals.items()}
        )
        table = table.group_by("state").agg(pl.all().std(ddof=0))
        for j, own in found.items():
            own[table["state"].to_numpy()] = table[str(j)].to_numpy()
        return found

    @cached_property
    def durations(self) -> list[Array]:
        lengths, states = self.runs["stop"] - self.runs["start"], self.runs["state"]
        return [lengths[states == k] for k in range(self.model.n_states_)]

    @cached_property
    def usage(self) -> Array:
        """(sequences, states): the rows of each in each."""
        usage, runs = np.zeros((len(self.data.names), self.model.n_states_), int), self.runs
        np.add.at(usage, (runs["sequence"], runs["state"]), runs["stop"] - runs["start"])
        return usage

    @cached_property
    def set_aside(self) -> dict[str, str]:
        return self.data.set_aside | {str(k): why for k, why in self.model.set_aside_.items()}

    @cached_property
    def signals(self) -> dict[int, pl.Series]:
        return telling_signals(self.model, self.data.frame)

    def headline(self) -> str:
        data = self.data
        size = f"{counted(self.n_rows, 'row')}, {counted(len(data.names), 'sequence')}"
        return f"{counted(len(set(self.runs['state'])), 'state')} in {data.table.source} ({size})."

    def answer(self) -> str:
        """How often the series changes, and when if that is seldom."""
        if not (count := self.changes.height):
            within = " within a sequence" * (len(self.data.names) > 1)
            return f"No change was found{within}."
        if count > 4 or len(self.data.names) > 1:
            rows = np.median(self.runs["stop"] - self.runs["start"])
            return f"{counted(count, 'change')}. The median segment has {rows:,.0f} rows."
        places = [
            own["at"] + f" (probability {own['probability']:.0%})" * (own["probability"] < 0.9)
            for own in self.listed_changes(count)
        ]
        return f"{counted(count, 'change')}, at {'; '.join(places)}."

    def notes(self) -> list[str]:
        """What a reader must know beside the answer."""
        notes, columns = [], self.model.columns_
        if coded := [short(name) for name, kind in columns.items() if kind == "categories"]:
            notes.append(
                f"Modelled as categories: {', '.join(coded[:10])}. If one names the sequence, give "
                "it as --sequence. If it holds known labels, --ignore it."
            )
        if self.data.times is None and "dates or times" in self.set_aside.values():
            notes.append(
                "Rows were taken in the file's order. To use a column of dates, give --time."
            )
        if self.fitted_here and self.model.stop_reason_ != "converged":
            notes.append("The fit had not settled, so another --seed may give other states.")
        return notes + (self.forecasts.notes() if self.forecasts else [])

    def method(self) -> list[str]:
        model, notes = self.model, left_out(self.set_aside)
        if isinstance(model, Segmenter):
            notes += [_kind(model), *_levels(model)]
        elif model.power_ < 1:
            notes.append(f"Each row counts as {model.power_:.2g} of an independent one (--power).")
        if self.fitted_here and hasattr(model, "n_states_posterior_"):
            chances = sorted(model.n_states_posterior_.items(), key=lambda pair: -pair[1])[:4]
            notes.append(f"Sampled counts: {', '.join(f'{k} ({p:.0%})' for k, p in chances)}.")
        return notes

    def segments(self) -> pl.DataFrame:
        data, runs = self.data, self.runs
        first, last = data.places(runs["start"]), data.places(runs["stop"] - 1)
        table = {
            "sequence": pl.Series(data.names).gather(runs["sequence"]),
            "state": runs["state"],
            "first_row": data.rows[first],
            "last_row": data.rows[last],
            "rows": runs["stop"] - runs["start"],
        }
        if data.times is not None:
            table |= {"first_time": data.times[first], "last_time": data.times[last]}
        return pl.DataFrame(table)

    @cached_property
    def changes(self) -> pl.DataFrame:
        """Rows are those of the input. `earliest` and `latest` bound a 90% interval."""
        data, found = self.data, self.found_changes
        after = np.searchsorted(self.runs["start"], found["row"])
        table = {
            "sequence": pl.Series(data.names).gather(self.runs["sequence"][after]),
            "from_state": self.runs["state"][after - 1],
            "to_state": self.runs["state"][after],
            "probability": found["probability"].round(4),
        }
        places = {
            start: data.places(found[start[:-1] or "row"]) for start in ("", "earliest_", "latest_")
        }
        table |= {f"{start}row": data.rows[own] for start, own in places.items()}
        if data.times is not None:
            table |= {f"{start}time": data.times[own] for start, own in places.items()}
        return pl.DataFrame(table)

    def listed_changes(self, most: int) -> list[dict[str, Any]]:
        """The first, with `at`, `earliest` and `latest` in words."""
        unit = "row" if self.data.times is None else "time"
        return [
            own
            | {
                start[:-1] or "at": _when(own[start + unit], unit)
                for start in ("", "earliest_", "latest_")
            }
            for own in self.changes.head(most).to_dicts()
        ]

    def states(self) -> list[dict[str, Any]]:
        return [
            {
                "state": k,
                "rows": int(own.sum()),
                "share": float(own.sum() / self.n_rows),
                "segments": len(own),
                "median_rows": float(np.median(own)) if len(own) else 0.0,
            }
            for k, own in enumerate(self.durations)
        ]

    def summary(self) -> dict[str, Any]:
        model, more = self.model, dict[str, Any]()
        if isinstance(model, Segmenter):
            more = {"kind": model.kind_, "scores": model.scores_, "levels": model.levels_}
        if self.forecasts:
            more["forecast"] = {"level": self.forecasts.level, "scores": self.forecasts.scores}
        states = getattr(model, "model_", model)
        return {
            **provenance(model, self.data.table.source),
            "n_states": model.n_states_,
            "n_rows": self.n_rows,
            "n_segments": len(self.runs["state"]),
            "states": self.states(),
            "sequences": [
                {"name": name, "rows_by_state": rows}
                for name, rows in zip(self.data.names, self.usage.tolist(), strict=True)
            ],
            "transitions": model.transitions_.round(6).tolist(),
            "columns": model.columns_,
            "set_aside": self.set_aside,
            "n_changes": self.changes.height,
            "order": getattr(states, "order", None),
            "power": getattr(states, "power_", None),
            **more,
        }

    def page(self, reading: Sequence[str] = ()) -> str:
        data, signals, drawings = self.data, self.signals.values(), []
        bounds = data.places(np.r_[0, data.lengths.cumsum()])
        height, times = 0.7 + max(0.55 * len(signals), 1.6), data.times
        times = pl.Series("row", data.rows) if times is None and data.held is not None else times
        ends = data.places(
            np.column_stack([self.found_changes[end] for end in ("earliest", "latest")])
        )
        for i, name in enumerate(data.names[:_MOST_SEQUENCES]):
            span = slice(bounds[i], bounds[i + 1])
            own = ends[(ends[:, 0] >= span.start) & (ends[:, 0] < span.stop)]
            drawings.append(
                (name, image(height, draw_signals, signals, self.labels, times, span, own))
            )
        shown = min(self.model.n_states_, _MOST_STATES)
        moves = self.model.transitions_[:shown, :shown]
        return render(
            "segment.html",
            self,
            reading,
            states=self.states()[:shown],
            drawings=drawings,
            changes=self.listed_changes(MOST_CHANGES),
            futures=self._futures(),
            usage=list(zip(data.names, self.usage[:, :shown].tolist(), strict=True))[:100],
            durations=image(0.9 + 0.22 * shown, draw_durations, self.runs, shown),
            transitions=image(1.2 + 0.25 * shown, draw_transitions, moves),
        )

    def _futures(self) -> list[str]:
        """Pictures of the forecasts of the last sequence."""
        if not self.forecasts:
            return []
        data, table = self.data, self.forecasts.table
        parts = table.filter(pl.col("sequence") == data.names[-1]).partition_by("column")
        rows = min(data.lengths[-1], int(np.clip(4 * parts[0].height, 60, PAST)))
        past = data.only(data.places(self.n_rows - rows + np.arange(rows)))
        return [image(1.9, draw_forecast, past, own) for own in parts[:MOST_SIGNALS]]


def per_row(data: Sequences, labels: Array, chances: Array) -> pl.DataFrame:
    """The rows that `data` holds, in the order of the input, with the chance of each label."""
    held = np.arange(len(labels)) if data.held is None else data.held
    names = pl.Series(data.names).gather(np.searchsorted(data.lengths.cumsum(), held, "right"))
    times = {} if data.times is None else {"time": data.times}
    found = {"state": labels, "probability": chances.round(6)}
    return pl.DataFrame({"row": data.rows, "sequence": names, **times, **found}).sort("row")


def _kind(model: Segmenter) -> str:
    inner = model.model_
    if model.kind_ == "states":
        how = "states that recur" + ", each row given the one before" * bool(inner.order)
    elif model.kind_ == "windows":
        how = f"waveforms, by like windows of {inner.widths[0]} to {inner.widths[-1]} rows"
    else:
        periods = [f"{period:g}" for period in dict.fromkeys(inner.periods) if period]
        how = "changes in level, slope, spread and autoregression"
        how += ", and in correlation" * bool(len(inner.pairs))
        how += f", with a season of {' or '.join(periods[:3])} steps" * bool(periods)
    return f"Modelled as {how}{', which suited it best' * bool(model.scores_)} (--model)."


def _levels(model: Segmenter) -> list[str]:
    others = [str(level) for level in model.levels_ if level != model.n_states_]
    return [f"Other counts to try with --count: {', '.join(others)}."] * bool(others)


def _when(value: Any, unit: str) -> str:
    return (
        f"row {value:,}"
        if unit == "row"
        else f"{value:.10g}"
        if isinstance(value, float)
        else str(value)
    )
