"""Small random graphical models, and their joint tables by enumeration."""

import numpy as np

import stickbreak as sb


def random_model(seed, kind, zeros=0.25, n=6):
    """A "bayes", "markov", "mixed" or "tree" model, some possible evidence, and the weight of
    every state, which is zero where it goes against the evidence."""
    rng = np.random.default_rng(seed)
    sizes = rng.choice([1, 2, 3], n, p=[0.1, 0.55, 0.35])
    model, weights = sb.FactorGraph(), np.ones(sizes)
    for v, size in enumerate(sizes):
        model.add_variable(v, size)
    possible, order = rng.integers(sizes), rng.permutation(n)

    def table(scope):
        values = rng.gamma(2, size=sizes[scope]) * (rng.random(sizes[scope]) >= zeros)
        values[tuple(possible[scope])] += 0.5
        return values

    tables = []
    for i, v in enumerate(order):
        count = rng.integers(min(i, 1 if kind == "tree" else 3) + 1)
        scope = [*rng.choice(order[:i], count, replace=False), v]
        values = table(scope)
        if kind == "bayes" or (kind != "markov" and rng.random() < 0.6):
            values[values.sum(axis=-1) == 0] = 1
            values /= values.sum(axis=-1, keepdims=True)
            model.add_conditional(v, scope[:-1], values)
        elif rng.random() < 0.9:
            model.add_factor(scope, values)
        else:
            continue
        tables.append((values, scope))
    evidence = {v: int(possible[v]) for v in range(n) if rng.random() < 0.25}
    tables += [(np.arange(sizes[v]) == state, [v]) for v, state in evidence.items()]
    for values, scope in tables:
        weights = np.einsum(weights, range(n), values, list(map(int, scope)), range(n))
    return model, evidence, weights


def margin(weights, *variables):
    return np.einsum(weights, range(weights.ndim), variables) / weights.sum()


def assert_marginals(found, weights, atol):
    for v, probabilities in enumerate(found.values()):
        np.testing.assert_allclose(probabilities, margin(weights, v), atol=atol, rtol=0)


def distance(draws, weights):
    """The total variation between draws, one array for each variable, and the true joint."""
    counts = np.zeros(weights.shape)
    np.add.at(counts, tuple(draws), 1)
    assert not counts[weights == 0].any()
    return abs(counts / counts.sum() - weights / weights.sum()).sum() / 2
