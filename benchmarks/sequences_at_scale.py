"""Many sequences in Parquet and on Dask workers, and the wait for Ctrl-C, on generated data.

    python benchmarks/sequences_at_scale.py SCRATCH [PART ...]

SCRATCH is a folder with 2 GB free.
"""

from common import local_cluster, row, run, timed

# isort: split

import signal
import subprocess
import sys
import time
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scale import loopback_bytes
from sequences import planted

import stickbreak as sb
from stickbreak.data.rows import Rows
from stickbreak.models.sequences.cavi import Posterior
from stickbreak.models.sequences.series import series_of
from stickbreak.models.sequences.sticky import Sticky
from stickbreak.numerics.pool import Pool

LENGTH = 1250  # of a sequence, which does not divide a row group

FIT = """
import re, sys, time, stickbreak as sb
start, lengths = time.perf_counter(), [int(sys.argv[2])] * int(sys.argv[3])
model = sb.HDPHMM(random_state=0).fit(sys.argv[1], lengths=lengths)
peak = int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]) * 1024 // 10**6
print(f"{time.perf_counter() - start:.1f} {time.process_time():.1f} {peak} {model.n_states_}")
"""


def files(folder):
    """Eight columns and six states. Memory is the whole process's peak, on Linux."""
    row("steps", "MB of numbers", "seconds", "CPU seconds", "peak MB", "states")
    folder.mkdir(parents=True, exist_ok=True)
    X = planted(2_000_000, 8, 6)[0]
    table = pa.table({f"x{j}": column for j, column in enumerate(X.T)})
    sb.HDPHMM(random_state=0).fit(X[:20_000])  # compiles
    for copies in 1, 10:
        with pq.ParquetWriter(path := folder / "steps.parquet", table.schema) as file:
            for _ in range(copies):
                file.write_table(table, 1 << 18)
        n = copies * len(X)
        command = [sys.executable, "-c", FIT, path, str(LENGTH), str(n // LENGTH)]
        row(f"{n:,}", 64 * n // 10**6, *subprocess.check_output(command, text=True).split())


def passes(folder):
    """One variational pass over 5,000,000 x 8 steps, with six states."""
    X, lengths = planted(5_000_000, 8, 6)[0], [LENGTH] * (5_000_000 // LENGTH)
    model = sb.HDPHMM(random_state=0).fit(X[:50_000], lengths=lengths[: 50_000 // LENGTH])
    some = series_of(Rows(X[:50_000]), model.lengths_)
    blank = Posterior.blank(model._predictor.family, Sticky.lasting(None), 1, False)
    posterior = blank.of_path(some, model.labels_).settled(some)
    labels = posterior.over(series_of(Rows(X), lengths)).best_path()

    def measure(name, pool):
        with pool:
            series = series_of(Rows(X, pool=pool), lengths, send=True)
            step = posterior.over(series)
            step.expected()
            before, seconds = loopback_bytes(), timed(step.expected, 3)[0]
            sent = (loopback_bytes() - before) // 3 if pool.client else ""
            row(name, seconds, sent, bool((step.best_path() == labels).all()))

    row("run on", "seconds a pass", "bytes on the wire a pass", "same labels")
    for count in 1, 2:
        measure(f"{count} threads", Pool(count))
    for count in 1, 2:
        with local_cluster(count) as client:
            measure(f"{count} workers", Pool(1, client))


def longest_wait(fit):
    """The most CPU seconds for which a fit on one thread cannot take a signal, and where."""
    waits = [(0.0, "", time.process_time())]

    def tick(_, frame):
        while frame.f_back and "stickbreak" not in frame.f_code.co_filename:
            frame = frame.f_back
        waits.append(((now := time.process_time()) - waits[-1][2], frame.f_code.co_name, now))

    signal.signal(signal.SIGPROF, tick)
    signal.setitimer(signal.ITIMER_PROF, 0.02, 0.02)
    fit()
    signal.setitimer(signal.ITIMER_PROF, 0)
    return max(waits)[:2]


def waits(folder):
    rng, short = np.random.default_rng(0), sb.Gibbs(4, 1, 2)
    steps = planted(5_000_000, 4, 4)[0]
    sums = (rng.random((200_000, 8)) < 0.3) @ rng.normal(size=(8, 30))
    sums += 0.3 * rng.normal(size=sums.shape)
    points = rng.normal(size=(500_000, 10))
    classes = points[:, 0] + rng.normal(size=len(points)) > 0
    cases = [
        (sb.HDPHMM(1), steps),
        (sb.HDPHMM(inference=short), steps),
        (sb.BPMeans(), sums),
        (sb.IndianBuffetFactorization(n_draws=2, n_warmup=1, n_chains=1), sums),
        (sb.BayesianProbitRegression(inference=short), points, classes),
        (sb.BayesianLogisticRegression(inference=sb.MetropolisHastings(9, 1, 2)), points, classes),
    ]
    row("model", "rows", "longest wait, CPU seconds", "in")
    for model, *data in cases:
        model.set_params(random_state=0, n_jobs=1).fit(*(part[:1000] for part in data))  # compiles
        wait = longest_wait(lambda model=model, data=data: model.fit(*data))
        row(type(model).__name__, f"{len(data[0]):,}", *wait)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run(__doc__, {"files": files, "passes": passes, "waits": waits})
