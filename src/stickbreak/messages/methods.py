"""Each query by each method, on a flat graph whose evidence is already observed."""

import numpy as np

from stickbreak.messages import gibbs, junction, loopy, mean_field
from stickbreak.messages.cutsets import choose_cutsets
from stickbreak.messages.elimination import TooLarge
from stickbreak.messages.graph import BEST, Graph, informative, log_weight
from stickbreak.messages.runs import Outcome, Settings, iterate, sample
from stickbreak.numerics.arrays import Array

_TRIES = 50  # searches for a state of positive probability
_OVERDUE = 50  # visits that loopy propagation expects of a state, past which none means a stall


class NotFound(ValueError):
    """No state of positive probability turned up, though there may be one."""


def exact_marginals(graph: Graph, settings: Settings) -> Outcome:
    tree, total = junction.collect(graph, settings.max_memory)
    return Outcome(junction.distribute(tree, graph.slots, 0), "exact", log_partition=total)


def exact_total(graph: Graph, settings: Settings) -> Outcome:
    total = junction.collect(graph, settings.max_memory)[1]
    return Outcome(np.empty(0), "exact", log_partition=total)


def exact_joint(graph: Graph, settings: Settings, size: int) -> Outcome:
    """The joint of the variables of the last factor, which is flat and has `size` entries."""
    tree, total = junction.collect(graph, settings.max_memory)
    junction.distribute(tree, graph.slots, 1)
    end = len(graph.logs)
    return Outcome(tree.logs[end - size : end].copy(), "exact", log_partition=total)


def exact_best(graph: Graph, settings: Settings) -> Outcome:
    tree, _ = junction.collect(graph, settings.max_memory, maximise=True)
    return Outcome(junction.trace_back(tree, np.full((1, len(graph.sizes)), BEST))[0], "exact")


def exact_samples(graph: Graph, settings: Settings, n: int) -> Outcome:
    tree, total = junction.collect(graph, settings.max_memory)
    draws = junction.trace_back(tree, settings.rng().random((n, len(graph.sizes))))
    return Outcome(draws, "exact", log_partition=total)


def loopy_marginals(graph: Graph, settings: Settings) -> Outcome:
    active = informative(graph)
    beliefs, stop_reason, n_iter = _propagate(graph, active, settings, maximise=False)
    if n_iter and gibbs.constraints(graph, active, beliefs).any():
        try:  # messages miss contradictions that go around a loop
            _possible_state(graph, active, beliefs, settings)
        except NotFound:
            stop_reason = "no_state_found"
    marginals, bethe = loopy.conclude(graph, beliefs)
    return Outcome(marginals, "loopy", stop_reason, max(n_iter, 1), bethe)


def loopy_best(graph: Graph, settings: Settings) -> Outcome:
    every = np.ones(len(graph.heads), bool)
    beliefs, stop_reason, n_iter = _propagate(graph, every, settings, maximise=True)
    state = _possible_state(graph, every, beliefs, settings, maximise=True)
    return Outcome(state, "loopy", stop_reason, n_iter)


def mean_field_marginals(graph: Graph, settings: Settings) -> Outcome:
    """It starts flat, or at one likely state if a flat start would put weight on a zero."""
    beliefs = loopy.blank(graph)
    if gibbs.constraints(graph, np.ones(len(graph.heads), bool), beliefs).any():
        beliefs.logs[:] = -np.inf
        beliefs.logs[graph.slots[:-1] + loopy_best(graph, _guide(settings)).values] = 0
    else:
        beliefs.logs[graph.slots[0] :] = -np.log(graph.sizes).repeat(np.diff(graph.slots))
    stop_reason, n_iter = iterate(lambda _: mean_field.sweep(graph, beliefs), settings)
    marginals, bound = mean_field.conclude(graph, beliefs)
    return Outcome(marginals, "mean_field", stop_reason, n_iter, bound)


def gibbs_marginals(graph: Graph, settings: Settings) -> Outcome:
    return _sample(graph, settings, 0)[0]


def gibbs_samples(graph: Graph, settings: Settings, n: int) -> Outcome:
    outcome, draws = _sample(graph, settings, n)
    return outcome._replace(values=draws)


def _guide(settings: Settings) -> Settings:
    """For propagation that only finds a start."""
    return Settings(max_memory=settings.max_memory, max_iter=50)


def _propagate(
    graph: Graph, active: Array, settings: Settings, maximise: bool
) -> tuple[loopy.Beliefs, str, int]:
    """Sweep the active factors back and forth. The others then need one pass, parents first."""
    beliefs, factors = loopy.blank(graph), graph.schedule[active[graph.schedule]]

    def sweep(damping: float) -> float:
        nonlocal factors
        factors = factors[::-1].copy()
        return loopy.sweep(graph, factors, beliefs, maximise, damping)

    stop_reason, n_iter = iterate(sweep, settings) if len(factors) else ("converged", 0)
    loopy.sweep(graph, (~active).nonzero()[0], beliefs, maximise, 0.0)
    return beliefs, stop_reason, n_iter


def _possible_state(
    graph: Graph,
    active: Array,
    beliefs: loopy.Beliefs,
    settings: Settings,
    maximise: bool = False,
    rng: np.random.Generator | None = None,
) -> Array:
    """A state that no active factor rules out: a likely one, or with `rng` a random one.

    Each search first fixes the variable at which the one before failed. The last resort is exact.
    """
    n, order = len(graph.sizes), graph.order
    state, uniforms = np.zeros(n, np.int64), rng.random(n) if rng else np.full(n, BEST)
    for _ in range(_TRIES):
        spare = beliefs._replace(logs=beliefs.logs.copy(), messages=beliefs.messages.copy())
        failed = loopy.decimate(graph, active, spare, maximise, order, uniforms, state)
        if failed < 0 and log_weight(graph, active, state) > -np.inf:
            return state
        rng = rng or np.random.default_rng(0)
        order, uniforms = order[np.argsort(order != failed, kind="stable")], rng.random(n)
    try:
        return exact_best(graph, settings).values
    except TooLarge:
        raise NotFound from None


def _sample(graph: Graph, settings: Settings, n: int) -> tuple[Outcome, Array]:
    """Chains start far apart. All may still be shut out of states that propagation finds likely."""
    active = informative(graph)
    beliefs, stop_reason, _ = _propagate(graph, active, _guide(settings), maximise=False)
    blocks = gibbs.choose_blocks(graph, active, gibbs.constraints(graph, active, beliefs))

    def start(_: int, rng: np.random.Generator) -> Array:
        flat = loopy.blank(graph)
        flat.logs[beliefs.logs == -np.inf] = -np.inf
        return _possible_state(graph, active, flat, settings, rng=rng)

    cutsets = choose_cutsets(graph, active, settings.rng())
    outcome, draws = sample(
        gibbs.Sweeps(graph, blocks, cutsets), start, graph.slots[-1], settings, n
    )
    if any(cutset.shifts.nnz == 0 for cutset in cutsets):  # which reaches every state
        return outcome, draws
    expected = loopy.conclude(graph, beliefs)[0] * settings.n_draws * settings.n_chains
    if stop_reason == "converged" and (expected[outcome.values == 0] > _OVERDUE).any():
        outcome = outcome._replace(stop_reason="not_mixed")
    return outcome, draws
