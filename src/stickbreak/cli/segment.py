"""`stickbreak segment`, and `apply` for its models.

`Segmenter` takes large files a block at a time, if their rows are in order. The report is then
drawn from evenly spaced rows, and from those at which segments and intervals end.
"""

from argparse import Namespace
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone

import stickbreak as sb
from stickbreak.cli.options import common_settings, steered
from stickbreak.cli.options.shared import LEVEL
from stickbreak.cli.reading import is_large, open_table, reading_options
from stickbreak.cli.running import Result, keep, listing, log, produce
from stickbreak.data.phrases import counted
from stickbreak.io.large_sequences import Stream, gathered, streamed
from stickbreak.io.outputs import write_table
from stickbreak.io.sequences import (
    Layout,
    Sequences,
    arranged,
    read_sequences,
    regimes,
    with_layout,
)
from stickbreak.io.tables.large import Large
from stickbreak.io.tables.reader import Options, find
from stickbreak.models.sequences.atoms import Runs
from stickbreak.models.sequences.base import segments_of
from stickbreak.models.sequences.pieces import changes_at
from stickbreak.models.sequences.segmenter import Segmenter
from stickbreak.numerics.arrays import Array
from stickbreak.persistence.archive import drafts_for
from stickbreak.reports import forecasts
from stickbreak.reports.observed import of_series
from stickbreak.reports.segmentation import Segmentation, per_row

FILES = ["report.html", "summary.json", "labels.csv", "segments.csv", "changes.csv", "model.npz"]
_LISTED = 12
_DRAWN = 100_000  # rows of a large file


def run(arguments: Namespace) -> None:
    model = _model(arguments)
    model.layout_ = arguments.sequence, arguments.time, arguments.date_format
    _segment(arguments, model, reading_options(arguments), fit=True)


def apply(arguments: Namespace, model: Any) -> None:
    names, known = list(getattr(model, "feature_names_in_", ())), model._design.schema.categories
    categories = {name: known[j] for j, name in enumerate(names) if j in known}
    columns = [names[j] for j in sorted(model._design.used)] if names else None
    _segment(arguments, model, reading_options(arguments, (), columns, categories), fit=False)


def _model(arguments: Namespace) -> Any:
    given = {
        "inference": arguments.inference,
        "emission": "mixture" if arguments.mixture else None,
        "expected_duration": arguments.duration,
        "min_duration": arguments.min_duration,
    }
    given = {name: value for name, value in given.items() if value is not None}
    markov = given or arguments.order is not None or arguments.power != "auto"
    name = arguments.model or ("hdp" if markov else "auto")
    if name not in ("hdp", "beta-process"):
        if markov:
            raise ValueError(
                "--order, --power, --inference, --mixture, --duration and --min-duration need "
                "--model hdp"
            )
        return sb.Segmenter(name, **common_settings(arguments))
    if arguments.count is not None or arguments.split is not None:
        raise ValueError(f"--count and --split do not go with --model {name} or with its options")
    if name != "hdp" and given not in ({}, {"inference": "gibbs"}):
        raise ValueError(
            "--mixture, --duration, --min-duration and --inference variational need --model hdp"
        )
    kind = sb.HDPHMM if name == "hdp" else sb.BetaProcessHMM
    return kind(arguments.order or 0, power=arguments.power, **common_settings(arguments), **given)


def _segment(arguments: Namespace, model: Any, options: Options, fit: bool) -> None:
    if (steps := arguments.forecast) is not None and steps < 1:
        raise ValueError(f"--forecast must be 1 or more, got {steps}")
    if steps is None and arguments.level != LEVEL:
        raise ValueError("--level is for models from regress, or for the intervals of --forecast")
    files = [*FILES[:-1], *["forecast.csv"] * bool(steps), FILES[-1]]

    def work(stack: ExitStack) -> Result:
        source = _read(arguments, options, model, stack)
        data = source.head if isinstance(source, Stream) else source
        if steps and len(data.names) > forecasts.MOST_SEQUENCES:
            raise ValueError(f"--forecast takes up to {forecasts.MOST_SEQUENCES} sequences")
        if fit and data.times is not None:
            model.layout_ = arguments.sequence, data.times.name, arguments.date_format
        own = _fitted(arguments, model, source) if fit else model
        found, rows = _found(arguments, own, source, fit, stack)
        if steps:
            log.info("forecasting")
            earlier = _earlier(model, data, steps) if fit and source is data else own
            future = forecasts.Forecasts.of(own, earlier, found.data, steps, arguments.level)
            found = replace(found, forecasts=future)
        log.info("writing the report")
        notes, tables = data.table.notes, [found.forecasts.table] if found.forecasts else []
        contents = [found.page(notes), found.summary() | {"read": notes}, rows, found.segments()]
        return Result(
            [*contents, found.changes, *tables, own], _lines(found), observed=of_series(found)
        )

    produce(arguments, files, work)


def _read(
    arguments: Namespace, options: Options, model: Any, stack: ExitStack
) -> Sequences | Stream:
    """New data is arranged as the model's was, unless the options say otherwise."""
    sequence, time, spelling = model.layout_
    usual = sequence or "sequence", time or "time"
    layout = Layout(arguments.sequence, arguments.time, arguments.date_format or spelling, usual)
    if arguments.example:
        return arranged(regimes(options), layout)
    if isinstance(model, Segmenter) and is_large(arguments.files):
        table = stack.enter_context(open_table(arguments, with_layout(options, layout), False))
        assert isinstance(table, Large)
        if stream := streamed(table, layout, options.columns is not None):
            return stream
    return read_sequences(arguments.files, options, layout)


def _given(model: Any, source: Sequences | Stream) -> tuple[Any, dict[str, Any]]:
    """The rows, and what `fit` and `predict` take beside them."""
    if isinstance(source, Stream):
        return source.signals, {"lengths": source.head.lengths}
    times = {"times": source.clock} if isinstance(model, Segmenter) else {}
    return source.frame, {"lengths": source.lengths, **times}


def _fitted(arguments: Namespace, model: Any, source: Sequences | Stream) -> Any:
    if arguments.categories:
        frame = (source.head if isinstance(source, Stream) else source).frame
        names = tuple(find(name, frame) for name in arguments.categories)
        model.set_params(family=sb.Product({names: sb.Categorical()}))
    rows, more = _given(model, source)
    return keep(steered(keep(model.fit(rows, **more)), arguments))


def _earlier(model: Any, data: Sequences, steps: int) -> Any:
    """A fit without the rows on which forecasts are scored."""
    lengths = data.lengths - forecasts.held_back(data.lengths, steps)
    skipped = (data.lengths - lengths).cumsum() - (data.lengths - lengths)
    places = np.arange(lengths.sum()) + skipped.repeat(lengths)
    rows, more = _given(model, replace(data.only(places), lengths=lengths))
    return clone(model).fit(rows, **more)


def _found(
    arguments: Namespace, model: Any, source: Sequences | Stream, fit: bool, stack: ExitStack
) -> tuple[Segmentation, Any]:
    """What the report shows, and the content of labels.csv."""
    rows, more = _given(model, source)
    if isinstance(model, Segmenter):
        runs = model._runs if fit else model._runs_of(rows, **more)
        segments = runs.segments(model._state_of)
        changes = runs.changes(segments)
        if isinstance(source, Stream):
            draft = stack.enter_context(drafts_for(arguments.out / "labels.csv")) / "labels.csv"
            wanted = _wanted(runs, segments, changes, bool(arguments.forecast))
            data = _write_labels(source, runs, model._state_of, wanted, draft)
            return Segmentation(model, data, segments, changes, fit), draft.replace
        labels = runs.labels(model._state_of)
        chances = 1 - runs.doubts.dense(0, len(labels))
    else:
        labels, table = (
            model.labels_ if fit else model.predict(rows, **more),
            model.predict_proba(rows, **more),
        )
        segments, chances = (
            segments_of(labels, more["lengths"]),
            table[np.arange(len(labels)), labels],
        )
        bounds, moved = (
            np.append(0, more["lengths"].cumsum()),
            np.abs(np.diff(table, axis=0)).sum(axis=1) / 2,
        )
        points, inner = (
            np.setdiff1d(segments["start"], bounds),
            np.setdiff1d(np.arange(len(labels)), bounds),
        )
        changes = {"row": points, **changes_at(points, bounds, inner, moved[inner - 1])._asdict()}
    assert isinstance(source, Sequences)
    found = Segmentation(model, source, segments, changes, fit)
    return found, source.table.joined(per_row(source, labels, chances))


def _wanted(
    runs: Runs, segments: dict[str, Array], changes: dict[str, Array], tails: bool
) -> Array:
    """The rows of a large file that its report needs."""
    ends = runs.lengths.cumsum()
    rows = [np.arange(0, ends[-1], ends[-1] // _DRAWN + 1), segments["start"], segments["stop"] - 1]
    rows += [np.arange(max(end - forecasts.PAST, 0), end) for end in ends[: len(ends) * tails]]
    return np.unique(np.concatenate((*rows, changes["earliest"], changes["latest"])))


def _write_labels(
    stream: Stream, runs: Runs, states: Array, wanted: Array, path: Path
) -> Sequences:
    """Gives the `wanted` rows."""
    kept = []
    with path.open("wb") as file:
        for _, block in stream.blocks():
            first, stop = int(block.rows[0]), int(block.rows[-1]) + 1
            rows = per_row(
                block, runs.labels(states, first, stop), 1 - runs.doubts.dense(first, stop)
            )
            write_table(stream.table.joined(rows), file)
            kept.append(block.only(wanted[slice(*np.searchsorted(wanted, [first, stop]))] - first))
            log.info("writing labels: %d of %d rows", stop, runs.lengths.sum())
    return gathered(kept)


def _lines(found: Segmentation) -> list[str]:
    header = "    state       rows   share  segments  median rows"
    line = "  {state:7} {rows:10,} {share:7.1%} {segments:9,} {median_rows:12,g}"
    lines = listing([header], [line.format(**state) for state in found.states()], _LISTED)
    if 0 < (count := found.changes.height) <= _LISTED:
        line = "  {at}: state {from_state} to {to_state}, probability {probability:.2f}"
        line += " ({earliest} to {latest})"
        line = "  {sequence}," * (len(found.data.names) > 1) + line[len(found.data.names) > 1 :]
        changes = [line.format(**own) for own in found.listed_changes(count)]
        lines += [f"{counted(count, 'change')}, with 90% intervals:", *changes, ""]
    return [found.headline(), *found.data.table.notes, *found.notes(), *found.method(), *lines]
