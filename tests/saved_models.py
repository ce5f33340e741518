"""The saved models that must keep opening, and the script that writes them.

    python tests/saved_models.py            writes those that are missing
    python tests/saved_models.py NAME ...   writes these anew, which a release forbids

Beside each model, a JSON file holds a few rows and the answers that it gave for them.
"""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from franchise_helpers import themed
from helpers import vectors
from registry import ENTRIES, LABELS, SHORT, Entry
from scipy import sparse
from sklearn.base import clone
from sklearn.neighbors import kneighbors_graph
from sklearn.preprocessing import normalize

import stickbreak as sb
from stickbreak import kernels
from stickbreak.base.drift import Observed, drift_of

FOLDER = Path(__file__).parent / "models"


def _plain(entry, d=3):
    return entry, pd.DataFrame(entry.rows(LABELS, d)).add_prefix("x")


def _mixed(entry):
    rng, frame = np.random.default_rng(0), _plain(entry)[1]
    frame.loc[::7, "x2"] = np.nan
    return entry, frame.assign(größe=np.array(list("abc"))[LABELS], flag=rng.random(120) < 0.5)


def _every_family(entry):
    """One column for each family, in a model that stays small."""
    rng = np.random.default_rng(0)
    numbers = [
        sb.Gaussian("diagonal"),
        sb.Gaussian("spherical"),
        sb.FixedCovarianceGaussian(),
        sb.VonMises("degrees"),
    ]
    counts = [sb.Binomial(9), sb.Categorical(), sb.Poisson(), sb.NegativeBinomial()]
    columns = {f"x{j}": rng.normal(20 * LABELS) for j in range(4)}
    columns |= {f"n{j}": rng.binomial(9, 0.1 + 0.4 * LABELS) for j in range(6)}
    families = dict(zip(columns, numbers + counts, strict=False))
    families |= {("n4", "n5"): sb.Multinomial(), "flag": sb.Bernoulli()}
    frame = pd.DataFrame(columns).assign(flag=LABELS % 2, same=1.0)
    return entry.using(family=sb.Product(families)), frame


def _not_gaussian(entry):
    """Columns that change points read with a hurdle, by ranks and by innovations."""
    rng, later = np.random.default_rng(0), np.arange(120) >= 60
    wet = rng.exponential(size=120) * (rng.random(120) < 0.05 + 0.7 * later)
    skewed, growing = rng.gamma(0.4, size=(2, 120)) - 1
    columns = {"wet": wet, "skewed": skewed + later, "growing": growing + np.arange(120) / 10}
    return entry, pd.DataFrame(columns)


def _warped(entry):
    """Skewed columns that carry no cluster, a spike at zero, and a category spelled as flags."""
    rng, frame = np.random.default_rng(0), _plain(entry)[1]
    skewed = {"spend": rng.lognormal(size=120), "debt": rng.lognormal(size=120).clip(1) - 1}
    return entry, frame.assign(**skewed, **dict(zip("abc", np.eye(3)[LABELS].T, strict=True)))


def _wide(entry):
    rng = np.random.default_rng(0)
    shared = rng.normal(size=(120, 2)) @ rng.normal(size=(2, 101))
    return entry, pd.DataFrame(entry.rows(LABELS, 101) + shared).add_prefix("x")


class Streamed:
    """An entry that is fitted in three batches."""

    def __init__(self, entry):
        self.entry, self.answer, self.traits = entry, entry.answer, entry.traits

    def fit(self, frame, labels):
        model = clone(self.entry.model).set_params(random_state=0, n_jobs=1)
        for start in range(0, len(frame), 40):
            model.partial_fit(frame[start : start + 40], half_life=500)
        return model


def _streams():
    mixture, em = ENTRIES["DirichletProcessMixture"], ENTRIES["FiniteMixture"]
    cases = {
        "stream-mixture": _mixed(mixture),
        "stream-em": _plain(em.using(inference=sb.EM(), n_components=3)),
        "stream-dp-means": _plain(ENTRIES["DPMeans"]),
        "stream-topics": _plain(ENTRIES["HDPTopicModel"]),
    }
    return {name: (Streamed(entry), frame) for name, (entry, frame) in cases.items()}


class _Network(Entry):
    """Rows are nodes, whose name is their first cell, with ties to their nearest."""

    def fit(self, frame, labels):
        return clone(self.model).fit(self._ties(frame))

    def answer(self, model, frame):
        return np.column_stack([model.cut(k).predict(self._ties(frame)) for k in (2, 3, 9)])

    def _ties(self, frame):
        ties = kneighbors_graph(frame.to_numpy(), 5).toarray()
        return pd.DataFrame(ties, frame.x0.to_numpy(), frame.x0.to_numpy())


class _Species(Entry):
    """Each cell is the count of one kind, or a number of further items."""

    def fit(self, frame, labels):
        return clone(self.model).fit(counts=frame.x0)

    def answer(self, model, frame):
        return np.column_stack(
            [model.expected_new(frame.x0).mean, model.accumulation(frame.x0).mean]
        )


def _species(**settings):
    counts = pd.DataFrame({"x0": 1 + 120 // np.arange(1, 241)})
    return _Species(sb.SpeciesSampling(random_state=0, **settings)), counts


class _Ratings(Entry):
    """A cell in five is absent. The answer predicts every cell."""

    def fit(self, frame, labels):
        return clone(self.model).fit(self._present(frame))

    def answer(self, model, frame):
        return model.predict_cells(self._present(frame), *np.indices(frame.shape))

    def _present(self, frame):
        present = np.indices(frame.shape).sum(axis=0) % 5 > 0
        return sparse.csr_array((frame.to_numpy()[present], np.nonzero(present)), frame.shape)


class _Imputed(Entry):
    """A cell in five is missing. The answer fills those."""

    def fit(self, frame, labels):
        return clone(self.model).fit(self._holed(frame))

    def answer(self, model, frame):
        return np.asarray(model.impute(self._holed(frame)))

    def _holed(self, frame):
        return frame.mask(np.indices(frame.shape).sum(axis=0) % 5 == 0)


def _correlated(entry):
    frame = _plain(entry, d=8)[1]
    return entry, frame + np.random.default_rng(0).normal(0, 3, (len(frame), 1))


class _Watched(Entry):
    """With its reference for drift."""

    def answer(self, model, frame):
        moved = Observed.of(model, pl.from_pandas(frame.assign(x1=frame.x1 + 100)))
        return model.predict(frame) + 10 * len(drift_of(model, moved).columns)


class _SharedFeatures(Entry):
    def fit(self, frame, labels):
        return clone(self.model).fit(frame, groups=labels)

    def answer(self, model, frame):
        return model.inverse_transform(model.transform(frame, groups=np.arange(len(frame)) % 4))


def _themed(entry):
    return entry, pd.DataFrame(themed(3, 3, 120, 60, 160, chatter=0.2)[0]).add_prefix("x")


class _Embedded(Entry):
    """The square roots of the counts stand in for sentence vectors."""

    def fit(self, frame, labels):
        vectors = normalize(np.sqrt(frame.to_numpy()))
        clusters = sb.DirichletProcessMixture(random_state=0).fit(vectors)
        return clone(self.model).fit(frame, vectors=vectors, clusters=clusters)

    def answer(self, model, frame):
        return model.transform(np.sqrt(frame.to_numpy()))


class _Targeted(Entry):
    """A regressor of the first column's exponential, or of counts with that mean."""

    counts = False

    def fit(self, frame, labels):
        means, rng = np.exp(frame.x0 / frame.x0.std()), np.random.default_rng(0)
        y = rng.poisson(means) if self.counts else means * rng.lognormal(0, 0.1 + 0.4 * labels)
        return clone(self.model).fit(frame, y)

    def answer(self, model, frame):
        return np.column_stack([*model.predict(frame, True), *model.predict_interval(frame)])


class _Counted(_Targeted):
    counts = True


def _variants():
    mixture, gp = ENTRIES["DirichletProcessMixture"], ENTRIES["GPRegressor"]
    kernel = kernels.SquaredExponential(kernels.Start(5.0)) * kernels.Periodic()
    kernel += kernels.RationalQuadratic() + kernels.Linear()
    logistic, probit = ENTRIES["BayesianLogisticRegression"], ENTRIES["BayesianProbitRegression"]
    buffet = sb.IndianBuffetFactorization(n_draws=10, n_warmup=30, n_chains=1, random_state=0)
    return {
        "mixture-families": _every_family(mixture.using(inference=sb.Variational())),
        "NetworkCommunities": _plain(_Network(sb.NetworkCommunities(random_state=0))),
        "buffet-ratings": _plain(_Ratings(buffet), d=8),
        "buffet-held": _correlated(_Imputed(buffet)),
        "drift-reference": _plain(_Watched(sb.DPMeans(random_state=0))),
        "drift-packed": _plain(_Watched(sb.DPMeans(random_state=0))),
        "bp-means-groups": _plain(_SharedFeatures(sb.BPMeans(random_state=0)), d=8),
        "topic-themes": _themed(ENTRIES["HDPTopicModel"]),
        "EmbeddedTopicModel": _themed(_Embedded(sb.EmbeddedTopicModel())),
        "SpeciesSampling": _species(rare=None),
        "species-rare": _species(rare=10),
        "mixture-embeddings": (mixture, pd.DataFrame(vectors(120, 3, 3, d=64)[0]).add_prefix("x")),
        "mixture-gaps": _mixed(mixture),
        "mixture-wide": _wide(mixture),
        "mixture-warped": _warped(mixture),
        "mixture-gibbs": _plain(mixture.using(inference=SHORT, family=sb.NonConjugateGaussian())),
        "mixture-slice": _plain(mixture.using(inference=sb.SliceGibbs(10, 10, 1))),
        "mixture-em": _plain(ENTRIES["FiniteMixture"].using(inference=sb.EM(), n_components=3)),
        "grouped-gibbs": _plain(
            ENTRIES["HierarchicalDirichletProcessMixture"].using(inference=SHORT)
        ),
        "hmm-autoregression": _mixed(ENTRIES["HDPHMM"].using(order=1, inference=SHORT)),
        "segmenter-change-points": _plain(ENTRIES["Segmenter"].using(kind="change-points")),
        "segmenter-readings": _not_gaussian(ENTRIES["Segmenter"].using(kind="change-points")),
        "segmenter-windows": _plain(ENTRIES["Segmenter"].using(kind="windows")),
        "gp-kernels": _plain(gp.using(kernel=kernel, max_iter=5), d=1),
        "gp-state-space": _plain(gp, d=1),
        "gp-vecchia": _mixed(gp.using(solver="vecchia", max_iter=5)),
        "gp-warped": _mixed(_Targeted(sb.GPRegressor(random_state=0))),
        "gp-inducing": _mixed(_Targeted(sb.GPRegressor(solver="inducing-points", random_state=0))),
        "gp-counts": _mixed(_Counted(sb.GPRegressor(random_state=0))),
        "probit-gibbs": _mixed(probit.using(inference=SHORT)),
        "logistic-metropolis": _plain(logistic.using(inference=sb.MetropolisHastings(10, 10, 1))),
    }


SAVED = {name: _plain(entry) for name, entry in ENTRIES.items()} | _variants() | _streams()


def answers(entry, model, rows):
    """What is compared: the fullest answer and, where the model has one, the log density."""
    found = [entry.answer(model, rows)]
    if "categories" in entry.traits and "density" in entry.traits:
        found.append(model.score_samples(rows))
    return np.column_stack(found)


def expected(name):
    """The rows that were put to a saved model, and its answers."""
    record = json.loads((FOLDER / f"{name}.json").read_text())
    return pd.DataFrame(record["rows"]), np.array(record["answers"])


def write(name):
    entry, frame = SAVED[name]
    model, rows = entry.fit(frame, LABELS), frame[::21]
    record = {"rows": rows.to_dict("list"), "answers": answers(entry, model, rows).tolist()}
    model.save(FOLDER / f"{name}.npz")
    (FOLDER / f"{name}.json").write_text(json.dumps(record) + "\n")
    print("wrote", name)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "the (chains disagree|fit has not converged)")
    for name in sys.argv[1:] or [name for name in SAVED if not (FOLDER / f"{name}.npz").exists()]:
        write(name)
