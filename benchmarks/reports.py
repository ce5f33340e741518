"""Drift alarms on real tables and series, and the time of the whole `cluster` command.

python benchmarks/reports.py [PART ...]
"""

from common import print_machine, row, timed

# isort: split
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
from more_tables import BUSINESS, table
from scipy.signal import lfilter

from stickbreak.base.drift import Observed, drift_of, reference_of

SPLITS = 30


def drifted(old, new, is_series=False):
    """As `apply` judges it, whatever the model."""
    model = SimpleNamespace(feature_names_in_=old.columns)
    known = {c.name: c.drop_nulls().unique().sort().to_list() for c in old if c.dtype == pl.String}
    old, new = (Observed.of(model, each, (), known, is_series) for each in (old, new))
    model._reference = reference_of(old)
    return list(drift_of(model, new).columns)


def alarms():
    """Half of a table is fitted, and 20 rows, 200 or all of the rest are new."""
    row("table", "runs", "false alarms", "columns", "named alone, times 100", "over 100")
    for name in BUSINESS:
        frame, raised = pl.from_pandas(table(name)).head(6000), []
        for seed in range(SPLITS):
            rows = frame.sample(fraction=1, shuffle=True, seed=seed)
            old, new = rows[: len(rows) // 2], rows[len(rows) // 2 :]
            raised += [bool(drifted(old, new[:m])) for m in (20, 200, len(new))]
        numbers = [c.name for c in old if c.dtype.is_numeric() and (c != 0).mean() > 0.05]
        named = [
            sum(drifted(old, new.with_columns(pl.col(n) * factor)) == [n] for n in numbers)
            for factor in (100.0, 0.01)
        ]
        row(name, len(raised), sum(raised), len(numbers), *named)


def series():
    """2,000 rows are fitted, and 500 of another run are new."""
    rng = np.random.default_rng(1)

    def regimes(n):
        states = (rng.integers(4) + (rng.random(n) < 0.01).cumsum()) % 4
        return rng.normal(5 * states, 0.5 + states % 2)

    kinds = {
        "regimes of 100 rows": regimes,
        "AR(1) at 0.99": lambda n: lfilter([1], [1, -0.99], rng.normal(size=n + 500))[500:],
        "a cycle": lambda n: np.sin(np.arange(n) / 30 + rng.uniform(0, 7)) + rng.normal(0, 0.1, n),
    }
    row("series", "runs", "false alarms", "named, times 100", "over 100")
    for name, draw in kinds.items():
        pairs = [[pl.DataFrame({"x": draw(n)}) for n in (2000, 500)] for _ in range(200)]
        found = (
            sum(bool(drifted(a, b * factor, True)) for a, b in pairs) for factor in (1, 100, 0.01)
        )
        row(name, len(pairs), *found)


def command():
    """On up to 3,000 rows, with imports, stability and the report."""
    row("table", "rows", "columns", "seconds")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        words = [sys.executable, "-m", "stickbreak", "cluster", path, "--out", folder, "--quiet"]
        for name in BUSINESS:
            frame = table(name)
            (frame := frame.sample(min(len(frame), 3000), random_state=0)).to_csv(path, index=False)
            subprocess.check_output(words)  # which may compile
            row(name, *frame.shape, timed(lambda: subprocess.check_output(words))[0])


if __name__ == "__main__":
    print_machine()
    for part in alarms, series, command:
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
