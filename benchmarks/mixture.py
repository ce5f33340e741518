"""The Dirichlet process mixture beside scikit-learn's BayesianGaussianMixture."""

from common import row, run, timed

# isort: split
import os
import subprocess
import sys
import tempfile
import warnings

import numpy as np
import pandas as pd
from datasets import clustering_suite
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score as ari
from sklearn.mixture import BayesianGaussianMixture
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import stickbreak as sb

warnings.simplefilter("ignore", ConvergenceWarning)


def ours(seed=0, **settings):
    return sb.DirichletProcessMixture(random_state=seed, **settings)


def peer(ceiling, **settings):
    return BayesianGaussianMixture(n_components=ceiling, random_state=0, **settings)


def ceiling(labels):
    return max(10, int(1.5 * len(set(labels))) + 5)


def unequal_clusters(n, d, k, seed=0, spread=3.0):
    """Clusters of unequal size, each with a random full covariance."""
    rng = np.random.default_rng(seed)
    labels, X = rng.choice(k, n, p=rng.dirichlet(np.full(k, 2.0))), rng.normal(size=(n, d))
    for j in range(k):
        mixing, centre = rng.normal(size=(d, d)) / np.sqrt(d), spread * rng.normal(size=d)
        X[labels == j] = X[labels == j] @ mixing + centre
    return X, labels


def counts(data):
    rng, birch = np.random.default_rng(1), pd.read_csv(data / "clustering/birch1.csv.gz")
    labels = rng.choice(6, 1_000_000, p=[0.35, 0.25, 0.2, 0.1, 0.099, 0.001])
    rare = 3 * rng.normal(size=(6, 10))[labels] + rng.normal(size=(len(labels), 10))
    cases = {
        "birch1": (birch[["x", "y"]].to_numpy(float), birch.label, 150),
        "one Gaussian": (rng.normal(size=(100_000, 5)), np.zeros(100_000), 10),
        "0.1% among 1,000,000": (rare, labels, 10),
    }
    row("case", "true", "found", "index", "seconds", "peer found", "peer index", "peer seconds")
    for name, (X, labels, most) in cases.items():
        seconds, model = timed(lambda X=X: ours().fit(X))
        rival, standard = peer(most, max_iter=30), StandardScaler().fit_transform(X)
        peer_seconds, found = timed(lambda X=standard, rival=rival: rival.fit_predict(X))
        mine = model.n_clusters_, ari(labels, model.labels_), seconds
        row(name, len(set(labels)), *mine, len(set(found)), ari(labels, found), peer_seconds)


def density(data):
    row("set", "held-out log density", "peer")
    wins = 0
    for name, (X, labels) in clustering_suite(data).items():
        X = StandardScaler().fit_transform(X[:, X.std(axis=0) > 0])
        train, test = np.split(np.random.default_rng(0).permutation(X), [len(X) * 4 // 5])
        scores = [model.fit(train).score(test) for model in (ours(power=1), peer(ceiling(labels)))]
        wins += scores[0] >= scores[1]
        row(name, *scores)
    row("at least the peer's on", wins, "")


def whole_fit(_):
    X, labels = unequal_clusters(100_000, 10, 20, seed=7)
    row("threads", "seconds", "found", "index", "peer seconds", "peer index", "ratio")
    for threads in 1, 2:
        with threadpool_limits(threads):
            seconds, model = timed(lambda n=threads: ours(n_jobs=n).fit(X), 3)
            peer_seconds, found = timed(lambda: peer(40).fit_predict(X))
        mine = seconds, model.n_clusters_, ari(labels, model.labels_)
        row(threads, *mine, peer_seconds, ari(labels, found), peer_seconds / seconds)


def one_pass(_):
    """The difference between a long fit and a short one, so that neither's start counts."""

    def mine(X, passes):
        engine = sb.Variational(max_iter=passes, tol=0, moves=False, init_clusters=25)
        return timed(lambda: ours(power=1, n_jobs=1, inference=engine).fit(X), 3)[0]

    def theirs(X, passes):
        rival = peer(25, max_iter=passes, tol=0, init_params="k-means++")
        return timed(lambda: rival.fit(X))[0]

    row("columns", "clusters", "ms", "peer ms", "ratio")
    for d in 2, 10, 32:
        for name, spread in ("apart", 3.0), ("overlapping", 0.3):
            X = unequal_clusters(200_000, d, 25, spread=spread)[0]
            with threadpool_limits(1):
                own, other = (mine(X, 12) - mine(X, 2)) / 10, (theirs(X, 4) - theirs(X, 1)) / 3
            row(d, name, 1e3 * own, 1e3 * other, other / own)


MEMORY = """
import resource, time, numpy as np, stickbreak as sb
def peak(): return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
rng = np.random.default_rng(0)
centres, X = 3 * rng.normal(size=(20, 10)), np.empty((10_000_000, 10))
for part in np.split(X, 1000):
    part[:] = centres[rng.integers(20, size=len(part))] + rng.normal(size=part.shape)
model = sb.DirichletProcessMixture(random_state=0)
model.fit(X[:200])
before, start = peak(), time.perf_counter()
model.fit(X)
extra = peak() - before - model.labels_.nbytes / 1e6
print(f"| {model.n_clusters_} | {time.perf_counter() - start:.1f} | {extra:.0f} |")
"""


def memory(_):
    row("found", "seconds", "MB beyond the imports, the input and the labels")
    subprocess.run([sys.executable, "-c", MEMORY], check=True)


def command(_):
    with tempfile.TemporaryDirectory() as scratch:
        environment = os.environ | {"NUMBA_CACHE_DIR": scratch, "MPLCONFIGDIR": scratch}

        def seconds(*arguments, repeats=3):
            line = [sys.executable, *arguments]
            options = {"env": environment, "check": True, "capture_output": True}
            return timed(lambda: subprocess.run(line, **options), repeats)[0]

        line = "-m", "stickbreak", "cluster", "--example", "wine", "--out", scratch
        row("first run", "later runs", "import sklearn.mixture")
        row(seconds(*line, repeats=1), seconds(*line), seconds("-c", "import sklearn.mixture"))


if __name__ == "__main__":
    parts = counts, density, whole_fit, one_pass, memory, command
    run(__doc__, {part.__name__: part for part in parts})
