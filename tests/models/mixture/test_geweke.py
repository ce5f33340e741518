"""Geweke's test (2004): with the rows redrawn after each sweep, a chain must sample the prior."""

from dataclasses import replace

import numpy as np
import pytest
from cases import totals
from franchise_helpers import dish_prior
from helpers import bound
from scipy.special import digamma

import stickbreak as sb
from stickbreak.data.groups import Nesting
from stickbreak.data.rows import Rows
from stickbreak.engine.allocations import Sticks
from stickbreak.families import heuristics
from stickbreak.models.grouped.gibbs import GroupedChain
from stickbreak.models.mixture.collapsed_chain import CollapsedChain
from stickbreak.models.mixture.uncollapsed import AuxiliaryChain, SlicedChain

ROOMS = [(0, 0), (1, 0), (0, 0), (0, 1)]
NUMBERS = np.random.default_rng(0).normal(size=(4, 2))
COUNTS = np.array([[0.0], [1], [3], [2]])
LOG_EXPONENTIAL = digamma(1), np.pi / np.sqrt(6)  # the mean and deviation of its logarithm


def gaussian(structure):
    """The family, and for each hyperparameter's logarithm, its prior mean and deviation."""
    family = bound(sb.Gaussian(structure, rounding=0), NUMBERS).for_sampling()
    shape, width = (1.5, 0.967) if structure == "full" else (1, LOG_EXPONENTIAL[1])
    variance = digamma(shape) + np.log(heuristics.HYPERPRIOR_VARIANCE / shape), width
    return family, [
        (lambda f: f.mean_precision, *LOG_EXPONENTIAL),
        (lambda f: f.dof - f.least_dof, np.log(heuristics.DOF_MEDIAN * family._dof_unit), 2),
        (lambda f: f.covariance.flat[-1], *variance),
    ]


def shared():
    family = bound(sb.FixedCovarianceGaussian(), NUMBERS)
    family = replace(family, units=replace(family.units, floor=np.zeros(2)))
    family = replace(family, covariance=np.eye(2), learned=("mean_covariance",))
    mean, width = LOG_EXPONENTIAL
    return family, [(lambda f: 0.5 / f.mean_covariance[0, 0], mean, width)]


def strengths(spec):
    return bound(spec, COUNTS), [(lambda f: f.strengths[0], 0.0, 2)]


FAMILIES = {
    "full": lambda: gaussian("full"),
    "diagonal": lambda: gaussian("diagonal"),
    "spherical": lambda: gaussian("spherical"),
    "shared": shared,
    "Poisson": lambda: strengths(sb.Poisson()),
    "binomial": lambda: strengths(sb.Binomial(3)),
}


def redrawn(family, labels, rng):
    """Rows from the prior given the labels, each from the predictive of those before it."""
    rows, stats = [], np.zeros((len(labels), 1, family.width))
    for k in labels:
        rows.append(family.predictive(stats[k]).sample(0, 1, rng))
        stats[k] += totals(family, rows[-1])
    return np.vstack(rows)


def grouped(*first):
    return GroupedChain(*first, *Nesting.of(np.array(ROOMS)), np.array([1.5, 2.5]), False)


def scores(kind, name, steps=4000):
    """How many standard errors each mean, and each mean square, lies from the prior's."""
    (family, facts), rng = FAMILIES[name](), np.random.default_rng(0)
    if kind is grouped:
        count = sum(p * len(set(z)) for z, p in dish_prior(ROOMS, [2.0, 1.5, 2.5]).items())
    else:
        count = sum(2.0 / (2.0 + i) for i in range(4))
    labels, chain, seen = np.zeros(4, int), None, []
    for _ in range(steps):
        rows = Rows(redrawn(family, labels, rng))
        if chain is None or kind is not grouped:
            chain = kind(family, Sticks(2.0), rows, labels, rng, 1.0)
        else:  # its weights and tables are part of the state
            chain.rows = chain.whole = rows
            chain.stats = chain.count_up()
        chain.advance(1)
        family, labels = chain.family, chain.labels
        standard = np.array([(np.log(fact(family)) - mean) / width for fact, mean, width in facts])
        seen.append([labels.max() + 1 - count, *standard, *(standard**2 - 1)])
    batches = np.reshape(seen, (20, -1, len(seen[0]))).mean(axis=1)
    return batches.mean(axis=0) / (batches.std(axis=0, ddof=1) / np.sqrt(20))


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        *((CollapsedChain, name) for name in ("full", "diagonal", "spherical", "shared")),
        (SlicedChain, "binomial"),
        (SlicedChain, "full"),
        (AuxiliaryChain, "Poisson"),
        (grouped, "binomial"),
    ],
)
def test_a_chain_that_samples_the_base_measure_keeps_the_prior(kind, name):
    assert np.abs(scores(kind, name)).max() < 4
