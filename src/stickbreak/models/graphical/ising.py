"""The Ising model (Ising, 1925): spins s of -1 or +1 on a rectangle with free edges.

With field h and coupling J, p(s) ∝ exp(Σ h_i s_i + J Σ over neighbours of s_i s_j). The updates are
those of the general methods, for a vector of sites at a time, with sums over the neighbours j of i:

    Gibbs         P(s_i = 1 | the rest) = logistic(2 (h_i + J Σ s_j))
    mean field    m_i = tanh(h_i + J Σ m_j)
    propagation   i sends the odds (r c + 1) / (c + r), where r = exp(2 J), and c is the odds of i
                  without the receiver's message
"""

import math
from collections.abc import Iterator, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import as_strided
from scipy.special import entr

from stickbreak.models.graphical import heuristics, junction
from stickbreak.models.graphical.factor_graph import Estimate, Evidence, FactorGraph, pairs
from stickbreak.models.graphical.gibbs import run_gibbs
from stickbreak.models.graphical.graph import flatten
from stickbreak.models.graphical.methods import Account, Methods, Outcome, Settings, iterate, solve
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import check_numbers, positive, whole
from stickbreak.numerics.jit import kernel, vector_kernel
from stickbreak.numerics.missing import floats, is_gap
from stickbreak.numerics.simd import (
    LANES,
    PAD,
    aligned,
    exp2,
    full,
    if_greater,
    load,
    log2,
    store,
    total,
)

MOST_GRAPH_SITES = 1_000_000
_SPINS = np.array([-1, 1], np.int8)
# Within these limits the odds of a site fit in a double, and the strongest field fixes its spin.
MOST_COUPLING = 30.0
MOST_FIELD = 150.0
_CHUNK = 512
_PADDING = -999.0  # the field where there is no site
_TO_BITS = -2 / np.log(2)


class Sites(Account, Mapping[tuple[int, int], Array]):
    """{(row, column): values}, as a view of `array`, whose last two axes are the lattice."""

    def __init__(self, array: Array) -> None:
        self.array = array

    def __getitem__(self, site: tuple[int, int]) -> Array:
        if not _is_site(site, self.array.shape[1:]):
            raise KeyError(site)
        return self.array[:, site[0], site[1]]

    def __iter__(self) -> Iterator[Any]:
        return np.ndindex(self.array.shape[1:])

    def __len__(self) -> int:
        return int(self.array[0].size)


class SiteMarginals(Sites):
    @property
    def up(self) -> Array:
        """The probability of +1, in the shape of the lattice."""
        return self.array[1]


class Ising:
    """A lattice in the shape of `field`. A positive `coupling` makes neighbours agree.

    Queries take the methods and keywords of `FactorGraph`, with evidence as {(row, column): spin}.
    """

    def __init__(self, field: Any, coupling: float = 1.0) -> None:
        self.field = _matrix("field", field)
        if not np.isfinite(self.field).all():
            raise ValueError("field has an infinite or missing number: fix spins with evidence")
        if not (isinstance(coupling, Real) and abs(float(coupling)) <= MOST_COUPLING):
            raise ValueError(f"coupling must be within ±{MOST_COUPLING:g}, got {coupling!r}")
        self.coupling: float = float(coupling)

    @classmethod
    def from_image(cls, image: Any, flip: float = 0.1, coupling: float = 0.8) -> Self:
        """The posterior of a two-tone image whose pixels were each flipped with chance `flip`.

        Pixels above 0 are +1, the others -1, and NaN is a pixel that was not seen.
        """
        pixels = _matrix("image", image)
        if positive("flip", flip) >= 0.5:
            raise ValueError(f"flip must be below 0.5, got {flip!r}")
        tones = np.unique(pixels[seen := ~np.isnan(pixels)])
        if len(np.unique(tones > 0)) < len(tones):
            raise ValueError(
                f"image needs one tone above 0 and one not, but has {len(tones)} from "
                f"{tones[0]:g} to {tones[-1]:g}: pass image > threshold, or a field to Ising"
            )
        return cls(np.where(pixels > 0, 0.5, -0.5) * seen * np.log((1 - flip) / flip), coupling)

    def marginals(
        self, evidence: Evidence = None, method: str = "auto", **settings: Any
    ) -> SiteMarginals:
        """{(row, column): [P(-1), P(+1)]}. Its attribute `up` holds P(+1) as one array."""
        outcome = self._ask(evidence, {**_ESTIMATES, "gibbs": _gibbs}, method, settings)
        chances = np.empty((2, *self.field.shape))
        chances[1] = outcome.values
        np.subtract(1, chances[1], out=chances[0])
        return SiteMarginals(chances).reached_by(outcome)

    def log_partition(
        self, evidence: Evidence = None, method: str = "auto", **settings: Any
    ) -> Estimate:
        """The natural log of the total weight, its Bethe estimate or its mean-field bound."""
        outcome = self._ask(evidence, _ESTIMATES, method, settings)
        assert outcome.log_partition is not None
        return Estimate(outcome.log_partition).reached_by(outcome)

    def sample(
        self, n: int = 1, evidence: Evidence = None, method: str = "auto", **settings: Any
    ) -> Sites:
        """{(row, column): its spin in each draw}. Its `array` is draws x rows x columns."""
        ways: Methods = {"exact": _exact, "gibbs": _gibbs}
        check_numbers("lower n", whole("n", n), self.field.size)
        outcome = self._ask(evidence, ways, method, settings, int(n))
        return Sites(_SPINS[outcome.values.astype(np.int8)]).reached_by(outcome)

    def factor_graph(self) -> FactorGraph:
        """The same model, for the other queries. It takes far more time and memory per site."""
        if self.field.size > MOST_GRAPH_SITES:
            raise ValueError(
                f"a lattice of {self.field.size:,} sites is over the limit of "
                f"{MOST_GRAPH_SITES:,} for a FactorGraph: use its own queries"
            )
        model, sites = FactorGraph(), list(np.ndindex(self.field.shape))
        for site in sites:
            model.add_variable(site, _SPINS.tolist())
        for variables, tables in _tables(Lattice(self.field, self.coupling)):
            for scope, logs in zip(variables, tables, strict=True):
                model.add_factor([sites[v] for v in scope], np.exp(logs))
        return model

    def _ask(
        self, evidence: Evidence, ways: Methods, method: str, settings: dict[str, Any], *n: int
    ) -> Outcome:
        """An observed spin gets the strongest field, which no neighbour can overturn."""
        observed = [(site, spin) for site, spin in pairs(evidence) if not is_gap(spin)]
        field = self.field.clip(-MOST_FIELD, MOST_FIELD)
        for site, spin in observed:
            if not _is_site(site, field.shape):
                raise ValueError(f"there is no site {site!r} on a lattice of shape {field.shape}")
            if spin not in (-1, 1):
                raise ValueError(f"site {site!r} has no state {spin!r}: choose from -1, 1")
            field[site] = spin * MOST_FIELD
        outcome = solve(ways, method, Lattice(field, self.coupling), settings, *n)
        for site, spin in observed:
            outcome.values[..., *site] = spin > 0
        if outcome.log_partition is None:
            return outcome
        changed = field != self.field
        excess = float(np.vdot(self.field[changed] - field[changed], np.sign(field[changed])))
        return outcome._replace(log_partition=outcome.log_partition + excess)


def _matrix(name: str, values: Any) -> Array:
    try:
        matrix = floats(values).copy()
    except (TypeError, ValueError):
        raise ValueError(f"{name} is not an array of numbers") from None
    if matrix.ndim != 2 or not matrix.size:
        raise ValueError(f"{name} needs rows and columns, but has the shape {matrix.shape}")
    return matrix


def _is_site(site: Any, shape: tuple[int, ...]) -> bool:
    if not (isinstance(site, tuple) and len(site) == 2):
        return False
    return all(
        isinstance(i, Integral) and 0 <= int(i) < n for i, n in zip(site, shape, strict=True)
    )


class Lattice(NamedTuple):
    """Rows are padded to an odd length and laid end to end, so a site's colour on the chessboard is
    the parity of its place. Each colour has one row of an array, in which the neighbours of all
    sites lie at the same four shifts."""

    field: Array
    coupling: float

    @property
    def reach(self) -> int:
        """The shift to the site below."""
        return (self.field.shape[1] + 1) // 2

    def pack(self, values: Array, padding: float) -> Array:
        """One value for each site, as two rows with a margin at each end."""
        width, margin = 2 * self.reach + 1, _margin(self.reach)
        length = -(-len(values) * width // (2 * PAD)) * PAD + 2 * margin
        packed = aligned(2, length)
        packed[:] = padding
        for sites, places in self._quarters(packed):
            places[...] = values[sites]
        return packed

    def unpack(self, packed: Array) -> Array:
        values = np.empty(self.field.shape, packed.dtype)
        for sites, places in self._quarters(packed.reshape(2, -1)):
            values[sites] = places
        return values

    def _quarters(self, packed: Array) -> Iterator[tuple[Any, Array]]:
        """The sites of even or odd rows and columns, each with a view of their places."""
        width, step = 2 * self.reach + 1, packed.strides[1]
        for i, j in np.ndindex(2, 2):
            first, colour = divmod(i * width + j, 2)
            own, sites = packed[colour, _margin(self.reach) + first :], np.s_[i::2, j::2]
            yield sites, as_strided(own, self.field[sites].shape, (width * step, step))


def _tables(grid: Lattice) -> list[tuple[Array, Array]]:
    """The variables and log tables of all sites, and of all pairs of neighbours."""
    sites = np.arange(grid.field.size).reshape(grid.field.shape)
    ends = (sites[:, :-1], sites[:-1]), (sites[:, 1:], sites[1:])
    links = np.column_stack([np.concatenate(end, axis=None) for end in ends])
    agreement = np.broadcast_to(grid.coupling * np.outer(_SPINS, _SPINS), (len(links), 2, 2))
    return [(sites.reshape(-1, 1), np.outer(grid.field, _SPINS)), (links, agreement)]


def _exact(grid: Lattice, settings: Settings, n: int = 0) -> Outcome:
    """A lattice too wide for a junction tree is refused before any graph is built."""
    width, length = sorted(grid.field.shape)
    needed = 8 * 2.0 ** min(width, 500) * width * (length - width + 3)
    if needed > settings.max_memory:
        raise junction.too_large(needed, settings.max_memory)
    graph = flatten([2] * grid.field.size, _tables(grid))
    if n:
        outcome = junction.exact_samples(graph, settings, n)
        return outcome._replace(values=outcome.values.reshape(n, *grid.field.shape))
    outcome = junction.exact_marginals(graph, settings)
    return outcome._replace(values=outcome.values[1::2].reshape(grid.field.shape))


def _loopy(lattice: Lattice, settings: Settings) -> Outcome:
    """The probability that each spin is up, and the Bethe estimate."""
    odds, ratio = lattice.pack(lattice.field, -np.inf), np.exp(2 * lattice.coupling)
    np.exp(np.multiply(odds, 2, out=odds), out=odds)
    inbox, up = aligned(4, odds.size), np.zeros_like(odds)
    inbox[:] = 1.0
    large = lattice.field.size > heuristics.CACHED_SITES
    stride = math.gcd(heuristics.STRIDE, settings.max_iter) if large else 1

    def sweeps(damping: float) -> float:
        return _propagate(odds, lattice.reach, ratio, damping, inbox, up, stride)

    stop_reason, n_iter = iterate(sweeps, settings, stride)
    (rows, columns), bits = lattice.field.shape, _bethe(odds, lattice.reach, ratio, inbox, up)
    links = 2 * rows * columns - rows - columns
    bethe = np.log(2) * bits - lattice.field.sum() - links * lattice.coupling
    return Outcome(lattice.unpack(up), "loopy", stop_reason, n_iter, float(bethe))


def _mean_field(lattice: Lattice, settings: Settings) -> Outcome:
    """The probability that each spin is up, and the ELBO."""
    field = lattice.pack(lattice.field, _PADDING)
    spins, none = lattice.pack(np.zeros_like(lattice.field), 0.0), np.empty(0)
    stop_reason, n_iter = iterate(
        lambda _: _update(field, lattice.reach, lattice.coupling, spins, np.uint64(0), none),
        settings,
    )
    mean = lattice.unpack(spins)
    agreement = (mean[1:] * mean[:-1]).sum() + (mean[:, 1:] * mean[:, :-1]).sum()
    up = (1 + mean) / 2
    elbo = (lattice.field * mean + entr(up) + entr(1 - up)).sum() + lattice.coupling * agreement
    return Outcome(up, "mean_field", stop_reason, n_iter, float(elbo))


class _Sweeps(NamedTuple):
    field: Array
    reach: int
    coupling: float

    def __call__(self, state: Array, count: int, visits: Array, rng: np.random.Generator) -> None:
        for key in rng.integers(2**64, size=count, dtype=np.uint64):
            _update(*self, state, key, visits)


def _gibbs(lattice: Lattice, settings: Settings, n: int = 0) -> Outcome:
    """How often each spin is up, or `n` draws of that. Chains start at the two extremes in turn."""
    field = lattice.pack(lattice.field, _PADDING)

    def start(number: int, _: np.random.Generator) -> Array:
        return lattice.pack(np.full_like(lattice.field, (-1) ** number), 0.0)

    sweeps = _Sweeps(field, lattice.reach, lattice.coupling)
    outcome, draws = run_gibbs(sweeps, start, field.size, settings, n)
    if n:
        return outcome._replace(values=np.array([lattice.unpack(draw) > 0 for draw in draws]))
    return outcome._replace(values=lattice.unpack(outcome.values))


@kernel
def _margin(reach: int) -> int:
    return (reach // PAD + 2) * PAD


@kernel
def _span(turn: int, length: int, reach: int, stages: int) -> tuple[int, int, int]:
    """A sweep's turn: its first and last place, and the shift to the site on the right.

    A sweep has a stage for each colour. Stages take turns, each lagging just enough for all its
    neighbours to be new, so that together they read memory once.
    """
    colour, margin = turn % 2, _margin(reach)
    start = margin + turn // stages * _CHUNK - turn % stages * margin
    first, last = max(start, margin), min(start + _CHUNK, length - margin)
    return colour * length + first, colour * length + last, (1 - length if colour else length)


@vector_kernel
def _farthest(change: Any, a: Any, b: Any) -> Any:
    return if_greater(a - b, change, a - b, if_greater(b - a, change, b - a, change))


@kernel
def _randomise(uniforms: Array, key: np.uint64, start: int) -> None:
    """The SplitMix64 stream from `key`, which can be entered at any place."""
    for i in range(len(uniforms)):
        z = key + np.uint64(start + i) * np.uint64(0x9E3779B97F4A7C15)
        z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        uniforms[i] = np.int64((z ^ (z >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@vector_kernel
def _update(
    field: Array, reach: int, coupling: float, spins: Array, key: np.uint64, counts: Array
) -> float:
    """Set each spin to its mean given its neighbours, or if there are `counts` to a draw.

    Gives the largest change in the probability of being up.
    """
    length, change, uniforms = field.shape[1], full(0.0), np.empty(_CHUNK)
    for turn in range(2 * (length // _CHUNK + 1)):
        first, last, right = _span(turn, length, reach, 2)
        if len(counts):
            _randomise(uniforms[: max(last - first, 0)], key, first)
        for i in range(first, last, LANES):
            across = load(spins, i + right) + load(spins, i + right - 1)
            along = load(spins, i + right + reach) + load(spins, i + right - 1 - reach)
            own = load(field, i)
            up = 1.0 / (1.0 + exp2(_TO_BITS * (own + coupling * (across + along))))
            if len(counts):
                up = if_greater(up, load(uniforms, i - first), 1.0, 0.0)
                store(counts, i, load(counts, i) + if_greater(own, _PADDING, up, 0.0))
            spin = if_greater(own, _PADDING, 2.0 * up - 1.0, 0.0)
            change = _farthest(change, spin, load(spins, i))
            store(spins, i, spin)
    store(uniforms, 0, change)
    return uniforms[:LANES].max() / 2


@vector_kernel
def _propagate(
    odds: Array, reach: int, ratio: float, damping: float, inbox: Array, up: Array, sweeps: int
) -> float:
    """Renew all messages, held as odds. Gives the last largest change in the chance of being up.

    The rows of `inbox` come from the right, the left, below and above.
    """
    length, size, change = odds.shape[1], odds.size, full(0.0)
    stages = 2 * sweeps
    for turn in range(stages * ((length + (stages - 2) * _margin(reach)) // _CHUNK + 1)):
        first, last, right = _span(turn, length, reach, stages)
        left = sweeps - turn % stages // 2
        shifts = right + size, right - 1, right + reach + 3 * size, right - 1 - reach + 2 * size
        for i in range(first, last, LANES):
            belief = load(odds, i)
            for way in range(4):
                belief = belief * load(inbox, i + way * size)
            for way in range(4):
                got = load(inbox, i + way * size)
                sent = (belief * ratio + got) / (belief + ratio * got)
                sent = (1 - damping) * sent + damping * load(inbox, i + shifts[way])
                store(inbox, i + shifts[way], if_greater(belief, 0.0, sent, 1.0))
            if left <= 2:
                chance = belief / (1.0 + belief)
                change = _farthest(change, chance, load(up, i)) if left == 1 else change
                store(up, i, chance)
    lanes = np.empty(LANES)
    store(lanes, 0, change)
    return lanes.max() / (1 - damping)


@vector_kernel
def _bethe(odds: Array, reach: int, ratio: float, inbox: Array, up: Array) -> float:
    """The Bethe estimate in bits, with each table scaled to 1 at -1 for a site, or at unlike spins.

    Leaves the beliefs in `odds`, and the probabilities in `up`.
    """
    length, size, bits = odds.shape[1], odds.size, 0.0
    for i in range(0, size, LANES):
        belief = load(odds, i)
        for way in range(4):
            belief = belief * load(inbox, i + way * size)
        store(odds, i, belief)
        store(up, i, belief / (1.0 + belief))
        bits += total(if_greater(belief, 0.0, log2(1.0 + belief), 0.0))
    shifts = length, length - 1, length + reach, length - 1 - reach
    for i in range(_margin(reach), length - _margin(reach), LANES):  # one colour meets every link
        a, links = load(odds, i), full(1.0)
        for way in range(4):
            b = load(odds, i + shifts[way])
            p = a / load(inbox, i + way * size)
            q = b / load(inbox, i + shifts[way] + (way ^ 1) * size)
            link = ((p * ratio + 1.0) / (1.0 + a) * q + (p + ratio) / (1.0 + a)) / (1.0 + b)
            links = links * if_greater(b, 0.0, link, 1.0)
        bits += total(if_greater(a, 0.0, log2(links), 0.0))
    return bits


_ESTIMATES: Methods = {"exact": _exact, "loopy": _loopy, "mean_field": _mean_field}
