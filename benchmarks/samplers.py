"""The samplers beside bayesm (R) and scikit-learn, and against published values."""

from common import row, run, timed

# isort: split
import subprocess
import warnings

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score as ari
from sklearn.mixture import BayesianGaussianMixture
from threadpoolctl import threadpool_limits

import stickbreak as sb

warnings.simplefilter("ignore", ConvergenceWarning)

BAYESM = """
suppressMessages(library(bayesm)); y <- scale(as.matrix(read.csv(commandArgs(TRUE)[1])))
mcmc <- list(R = 10000, keep = 10, nprint = 0, maxuniq = 200)
invisible(capture.output(t <- system.time(rDPGibbs(list(), Data = list(y = y), Mcmc = mcmc))))
cat(10000 / t[["elapsed"]])
"""
# BNPmix 1.2.3's effective draws a second, on a machine where bayesm made 1,990 sweeps a second.
BNPMIX = {"faithful": 197, "galaxies": 911}


def galaxies(data):
    velocities = pd.read_csv(data / "classic/galaxies.csv").to_numpy(float, copy=True)
    velocities[77] = 26960  # a known misprint
    return velocities


def gibbs(data):
    script = ["Rscript", "-e", BAYESM, str(data / "classic/faithful.csv")]
    peer = float(subprocess.run(script, capture_output=True, text=True, check=True).stdout)
    tables = {"faithful": pd.read_csv(data / "classic/faithful.csv"), "galaxies": galaxies(data)}
    row("set", "sweeps/s", "bayesm", "ratio", "mean count", "ESS/s", "BNPmix, scaled", "ratio")
    for name, X in tables.items():
        X = np.asarray((X - X.mean(axis=0)) / X.std(axis=0, ddof=1))
        family = sb.Gaussian("full", 0, 0.1, 4, 0.25 if name == "faithful" else 0.5)
        model = sb.DirichletProcessMixture(family=family, concentration=1, random_state=0, n_jobs=1)
        model.set_params(inference=sb.Gibbs(10, 10, 1)).fit(X)
        model.set_params(inference=sb.Gibbs(100_000, 1000, 1))
        seconds = timed(lambda model=model, X=X: model.fit(X))[0]
        rate, ess = 101_000 / seconds, model.diagnostics_["n_clusters"]["ess"] / seconds
        against = (peer, rate / peer) if name == "faithful" else ("", "")
        scaled = BNPMIX[name] * peer / 1990
        row(name, rate, *against, model.draws_["n_clusters"].mean(), ess, scaled, ess / scaled)


def sampled(data):
    """At the defaults, where the base measure is sampled too."""
    tables = {"faithful": pd.read_csv(data / "classic/faithful.csv"), "galaxies": galaxies(data)}
    tables |= {
        name: pd.read_csv(data / f"uci/{name}.csv").iloc[:, :-1] for name in ("iris", "wine")
    }
    row("set", "seconds", "stop", "ESS", "with 20,000 draws a chain: ESS/s")
    for name, X in tables.items():
        model = sb.DirichletProcessMixture(inference=sb.Gibbs(10, 10, 1), random_state=0, n_jobs=1)
        model.fit(X).set_params(inference="gibbs")
        seconds = timed(lambda model=model, X=X: model.fit(X))[0]
        usual = seconds, model.stop_reason_, model.diagnostics_["n_clusters"]["ess"]
        model.set_params(inference=sb.Gibbs(20_000, 500, 2))
        seconds = timed(lambda model=model, X=X: model.fit(X))[0]
        row(name, *usual, model.diagnostics_["n_clusters"]["ess"] / seconds)


def sliced(_):
    rng = np.random.default_rng(0)
    labels = rng.choice(6, 1_000_000, p=rng.dirichlet(np.full(6, 5.0)))
    X = 7.0 * np.column_stack(np.divmod(labels, 3)) + rng.normal(size=(len(labels), 2))
    family = sb.Gaussian("full", X.mean(axis=0), 0.01, 4, 1.0)

    def fit(sweeps, seed=0, X=X):
        engine = sb.SliceGibbs(5, sweeps - 5, n_chains=1, init_clusters=1)
        settings = {"family": family, "inference": engine, "random_state": seed, "n_jobs": 1}
        return timed(lambda: sb.DirichletProcessMixture(**settings).fit(X))

    def theirs(passes):
        settings = {"max_iter": passes, "tol": 0, "init_params": "k-means++", "random_state": 0}
        return timed(lambda: BayesianGaussianMixture(n_components=20, **settings).fit(X))[0]

    fit(10, X=X[:2000])
    with threadpool_limits(1):
        fits, peer = [fit(100, seed) for seed in range(3)], (theirs(4) - theirs(1)) / 3
        sweep = (fit(200)[0] - fits[0][0]) / 100
    row("ms a sweep, moves included", "peer ms", "ratio", "clusters after 100 sweeps", "index")
    found = [int((np.bincount(model.labels_) > 1000).sum()) for _, model in fits]
    row(1e3 * sweep, 1e3 * peer, peer / sweep, found, min(ari(labels, m.labels_) for _, m in fits))


def published(data):
    nine = np.array([[-1.48, -1.40, -1.16, -1.08, -1.02, 0.14, 0.51, 0.53, 0.78]]).T
    family = sb.FixedCovarianceGaussian(0.01, 0, 1)
    row("Neal, 3 to 6 clusters", 0.06392, 0.49231, 0.35821, 0.07762)
    for engine in sb.Gibbs(100_000), sb.SliceGibbs(10_000):
        model = sb.DirichletProcessMixture(family=family, inference=engine, concentration=1)
        found = model.set_params(random_state=0).fit(nine).n_clusters_posterior_
        row(type(engine).__name__, *(found[k] for k in range(3, 7)))

    row("Miller and Harrison, 3 to 8 components", 0.060, 0.134, 0.187, 0.194, 0.158, 0.110)
    settings = {"family": sb.NonConjugateGaussian(), "inference": sb.Gibbs(60_000, 2000, 4)}
    model = sb.MixtureOfFiniteMixtures(components_prior=np.ones(30), random_state=0, **settings)
    hits = model.set_params(n_jobs=1).fit(galaxies(data)).draws_["n_components"][
        ..., None
    ] == np.arange(3, 9)
    batches = hits.reshape(40, -1, 6).mean(axis=1)
    row("Gibbs", *batches.mean(axis=0))
    row("its standard error", *batches.std(axis=0, ddof=1) / np.sqrt(40))


if __name__ == "__main__":
    run(__doc__, {part.__name__: part for part in (gibbs, sampled, sliced, published)})
