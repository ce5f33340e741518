"""Mixtures of grouped rows: exactness, the bound, and what users meet."""

from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pytest
from cases import CASES, family_of, totals
from franchise_helpers import canonical, dish_prior, distance
from helpers import agreement, partitions, rises
from scipy.special import logsumexp
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import check_estimator

import stickbreak as sb
from stickbreak.data.groups import Nesting
from stickbreak.data.rows import Rows
from stickbreak.engine.allocations import Sticks
from stickbreak.models.grouped.gibbs import GroupedChain
from stickbreak.models.grouped.nested import NestedChain
from stickbreak.models.grouped.predictive import Groups
from stickbreak.models.grouped.variational import GroupedRows, explore
from stickbreak.models.mixture.cavi import Posterior
from stickbreak.processes.partitions import ChineseRestaurant

pytestmark = pytest.mark.filterwarnings("ignore:the chains disagree")
HDP, NDP = sb.HierarchicalDirichletProcessMixture, sb.NestedDirichletProcessMixture
SHORT = sb.Gibbs(n_draws=40, n_warmup=10, n_chains=2)

_RNG = np.random.default_rng(0)
WEIGHTS = np.array([[0.8, 0.2, 0.0], [0.1, 0.3, 0.6]])
GROUPS = np.arange(480) % 6
LABELS = np.array([_RNG.choice(3, p=WEIGHTS[group // 3]) for group in GROUPS])
X = _RNG.normal(size=(480, 1)) + 9.0 * LABELS[:, None]
NAMES = pd.DataFrame({"side": np.where(GROUPS < 3, "left", "right"), "site": GROUPS % 3})
MODELS = {"variational": HDP(), "gibbs": HDP(inference=SHORT), "nested": NDP(inference=SHORT)}


@pytest.fixture(scope="module", params=MODELS)
def fitted(request):
    return clone(MODELS[request.param]).set_params(random_state=0).fit(X, groups=GROUPS)


def joint(rooms, concentrations, family, rows):
    def evidence(labels):
        stats = [totals(family, rows[np.equal(labels, k)]) for k in set(labels)]
        return np.exp(family.log_evidence(np.vstack(stats)).sum())

    return {z: p * evidence(z) for z, p in dish_prior(rooms, concentrations).items()}


def chain_of(kind, rooms, concentrations, *more):
    family, rows = family_of("poisson")
    rows, (nesting, leaves) = rows[[0, 1, 2, 4]], Nesting.of(np.array(rooms))
    first = family, Sticks(concentrations[0]), Rows(rows), np.zeros(4, int)
    rest = nesting, leaves, np.array(concentrations[1:]), False
    return kind(*first, np.random.default_rng(0), 0.0, *rest, *more), family, rows


def test_the_sampler_draws_from_the_posterior_of_nested_groups():
    rooms, concentrations = [(0, 0), (1, 0), (0, 0), (0, 1)], [2.0, 1.5, 2.5]
    chain, family, rows = chain_of(GroupedChain, rooms, concentrations)
    draws = [canonical(chain.advance(1)[0][0].tolist()) for _ in range(15_000)]
    assert distance(draws, joint(rooms, concentrations, family, rows)) < 0.03


class MovesAlone(GroupedChain):
    def _relabel(self, root, log_weights):
        self.above = [weights[:, : len(self.stats)] for weights in self.above]


@pytest.mark.parametrize(
    ("rooms", "concentrations"),
    [([(0,), (1,), (0,), (1,)], [1.0, 0.7]), ([(0, 0), (1, 0), (0, 0), (0, 1)], [2.0, 1.5, 2.5])],
)
def test_split_merge_alone_draws_from_the_posterior(rooms, concentrations):
    chain, family, rows = chain_of(MovesAlone, rooms, concentrations)
    chain.split_merge = 2
    draws = [canonical(chain.advance(1)[0][0].tolist()) for _ in range(5000)]
    assert distance(draws, joint(rooms, concentrations, family, rows)) < 0.05


def test_split_merge_parts_clusters_that_sweeps_leave_together():
    rows = np.random.default_rng(0).normal(size=(480, 8)) + 4.0 * LABELS[:, None]
    family, found = sb.Gaussian("full", 4.0, 0.01, 10, 1.0), []
    for rate in 0, 1:
        engine = sb.Gibbs(5, 40, 1, split_merge=rate, init_clusters=1)
        found.append(HDP(family, inference=engine, random_state=0).fit(rows, groups=NAMES))
    assert agreement(found[0].labels_, LABELS) < 0.5 < 0.99 < agreement(found[1].labels_, LABELS)


def test_the_nested_sampler_draws_from_the_posterior():
    members = [0, 1, 2, 2]
    chain, family, rows = chain_of(NestedChain, [(j,) for j in members], [3.0, 0.7], 0.8, False)
    draws = [canonical(chain.advance(1)[0][0].tolist()) for _ in range(16_000)]
    by_labels, by_classes = Counter(), Counter()
    for classes in partitions(3):
        prior = np.exp(ChineseRestaurant(0.8).log_prob(classes))
        for z, p in joint([(classes[j],) for j in members], [3.0, 0.7], family, rows).items():
            by_labels[z] += prior * p
            by_classes[classes] += prior * p
    assert distance(draws, by_labels) < 0.035
    assert distance([canonical(each.tolist()) for each in chain.partitions], by_classes) < 0.02


@pytest.mark.parametrize("name", ["poisson", "von Mises", "multinomial", "diagonal"])
def test_the_bound_rises_at_every_step_and_stays_below_the_evidence(name):
    (family, rows), groups, rng = family_of(name), np.arange(6) % 2, np.random.default_rng(0)
    blank, data = (
        Posterior(family, Sticks(1.5), np.zeros((0, family.width))),
        GroupedRows(Rows(rows), Groups(groups), rng),
    )
    engine = sb.Variational(max_iter=1, moves=False, init_clusters=3)
    state = explore(engine, blank, Nesting.of(groups[:, None])[0], np.array([2.0]), data, 1.0)
    shares = rng.dirichlet(np.ones(len(state)), len(state))
    state, trace = state.mixed(shares.T @ state.stats, shares), []
    for _ in range(10):
        trace += [
            (state := state.cavi_step(data.rows, data.groups)).elbo,
            (state := state.learned()).elbo,
        ]
    assert rises(np.array(trace))
    exact = np.log(sum(joint([(g,) for g in groups.tolist()], [1.5, 2.0], family, rows).values()))
    assert exact - 7 < trace[-1] < exact


def test_groups_share_clusters_and_keep_their_weights(fitted):
    assert fitted.n_clusters_ == 3
    assert agreement(fitted.labels_, LABELS) > 0.99
    assert (np.diff(np.bincount(fitted.labels_)) <= 0).all()
    weights = fitted.group_weights_[:, np.argsort(fitted.means_[:, 0])]
    np.testing.assert_allclose(weights, WEIGHTS.repeat(3, axis=0), atol=0.15)
    assert (fitted.sample(200, group=0)[0] > 14).mean() < 0.05
    assert (fitted.sample(200, group=5)[0] > 14).mean() > 0.4


@pytest.mark.parametrize("group", [0, 5, "unseen"])
def test_the_score_is_a_density(fitted, group):
    grid = np.linspace(-150, 150, 1501)[:, None]
    mass = np.exp(logsumexp(fitted.score_samples(grid, [group] * len(grid)))) * 0.2
    assert mass == pytest.approx(1, abs=0.003)


def test_threads_and_files_change_nothing(fitted, tmp_path):
    clone(fitted).set_params(n_jobs=1).fit(X, groups=GROUPS).save(tmp_path / "model.npz")
    loaded = sb.load(tmp_path / "model.npz")
    np.testing.assert_array_equal(loaded.predict_proba(X, GROUPS), fitted.predict_proba(X, GROUPS))


def test_units_change_nothing():
    plain, moved = (HDP(random_state=0).fit(x, groups=GROUPS) for x in (X, 3600 * X + 1.7e9))
    assert rises(plain.trace_)
    scores = moved.score_samples(3600 * X + 1.7e9, GROUPS) + np.log(3600)
    np.testing.assert_allclose(scores, plain.score_samples(X, GROUPS), atol=0.01)


@pytest.mark.parametrize("inference", ["variational", SHORT])
def test_an_unseen_group_falls_back_on_its_parent(inference):
    model = HDP(inference=inference, random_state=0).fit(X, groups=NAMES)
    assert model.groups_[:3] == [("left",), ("right",), ("left", 0)]
    asked = pl.DataFrame({"site": [9, None, 0, 0], "side": ["left", "left", "up", "right"]})
    far = np.full((4, 1), 18.0)
    new, blank, stranger, known = model.score_samples(far, asked)
    assert new == blank == model.score_samples(far, ["left"] * 4)[0]
    assert stranger == model.score_samples(far)[0]
    assert new + 1 < stranger < known


def test_the_nested_mixture_clusters_the_groups():
    model = NDP(inference=SHORT, random_state=0).fit(X[GROUPS > 0], groups=GROUPS[GROUPS > 0])
    assert model.group_labels_.tolist() == [1, 1, 0, 0, 0]
    assert model.group_coclustering_[0, 1] > 0.5 > model.group_coclustering_[0, 2]


@pytest.mark.parametrize("name", CASES)
def test_every_family_works_with_both_engines(name):
    stated, rows = CASES[name]
    for engine in sb.Variational(moves=False), sb.Gibbs(3, 1, 1, init_clusters=2):
        model = HDP(stated, inference=engine, random_state=0).fit(rows, groups=list("aabbcc"))
        assert np.isfinite(model.score_samples(rows, list("abcdab"))).all()


@pytest.mark.parametrize(
    "model",
    [
        HDP(power="auto"),
        HDP(inference=SHORT),
        HDP(sb.Product({"x": sb.NonConjugateGaussian()}), inference=SHORT),
    ],
)
def test_mixed_columns_with_gaps(model):
    frame = pd.DataFrame({"x": X[:, 0], "kind": np.array(list("abc"))[LABELS]})
    frame.loc[::10, "x"] = np.nan
    model.set_params(random_state=0).fit(frame, groups=NAMES)
    assert agreement(model.predict(frame[["kind", "x"]], NAMES), LABELS) > 0.95


@pytest.mark.parametrize(
    ("model", "groups", "message"),
    [
        (HDP(), GROUPS[1:], "479 rows"),
        (HDP(), [None, *GROUPS[1:]], "missing at row 0"),
        (HDP(inference="em"), GROUPS, "inference must be"),
        (HDP(group_concentration=[1, 2]), GROUPS, "one a level"),
        (HDP(sb.NonConjugateGaussian()), GROUPS, "gibbs"),
        (NDP(inference="variational"), GROUPS, "gibbs"),
        (NDP(), NAMES, "one column"),
    ],
)
def test_bad_input_is_refused_by_name(model, groups, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, groups=groups)


def test_the_iteration_limit_is_not_convergence():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = HDP(inference=sb.Variational(max_iter=2, tol=0)).fit(X, groups=GROUPS)
    assert model.stop_reason_ == "max_iter"


@pytest.mark.filterwarnings("ignore")
def test_scikit_learn_checks():
    check_estimator(HDP(inference=sb.Variational(3, moves=False, init_clusters=3), n_jobs=1))
