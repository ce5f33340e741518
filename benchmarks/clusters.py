"""Whether the default mixture finds the clusters of tables, beside the strongest peers."""

from common import row, run, timed

# isort: split
import time
import warnings
from unittest.mock import patch

import numpy as np
import pandas as pd
from datasets import clustering_suite, real_tables, shapes
from mixture import ceiling, ours, peer
from more_tables import BUSINESS, clouds, labelled, table
from scoring import best_ari
from sklearn.cluster import HDBSCAN, KMeans
from sklearn.metrics import silhouette_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import scale
from threadpoolctl import threadpool_limits

from stickbreak.models.mixture import heuristics

warnings.simplefilter("ignore")


def suites(data):
    found = {"shapes": shapes(data), "real tables": real_tables(data)}
    found |= {"clustering suite": clustering_suite(data), "more tables": labelled()}
    return {
        suite: {name: (X, _codes(y)) for name, (X, y) in sets.items()}
        for suite, sets in found.items()
    }


def _codes(y):
    return np.atleast_2d(y if y.dtype.kind == "i" else pd.factorize(y)[0])


def _standard(X):
    """For the peers: categories as flags, gaps at the median, and columns at unit variance."""
    frame = pd.get_dummies(pd.DataFrame(X)).astype(float)
    return scale(frame.fillna(frame.median()).to_numpy())


def _without_noise(Z, labels):
    """A row that a peer calls noise takes the cluster of its nearest labelled row."""
    known = labels >= 0
    return (
        KNeighborsClassifier(1).fit(Z[known], labels[known]).predict(Z) if known.any() else labels
    )


def _by_silhouette(Z):
    fits = [KMeans(k, random_state=0).fit_predict(Z) for k in (*range(2, 13), 15, 20, 30, 50)]
    return max(fits, key=lambda found: silhouette_score(Z, found, sample_size=2000, random_state=0))


def _peers(X, y):
    from fast_hdbscan import PLSCAN

    Z, count = _standard(X), y[0].max() + 1
    own = np.ascontiguousarray(X if np.shape(X)[1] <= 3 else Z)  # shapes are in one unit already
    return {
        "HDBSCAN": _without_noise(own, HDBSCAN(10, copy=True).fit_predict(own)),
        "PLSCAN": _without_noise(own, PLSCAN().fit_predict(own)),
        "k-means, by silhouette": _by_silhouette(Z),
        "BayesianGaussianMixture": peer(ceiling(y[0]), **_light(Z)).fit_predict(Z),
        "k-means, told": KMeans(count, n_init=10, random_state=0).fit_predict(Z),
    }


def _light(Z):
    return {"covariance_type": "diag"} if Z.shape[1] > 200 else {}


def indices(data):
    for suite, sets in suites(data).items():
        scores = {}
        for name, (X, y) in sets.items():
            models = [ours(seed).fit(X) for seed in range(3)]
            cuts = [model.cut(int(y[0].max()) + 1).labels_ for model in models]
            scores[name] = {
                "found": float(models[0].n_clusters_),
                "ours": np.mean([best_ari(y, model.labels_) for model in models]),
                "cut, told": np.mean([best_ari(y, labels) for labels in cuts]),
            } | {who: best_ari(y, labels) for who, labels in _peers(X, y).items()}
        scores = pd.DataFrame(scores).T
        row(suite, *scores.columns)
        for name, own in (*scores.iterrows(), ("mean", scores.mean())):
            row(name, *own.round(3))


def held_out(data):
    """The main constants are chosen on every other set, and scored on the rest. Then they swap."""
    usual = heuristics.cautious_power
    rivals = [
        {"DOUBT": heuristics.DOUBT},
        *({"cautious_power": lambda n, f=f: min(1.0, f * usual(n))} for f in (0.7, 1.4)),
        *({"DOUBT": value} for value in (0.15, 0.5)),
        *({"FALSE_VALLEYS": value} for value in (0.01, 0.2)),
    ]
    sets = [(suite, *own) for suite, each in suites(data).items() for own in each.values()]
    scores = np.empty((len(sets), len(rivals)))
    for place, constants in enumerate(rivals):
        with patch.multiple(heuristics, **constants):
            scores[:, place] = [best_ari(y, ours().fit(X).labels_) for _, X, y in sets]
    halves = np.arange(len(sets)) % 2
    chosen = np.array([scores[halves != half].mean(axis=0).argmax() for half in (0, 1)])
    unseen = scores[np.arange(len(sets)), chosen[halves]]
    found = pd.DataFrame({"shipped": scores[:, 0], "held out": unseen, "worst": 0.0})
    names = [suite for suite, *_ in sets]
    found = found.groupby(names, sort=False).mean()
    found["worst"] = pd.DataFrame(scores).groupby(names).mean().min(axis=1)
    row("suite", *found.columns)
    for name, own in found.iterrows():
        row(name, *own.round(3))


def one_cloud(_):
    sets = [each for seed in (1, 2, 3) for each in clouds(seed).items()]
    wrong = [name for name, X in sets if ours().fit(X).n_clusters_ > 1]
    row("clouds", "one cluster", "the others")
    row(len(sets), 1 - len(wrong) / len(sets), "; ".join(wrong))


def stability(_):
    row("table", "found", "mean", "in fresh refits", "rows at 0.9 or more", "of which stay")
    sure = []
    for name in BUSINESS:
        X = table(name)
        X = X.sample(min(len(X), 10_000), random_state=0)
        stated = (model := ours().fit(X)).stability(X).rows
        fresh = model.set_params(random_state=1).stability(X, 10).rows
        sure.append(fresh[stated >= 0.9])
        means = stated.mean(), fresh.mean(), (stated >= 0.9).mean(), sure[-1].mean()
        row(name, model.n_clusters_, *map(float, means))
    row("all", "", "", "", "", float(np.concatenate(sure).mean()))


def _seconds(fit, repeats=1):
    with threadpool_limits(1):
        return timed(fit, repeats, time.process_time)


def small_tables(data):
    row("table", "rows", "columns", "seconds", "peer seconds", "ratio")
    ratios, sets = [], real_tables(data) | clustering_suite(data)
    for name, (X, _) in sets.items():
        X = np.asarray(X, float)
        if 100 <= len(X) <= 5000 and X.shape[1] > 2:
            own = _seconds(lambda X=X: ours(n_jobs=1).fit(X), 3)[0]
            other = _seconds(lambda Z=_standard(X): peer(20).fit(Z), 3)[0]  # noqa: B008
            ratios.append(other / own)
            row(name, *X.shape, own, other, ratios[-1])
    row("median", "", "", "", "", float(np.median(ratios)))


def many_and_wide(_):
    rng = np.random.default_rng(0)
    y = rng.integers(1000, size=50_000)
    X = rng.uniform(-30, 30, (1000, 8))[y] + rng.normal(size=(len(y), 8))
    ours().fit(X[:500])
    seconds, model = _seconds(lambda: ours(n_jobs=1).fit(X))
    other, labels = _seconds(lambda: KMeans(1000, random_state=0).fit_predict(X))
    row("rows x columns", "found", "index", "seconds", "KMeans: index", "seconds")
    mine = model.n_clusters_, best_ari(y, model.labels_), seconds
    row("50,000 x 8", *mine, best_ari(y, labels), other)
    for d in 8, 80:
        y = rng.integers(10, size=20_000)
        X = 3 * rng.normal(size=(10, d))[y] + rng.normal(size=(len(y), d))
        seconds, model = _seconds(lambda X=X: ours(n_jobs=1).fit(X), 2)
        row(f"20,000 x {d}", model.n_clusters_, best_ari(y, model.labels_), seconds, "", "")


if __name__ == "__main__":
    parts = indices, held_out, one_cloud, stability, small_tables, many_and_wide
    run(__doc__, {part.__name__: part for part in parts})
