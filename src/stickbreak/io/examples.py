"""Real tables that come with scikit-learn, for a first run."""

import polars as pl
from sklearn import datasets

from stickbreak.io.tables import Options, Table, choose_columns


def read_example(name: str, options: Options) -> Table:
    """The measurements of one of scikit-learn's bundled sets, without its known classes."""
    bunch = getattr(datasets, f"load_{name.replace('-', '_')}")()
    frame = pl.DataFrame(bunch.data, schema=[str(column) for column in bunch.feature_names])
    return choose_columns(f"the {name} example", frame, options)
