"""Every public estimator, with quick settings, and how to make it find planted groups of rows."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sklearn.base import clone

import stickbreak as sb


def runs(sizes=(60, 40, 20)):
    """Labels in shuffled runs of ten, so that they serve as a sequence too."""
    blocks = np.repeat(np.arange(len(sizes)), np.array(sizes) // 10)
    return np.random.default_rng(0).permutation(blocks).repeat(10)


@dataclass(frozen=True)
class Entry:
    """A clusterer. The other kinds say how they differ."""

    model: Any
    hurried: dict | None = None
    """Settings under which the fit cannot finish. None if it is exact or makes no such claim."""
    traits: frozenset = field(default=frozenset())

    def having(self, traits):
        return replace(self, traits=frozenset(traits.split()))

    def using(self, **settings):
        return replace(self, model=clone(self.model).set_params(**settings))

    def rows(self, labels, d=3):
        """Unit-width groups, far apart on a grid in the first two columns."""
        X = np.random.default_rng(1).normal(size=(len(labels), d))
        side = int(np.ceil(np.sqrt(labels.max() + 1))) if d > 1 else len(labels)
        X[:, :2] += 20 * np.column_stack((labels % side, labels // side))[:, :d]
        return X

    def truth(self, labels):
        return labels

    def given(self, labels):
        """What `fit` takes beside the rows."""
        return {}

    def fit(self, X, labels, **settings):
        model = clone(self.model).set_params(**{"random_state": 0, "n_jobs": 1} | settings)
        return model.fit(X, **self.given(labels))

    def answer(self, model, X):
        """The fullest answer that the model has for each row."""
        return model.predict_proba(X) if hasattr(model, "predict_proba") else model.predict(X)

    def found(self, model, X):
        """The group of each row, in any numbering."""
        return model.predict(X)

    def count(self, model):
        return len(model.weights_)


class Grouped(Entry):
    def given(self, labels):
        return {"groups": np.arange(len(labels)) // 30}


class Topics(Entry):
    def rows(self, labels, d=3):
        """Documents that each use the words of one topic."""
        own = np.arange(max(d, 4 * labels.max() + 4)) % (labels.max() + 1) == labels[:, None]
        return np.random.default_rng(1).poisson(6.0 * own).astype(float)

    def answer(self, model, X):
        return model.transform(X)

    def found(self, model, X):
        return model.transform(X).argmax(axis=1)


class Tree(Topics):
    def count(self, model):
        return np.count_nonzero(model.levels_ == 1)


class Presences(Entry):
    rows = Topics.rows

    def given(self, labels):
        return {"y": labels}


class Features(Entry):
    def rows(self, labels, d=3):
        """Each group is one feature."""
        rng = np.random.default_rng(1)
        d = max(d, 2 * labels.max() + 2)
        return 20 * rng.normal(size=(labels.max() + 1, d))[labels] + rng.normal(
            size=(len(labels), d)
        )

    def answer(self, model, X):
        return model.transform(X)

    def found(self, model, X):
        return np.unique(model.transform(X), axis=0, return_inverse=True)[1].ravel()


class Regressor(Entry):
    def given(self, labels):
        return {"y": labels + 0.05 * np.sin(np.arange(len(labels)) ** 2)}

    def answer(self, model, X):
        return np.column_stack(model.predict(X, return_std=True))

    def found(self, model, X):
        return model.predict(X).round().astype(int)


class Classifier(Entry):
    def truth(self, labels):
        return labels > 0

    def given(self, labels):
        return {"y": self.truth(labels)}


class Means(Entry):
    def given(self, labels):
        return {"groups": labels}

    def answer(self, model, X):
        return np.column_stack([model.score_samples(X, [g] * len(X)) for g in model.groups_])

    def found(self, model, X):
        return self.answer(model, X).argmax(axis=1)


SHORT = sb.Gibbs(n_draws=10, n_warmup=10, n_chains=1, split_merge=1.0)
_PASSES = {"inference": sb.Variational(max_iter=2, tol=0, moves=False)}
_CHAINS = {"inference": sb.Gibbs(n_draws=8, n_warmup=0, n_chains=3, init_clusters=30)}
_TABLES = "counts units density categories gaps sets-aside"
_SUPERVISED = "units categories gaps sets-aside"

# counts: it works out how many groups there are. units: each column may have its own, where with
# "scale" they share one. The others say what it takes, and what it reports.
_ENTRIES = [
    Entry(sb.DirichletProcessMixture(), _PASSES).having(_TABLES),
    Entry(sb.PitmanYorMixture(), _PASSES).having(_TABLES),
    Entry(sb.MixtureOfFiniteMixtures(), _PASSES).having(_TABLES),
    Entry(sb.FiniteMixture(), {"inference": sb.EM(1, 0), "n_components": 6}).having(_TABLES),
    Grouped(sb.HierarchicalDirichletProcessMixture(), _PASSES).having(_TABLES),
    Grouped(sb.NestedDirichletProcessMixture(inference=SHORT), _CHAINS).having(_TABLES),
    Entry(sb.HDPHMM(), _PASSES).having(f"{_TABLES} ordered"),
    Entry(sb.BetaProcessHMM(inference=SHORT), _CHAINS).having(f"{_TABLES} ordered"),
    Entry(sb.Segmenter()).having("counts units categories gaps sets-aside ordered"),
    Entry(sb.DPMeans(), {"penalty": 1, "algorithm": "published", "max_iter": 1}).having(
        "counts scale"
    ),
    Grouped(sb.HDPMeans(), {"penalty": 1e4, "max_iter": 1, "tol": 0}).having("counts scale"),
    Features(sb.BPMeans(n_init=1), {"penalty": 1, "max_iter": 1}).having("counts scale"),
    Features(sb.IndianBuffetFactorization(n_draws=10, n_warmup=10, n_chains=1)).having(
        "counts scale gaps"
    ),
    Topics(sb.HDPTopicModel(n_warmup=40, n_draws=10)).having("counts words"),
    Tree(sb.NestedCRPTopicModel(2)).having("counts words"),
    Presences(sb.HierarchicalBetaProcess()).having("words"),
    Regressor(sb.GPRegressor(), {"max_iter": 1}).having(_SUPERVISED),
    Regressor(sb.BayesianLinearRegression()).having(_SUPERVISED),
    Classifier(sb.GPClassifier(), {"max_iter": 1}).having(_SUPERVISED),
    Classifier(sb.BayesianProbitRegression(), {"inference": sb.Variational(1)}).having(_SUPERVISED),
    Classifier(sb.BayesianLogisticRegression(), {"inference": sb.Variational(1)}).having(
        _SUPERVISED
    ),
    Means(sb.HierarchicalNormal(n_draws=20, n_warmup=10, n_chains=1), {"n_warmup": 0}).having(
        "units density"
    ),
]
ENTRIES = {type(entry.model).__name__: entry for entry in _ENTRIES}
LABELS = runs()
