"""A fitted hidden Markov model: paths, chances and scores for sequences, and simulated futures."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from stickbreak.families.autoregression import Continuation
from stickbreak.families.base import Family, Predictive
from stickbreak.families.product import JointPredictive
from stickbreak.models.sequences.cavi import Posterior, stays_of
from stickbreak.models.sequences.durations import MOST_STAGES, StagedChain, learned_shapes, staged
from stickbreak.models.sequences.messages import Chain
from stickbreak.models.sequences.passes import Emissions, Pass
from stickbreak.models.sequences.series import Series
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.draws import choose
from stickbreak.persistence.archive import require, require_indices, serializable

MOST_LEAST = 2000  # steps in a least duration


@serializable("path predictor")
@dataclass(frozen=True, eq=False)
class PathPredictor:
    """Each component emits its posterior predictive, and transitions take their posterior mean."""

    family: Family
    stats: Array
    owners: Array
    transitions: Array
    """(states + 1, states), the last row for a sequence's first step."""
    least: int
    power: float
    shapes: Array | None = None
    """Of each state's negative binomial stays, unless all are geometric."""

    @classmethod
    def of(cls, posterior: Posterior) -> Self:
        transitions = posterior.sticky.mean(posterior.counts)
        fields = posterior.family, posterior.stats, posterior.owners, transitions
        return cls(*fields, posterior.least, posterior.power)

    def check(self) -> None:
        require(self.stats, len(self.owners), self.family.width)
        require(self.transitions, len(self) + 1, len(self), positive=True)
        require([float(self.power)], 1, positive=True)
        steps = np.diff(self.owners, prepend=-1, append=len(self))
        if self.owners.dtype.kind != "i" or not (
            steps[0] == steps[-1] == 1 and set(steps) <= {0, 1}
        ):
            raise ValueError("the components do not match the states")
        if not (isinstance(self.least, int) and 1 <= self.least <= MOST_LEAST):
            raise ValueError("the least duration is out of range")
        if self.shapes is not None:
            require_indices(self.shapes, MOST_STAGES // len(self) + 1, len(self), least=1)
            if self.least > 1:
                raise ValueError("its durations have both shapes and a least")

    def __len__(self) -> int:
        return int(self.transitions.shape[1])

    @property
    def stages(self) -> Array:
        return np.ones(len(self), int) if self.shapes is None else self.shapes

    @cached_property
    def components(self) -> Predictive:
        return self.family.predictive(self.stats)

    @cached_property
    def weights(self) -> Array:
        """Of each component within its state."""
        sizes = self.stats[:, 0] + 1e-3
        return np.asarray(sizes / np.bincount(self.owners, sizes)[self.owners])

    @property
    def _numbers(self) -> Any:
        """The predictive of the first family, which is the autoregression if there is one."""
        joint = self.components
        return joint.parts[0] if isinstance(joint, JointPredictive) else joint

    @cached_property
    def slopes(self) -> Array:
        """(components, values, earlier values): empty unless the model is autoregressive."""
        if isinstance(self._numbers, Continuation):
            return self._numbers.slopes()
        return np.zeros((len(self.stats), 0, 0))

    def over(self, series: Series, tempered: bool = True) -> Pass:
        density, log_weights = self.components.log_density, np.log(self.weights)
        emissions = Emissions(self.family, self.stats, self.owners, log_weights, density)
        chain = Chain(np.log(self.transitions), self.least)
        if self.shapes is not None:
            chain = StagedChain(self.transitions, self.shapes)
        return Pass(series.at_power(self.power if tempered else 1.0), emissions, chain)

    @property
    def sizes(self) -> Array:
        """The rows that each state was fitted to, times the power."""
        return np.bincount(self.owners, self.stats[:, 0])

    def only(self, states: Array) -> Self:
        """With these states, numbered in this order."""
        kept = np.concatenate([np.flatnonzero(self.owners == state) for state in states])
        owners = np.arange(len(states)).repeat(np.bincount(self.owners)[states])
        transitions = self.transitions[np.append(states, -1)][:, states]
        transitions /= transitions.sum(axis=1, keepdims=True)
        shapes = None if self.shapes is None else self.shapes[states]
        return replace(
            self, stats=self.stats[kept], owners=owners, transitions=transitions, shapes=shapes
        )

    def by_falling_size(self, labels: Array) -> tuple[Self, Array]:
        """Renumbered, without the states that `labels` lack. Ties go by first appearance."""
        firsts, lengths = stays_of(labels)
        used, appearances, stays = np.unique(labels[firsts], return_index=True, return_inverse=True)
        order = np.lexsort((appearances, -np.bincount(stays, lengths)))
        return self.only(used[order]), np.argsort(order).astype(labels.dtype)[stays].repeat(lengths)

    def labelled(self, series: Series) -> tuple[Self, Array]:
        """The same, by the best path."""
        new, labels = self.by_falling_size(self.over(series).best_path())
        return (new, labels) if len(new) == len(self) else new.labelled(series)

    def with_durations(self, series: Series, labels: Array) -> tuple[Self, Array]:
        """With the shapes that the whole stays of this path support, and the path under those."""
        ends = np.flatnonzero(series.starts)
        edges = np.union1d(stays_of(labels)[0], ends)
        whole = ~np.isin(edges[:-1], ends) & ~np.isin(edges[1:], ends)
        states, stays = labels[edges[:-1]][whole], np.diff(edges)[whole]
        visits = np.bincount(states, minlength=len(self))
        means = np.maximum(np.bincount(states, stays, len(self)) / np.maximum(visits, 1), 1 + 1e-6)
        if (shapes := learned_shapes(states, stays, means)).max() == 1:
            return self, labels
        stay = np.where(shapes > 1, 1 - 1 / means, self.transitions.diagonal())
        transitions = self.transitions.copy()
        transitions[:-1] *= ((1 - stay) / (1 - transitions.diagonal()))[:, None]
        np.fill_diagonal(transitions, stay)
        return replace(self, transitions=transitions, shapes=shapes).labelled(series)

    def simulate(
        self, steps: int, states: Array, phases: Array, past: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Futures (paths, steps, columns) and their states, after the given stages and phases.

        Stage -1 begins a sequence. `past` has the earlier values of the first step, oldest first.
        """
        paths, (_, d, lags) = len(states), self.slopes.shape
        moves = self.transitions if self.shapes is None else staged(self.transitions, self.shapes)
        labels, ladders = np.empty((paths, steps), np.int64), moves.cumsum(axis=1)[:, :-1]
        for t, uniforms in enumerate(rng.random((steps, paths, 1))):
            drawn = (ladders[states] < uniforms).sum(axis=1)
            labels[:, t] = np.where((phases >= self.least - 1) | (states < 0), drawn, states)
            states, phases = labels[:, t], (phases + 1) * (labels[:, t] == states)
        labels = np.arange(len(self)).repeat(self.stages)[labels]
        mine = self.owners == labels[..., None]
        parts = choose(np.where(mine, np.log(self.weights), -np.inf), rng)
        rows = np.empty((paths, steps, self.family.n_columns))
        for k in np.unique(parts).tolist():
            rows[parts == k] = self.components.sample(k, int((parts == k).sum()), rng)
        past = np.tile(past, (paths, 1))
        with np.errstate(over="ignore", invalid="ignore"):
            for t in range(steps if lags else 0):
                drawn = rows[:, t, : lags + d]
                drawn[:, lags:] = self._numbers.moved(parts[:, t], drawn, past)
                past = np.hstack((past[:, d:], rows[:, t, lags : lags + d]))
        if not np.isfinite(rows).all():
            raise ValueError("the fitted dynamics are unstable, and overflow: ask for fewer steps")
        return rows[:, :, lags:], labels
