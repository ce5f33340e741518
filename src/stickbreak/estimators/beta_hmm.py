"""The beta process (autoregressive) HMM of Fox, Hughes, Sudderth and Jordan (2014).

features_i    ~ Indian buffet(mass): the behaviours that sequence i has
transitions_i ~ sticky Dirichlet, among those
row_t         ~ family(behaviour_t), given the `order` rows before it
"""

from typing import Any

import numpy as np

from stickbreak.allocations.sticky import Sticky
from stickbreak.data.series import Series
from stickbreak.estimators.fitted import chosen_engine
from stickbreak.estimators.sequence_base import PARAMETERS, SequenceModel
from stickbreak.families.base import Family
from stickbreak.inference.markov import library_chain
from stickbreak.inference.markov.posterior import Posterior, path_counts
from stickbreak.inference.markov.prediction import PathPredictor
from stickbreak.inference.markov.variational import Fit
from stickbreak.inference.sampling.engines import Gibbs
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import positive

_ENGINE = Gibbs(n_draws=100, n_warmup=150, n_chains=4, split_merge=2.0)


class BetaProcessHMM(SequenceModel):
    __doc__ = f"""One library of behaviours, of which each sequence uses its own subset.

    `labels_` is the consensus of the sampled paths. A new sequence may use the whole library, under
    the pooled `transitions_`.

    Parameters
    ----------
    mass : float, optional
        The expected number of behaviours in a sequence. Left out, it is learned.
    inference : "gibbs" or a `Gibbs`
    {PARAMETERS}
    features_ : boolean array of shape (sequences, states)
        Which behaviours each sequence shows.
    sequence_transitions_ : array of shape (sequences, states, states)
        Each sequence's own transitions, with zeros for the behaviours that it lacks.
    """

    def __init__(
        self,
        order: int = 0,
        *,
        family: Any = "auto",
        mass: float | None = None,
        inference: Any = "gibbs",
        power: Any = "auto",
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.order = order
        self.family = family
        self.mass = mass
        self.inference = inference
        self.power = power
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _run(
        self, family: Family, series: Series, power: float | None, rng: np.random.Generator
    ) -> Fit:
        engine = chosen_engine(self.inference, {"gibbs": _ENGINE}, Gibbs)
        mass = None if self.mass is None else positive("mass", self.mass)
        blank = Posterior.blank(family, Sticky.lasting(None), 1, False)
        return library_chain.run(engine, blank, series, power, mass, rng)

    def _label(self, fit: Fit, series: Series) -> tuple[PathPredictor, Array]:
        assert fit.labels is not None
        return PathPredictor.of(fit.posterior).by_falling_size(fit.labels)

    def _describe(self) -> None:
        super()._describe()
        k = self.n_states_
        if not len(self.labels_):  # interrupted
            self.features_, self.sequence_transitions_ = np.zeros((0, k), bool), np.zeros((0, k, k))
            return
        paths = np.split(self.labels_, self.lengths_.cumsum()[:-1])
        counts = np.array([path_counts(p, np.arange(len(p) + 1) == 0, k) for p in paths])
        self.features_ = has = counts.sum(axis=1) > 0
        pulls = self._optional["draws_"]["concentration"].mean() + self.stickiness_ * np.eye(k)
        own = (counts[:, :-1] + pulls) * has[:, None, :]
        self.sequence_transitions_ = own / own.sum(axis=2, keepdims=True) * has[:, :, None]
