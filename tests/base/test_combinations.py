"""Every offered combination of model, family and engine runs, or is refused before any work."""

from itertools import product

import numpy as np
import pytest
from cases import CASES
from registry import ENTRIES, LABELS, SHORT, Grouped
from scipy import sparse

import stickbreak as sb
from stickbreak import kernels
from stickbreak.families.base import FamilySpec

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

_POINTS, _COUNTS = CASES["full"][1], CASES["poisson"][1]
_GAPS = np.where(np.eye(6, 4), np.nan, np.hstack((_POINTS, _COUNTS)))
FAMILIES = CASES | {
    "learned": (sb.Gaussian(), _POINTS),
    "not conjugate": (sb.NonConjugateGaussian(), _POINTS),
    "product with gaps": (sb.Product({2: sb.Poisson(), 3: sb.Categorical()}), _GAPS),
    "sparse": ("auto", sparse.csr_array(_COUNTS)),
}
ENGINES = {
    "variational": sb.Variational(max_iter=2, moves=False, init_clusters=2),
    "gibbs": sb.Gibbs(2, 1, 1, split_merge=1.0, init_clusters=2),
    "slice": sb.SliceGibbs(2, 1, 1, split_merge=1.0, init_clusters=2),
    "em": sb.EM(max_iter=2, n_init=1),
}
_MIXTURE = "variational", "gibbs", "slice"
MODELS = {
    "Dirichlet": (ENTRIES["DirichletProcessMixture"], _MIXTURE),
    "Pitman-Yor": (ENTRIES["PitmanYorMixture"], _MIXTURE),
    "finite mixtures": (ENTRIES["MixtureOfFiniteMixtures"], _MIXTURE),
    "finite": (ENTRIES["FiniteMixture"].using(n_components=2), ENGINES),
    "hierarchical": (ENTRIES["HierarchicalDirichletProcessMixture"], _MIXTURE),
    "nested": (ENTRIES["NestedDirichletProcessMixture"], ("gibbs", "slice")),
    "HMM": (ENTRIES["HDPHMM"], ("variational", "gibbs")),
    "HMM of mixtures": (ENTRIES["HDPHMM"].using(emission="mixture"), ("variational", "gibbs")),
    "autoregression": (ENTRIES["HDPHMM"].using(order=1, min_duration=2), ("variational", "gibbs")),
    "beta process": (ENTRIES["BetaProcessHMM"], ("gibbs",)),
    "beta autoregression": (ENTRIES["BetaProcessHMM"].using(order=1), ("gibbs",)),
}


def offered(model, family, engine):
    entry, engines = MODELS[model]
    if family == "not conjugate":
        sampled = engine == "gibbs" or (engine == "slice" and isinstance(entry, Grouped))
        return sampled and "ordered" not in entry.traits
    if getattr(entry.model, "order", 0):
        return engine in engines and family in ("learned", "product with gaps")
    return engine in engines and not (family == "sparse" and "ordered" in entry.traits)


def test_the_tables_hold_every_public_model_family_and_engine():
    public = [kind for name in sb.__all__ if isinstance(kind := getattr(sb, name), type)]
    assert {k for k in public if issubclass(k, FamilySpec)} - {FamilySpec} <= {
        type(f) for f, _ in FAMILIES.values()
    }
    assert {k for k in public if k.__module__ == "stickbreak.engine.options"} == set(
        map(type, ENGINES.values())
    )
    with_families = {type(e.model) for e in ENTRIES.values() if hasattr(e.model, "family")}
    assert with_families == {sb.Segmenter} | {type(entry.model) for entry, _ in MODELS.values()}


@pytest.mark.parametrize("family", FAMILIES)
def test_the_segmenter_takes_the_families_of_an_hmm(family):
    (stated, X), entry = FAMILIES[family], ENTRIES["Segmenter"]
    if offered("HMM", family, "variational"):
        assert len(entry.fit(X, np.zeros(6), family=stated).labels_) == 6
    else:
        with pytest.raises(ValueError, match=r"conjugate|sparse"):
            entry.fit(X, np.zeros(6), family=stated)


@pytest.mark.parametrize(("model", "family", "engine"), list(product(MODELS, FAMILIES, ENGINES)))
def test_models_families_and_engines(model, family, engine):
    entry, (stated, X) = MODELS[model][0], FAMILIES[family]
    settings, labels = {"family": stated, "inference": ENGINES[engine], "power": 1}, np.zeros(6)
    if not offered(model, family, engine):
        with pytest.raises(ValueError, match=r"inference|EM|conjugate|sparse|order|Gaussian"):
            entry.fit(X, labels, **settings)
        return
    fitted = entry.fit(X, labels, **settings)
    np.testing.assert_allclose(fitted.predict_proba(X).sum(axis=1), np.ones(6))
    assert np.isfinite(fitted.score_samples(X)).all()
    assert fitted.sample(3)[0].shape == (3, X.shape[1])


def _grid(name, **choices):
    return [(name, dict(zip(choices, own, strict=True))) for own in product(*choices.values())]


_APPROXIMATE = ["ep", "laplace", "variational"]
_KERNELS = [
    *(kernels.Matern(nu=nu) for nu in (0.5, 1.5, 2.5)),
    kernels.SquaredExponential(),
    kernels.RationalQuadratic(),
    kernels.Periodic(period=1000.0) + kernels.Linear(),
]
OPTIONS = [
    *_grid("GPClassifier", inference=_APPROXIMATE, link=["probit", "logit"], max_iter=[3]),
    *_grid("GPClassifier", kernel=_KERNELS, max_iter=[3]),
    *_grid("GPRegressor", kernel=_KERNELS, solver=["cholesky", "vecchia"], max_iter=[3]),
    *_grid("GPRegressor", kernel=_KERNELS[:3], solver=["state-space"]),
    *_grid("BayesianProbitRegression", inference=[*_APPROXIMATE, SHORT], prior_scale=[None, 1]),
    *_grid(
        "BayesianLogisticRegression",
        inference=[*_APPROXIMATE, sb.MetropolisHastings(50, 50, 1)],
        prior_scale=[None, 1],
    ),
    *_grid("DPMeans", algorithm=["split-merge", "published"], penalty=[None, 100]),
    *_grid("DPMeans", algorithm=["split-merge", "published"], rough_count=[3]),
    *_grid("DPMeans", algorithm=["split-merge", "published"], n_clusters=[3]),
    *_grid("BPMeans", algorithm=["stepwise", "plain", "collapsed"], penalty=[None, 500]),
    *_grid("BPMeans", algorithm=["stepwise", "plain", "collapsed"], n_components=[3]),
]


@pytest.mark.parametrize(("name", "settings"), OPTIONS, ids=str)
def test_kernels_links_solvers_and_algorithms(name, settings):
    entry = ENTRIES[name]
    X = entry.rows(LABELS, d=1)
    found = entry.found(entry.fit(X, LABELS, **settings), X)
    assert len(set(zip(found, entry.truth(LABELS), strict=True))) == len(set(found))


QUERIES = {
    "marginals": ("exact", "loopy", "mean_field", "gibbs"),
    "log_partition": ("exact", "loopy", "mean_field"),
    "sample": ("exact", "gibbs"),
    "joint": ("exact", "gibbs"),
    "most_probable": ("exact", "loopy"),
}


@pytest.mark.parametrize(("query", "method"), list(product(QUERIES, QUERIES["marginals"])))
def test_graphical_queries_and_methods(query, method):
    lattice = sb.Ising([[0.1, -0.2], [0.3, 0.0]], 0.2)
    settings = {"evidence": {(0, 0): 1}, "method": method, "random_state": 0}
    settings |= {"variables": [(0, 1), (1, 1)]} if query == "joint" else {}
    for model in (model for model in (lattice, lattice.factor_graph()) if hasattr(model, query)):
        if method in QUERIES[query]:
            assert getattr(model, query)(**settings).method == method
        else:
            with pytest.raises(ValueError, match="method"):
                getattr(model, query)(**settings)
