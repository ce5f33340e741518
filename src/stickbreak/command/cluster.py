"""`stickbreak cluster`."""

import json
from argparse import Namespace
from pathlib import Path

from stickbreak.command.progress import log, progress
from stickbreak.command.terminal import say
from stickbreak.estimators.mixture import DirichletProcessMixture
from stickbreak.families.gaussian import Gaussian
from stickbreak.io.examples import read_example
from stickbreak.io.outputs import check_destination, write_all
from stickbreak.io.tables import Options, Table, read_tables
from stickbreak.reports.cluster_page import cluster_page
from stickbreak.reports.clustering import Clustering

FILES = ["report.html", "summary.json", "labels.csv", "model.npz"]
_LISTED = 10


def run(arguments: Namespace) -> None:
    check_destination(arguments.out, FILES, arguments.files)
    options = Options(
        arguments.columns, arguments.ignore or (), arguments.decimal, arguments.header
    )
    table = read(arguments, options)
    model = DirichletProcessMixture(
        family=Gaussian(arguments.covariance),
        power=arguments.power,
        random_state=arguments.seed,
        n_jobs=arguments.jobs,
    )
    with progress(arguments.quiet):
        found = publish(model.fit(table.frame), table, arguments.out, fitted_here=True)
    tell(found, arguments.out)


def read(arguments: Namespace, options: Options) -> Table:
    if arguments.example:
        return read_example(arguments.example, options)
    return read_tables(arguments.files, options)


def publish(
    model: DirichletProcessMixture, table: Table, folder: Path, fitted_here: bool
) -> Clustering:
    log.info("writing the report")
    found = Clustering.of(model, table.frame, table.source, table.set_aside, fitted_here)
    summary = json.dumps(found.summary(), indent=2, ensure_ascii=False) + "\n"
    writers = [
        lambda path: path.write_text(cluster_page(found), encoding="utf-8"),
        lambda path: path.write_text(summary, encoding="utf-8"),
        lambda path: found.per_row().write_csv(path, float_precision=4),
        model.save,
    ]
    write_all(folder, dict(zip(FILES, writers, strict=True)))
    return found


def tell(found: Clustering, folder: Path) -> None:
    say(found.headline())
    for name, why in list(found.set_aside.items())[:_LISTED]:
        say(f"Set aside {name!r}: {why}.")
    if len(found.set_aside) > _LISTED:
        say(f"Set aside {len(found.set_aside) - _LISTED} more columns.")
    say()
    say("  cluster       rows   share  what sets it apart")
    for profile in found.profiles[:_LISTED]:
        traits = ", ".join(f"{trait.side} {trait.column}" for trait in profile.traits)
        say(f"  {profile.number:7} {profile.size:10,} {profile.share:7.1%}  {traits}".rstrip())
    if len(found.profiles) > _LISTED:
        say(f"  and {len(found.profiles) - _LISTED} more")
    say()
    say(found.certainty())
    say(f"Wrote {', '.join(FILES)} in {folder}")
