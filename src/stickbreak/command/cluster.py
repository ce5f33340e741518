"""`stickbreak cluster`, and `apply` for its models."""

from argparse import Namespace
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import polars as pl

import stickbreak as sb
from stickbreak.command.cluster_files import FILES, publish
from stickbreak.command.large import all_rows, open_table
from stickbreak.command.progress import progress
from stickbreak.command.reading import reading_options
from stickbreak.command.terminal import say
from stickbreak.estimators.mixture_base import Mixture
from stickbreak.io.outputs import check_destination
from stickbreak.io.tables import Table, find
from stickbreak.reports.cluster_page import cluster_page
from stickbreak.reports.clustering import Clustering

_MODELS = {
    "dirichlet-process": "DirichletProcessMixture",
    "pitman-yor": "PitmanYorMixture",
    "finite-mixtures": "MixtureOfFiniteMixtures",
    "finite": "FiniteMixture",
}
_LISTED = 10


def run(arguments: Namespace) -> None:
    if arguments.device and arguments.groups:
        raise ValueError("--device does not go with --groups")
    if arguments.angle_unit is not None and not arguments.angles:
        raise ValueError("--angle-unit needs --angles")
    if arguments.model == "dp-means":
        return import_module("stickbreak.command.cluster_hard").run(arguments)
    for name in "penalty", "rough_count", "local_penalty":
        if getattr(arguments, name) is not None:
            raise ValueError(f"--{name.replace('_', '-')} needs --model dp-means")
    if arguments.inference == "em" and arguments.model != "finite":
        raise ValueError("--inference em needs --model finite")
    if arguments.groups:
        return import_module("stickbreak.command.cluster_grouped").run(arguments)
    return _run_mixture(arguments)


def _run_mixture(arguments: Namespace) -> None:
    check_destination(arguments.out, _files(arguments), arguments.files)
    options = reading_options(arguments, keys=[arguments.known] if arguments.known else [])
    whole = bool(arguments.known or arguments.impute)
    with progress(arguments), open_table(arguments, options, whole) as table:
        known = None
        if arguments.known:
            known = table.frame.drop_in_place(find(arguments.known, table.frame)).to_list()
        model = stated_model(arguments, table.frame)
        model.fit(all_rows(table), known_labels=known)
        found = _publish(model, table, arguments, fitted_here=True)
    tell(found, _files(arguments), arguments.out, table.notes)


def apply(model: Mixture, arguments: Namespace, path: Path) -> None:
    check_destination(arguments.out, _files(arguments), [path, *arguments.files])
    options = reading_options(arguments)
    if named := hasattr(model, "feature_names_in_"):
        options = reading_options(arguments, (), list(model.columns_), model.category_shares_)
    with progress(arguments), open_table(arguments, options, arguments.impute) as table:
        if not named and table.frame.width != model.n_features_in_:
            raise ValueError(
                f"the model takes {model.n_features_in_} unnamed columns, "
                f"but {table.source} has {table.frame.width}"
            )
        found = _publish(model, table, arguments, fitted_here=False)
    tell(found, _files(arguments), arguments.out, table.notes)


def _files(arguments: Namespace) -> list[str]:
    return FILES + ["imputed.csv"] * arguments.impute


def stated_model(arguments: Namespace, frame: pl.DataFrame) -> Any:
    declared = [
        (arguments.categories, sb.Categorical()),
        (arguments.counts, sb.NegativeBinomial()),
        (arguments.angles, sb.VonMises(arguments.angle_unit or "degrees")),
    ]
    families = {tuple(find(n, frame) for n in names): family for names, family in declared if names}
    model = getattr(sb, _MODELS[arguments.model])(
        family=sb.Product(families, sb.Gaussian(arguments.covariance)),
        power=arguments.power,
        random_state=arguments.seed,
        n_jobs=arguments.jobs,
        device=arguments.device,
    )
    engine = arguments.inference or model.inference
    if arguments.draws is not None:
        if engine not in ("gibbs", "slice"):
            raise ValueError("--draws needs --inference gibbs or slice")
        engine = (sb.Gibbs if engine == "gibbs" else sb.SliceGibbs)(
            arguments.draws, arguments.draws // 4
        )
    return model.set_params(inference=engine)


def _publish(model: Mixture, table: Table, arguments: Namespace, fitted_here: bool) -> Clustering:
    found = Clustering(model, table.frame, table.source, table.set_aside, fitted_here)
    more = {"imputed.csv": lambda _: _imputed(model, table)} if arguments.impute else {}
    return publish(found, table, arguments.out, cluster_page, more)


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
