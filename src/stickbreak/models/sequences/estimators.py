"""The sticky HDP-HMM (Fox and others, 2011) and the beta process HMM (Fox and others, 2014).

    weights       ~ GEM(top concentration)
    transitions_j ~ DP(concentration * weights + stickiness at j)
    state_t       ~ transitions of state_(t-1)
    row_t         ~ family(state_t), given the `order` rows before it

In the second, each sequence draws its states from an Indian buffet, and has its own transitions.
"""

from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from stickbreak.engine.options import Gibbs, Variational, chosen_engine
from stickbreak.families.base import Family
from stickbreak.models.sequences import bp_hmm, gibbs
from stickbreak.models.sequences.base import PARAMETERS, SequenceModel
from stickbreak.models.sequences.cavi import Posterior, path_counts
from stickbreak.models.sequences.predictive import MOST_LEAST, PathPredictor
from stickbreak.models.sequences.search import MOST_STATES
from stickbreak.models.sequences.series import Series
from stickbreak.models.sequences.shapes import mixed_if_better
from stickbreak.models.sequences.sticky import Sticky
from stickbreak.models.sequences.variational import Fit, optimum
from stickbreak.numerics.arrays import Array
from stickbreak.numerics.checks import positive, whole
from stickbreak.persistence.archive import require

_ENGINES = {"variational": Variational(), "gibbs": Gibbs(1000, 250, 2)}


@dataclass(eq=False, repr=False)
class HDPHMM(SequenceModel):
    __doc__ = f"""A hidden Markov model that works out its number of states and their stickiness.

    Parameters
    ----------
    emission : "auto", "single" or "mixture"
        With "mixture", each state emits a Dirichlet process mixture of the family. "auto" also
        tries that if single states flicker, and keeps the fit with the higher ELBO. It means
        "single" under Gibbs, without moves, or with a given power.
    expected_duration : float, optional
        How many steps a state is expected to last. Left out, stickiness is learned, down to none.
    min_duration : int
        The fewest steps that a state lasts.
    durations : "auto" or "geometric"
        With "auto", stays are negative binomial if they are clearly more regular than geometric
        ones. It means "geometric" beside `expected_duration` or `min_duration`.
    inference : "variational", "gibbs", or one of those engines
    {PARAMETERS}
    """

    _saved = (*SequenceModel._saved, "sound_rate_", "hearing_")
    sound_rate_: int | None = field(default=None, init=False)
    """Set for a model of speakers: the samples a second of its recording."""
    hearing_: dict[str, Any] = field(init=False)
    """For a model of speakers: any "projection" of embeddings."""

    order: int = 0
    _: KW_ONLY
    family: Any = "auto"
    emission: str = "auto"
    expected_duration: float | None = None
    min_duration: int = 1
    durations: str = "auto"
    inference: Any = "variational"
    power: Any = "auto"
    random_state: Any = None
    n_jobs: int | None = None

    def _describe(self) -> None:
        super()._describe()
        self.hearing_ = getattr(self, "hearing_", {})

    def _restore(self, fitted: dict[str, Any]) -> None:
        super()._restore({"hearing_": {}} | fitted)
        if (projection := self.hearing_.get("projection")) is not None:
            require(projection, len(projection), self.n_features_in_)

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
        if self.durations not in ("auto", "geometric"):
            raise ValueError(f'durations must be "auto" or "geometric", got {self.durations!r}')
        least, steps = whole("min_duration", self.min_duration), self.expected_duration
        if least > MOST_LEAST:
            raise ValueError(f"min_duration can be up to {MOST_LEAST}, got {least}: thin the rows")
        if steps is not None and positive("expected_duration", steps) < least:
            raise ValueError(f"expected_duration must be at least min_duration, got {steps}")
        sticky = Sticky.lasting(None if steps is None else steps - least + 1)
        blank = Posterior.blank(family, sticky, least, self.emission == "mixture")
        if isinstance(engine, Gibbs):
            return gibbs.run(engine, blank, series, power, rng)
        fit = optimum(engine, blank, series, power, rng)
        if self.emission == "auto" and power is None and engine.moves:
            fit = mixed_if_better(engine, fit, series, rng)
        return fit.at_limit(engine.moves and len(fit.posterior.stats) >= MOST_STATES)

    def _label(self, fit: Fit, series: Series) -> tuple[PathPredictor, Array]:
        predictor, labels = super()._label(fit, series)
        if (self.durations, self.min_duration, self.expected_duration) != ("auto", 1, None):
            return predictor, labels
        return predictor.with_durations(series, labels)


_ENGINE = Gibbs(n_draws=100, n_warmup=150, n_chains=4, split_merge=2.0)


@dataclass(eq=False, repr=False)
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

    order: int = 0
    _: KW_ONLY
    family: Any = "auto"
    mass: float | None = None
    inference: Any = "gibbs"
    power: Any = "auto"
    random_state: Any = None
    n_jobs: int | None = None

    def _run(
        self, family: Family, series: Series, power: float | None, rng: np.random.Generator
    ) -> Fit:
        engine = chosen_engine(self.inference, {"gibbs": _ENGINE}, Gibbs)
        mass = None if self.mass is None else positive("mass", self.mass)
        blank = Posterior.blank(family, Sticky.lasting(None), 1, False)
        return bp_hmm.run(engine, blank, series, power, mass, rng)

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
        pseudocounts = self._optional["draws_"]["concentration"].mean() + self.stickiness_ * np.eye(
            k
        )
        own = (counts[:, :-1] + pseudocounts) * has[:, None, :]
        self.sequence_transitions_ = own / own.sum(axis=2, keepdims=True) * has[:, :, None]
