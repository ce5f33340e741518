"""`stickbreak apply`."""

from argparse import Namespace

from stickbreak.command.cluster import FILES, publish, read, tell
from stickbreak.command.progress import progress
from stickbreak.estimators.loading import load
from stickbreak.io.outputs import check_destination
from stickbreak.io.tables import Options


def run(arguments: Namespace) -> None:
    path = arguments.model / "model.npz" if arguments.model.is_dir() else arguments.model
    check_destination(arguments.out, FILES, [path, *arguments.files])
    model = load(path).set_params(n_jobs=arguments.jobs)
    columns = getattr(model, "feature_names_in_", None)
    names = None if columns is None else list(columns)
    table = read(arguments, Options(names, (), arguments.decimal, arguments.header))
    if table.frame.width != model.n_features_in_:
        raise ValueError(
            f"the model takes {model.n_features_in_} unnamed columns, "
            f"but {table.source} has {table.frame.width} with numbers"
        )
    with progress(arguments.quiet):
        found = publish(model, table, arguments.out, fitted_here=False)
    tell(found, arguments.out)
