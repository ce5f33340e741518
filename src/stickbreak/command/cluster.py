"""`stickbreak cluster`, and `apply` for its models."""

from argparse import Namespace
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from pathlib import Path
from typing import Any

import polars as pl

import stickbreak as sb
from stickbreak.command.cluster_large import publish_large
from stickbreak.command.large import Large, is_large, open_large
from stickbreak.command.progress import log, progress
from stickbreak.command.reading import read_table, reading_options
from stickbreak.command.terminal import say
from stickbreak.estimators.mixture_base import Mixture
from stickbreak.io.outputs import check_destination, write_all
from stickbreak.io.tables import Options, Table, find
from stickbreak.reports.cluster_page import cluster_page
from stickbreak.reports.clustering import Clustering

FILES = ["report.html", "summary.json", "labels.csv", "model.npz"]
_MODELS = {
    "dirichlet-process": "DirichletProcessMixture",
    "pitman-yor": "PitmanYorMixture",
    "finite-mixtures": "MixtureOfFiniteMixtures",
    "finite": "FiniteMixture",
}
_LISTED = 10


def run(arguments: Namespace) -> None:
    if arguments.model == "dp-means":
        return import_module("stickbreak.command.cluster_hard").run(arguments)
    for name in "penalty", "rough_count", "local_penalty":
        if getattr(arguments, name) is not None:
            raise ValueError(f"--{name.replace('_', '-')} needs --model dp-means")
    if arguments.groups:
        return import_module("stickbreak.command.cluster_grouped").run(arguments)
    return _run_mixture(arguments)


def _run_mixture(arguments: Namespace) -> None:
    check_destination(arguments.out, _files(arguments), arguments.files)
    options = reading_options(arguments, keys=[arguments.known] if arguments.known else [])
    with progress(arguments.quiet), _opened(arguments, options, bool(arguments.known)) as table:
        known = None
        if arguments.known:
            known = table.frame.drop_in_place(find(arguments.known, table.frame)).to_list()
        model = stated_model(arguments, table.frame)
        model.fit(table.blocks if isinstance(table, Large) else table.frame, known_labels=known)
        found = _publish(model, table, arguments, fitted_here=True)
    tell(found, _files(arguments), arguments.out, table.notes)


def apply(model: Mixture, arguments: Namespace, path: Path) -> None:
    check_destination(arguments.out, _files(arguments), [path, *arguments.files])
    options = reading_options(arguments)
    if named := hasattr(model, "feature_names_in_"):
        options = reading_options(arguments, (), list(model.columns_), model.category_shares_)
    with progress(arguments.quiet), _opened(arguments, options, False) as table:
        if not named and table.frame.width != model.n_features_in_:
            raise ValueError(
                f"the model takes {model.n_features_in_} unnamed columns, "
                f"but {table.source} has {table.frame.width}"
            )
        found = _publish(model, table, arguments, fitted_here=False)
    tell(found, _files(arguments), arguments.out, table.notes)


def _opened(arguments: Namespace, options: Options, whole: bool) -> AbstractContextManager[Any]:
    """The table: in blocks if it is large, unless it is needed `whole`."""
    if not (whole or arguments.impute) and is_large(arguments.files):
        return open_large(arguments, options)
    return nullcontext(read_table(arguments, options))


def _files(arguments: Namespace) -> list[str]:
    return FILES + ["imputed.csv"] * arguments.impute


def stated_model(arguments: Namespace, frame: pl.DataFrame) -> Any:
    declared = [
        (arguments.categories, sb.Categorical()),
        (arguments.counts, sb.NegativeBinomial()),
        (arguments.angles, sb.VonMises(arguments.angle_unit)),
    ]
    families = {tuple(find(n, frame) for n in names): family for names, family in declared if names}
    model = getattr(sb, _MODELS[arguments.model])(
        family=sb.Product(families, sb.Gaussian(arguments.covariance)),
        power=arguments.power,
        random_state=arguments.seed,
        n_jobs=arguments.jobs,
    )
    engine = arguments.inference or model.inference
    if arguments.draws is not None:
        if engine not in ("gibbs", "slice"):
            raise ValueError("--draws needs --inference gibbs or slice")
        engine = (sb.Gibbs if engine == "gibbs" else sb.SliceGibbs)(
            arguments.draws, arguments.draws // 4
        )
    return model.set_params(inference=engine)


def _publish(
    model: Mixture, table: Table | Large, arguments: Namespace, fitted_here: bool
) -> Clustering:
    found = Clustering(model, table.frame, table.source, table.set_aside, fitted_here)
    if isinstance(table, Large):
        return publish_large(found, table, arguments.out, FILES)
    log.info("writing the report")
    summary = found.summary() | {"read": table.notes}
    contents = [
        cluster_page(found, table.notes),
        summary,
        table.joined(found.per_row()),
        model.save,
    ]
    contents += [_imputed(model, table)] if arguments.impute else []
    write_all(arguments.out, _files(arguments), contents)
    return found


def _imputed(model: Mixture, table: Table) -> pl.DataFrame:
    """The whole table as it was read, with the modelled columns filled in."""
    filled = model.impute(table.frame)
    used = (
        column
        for column in filled
        if column.name not in model.set_aside_ or column.dtype.is_numeric()
    )
    return table.whole.with_columns(column.alias(find(column.name, table.whole)) for column in used)


def tell(found: Clustering, files: list[str], folder: Path, notes: Sequence[str] = ()) -> None:
    say(found.headline())
    for line in *notes, *found.notes(_LISTED):
        say(line)
    say()
    say("  cluster       rows   share  what sets it apart")
    for profile in found.profiles[:_LISTED]:
        traits = ", ".join(trait.label for trait in profile.traits)
        traits = f"[{profile.name}] {traits}" if profile.name else traits
        say(f"  {profile.number:7} {profile.size:10,} {profile.share:7.1%}  {traits}".rstrip())
    if len(found.profiles) > _LISTED:
        say(f"  and {len(found.profiles) - _LISTED} more")
    say()
    for line in found.certainty():
        say(line)
    say(f"Wrote {', '.join(files)} in {folder}")
