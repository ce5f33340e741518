"""Real tables that come with scikit-learn, for a first run."""

import polars as pl
from sklearn import datasets

from stickbreak.io.tables import Options, Table, table_of


def read_example(name: str, options: Options, target: bool = False) -> Table:
    """One of scikit-learn's bundled sets, with or without what there is to predict."""
    load = getattr(datasets, f"load_{name.replace('-', '_')}")
    bunch = load(scaled=False) if name == "diabetes" else load()
    frame = pl.DataFrame(bunch.data, schema=[str(column) for column in bunch.feature_names])
    if target:
        named = "target_names" in bunch
        values = bunch.target_names[bunch.target].astype(str) if named else bunch.target
        frame = frame.with_columns(target=values)
    return table_of(f"the {name} example", frame, options)
