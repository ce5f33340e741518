"""Mixed and gapped tables, beside scikit-learn's imputers, pylace and stepmix."""

from common import row, run, timed

# isort: split
import os
import warnings

import numpy as np
import pandas as pd
from mixture import ours, unequal_clusters
from sklearn import datasets
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer
from sklearn.metrics import adjusted_rand_score as ari
from threadpoolctl import threadpool_limits

warnings.simplefilter("ignore")
os.environ["RAYON_NUM_THREADS"] = "1"


def imputation(data):
    names = "uci/iris uci/wine uci/vehicle uci/ionosphere uci/pendigits uci/pima classic/crabs"
    names += " classic/forensic_glass regression/concrete regression/power_plant"
    tables = {name.split("/")[1]: pd.read_csv(data / f"{name}.csv") for name in names.split()}
    tables["breast_cancer_diagnostic"] = datasets.load_breast_cancer(as_frame=True).data
    own = "error", "ratio to the better", "90% intervals cover"
    row("set", "iterative", "nearest rows", *own, *(f"by default: {name}" for name in own))
    results = []
    for name, table in tables.items():
        table = table.drop(columns=["label", "index"], errors="ignore").select_dtypes("number")
        X = table.loc[:, table.nunique() > 2].to_numpy(float)
        rng = np.random.default_rng(0)
        X = rng.permutation((X - X.mean(axis=0)) / X.std(axis=0))[:4000]
        hidden = rng.random(X.shape) < 0.2
        gapped = np.where(hidden, np.nan, X)
        rivals = IterativeImputer(random_state=0), KNNImputer()
        errors = [np.sqrt(((r.fit_transform(gapped) - X)[hidden] ** 2).mean()) for r in rivals]
        results.append([])
        for model in ours(power=1).fit(gapped), ours().fit(gapped):
            error, covered = np.sqrt(((model.impute(gapped) - X)[hidden] ** 2).mean()), []
            for j in range(X.shape[1]):
                rows = np.flatnonzero(hidden[:, j])[:200]
                low, high = model.conditional(gapped[rows], j).interval(0.9)
                covered.extend((low <= X[rows, j]) & (X[rows, j] <= high))
            results[-1] += [error, error / min(errors), np.mean(covered)]
        row(name, *errors, *results[-1])
    row("mean", "", "", *np.mean(results, axis=0))


def _lace(train, test):
    import lace

    engine = lace.Engine.from_df(train.rename_axis("ID"), rng_seed=0)
    engine.update(500, quiet=True)
    rows = (test.iloc[[i]].dropna(axis=1) for i in range(len(test)))
    return lambda: np.mean([engine.logp(cells) for cells in rows])


def _stepmix(train, test):
    from stepmix.stepmix import StepMix
    from stepmix.utils import get_mixed_descriptor

    both, text = pd.concat((train, test)), list(train.select_dtypes(exclude="number"))
    both[text] = both[text].apply(lambda cells: pd.factorize(cells)[0]).replace(-1, np.nan)
    kinds = {"categorical_nan": text, "gaussian_full": [name for name in both if name not in text]}
    both, descriptor = get_mixed_descriptor(both, **{k: v for k, v in kinds.items() if v})
    train, test, scores = both[: len(train)], both[len(train) :], {}
    for k in range(1, 31):
        model = StepMix(k, measurement=descriptor, random_state=0, progress_bar=0).fit(train)
        scores[model.bic(train)] = k, model
        if k >= scores[min(scores)][0] + 3:
            break
    return lambda: scores[min(scores)][1].score(test)


def mixed(data):
    """Rows with a category that training lacks are not scored, since the peers refuse them."""
    row("set", "index", "log density", "seconds", "pylace", "seconds", "stepmix", "seconds")
    for name in "soybean", "breast_cancer_wisconsin", "breast_cancer_ljubljana", "crabs":
        if name == "crabs":
            table = pd.read_csv(data / "classic/crabs.csv").drop(columns="index")
            labels = table.sp + table.sex
        else:
            table = pd.read_csv(data / f"uci/{name}.csv", dtype=object)
            labels = table.pop("label")
        table = table.sample(frac=1, random_state=0)
        train, test = table[: len(table) * 4 // 5], table[len(table) * 4 // 5 :]
        text = train.select_dtypes(exclude="number")
        test = test[
            (test[text.columns].isin(text.to_dict("list")) | test[text.columns].isna()).all(axis=1)
        ]
        ours().fit(train[:50])
        with threadpool_limits(1):
            seconds, model = timed(lambda train=train: ours(power=1, n_jobs=1).fit(train), 2)
            peers = [timed(lambda f=f, a=train, b=test: f(a, b)) for f in (_lace, _stepmix)]
        index = ari(labels[table.index], ours().fit(table).labels_)
        row(
            name,
            index,
            model.score(test),
            seconds,
            *(x for t, score in peers for x in (score(), t)),
        )


def gaps(_):
    X, labels = unequal_clusters(100_000, 10, 20, seed=7)
    gapped = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)
    ours().fit(gapped[:500])
    (whole, _), (seconds, model) = (
        timed(lambda X=X: ours(n_jobs=1).fit(X), 2) for X in (X, gapped)
    )
    row("complete, seconds", "10% missing, seconds", "ratio", "found", "index")
    row(whole, seconds, seconds / whole, model.n_clusters_, ari(labels, model.labels_))


def mnist(data):
    from stepmix.stepmix import StepMix

    images = np.load(data / "images/mnist_5k.npz")
    X, digits = (images["images"].reshape(5000, -1) > 127).astype(float), images["labels"]
    ours().fit(X[:100])
    with threadpool_limits(1):
        seconds, model = timed(lambda: ours(n_jobs=1).fit(X))
        rival = StepMix(model.n_clusters_, measurement="binary", random_state=0, progress_bar=0)
        peer_seconds, found = timed(lambda: rival.fit(X).predict(X))
    row("found", "index", "seconds", "peer index", "peer seconds", "ratio")
    mine = model.n_clusters_, ari(digits, model.labels_), seconds
    row(*mine, ari(digits, found), peer_seconds, peer_seconds / seconds)


def wide(_):
    row("rows", "columns", "true", "found", "index", "seconds")
    rng = np.random.default_rng(0)
    for n, d, factors in (
        (60, 1000, 0),
        (2000, 500, 0),
        (2000, 500, 5),
        (200, 5000, 5),
        (300, 80, 5),
    ):
        labels = rng.integers(4, size=n)
        X = rng.normal(size=(4, d))[labels] + rng.normal(size=(n, d))
        X += 0.5 * rng.normal(size=(n, factors)) @ rng.normal(size=(factors, d))
        seconds, model = timed(lambda X=X: ours().fit(X))
        row(
            n,
            f"{d}, correlated" if factors else d,
            4,
            model.n_clusters_,
            ari(labels, model.labels_),
            seconds,
        )


if __name__ == "__main__":
    run(__doc__, {part.__name__: part for part in (imputation, mixed, gaps, mnist, wide)})
