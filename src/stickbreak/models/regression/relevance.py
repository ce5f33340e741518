"""Learning the `Tabular` kernel: which columns matter, how they bend, and how they interact.

An additive model of many rows comes first. It drops the curves that the rows do not show, and
hints at each column's relevance. The whole kernel then maximises the product of the exact evidences
of a few blocks of rows, a composite likelihood (Varin, Reid and Firth, 2011), on threads.
"""

from dataclasses import dataclass, replace

import numpy as np

from stickbreak.kernels import tabular
from stickbreak.kernels.heuristics import stretches
from stickbreak.kernels.learning import MOST_COLUMNS, Limits
from stickbreak.kernels.tabular import Tabular, Terms
from stickbreak.models.regression import heuristics as tuned
from stickbreak.models.regression import scoring
from stickbreak.models.regression.additive import CURVE, LEVEL, Additive, Layout
from stickbreak.models.regression.dense import log_density
from stickbreak.models.regression.scoring import Prior, Slope, Summit, Weights, Working
from stickbreak.models.regression.sites import Sites, tail_noises
from stickbreak.numerics import cholesky
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.jit import kernel as compiled
from stickbreak.numerics.pool import Pool
from stickbreak.persistence.checkpoints import remembered


def variance_prior(additive: Additive) -> Prior:
    """For a function of variance about one. Lines pool their variances, and so do curves."""
    each = -np.log(len(np.unique(additive.owners))) - tuned.VARIANCE_BELOW[additive.kinds]
    mean = np.where(additive.kinds == LEVEL, 0.0, each)
    return Prior.pooled(mean, additive.kinds, *tuned.VARIANCE_PRIOR_SD)


@dataclass(frozen=True, eq=False)
class Pilot:
    """A fitted additive model."""

    additive: Additive
    summit: Summit
    weights: Weights
    design: Array

    def working(self, X: Array, sites: Sites) -> Working:
        """Sites for these rows, to start from."""
        terms, marginals = self.additive.terms, self.weights.marginals
        means, variances = scoring.by_chunks(lambda rows: marginals(terms(rows)), X, Pool())
        return Working(sites, means, variances + tuned.START_VARIANCE)


class Pilots:
    """Additive models of the first of some rows in random order, for any target."""

    def __init__(self, X: Array, layout: Layout, limits: Limits, pool: Pool) -> None:
        if X.shape[1] > MOST_COLUMNS:
            raise ValueError(
                f"a kernel has a value for each of up to {MOST_COLUMNS:,} columns, not "
                f'{X.shape[1]:,}: give one such as Matern(length_scale="shared")'
            )
        self.additive, self.pool = Additive.of(X, layout), pool
        self.design = self.additive.terms(X[: tuned.PILOT_ROWS])
        self.prior, self.limits = variance_prior(self.additive), limits

    def normal(self, targets: list[Array]) -> list[Pilot]:
        """For standardised targets, which share most of the work."""
        design, found = self.design, []
        prior = self.prior + scoring.NOISE_PRIOR
        gram, logs = scoring.Gram.of(design, design[:, 0], np.ones(len(design))), prior.mean
        for z in (z[: len(design)] for z in targets):
            summit, weights = scoring.normal_variances(
                gram.for_targets(design, z), self.additive.groups, logs, prior, self.limits
            )
            found.append(Pilot(self.additive, summit, weights, design))
            logs = summit.logs
        return found

    def latent(self, sites: Sites) -> tuple[Pilot, Working]:
        n = len(self.design)
        working = Working(
            sites.at_rows(slice(n)), np.full(n, sites.level()), np.full(n, tuned.START_VARIANCE)
        )
        groups, prior = self.additive.groups, self.prior
        summit, weights = scoring.latent_variances(
            self.design, working, groups, prior.mean, prior, self.limits, self.pool
        )
        return Pilot(self.additive, summit, weights, self.design), working


@dataclass(frozen=True, eq=False)
class Learned:
    kernel: Tabular
    noise: float
    additive: Additive
    summit: Summit
    """Its logs: the variances of the groups and of the Materns, the relevances, and any noise."""
    spent: float
    """How many values in the kernel the rows have decided."""


class Block:
    """Rows whose exact evidence is taken, with their sites in `working`, or else targets `z`."""

    def __init__(
        self,
        X: Array,
        additive: Additive,
        mix: Array,
        owners: Array,
        z: Array,
        working: Working | None,
    ) -> None:
        self.design = additive.terms(X)
        self.coordinates = np.hstack([additive.terms.coordinates(X), self.design @ mix])
        self.groups, self.owners, self.z, self.working = additive.groups, owners, z, working
        self.noises = np.ones(len(X))
        """Of each row, over the usual noise."""

    def _factor(self, logs: Array) -> tuple[Array, ...]:
        count = self.groups[-1] + 1
        relevances = _relevances(logs[count + 3 :], self.owners)
        points = self.coordinates[:, relevances > 0] * relevances[relevances > 0]
        design = self.design * np.exp(logs[:count] / 2)[self.groups]
        t = tabular.squared_distances(points, points)
        decay, shape = tabular.decays(t), tabular.polynomial(np.exp(logs[count : count + 3]))
        if self.working:
            z, noises = self.working.targets, 1 / self.working.precisions
        else:
            z, noises = self.z, np.exp(logs[-1]) * self.noises

        def build() -> Array:
            matrix = tabular.materns(t, decay, *shape, np.empty_like(t))
            cholesky.add_products(matrix, design)
            cholesky.add_to_diagonal(matrix, noises)
            return matrix

        return (
            cholesky.factor(build),
            z,
            noises,
            points,
            design,
            t,
            decay,
            self.owners[relevances > 0],
        )

    def log_evidence(self, logs: Array) -> float:
        lower, z, *_ = self._factor(logs)
        return log_density(lower, cholesky.solve(lower, z))

    def slope(self, logs: Array) -> tuple[float, Array, Array, Array]:
        """The fields of a `Slope`, and the mean and variance of each row given the others."""
        lower, z, noises, points, design, t, decay, owners = self._factor(logs)
        whitened, count = cholesky.solve(lower, z), self.groups[-1] + 1
        value, alpha = log_density(lower, whitened), cholesky.solve(lower, whitened, True)
        precision, variances = cholesky.inverse(lower), np.exp(logs[count : count + 3])
        of_materns, moved = _matern_slopes(t, decay, precision, alpha, variances)
        slopes, weighted, squares = decay, t, points**2

        by_group = self.groups[:, None] == np.arange(count)
        along = alpha @ design
        traces = np.einsum("ij,ij->j", design, cholesky.times(precision, design))
        by_owner = owners[:, None] == np.arange(self.owners.max() + 1)
        sums = cholesky.times(weighted, np.column_stack([points, np.ones(len(z))]))
        of_points = (points * sums[:, :-1]).sum(axis=0) - sums[:, -1] @ squares
        gradient = [(along**2 - traces) @ by_group, of_materns, of_points @ by_owner]

        stacked = np.column_stack([points, squares @ by_owner, np.ones(len(z))])
        first, second, plain = np.split(
            cholesky.times(slopes, alpha[:, None] * stacked), [len(owners), -1], axis=1
        )
        stretched = (points * first - 0.5 * squares * plain) @ by_owner - 0.5 * second
        changes = [design @ (along[:, None] * by_group), moved.T, stretched]
        pivots = precision.diagonal()
        if not self.working:
            gradient.append([(alpha**2 - pivots) @ noises])
            changes.append(noises * alpha)
        change = np.column_stack(changes)
        information = change.T @ cholesky.times(precision, change)
        cavity = np.array([z - alpha / pivots, (1 / pivots - noises).clip(0)])
        return value, np.concatenate(gradient) / 2, information / 2, cavity

    def update(self, cavity: Array, logs: Array, robust: bool) -> None:
        if self.working:
            self.working.update(cavity)
        elif robust:
            noise = np.exp(logs[-1])
            self.noises = tail_noises(self.z - cavity[0], cavity[1], noise)


def _relevances(logs: Array, owners: Array) -> Array:
    """Of each feature. Columns that add next to nothing to the distances are dropped."""
    squares = np.exp(logs[: owners.max() + 1])
    return np.sqrt(squares * (squares > tuned.IRRELEVANT * squares.max()))[owners]


@compiled
def _matern_slopes(
    t: Array, decay: Array, precision: Array, alpha: Array, variances: Array
) -> tuple[Array, Array]:
    """For each Matern, sum((alpha alpha' - precision) * K) and K alpha, from lower triangles.

    -2 dK / d(t^2) overwrites `decay`, and that times (alpha alpha' - precision) overwrites `t`.
    """
    n, (rough, middle, smooth) = len(alpha), variances
    m0, m1, m2, s0, s1, s2 = alpha.copy(), np.zeros(n), np.zeros(n), 0.0, 0.0, 0.0
    for i in range(n):
        a, r0, r1, r2 = alpha[i], 0.0, 0.0, 0.0
        ts, es, ps = t[i], decay[i], precision[i]
        for j in range(i):
            x, e0, w = ts[j], es[j], a * alpha[j] - ps[j]
            e1, e2 = e0 * x, e0 * x * x
            s0, s1, s2 = s0 + w * e0, s1 + w * e1, s2 + w * e2
            r0, r1, r2 = r0 + e0 * alpha[j], r1 + e1 * alpha[j], r2 + e2 * alpha[j]
        for j in range(i):
            m0[j] += a * es[j]
            m1[j] += a * es[j] * ts[j]
            m2[j] += a * es[j] * ts[j] * ts[j]
        for j in range(i):
            x = ts[j]
            es[j] *= rough * x / (x * x + 1e-300) + middle + smooth * (1 + x) / 3
            ts[j] = (a * alpha[j] - ps[j]) * es[j]
        m0[i], m1[i], m2[i] = m0[i] + r0, m1[i] + r1, m2[i] + r2
        s0, ts[i], es[i] = s0 + (a * a - ps[i]) / 2, 0.0, 0.0
    moved = np.empty((3, n))
    for i in range(n):
        both = m0[i] + m1[i]
        moved[0, i], moved[1, i] = rough * m0[i], middle * both
        moved[2, i] = smooth * (both + m2[i] / 3)
    return 2 * variances * np.array([s0, s0 + s1, s0 + s1 + s2 / 3]), moved


def block_rows(order: Array, points: Array | None = None) -> list[Array]:
    """The first rows of `order`, in equal blocks.

    Of many rows, given their `points`, part of each block is a clump, to show short scales.
    """
    n = len(order)
    size = int(tuned.BLOCK_SIZE * max(1, n / tuned.BLOCK_GROWS_FROM) ** 0.25)
    size = tuned.LARGEST_BLOCK if n <= tuned.LARGEST_BLOCK else size
    count = min(-(-n // size), tuned.BLOCKS + int(np.log2(max(1, n / tuned.BLOCK_GROWS_FROM))))
    size = min(size, tuned.LARGEST_BLOCK)
    blocks = [order[: size * count][k::count] for k in range(count)]
    if points is not None and n > tuned.DENSE_ROWS:
        rest, part = order[size * count :], int(size * tuned.CLUMP)
        for rows in blocks:
            distances = ((points[rest] - points[rows[0]]) ** 2).sum(axis=1)
            rows[-part:] = rest[np.argpartition(distances, part)[:part]]
    return blocks


def learn(
    X: Array,
    target: Array | Sites,
    pilot: Pilot,
    layout: Layout,
    limits: Limits,
    pool: Pool,
    robust: bool = False,
) -> Learned:
    """For rows in random order, and standardised targets or sites.

    `robust` takes the noise to be Student t, if that fits clearly better than a normal.
    """
    weights, count = pilot.weights, len(pilot.additive.kinds)
    kept = (weights.freedom > tuned.LEAST_FREEDOM) | (pilot.additive.kinds != CURVE)
    kept |= np.isin(pilot.additive.owners, layout.owners[list(layout.cycles)])  # for the future
    additive = pilot.additive.keeping(kept)
    mix, freedom, relevance = _coordinates(pilot, layout.owners.max() + 1)
    mix = mix[kept[pilot.additive.groups]]
    owners = np.append(layout.owners, layout.owners.max() + 1 + np.arange(mix.shape[1]))
    noise = pilot.summit.logs[count:]
    rest = noise.sum() - tuned.MATERN_BELOW
    materns = Prior.pooled(np.full(3, rest), np.zeros(3), *tuned.MATERN_PRIOR_SD)
    prior = variance_prior(additive) + materns + relevance
    logs = np.concatenate([pilot.summit.logs[:count][kept], materns.mean, relevance.mean, noise])

    def block(rows: Array) -> Block:
        if not isinstance(target, Sites):
            return Block(X[rows], additive, mix, owners, target[rows], None)
        working = pilot.working(X[rows], target.at_rows(rows))
        return Block(X[rows], additive, mix, owners, working.targets, working)

    if isinstance(target, Sites):
        size = sum(map(len, block_rows(np.arange(len(X)))))
        chosen = target.informative(size)
        parts = [chosen[rows] for rows in block_rows(np.arange(len(X)))]
    else:
        prior += scoring.NOISE_PRIOR
        points = additive.terms.coordinates(X) * _relevances(relevance.mean, owners)[: X.shape[1]]
        parts = block_rows(np.arange(len(X)), points)
    blocks = [block(rows) for rows in parts]
    if len(ladder := stretches(len(X), len(relevance.mean))) > 1 and len(noise):
        shorter = np.zeros(len(logs))
        shorter[kept.sum() + 3 : -1] = -2
        starts = [logs + shorter * np.log(stretch) for stretch in ladder]
        logs = starts[np.argmax(list(pool.map(blocks[0].log_evidence, starts)))]

    def slope(logs: Array) -> Slope:
        found = remembered(lambda: list(pool.map(lambda block: block.slope(logs), blocks)))
        for block, (*_, cavity) in zip(blocks, found, strict=True):
            block.update(cavity, logs, robust)
        values, gradients, informations, _ = zip(*found, strict=True)
        return Slope(sum(values), np.sum(gradients, axis=0), np.sum(informations, axis=0))

    summit = scoring.climb(slope, logs, prior, limits)
    of_groups, of_materns, others = np.split(summit.logs, [kept.sum(), kept.sum() + 3])
    own, mixed = np.split(_relevances(others, owners), [X.shape[1]])
    mix = (mix * mixed)[:, mixed > 0] / np.exp(of_groups / 2)[additive.groups, None]
    terms = _with_open_future(additive.with_variances(of_groups), X, pilot, layout)
    kernel = Tabular(terms, own, np.exp(of_materns), mix)
    return Learned(
        kernel,
        float(np.exp(others[-1])) if len(noise) else 0.0,
        additive,
        summit,
        summit.spent + freedom,
    )


def _with_open_future(terms: Terms, X: Array, pilot: Pilot, layout: Layout) -> Terms:
    """Beyond the dates, each one's random walk is wide enough for its trend to bend.

    The rows cannot show how often that happens. These ramps are flat on them, so no fit changes.
    """
    scales, fitted = terms.scales.copy(), pilot.additive.terms
    for j in layout.cycles:
        days, (low, high) = X[:, j], terms.ends
        own = (fitted.sources == j) & (fitted.periods == 0)
        moved = np.ptp(pilot.design[:, own] @ pilot.weights.mean[own])
        beyond = (high <= days.min()) | (low >= days.max())
        beyond &= (terms.sources == j) & (low < high)
        least = tuned.TREND_DOUBT * moved / np.sqrt(np.ptp(days) * (high - low)[beyond])
        scales[beyond] = np.hypot(scales[beyond], least)
    return replace(terms, scales=scales)


def _coordinates(pilot: Pilot, count: int) -> tuple[Array, float, Prior]:
    """Further coordinates as sums of terms, their freedom, and the prior on log squared relevances.

    Columns with a strong effect of their own are the likeliest to interact, and where such an
    effect is no straight line, they are likely to interact through it.
    """
    additive, mean, freedom = pilot.additive, pilot.weights.mean, pilot.weights.freedom
    by_owner = mean[:, None] * (additive.owners[additive.groups][:, None] == np.arange(count))
    curves = pilot.design[: tuned.KNOT_ROWS] @ by_owner
    effects = curves.var(axis=0)
    bent = np.bincount(additive.owners[1:], freedom[1:] * (additive.kinds[1:] == CURVE), count)
    chosen = [j for j in np.argsort(-effects)[: tuned.MIXED] if bent[j] > tuned.MIXED_FREEDOM]
    mix = by_owner[:, chosen] / np.sqrt(effects[chosen])
    mixed = effects[chosen] * tuned.MIXED_SHARE
    least = tuned.LEAST_EFFECT * (effects.sum() + np.exp(pilot.weights.log_noise)) / count
    shares = (np.append(effects, mixed) + least) ** tuned.EFFECT_POWER
    mean = np.log(tuned.START_DISTANCE * shares / shares.sum())
    return (
        mix,
        bent[chosen].sum(),
        Prior.pooled(mean, np.zeros(len(mean)), *tuned.RELEVANCE_PRIOR_SD),
    )
