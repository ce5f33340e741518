"""`stickbreak cluster`, and `apply` for its models: mixtures, grouped mixtures and DP-means.

A large table takes one pass, in which the labels are written as they come. Its report is drawn from
a sample that holds every cluster and the most extreme rows of all, and has the counts of all rows.
Each kind of model imports its own report, so that a run loads only what it uses.
"""

from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
import polars as pl

import stickbreak as sb
from stickbreak.cli.apply import package_of
from stickbreak.cli.options import common_settings, flag, steered
from stickbreak.cli.reading import (
    all_rows,
    open_numbers,
    open_table,
    reading_options,
    require_width,
)
from stickbreak.cli.running import Result, keep, listing, log, produce
from stickbreak.data.out_of_core import OutOfCoreTable
from stickbreak.data.phrases import percent, short
from stickbreak.data.rows import generator_at
from stickbreak.io.imputed import write_imputed
from stickbreak.io.labelled import Results, labelled_name, write_labelled
from stickbreak.io.outputs import write_table
from stickbreak.io.tables.large import Large
from stickbreak.io.tables.reader import find
from stickbreak.io.tables.table import Table
from stickbreak.numerics.arrays import Array
from stickbreak.persistence.archive import drafts_for
from stickbreak.reports import profile_tables, refits
from stickbreak.reports.clustering import Clustering, Totals

FILES = ["report.html", "summary.json", "labels.csv", "model.npz"]
_MODELS = {
    "dirichlet-process": "DirichletProcessMixture",
    "pitman-yor": "PitmanYorMixture",
    "finite-mixtures": "MixtureOfFiniteMixtures",
    "finite": "FiniteMixture",
}
_MIXTURES_ONLY = {"categories", "counts", "angles", "impute", "known", "inference", "draws"}
_LISTED = 10
_SAMPLE_CELLS = 500_000
_EXTREME = 12

Answer = TypeVar("Answer")

# From the arguments and a saved model, or None to fit one. The table stays open in the stack.
Kind = Callable[[Namespace, Any, ExitStack], tuple[Clustering, Table]]


def run(arguments: Namespace) -> None:
    if arguments.device and arguments.groups:
        raise ValueError("--device does not go with --groups")
    steers = arguments.count is not None or arguments.split is not None
    if steers and (arguments.groups or arguments.model == "dp-means"):
        raise ValueError("--count and --split do not go with --groups or --model dp-means")
    if arguments.angle_unit is not None and not arguments.angles:
        raise ValueError("--angle-unit needs --angles")
    if arguments.model == "dp-means":
        for name, value in vars(arguments).items():
            stated = value != "auto" if name in ("covariance", "power") else name in _MIXTURES_ONLY
            if stated and value:
                raise ValueError(f"--{name} is for mixtures, and does nothing for dp-means")
        if arguments.local_penalty is not None and not arguments.groups:
            raise ValueError("--local-penalty needs --groups")
        return _cluster(_dp_means, arguments)
    for name in "penalty", "rough_count", "local_penalty":
        if getattr(arguments, name) is not None:
            raise ValueError(f"{flag(name)} needs --model dp-means")
    if arguments.inference == "em" and arguments.model != "finite":
        raise ValueError("--inference em needs --model finite")
    ungrouped = arguments.known or arguments.impute or arguments.model != "dirichlet-process"
    if arguments.groups and ungrouped:
        raise ValueError("--groups does not go with --known, --impute or --model")
    return _cluster(_grouped if arguments.groups else _mixture, arguments)


def apply(arguments: Namespace, model: Any) -> None:
    kinds: dict[Any, Kind] = {"mixture": _mixture, "grouped": _grouped, "dpmeans": _dp_means}
    _cluster(kinds[package_of(model)], arguments, model)


def _cluster(kind: Kind, arguments: Namespace, model: Any = None) -> None:
    files = FILES + ["imputed.csv"] * arguments.impute
    files += [labelled_name(arguments.files)] * arguments.with_input
    if kind is _grouped:
        files.insert(-1, "groups.csv")

    def work(stack: ExitStack) -> Result:
        found, table = kind(arguments, model, stack)
        found = replace(found, described=table.described)
        if model is None:
            found = with_stability(found, table)
        found, contents = _contents(found, table, arguments, stack)
        lines = _lines(found, table)
        return Result([contents[name] for name in files], lines, observed=found.observed)

    produce(arguments, files, work)


def _lines(found: Clustering, table: Table) -> list[str]:
    rows, stability = [], found.cluster_stability
    for p in found.profiles:
        stable = "" if stability is None else f" {percent(stability[p.number]):>9}"
        rows.append(f"  {p.number:7} {p.size:10,} {p.share:7.1%}{stable}  {short(p.name, 200)}")
    header = "  cluster       rows   share" + " stability" * (stability is not None) + "  name"
    lines = [
        found.headline(),
        *table.notes,
        *found.notes(_LISTED),
        *listing([header], rows, _LISTED),
    ]
    if described := profile_tables.described(found.description):
        titles = [f"{short(line.column, 24)} {line.measure}" for line in described]
        numbers, width = list(described[0].cells)[:_LISTED], max(map(len, titles))
        cells: list[list[Any]] = [
            ["cluster", *numbers],
            *(
                [t, *(d.cells[k].text for k in numbers)]
                for t, d in zip(titles, described, strict=True)
            ),
        ]
        lines += [
            f"  {title:{max(width, 7)}}" + "".join(f" {c:>8}" for c in own) for title, *own in cells
        ] + [""]
    lines += found.cautions()
    if found.finer:
        finer = [
            f"  {p.number:7} {p.size:10,} {p.share:7.1%}  {p.name}" for p in found.finer.profiles
        ]
        lines += listing([f"  With --count {len(found.finer.grouping.sizes)}:"], finer, _LISTED)
    if others := [n for n in found.levels if n != found.model.n_clusters_]:
        return [
            *lines,
            *found.certainty(),
            f"Other levels, for --count: {', '.join(map(str, others))}.",
            *found.method(),
        ]
    return [*lines, *found.certainty(), *found.method()]


def _mixture(arguments: Namespace, model: Any, stack: ExitStack) -> tuple[Clustering, Table]:
    fit, known = model is None, vars(arguments).get("known")
    if named := hasattr(model, "feature_names_in_"):
        options = reading_options(arguments, (), list(model.columns_), model.category_shares_)
    else:
        options = reading_options(arguments, [known] if known else [])
    table = stack.enter_context(open_table(arguments, options, bool(known), model))
    labels = None
    if fit:
        labels = table.frame.drop_in_place(find(known, table.frame)).to_list() if known else None
        model = _stated_model(arguments, table.frame).fit(
            all_rows(table, arguments), known_labels=labels
        )
        model = keep(steered(keep(model), arguments))
    elif not named:
        require_width(model, table)
    told = None if labels is None else np.array(labels, object)
    return Clustering(
        model, table.frame, table.source, table.set_aside, fit, known_labels=told
    ), table


def _grouped(arguments: Namespace, model: Any, stack: ExitStack) -> tuple[Clustering, Table]:
    from stickbreak.reports.groups import GroupedClustering, named

    if fit := model is None:
        options = reading_options(arguments, names := arguments.groups)
    elif (names := model.group_columns_) and hasattr(model, "feature_names_in_"):
        options = reading_options(arguments, names, list(model.columns_), model.categories_)
    else:
        raise ValueError("the model's columns have no names: fit it with frames for X and groups")
    table = stack.enter_context(open_table(arguments, options, False, model))
    keys = [find(name, table.frame) for name in names]
    if len(set(keys)) < len(keys):
        raise ValueError("--groups names a column twice")
    if len(keys) == table.frame.width:
        raise ValueError("no column is left to cluster beside the groups")
    frame, groups = table.frame.drop(keys), named(table.frame.select(keys), keys)
    if fit:
        pooled = _stated_model(arguments, frame).get_params()
        shared = {name: pooled[name] for name in ("inference", "power", "random_state", "n_jobs")}
        model = sb.HierarchicalDirichletProcessMixture(pooled["family"], **shared)
        if isinstance(rows := all_rows(table, arguments), OutOfCoreTable):
            rows = rows.converted(lambda block, _: named(pl.DataFrame(block), keys), rows.width)
            keep(model.fit(rows, groups=keys))
        else:
            keep(model.fit(frame, groups=groups))
    ignored = table.set_aside if fit else {}
    return GroupedClustering(model, frame, table.source, ignored, fit, groups), table


def _dp_means(arguments: Namespace, model: Any, stack: ExitStack) -> tuple[Clustering, Table]:
    from stickbreak.reports.hard_clustering import HardClustering

    fit = model is None
    names = list((arguments.groups or ()) if fit else getattr(model, "group_columns_", ()))
    table, groups = stack.enter_context(open_numbers(arguments, names, False, model, bool(names)))
    if fit:
        if names:
            model = sb.HDPMeans(arguments.penalty, arguments.local_penalty)
        else:
            model = sb.DPMeans(arguments.penalty, device=arguments.device)
        model.set_params(rough_count=arguments.rough_count, **common_settings(arguments))
        keep(model.fit(all_rows(table, arguments), **{"groups": groups} if names else {}))
    return HardClustering(model, table.frame, table.source, table.set_aside, fit, groups), table


def _stated_model(arguments: Namespace, frame: pl.DataFrame) -> Any:
    declared = [
        (arguments.categories, sb.Categorical()),
        (arguments.counts, sb.NegativeBinomial()),
        (arguments.angles, sb.VonMises(arguments.angle_unit or "degrees")),
    ]
    families = {tuple(find(n, frame) for n in names): family for names, family in declared if names}
    stated = families or arguments.covariance != "auto"
    model = getattr(sb, _MODELS[arguments.model])(
        family=sb.Product(families, sb.Gaussian(arguments.covariance)) if stated else "auto",
        power=arguments.power,
        device=arguments.device,
        **common_settings(arguments),
    )
    engine = arguments.inference or model.inference
    if arguments.draws is not None:
        if engine not in ("gibbs", "slice"):
            raise ValueError("--draws needs --inference gibbs or slice")
        sampler = sb.Gibbs if engine == "gibbs" else sb.SliceGibbs
        engine = sampler(arguments.draws, arguments.draws // 4)
    return model.set_params(inference=engine)


def _contents(
    found: Clustering, table: Table, arguments: Namespace, stack: ExitStack
) -> tuple[Clustering, dict[str, Any]]:
    """What the report shows, and each file's content. `found` is of `table.frame`."""
    files = dict[str, Any]()
    if isinstance(table, Large):
        arguments.out.mkdir(parents=True, exist_ok=True)
        draft = stack.enter_context(drafts_for(arguments.out / "labels.csv")) / "labels.csv"
        found = _labelled(found, table, draft, arguments.with_input)
        files["labels.csv"] = draft.replace
        results: Results = partial(map, pl.read_ipc, sorted(draft.parent.glob("*.arrow")))
    else:
        files["labels.csv"] = table.joined(rows := found.per_row())
        results = partial(iter, [rows.drop("row")])
    if arguments.with_input:
        files[labelled_name(arguments.files)] = partial(write_labelled, table, results)
    log.info("writing the report")
    if hasattr(found, "per_group"):
        files["groups.csv"] = found.per_group()
    if arguments.impute:
        files["imputed.csv"] = partial(write_imputed, table, found.model.impute)
    files["report.html"], files["model.npz"] = found.page(table.notes), found.model
    files["summary.json"] = found.summary() | {"read": table.notes}
    return found, files


@dataclass(frozen=True, eq=False)
class _Sample:
    frame: pl.DataFrame
    facts: Array
    """(5, rows): number, label, probability, unusualness, and a uniform draw."""
    totals: Totals

    def thinned(self, rates: Array) -> Self:
        _, labels, chances, odd, draws = self.facts
        kept = draws < rates[labels.astype(int)]
        for scores in chances, -odd:
            kept[np.argpartition(scores, min(_EXTREME, len(kept)) - 1)[:_EXTREME]] = True
        return replace(self, frame=self.frame.filter(kept), facts=self.facts[:, kept])

    def __add__(self, other: "_Sample") -> "_Sample":
        frame, facts = pl.concat((self.frame, other.frame)), np.hstack((self.facts, other.facts))
        return _Sample(frame, facts, self.totals + other.totals)


def _by_block(
    found: Clustering, table: Large, visit: Callable[[Clustering], Answer]
) -> Iterator[Answer]:
    """`visit` of the verdict on each block."""
    blank = replace(
        found.of_rows(found.whole.clear(), np.zeros(0, int), None), model=found.model._light()
    )

    def on_block(block: Any, extra: tuple[int, Array | None]) -> Answer:
        (start, labels), frame = extra, pl.DataFrame(block)
        return visit(blank.of_rows(frame, start + np.arange(len(frame)), labels))

    extras = {
        b: (span.start, None if found.known is None else found.known[span])
        for b, span in enumerate(table.blocks.spans)
    }
    return table.blocks.map(on_block, extras)


def with_stability(found: Clustering, table: Table | None = None) -> Clustering:
    """From refits of all the rows, or of a sample of a large `table`."""
    n, width = (
        table.blocks.shape[0] if isinstance(table, Large) else found.frame.height,
        found.frame.width,
    )
    sampled = partial(Clustering.sampled, chances=refits.chances(found.model.weights_, n, width))
    parts = _by_block(found, table, sampled) if isinstance(table, Large) else [sampled(found)]
    frames, numbers, labels = zip(*parts, strict=True)
    sample = found.of_rows(pl.concat(frames), np.concatenate(numbers), np.concatenate(labels))
    return replace(found, refits=refits.Refits.of(sample, n))


def _labelled(found: Clustering, table: Large, path: Path, copies: bool) -> Clustering:
    """Write every row's label, with `copies` beside them, and give the verdict on a sample."""
    n, width = table.blocks.shape
    rate = refits.chances(found.model.weights_, n, width, _SAMPLE_CELLS, 2000)

    def judge(own: Clustering) -> tuple[pl.DataFrame, _Sample]:
        draws = generator_at(0, int(own.numbers[0])).random(own.frame.height)
        facts = np.array([own.numbers, own.labels, own.probabilities, own.oddness, draws])
        return own.per_row(), _Sample(own.whole, facts, own.totals).thinned(rate)

    sample = None
    with path.open("wb") as file:
        for rows, own in _by_block(found, table, judge):
            if copies:
                rows.drop("row").write_ipc(
                    path.with_name(f"{rows[0, 'row']:015}.arrow"), compression="lz4"
                )
            write_table(table.joined(rows), file)
            sample = own if sample is None else (sample + own).thinned(rate)
            log.info("writing labels: %d of %d rows", rows[-1, "row"] + 1, n)
    assert sample is not None
    numbers, labels = sample.facts[:2].astype(int)
    return replace(found.of_rows(sample.frame, numbers, labels), of_all=sample.totals)
