"""`stickbreak features`, and `apply` for its models."""

from argparse import Namespace
from typing import Any

import polars as pl

from stickbreak.cli.options import common_settings
from stickbreak.cli.reading import open_numbers
from stickbreak.cli.running import Result, keep, listing, log, writes
from stickbreak.io.images import Images, are_images, read_images, shapes
from stickbreak.io.tables.table import Table
from stickbreak.models.features.bp_means import BPMeans
from stickbreak.models.features.factorization import IndianBuffetFactorization
from stickbreak.numerics.checks import whole
from stickbreak.reports.features import Featuring
from stickbreak.reports.groups import named
from stickbreak.reports.observed import of_features

FILES = ["report.html", "summary.json", "features.csv", "model.npz"]
_LISTED = 10


@writes(FILES)
def run(arguments: Namespace) -> Result:
    data: Images | Table
    rows: Any
    names, groups = list(arguments.groups or ()), None
    if arguments.local_penalty is not None and not names:
        raise ValueError("--local-penalty needs --groups")
    if names and arguments.model == "buffet":
        raise ValueError("--groups is for --model bp-means")
    if arguments.example == "shapes" or are_images(arguments.files):
        if arguments.columns or arguments.ignore or names:
            raise ValueError("--groups, --columns and --ignore are for tables, not images")
        side = whole("--size", arguments.size)
        data = shapes() if arguments.example else read_images(arguments.files, side)
        model = _model(arguments, gaps=False)
        model.image_shape_, rows = data.pixels.shape[1:], data.rows
    else:
        gaps = arguments.model != "bp-means" and not names
        with open_numbers(arguments, names, gaps) as (data, keys):
            groups = named(keys, keys.columns) if names else None
            model, rows = _model(arguments, any(c.has_nulls() for c in data.frame)), data.frame
    keep(model.fit(rows) if groups is None else model.fit(rows, groups=groups))
    return _result(model, data, rows, True, groups)


@writes(FILES)
def apply(arguments: Namespace, model: Any) -> Result:
    if are_images(arguments.files) != (model.image_shape_ is not None):
        kind = "a table" if model.image_shape_ is None else "images"
        raise ValueError(f"the model was fitted on {kind}, and needs the same")
    if model.image_shape_ is None:
        names = list(getattr(model, "group_columns_", ()))
        with open_numbers(arguments, names, hasattr(model, "impute"), model) as (table, keys):
            rows = table.frame if hasattr(model, "feature_names_in_") else table.frame.to_numpy()
        return _result(model, table, rows, False, named(keys, keys.columns) if names else None)
    images = read_images(arguments.files, 0, model.image_shape_)
    return _result(model, images, images.rows, fitted_here=False)


def _model(arguments: Namespace, gaps: bool) -> Any:
    shared = common_settings(arguments)
    if arguments.model != "buffet" and not gaps:
        if arguments.draws is not None:
            raise ValueError("--draws needs --model buffet")
        return BPMeans(arguments.penalty, arguments.local_penalty, **shared)
    if arguments.penalty is not None:
        raise ValueError("--penalty is for --model bp-means, which takes no missing cells")
    if arguments.draws is not None:
        shared["n_draws"] = shared["n_warmup"] = whole("--draws", arguments.draws)
    return IndianBuffetFactorization(**shared)


def _result(
    model: Any,
    data: Images | Table,
    rows: Any,
    fitted_here: bool,
    groups: pl.DataFrame | None = None,
) -> Result:
    present = (model.transform(rows) if groups is None else model.transform(rows, groups)) > 0
    log.info("writing the report")
    if isinstance(data, Images):
        found = Featuring(model, data.source, fitted_here, rows, present, files=data.names)
        per_row = found.per_row()
    else:
        values, columns = data.frame.to_numpy(), data.frame.columns
        found = Featuring(model, data.source, fitted_here, values, present, columns, data.set_aside)
        per_row = data.joined(found.per_row())
    contents = [found.page(data.notes), found.summary() | {"read": data.notes}, per_row, model]
    lines = []
    for feature in found.features:
        size, share = len(feature.members), len(feature.members) / len(present)
        lines.append(f"  {feature.number:7} {size:10,} {share:7.1%}  {feature.about}".rstrip())
    sizes = listing([f"  feature {found.noun + 's':>10}   share  what it adds"], lines, _LISTED)
    return Result(
        contents,
        [found.headline(), *data.notes, *found.notes(), *found.cautions(), *sizes, found.fit()],
        observed=of_features(found),
    )
