"""Every sampler, and each move alone, against the enumerated posterior."""

import functools

import numpy as np
import pytest
from cases import CASES, family_of, totals
from helpers import bound, partitions
from scipy import integrate, special, stats

import stickbreak as sb
from stickbreak.data.rows import Rows
from stickbreak.engine.allocations import Finite, Sticks
from stickbreak.families.missing import WithMissing
from stickbreak.families.product import Joint
from stickbreak.models.mixture.chain import split_or_merge
from stickbreak.models.mixture.collapsed_chain import CollapsedChain
from stickbreak.models.mixture.uncollapsed import AuxiliaryChain, SlicedChain
from stickbreak.processes import ChineseRestaurant, FiniteDirichlet, MixtureOfFinite

LAWS = {
    "Dirichlet": Sticks(1.3),
    "Pitman-Yor": Sticks(0.4, 0.35),
    "finite": Finite(FiniteDirichlet(3, 2.0)),
    "finite mixtures": Finite(MixtureOfFinite([3, 2, 2, 1, 1], 0.7)),
}


class CollapsedMovesAlone(CollapsedChain):
    scans = False


class TiledMovesAlone(SlicedChain):
    def advance(self, most):
        split_or_merge(self)
        return self.snapshot()


# The chain, its split-merge rate, its draws, and the total variation allowed at that length.
SWEEP, MOVES = (CollapsedChain, 0, 60_000, 0.02), (CollapsedMovesAlone, 3, 60_000, 0.02)
SLICE, AUXILIARY = (SlicedChain, 0, 8000, 0.05), (AuxiliaryChain, 0, 4000, 0.045)


def enumerated(log_evidence, log_prior, n):
    """The probability of each partition, from functions of a group's rows and of the sizes."""
    evidence = functools.cache(log_evidence)
    logs = {
        labels: log_prior(tuple(np.bincount(labels)))
        + sum(evidence(tuple(np.flatnonzero(np.equal(labels, k)))) for k in set(labels))
        for labels in partitions(n)
    }
    return dict(zip(logs, special.softmax(list(logs.values())), strict=True))


def exact(family, X, allocation, power=1.0):
    def log_evidence(rows):
        return family.log_evidence(power * totals(family, X[list(rows)]))[0]

    return enumerated(log_evidence, allocation.law.log_prob_of_sizes, len(X))


def assert_matches(expected, sampler, family, allocation, X, power=1.0):
    kind, moves, n_draws, allowed = sampler
    rows, rng = Rows(X, power=power), np.random.default_rng(1)
    chain, draws = kind(family, allocation, rows, np.zeros(len(X), int), rng, moves), []
    while len(draws) < n_draws:
        draws.extend(chain.advance(n_draws)[0].copy())
    found = dict.fromkeys(expected, 0.0)
    for labels, times in zip(*np.unique(draws, axis=0, return_counts=True), strict=True):
        first = list(dict.fromkeys(labels))
        found[tuple(map(first.index, labels))] += times / len(draws)
    assert sum(abs(found[labels] - expected[labels]) for labels in expected) / 2 < allowed
    return chain


@pytest.mark.parametrize("sampler", [SWEEP, MOVES], ids=["sweep", "split-merge"])
@pytest.mark.parametrize("name", [name for name in CASES if "Mises" not in name])
def test_collapsed_kernels_for_every_family(sampler, name):
    family, X = family_of(name)
    sticks = LAWS["Dirichlet"]
    chain = assert_matches(exact(family, X[:5], sticks), sampler, family, sticks, X[:5])
    measured = chain.advance(1)[1][0, 1]
    assert measured == pytest.approx(family.log_evidence(chain.count_up()).sum())


@pytest.mark.parametrize("sampler", [SWEEP, MOVES], ids=["sweep", "split-merge"])
@pytest.mark.parametrize("structure", ["full", "diagonal", "spherical"])
def test_collapsed_kernels_with_a_product_rounding_and_a_power(sampler, structure):
    X = CASES["full"][1]
    rounded = bound(sb.Gaussian(structure, 1.0, 0.3, 3.0, 0.5, rounding=[1.5, 2.5]), X)
    parts, tables = zip((rounded, X), *map(family_of, ["poisson", "bernoulli"]), strict=True)
    family, X, sticks = Joint(parts), np.hstack(tables)[:5], LAWS["Dirichlet"]
    assert_matches(exact(family, X, sticks, 0.6), sampler, family, sticks, X, 0.6)


@pytest.mark.parametrize("law", LAWS)
@pytest.mark.parametrize(
    "sampler", [SWEEP, MOVES, SLICE, AUXILIARY], ids=["sweep", "split-merge", "slice", "auxiliary"]
)
def test_every_sampler_under_every_law(sampler, law):
    family, X = family_of("poisson")
    assert_matches(exact(family, X[:4], LAWS[law], 0.5), sampler, family, LAWS[law], X[:4], 0.5)


def test_the_tiled_split_merge_alone():
    (family, X), sticks = family_of("poisson"), LAWS["Pitman-Yor"]
    X = X[[0, 1, 4, 5]]
    assert_matches(exact(family, X, sticks), (TiledMovesAlone, 0, 12_000, 0.05), family, sticks, X)


def test_angles_by_auxiliary_components():
    (family, X), sticks = family_of("von Mises, any concentration"), LAWS["Dirichlet"]
    assert_matches(exact(family, X[:4], sticks), AUXILIARY, family, sticks, X[:4])


@pytest.mark.parametrize(
    "sampler",
    [(CollapsedChain, 0.5, 30_000, 0.03), SLICE, AUXILIARY],
    ids=["collapsed", "slice", "auxiliary"],
)
def test_missing_cells_are_integrated_out(sampler):
    (family, X), sticks = family_of("full"), LAWS["Dirichlet"]
    X = X[:4].copy()
    X[3, 0] = np.nan

    def log_evidence(rows):
        whole = [i for i in rows if i != 3]
        found = totals(family, X[whole])
        last = family.predictive(found).log_density(X[3:])[0, 0] if 3 in rows else 0.0
        return family.log_evidence(found)[0] + last

    expected = enumerated(log_evidence, sticks.law.log_prob_of_sizes, 4)
    assert_matches(expected, sampler, WithMissing(family), sticks, X)


def test_a_prior_that_is_not_conjugate_with_its_rate_sampled():
    X, sticks = np.array([[-1.0], [-0.7], [0.6], [1.5]]), Sticks(0.3)
    family = bound(sb.NonConjugateGaussian(mean=0.0, mean_variance=2.0), X)
    precisions, rates = np.geomspace(1e-4, 1e18, 900), np.geomspace(1e-16, 50, 400)[:, None]
    given_rate = stats.gamma.pdf(precisions, 2, scale=1 / rates) * precisions

    @functools.cache
    def evidence(rows):
        x, n = X[list(rows), 0], len(rows)
        of_mean = stats.norm.pdf(x.mean(), 0, np.sqrt(2 + 1 / (n * precisions)))
        spread = (precisions / (2 * np.pi)) ** ((n - 1) / 2) * np.exp(-precisions * n * x.var() / 2)
        return integrate.trapezoid(given_rate * of_mean * spread / np.sqrt(n), np.log(precisions))

    prior, joints = (stats.gamma.pdf(rates, 0.2, scale=2.5**2 / 10) * rates)[:, 0], {}
    for labels in partitions(4):
        groups = [evidence(tuple(np.flatnonzero(np.equal(labels, k)))) for k in set(labels)]
        likelihood = integrate.trapezoid(prior * np.prod(groups, axis=0), np.log(rates[:, 0]))
        joints[labels] = likelihood * np.exp(sticks.law.log_prob(labels))
    expected = {labels: joint / sum(joints.values()) for labels, joint in joints.items()}
    assert_matches(expected, (AuxiliaryChain, 0, 20_000, 0.03), family, sticks, X)


def test_concentration_and_discount_are_sampled():
    family, X = family_of("full")
    grid = [(c, d) for c in np.arange(0.05, 12, 0.1) for d in np.arange(0.025, 0.5, 0.05)]

    @functools.cache
    def log_prior(sizes):
        return special.logsumexp(
            [ChineseRestaurant(c, d).log_prob_of_sizes(sizes) - c for c, d in grid]
        )

    expected = enumerated(
        lambda r: family.log_evidence(totals(family, X[list(r)]))[0], log_prior, 4
    )
    sticks = Sticks(1.0, 0.1, ("concentration", "discount"))
    assert_matches(expected, (CollapsedChain, 0.25, 60_000, 0.025), family, sticks, X[:4])


def test_a_concentration_that_is_integrated_out():
    (family, X), grid = family_of("full"), np.arange(0.005, 20, 0.01)

    @functools.cache
    def log_joints(sizes):
        return np.array([ChineseRestaurant(c).log_prob_of_sizes(sizes) - c for c in grid])

    expected = enumerated(
        lambda r: family.log_evidence(totals(family, X[list(r)]))[0],
        lambda sizes: special.logsumexp(log_joints(sizes)),
        4,
    )
    sticks = Sticks(1.0, 0.0, ("concentration",))
    chain = assert_matches(expected, (CollapsedChain, 0.25, 60_000, 0.02), family, sticks, X[:4])
    counts = chain.advance(20_000)[1][:, 0]
    for sizes in (3, 1), (2, 1, 1):
        drawn = chain.sampled["concentration"][counts == len(sizes)]
        cdf = functools.partial(np.interp, xp=grid, fp=special.softmax(log_joints(sizes)).cumsum())
        assert stats.kstest(drawn - 0.005, cdf).pvalue > 0.001


@pytest.mark.parametrize("power", [1.0, 0.6])
def test_the_kernel_keeps_the_evidence_of_the_base_measure_that_it_steps(power):
    X = np.random.default_rng(0).normal(size=(30, 4))
    first, (second, counts) = bound(sb.Gaussian("full"), X).for_sampling(), family_of("poisson")
    rows = Rows(np.column_stack((X, np.resize(counts, (30, counts.shape[1])))), power=power)
    rng = np.random.default_rng(0)
    chain = CollapsedChain(Joint((first, second)), Sticks(), rows, np.arange(30) % 3, rng, 1.0)
    measured = chain.advance(20)[1][-1, 1]
    assert chain.family.parts[0].dof != first.dof
    assert measured == pytest.approx(chain.family.log_evidence(chain.count_up()).sum())


@pytest.mark.parametrize(
    ("engine", "error"), [(sb.Gibbs(10_000), 0.01), (sb.SliceGibbs(3000, 100, 2), 0.05)]
)
def test_neals_nine_points(engine, error):
    X = np.array([-1.48, -1.40, -1.16, -1.08, -1.02, 0.14, 0.51, 0.53, 0.78])[:, None]
    family = sb.FixedCovarianceGaussian(covariance=0.01, mean=0, mean_covariance=1)
    model = sb.DirichletProcessMixture(
        family=family, inference=engine, concentration=1, random_state=0
    )
    found = model.fit(X).n_clusters_posterior_
    np.testing.assert_allclose(
        [found[k] for k in range(3, 7)], [0.06392, 0.49231, 0.35821, 0.07762], atol=error
    )
    assert model.stop_reason_ == "converged"
