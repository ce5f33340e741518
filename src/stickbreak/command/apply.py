"""`stickbreak apply`: hands a saved model to the verb that makes its kind."""

from argparse import Namespace

from stickbreak.command import cluster
from stickbreak.estimators.loading import load


def run(arguments: Namespace) -> None:
    path = arguments.model / "model.npz" if arguments.model.is_dir() else arguments.model
    cluster.apply(load(path).set_params(n_jobs=arguments.jobs), arguments, path)
