"""The sticky HDP-HMM.

weights       ~ GEM(novelty)
transitions_j ~ DP(concentration * weights + stickiness at j)
state_t       ~ transitions of state_(t-1)
row_t         ~ family(state_t), given the `order` rows before it
"""

from dataclasses import replace
from typing import Any

import numpy as np

from stickbreak.allocations.sticky import Sticky
from stickbreak.checkpoints import offers
from stickbreak.data.series import Series
from stickbreak.estimators.fitted import chosen_engine
from stickbreak.estimators.sequence_base import PARAMETERS, SequenceModel
from stickbreak.families.base import Family
from stickbreak.inference.markov import blocked
from stickbreak.inference.markov.posterior import Posterior, stays_of
from stickbreak.inference.markov.prediction import MOST_LEAST
from stickbreak.inference.markov.search import MOST_STATES
from stickbreak.inference.markov.variational import Fit, optimum
from stickbreak.inference.sampling.engines import Gibbs
from stickbreak.inference.variational import Variational
from stickbreak.numerics.checks import positive, whole

_ENGINES = {"variational": Variational(), "gibbs": Gibbs(1000, 250, 2)}


class HDPHMM(SequenceModel):
    __doc__ = f"""A hidden Markov model that works out its number of states and their stickiness.

    Parameters
    ----------
    emission : "auto", "single" or "mixture"
        With "mixture", each state emits a Dirichlet process mixture of the family. "auto" also
        tries that if single states flicker, and keeps the fit with the higher bound. It means
        "single" under Gibbs, without moves, or with a given power.
    expected_duration : float, optional
        How many steps a state is expected to last. Left out, stickiness is learned, down to none.
    min_duration : int
        The fewest steps that a state lasts.
    inference : "variational", "gibbs", or one of those engines
    {PARAMETERS}
    """

    _saved = (*SequenceModel._saved, "sound_rate_")
    sound_rate_: int | None = None
    """Set for a model of speakers: the samples a second of its recording."""

    def __init__(
        self,
        order: int = 0,
        *,
        family: Any = "auto",
        emission: str = "auto",
        expected_duration: float | None = None,
        min_duration: int = 1,
        inference: Any = "variational",
        power: Any = "auto",
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.order = order
        self.family = family
        self.emission = emission
        self.expected_duration = expected_duration
        self.min_duration = min_duration
        self.inference = inference
        self.power = power
        self.random_state = random_state
        self.n_jobs = n_jobs

    @property
    def _in_blocks(self) -> bool:
        return not isinstance(self._engine(), Gibbs)

    def _engine(self) -> Variational | Gibbs:
        return chosen_engine(self.inference, _ENGINES, Variational | Gibbs)

    def _run(
        self, family: Family, series: Series, power: float | None, rng: np.random.Generator
    ) -> Fit:
        engine = self._engine()
        if (engine.init_clusters or 0) > MOST_STATES:
            raise ValueError(
                f"init_clusters can be up to {MOST_STATES}, got {engine.init_clusters}"
            )
        if self.emission not in ("auto", "single", "mixture"):
            raise ValueError(
                f'emission must be "auto", "single" or "mixture", got {self.emission!r}'
            )
        least, steps = whole("min_duration", self.min_duration), self.expected_duration
        if least > MOST_LEAST:
            raise ValueError(f"min_duration can be up to {MOST_LEAST}, got {least}: thin the rows")
        if steps is not None and positive("expected_duration", steps) < least:
            raise ValueError(f"expected_duration must be at least min_duration, got {steps}")
        sticky = Sticky.lasting(None if steps is None else steps - least + 1)
        blank = Posterior.blank(family, sticky, least, self.emission == "mixture")
        if isinstance(engine, Gibbs):
            return blocked.run(engine, blank, series, power, rng)
        fit = optimum(engine, blank, series, power, rng)
        if self.emission == "auto" and power is None and engine.moves and _flickers(fit, series):
            mixtures = Posterior.blank(family, sticky, least, True)
            with offers():  # a rival is not the best so far
                rival = optimum(engine, mixtures, series, fit.posterior.power, rng)
            fit = max(fit, rival, key=lambda found: found.posterior.bound)
        full = engine.moves and len(fit.posterior.stats) >= MOST_STATES
        return replace(fit, stop_reason="state_limit") if full else fit


def _flickers(fit: Fit, series: Series) -> bool:
    """Whether many rows lie in stays of up to three: the mark of a state cut up for its shape."""
    stays = stays_of(fit.posterior.over(series).best_path())[1]
    return bool(stays[stays <= 3].sum() > 0.02 * len(series))
