"""Requests past each limit, and jobs below them, for a process with capped memory and time.

Run as a script with the names of requests or estimators, it prints each outcome as JSON.
"""

import json
import resource
import sys
import tracemalloc
import warnings

import numpy as np
from registry import ENTRIES, LABELS, runs
from saved_models import FOLDER
from scipy import sparse

import stickbreak as sb

MEMORY, SECONDS = 2 * 2**30, 900  # the seconds allow for compiling
X, MANY = ENTRIES["DPMeans"].rows(LABELS), 10**10
COUNTS = ENTRIES["HDPTopicModel"].rows(LABELS)


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape)


def wide(d):
    return sparse.eye_array(len(LABELS), d, format="csr")


def saved(name):
    return sb.load(FOLDER / f"{name}.npz")


def fit(name, rows=X, **settings):
    return ENTRIES[name].fit(rows, np.arange(rows.shape[0]) % 3, **settings)


def mixture(rows=X, **settings):
    return fit("DirichletProcessMixture", rows, **settings)


def table_over(variables, states):
    model = sb.FactorGraph()
    for name in range(variables):
        model.add_variable(name, range(states))
    model.add_factor(range(variables), np.broadcast_to(1.0, [states] * variables))


# The limit that the error and docs/limits.md must state, and a request past it.
REQUESTS = {
    "dense columns": ("100,000", lambda: mixture(noise(3, 100_001))),
    "sparse columns": ("1,000,000", lambda: mixture(wide(10**7))),
    "full covariance": ("500", lambda: mixture(noise(9, 501), family=sb.Gaussian("full"))),
    "categories": ("1,000", lambda: mixture(noise(1001, 1), family=sb.Categorical())),
    "first clusters": ("2,000", lambda: mixture(inference=sb.Variational(init_clusters=MANY))),
    "components": ("2,000", lambda: fit("FiniteMixture", n_components=MANY)),
    "mixture draws": ("10,000,000", lambda: mixture(inference=sb.Gibbs(MANY))),
    "mixture sample": ("500,000,000", lambda: saved("PitmanYorMixture").sample(MANY)),
    "imputations": ("500,000,000", lambda: saved("PitmanYorMixture").impute(X, MANY)),
    "grouped sample": ("500,000,000", lambda: saved("grouped-gibbs").sample(MANY)),
    "nested groups": (
        "2,000",
        lambda: sb.NestedDirichletProcessMixture().fit(noise(2001, 1), groups=np.arange(2001)),
    ),
    "means": (
        "500,000,000",
        lambda: sb.HierarchicalNormal().fit(noise(130_000), standard_errors=1),
    ),
    "words": ("2,000,000", lambda: fit("HDPTopicModel", wide(10**8))),
    "document": ("1,000,000", lambda: fit("HDPTopicModel", 10**6 * COUNTS)),
    "tokens": ("200,000,000", lambda: fit("HDPTopicModel", np.full((300, 1), 10**6))),
    "topic draws": ("10,000,000", lambda: fit("HDPTopicModel", COUNTS, n_draws=MANY)),
    "lags": ("200", lambda: fit("HDPHMM", order=100)),
    "duration": ("2,000", lambda: fit("HDPHMM", min_duration=MANY)),
    "sequences": ("500", lambda: sb.BetaProcessHMM().fit(noise(1002, 1), lengths=[2] * 501)),
    "sequence sample": ("500,000,000", lambda: saved("HDPHMM").sample(MANY)),
    "centres": ("50,000", lambda: fit("DPMeans", noise(60_000, 1), n_clusters=50_001)),
    "features": ("128", lambda: fit("BPMeans", n_components=MANY)),
    "buffet draws": ("10,000,000", lambda: fit("IndianBuffetFactorization", n_draws=MANY)),
    "groups by columns": ("50,000,000", lambda: fit("HierarchicalBetaProcess", wide(10**9))),
    "exact process": ("20,000", lambda: fit("GPRegressor", noise(20_001, 2), solver="cholesky")),
    "process columns": ("2,000", lambda: fit("GPRegressor", noise(9, 20_000))),
    "classifier rows": ("50,000", lambda: fit("GPClassifier", noise(50_001, 1))),
    "classes": ("50", lambda: sb.GPClassifier().fit(X, np.arange(len(X)) % 51)),
    "rows of a function": ("5,000", lambda: saved("GPRegressor").sample_y(noise(5001, 3))),
    "functions": ("500,000,000", lambda: saved("GPRegressor").sample_y(X, MANY)),
    "linear columns": ("2,000", lambda: fit("BayesianLinearRegression", noise(9, 2002))),
    "probit draws": (
        "10,000,000",
        lambda: fit("BayesianProbitRegression", inference=sb.Gibbs(MANY)),
    ),
    "table": ("33,554,432", lambda: table_over(9, 10)),
    "junction tree": ("1 GiB", lambda: sb.Ising(noise(1000, 1000)).marginals(method="exact")),
    "lattice sample": ("500,000,000", lambda: sb.Ising(noise(100, 100)).sample(10**7)),
    "lattice as a graph": ("1,000,000", lambda: sb.Ising(noise(1001, 1000)).factor_graph()),
    "graph sample": ("500,000,000", lambda: sb.Ising(noise(2, 2)).factor_graph().sample(MANY)),
    "atoms": ("10,000,000", lambda: sb.processes.IndianBuffet(1e9).sample(10)),
    "buffet sample": ("500,000,000", lambda: sb.processes.IndianBuffet(1e3).sample(10**6)),
    "partition": ("500,000,000", lambda: sb.processes.ChineseRestaurant().sample(MANY)),
}


_PASS = {"inference": sb.Variational(2, moves=False, init_clusters=3)}
_SWEEP = {"inference": sb.Gibbs(2, 0, 1, init_clusters=3), "power": 1}
_BRIEF = {
    **dict.fromkeys(
        ("DirichletProcessMixture", "PitmanYorMixture", "MixtureOfFiniteMixtures", "HDPHMM"), _PASS
    ),
    "HierarchicalDirichletProcessMixture": _PASS,
    "BetaProcessHMM": _SWEEP,
    "Segmenter": {"kind": "change-points"},
    "NestedCRPTopicModel": {"n_warmup": 2, "n_draws": 2},
    "IndianBuffetFactorization": {"n_warmup": 0, "n_draws": 1},
    "FiniteMixture": {"n_components": 3},
    "NestedDirichletProcessMixture": _SWEEP,
    "HDPTopicModel": {"n_warmup": 2, "n_draws": 2},
    "GPRegressor": {"solver": "vecchia", "tol": 1e9},
}


def job(name, n):
    """A brief fit of `n` rows, and its answers."""
    entry, labels = ENTRIES[name], runs([n // 3] * 3)
    rows = entry.rows(labels)
    return lambda: entry.answer(entry.fit(rows, labels, **_BRIEF.get(name, {})), rows)


def outcome(request):
    """The error that a request ends in, and the most bytes that it held."""
    tracemalloc.start()
    try:
        request()
        message = "no error"
    except (ValueError, MemoryError) as error:
        message = f"{'refused' if isinstance(error, ValueError) else 'out of memory'}: {error}"
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return message, peak


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    resource.setrlimit(resource.RLIMIT_CPU, (SECONDS, SECONDS))
    warnings.simplefilter("ignore")
    for name in sys.argv[1:]:
        if name in REQUESTS:
            found = outcome(REQUESTS[name][1])
        else:
            job(name, 120)()  # loads the kernels
            found = [outcome(job(name, n)) for n in (1500, 6000)]
        print(json.dumps([name, found]), flush=True)
