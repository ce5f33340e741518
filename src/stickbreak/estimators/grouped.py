"""The hierarchical Dirichlet process mixture."""

from typing import Any

from stickbreak.estimators.grouped_base import ATTRIBUTES, GroupedMixture
from stickbreak.families.base import Family
from stickbreak.inference.grouped.chains import GroupedChain
from stickbreak.inference.grouped.climb import Climb, Fit, finish
from stickbreak.inference.grouped.draws import sampled
from stickbreak.inference.sampling.engines import Sampler
from stickbreak.inference.variational import Variational


class HierarchicalDirichletProcessMixture(GroupedMixture):
    __doc__ = f"""Groups of rows that share clusters, each group with weights of its own.

    Parameters
    ----------
    family : "auto" or a family
        What one cluster looks like, as in `DirichletProcessMixture`.
    inference : "variational", "gibbs", or one of those engines
        There is one sampler, which "slice" names as well.
    concentration : float, optional
        A larger value gives more clusters in all. Left out, learned.
    group_concentration : float, or one for each column of groups, optional
        A larger value keeps a group's weights closer to its parent's. Left out, learned.
    power : float in (0, 1] or "auto"
        The power on the likelihood. 1 is the best for densities. With variational inference,
        "auto" lowers it until clusters that do not quite fit the family stay in one piece.
    random_state : int, Generator or RandomState, optional
        One seed gives one result, whatever `n_jobs` is.
    n_jobs : int, optional
        The number of threads. Left out, every core.

    Attributes
    ----------
    {ATTRIBUTES}
    """

    def __init__(
        self,
        family: Any = "auto",
        *,
        inference: Any = "variational",
        concentration: float | None = None,
        group_concentration: Any = None,
        power: Any = 1.0,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.family = family
        self.inference = inference
        self.concentration = concentration
        self.group_concentration = group_concentration
        self.power = power
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _run(
        self, engine: Variational | Sampler, family: Family, climb: Climb, power: float | None
    ) -> Fit:
        if isinstance(engine, Variational):
            return finish(engine, self._explore(engine, family, climb, power), climb)
        starts = self._starts(engine, family, climb, power)
        return sampled(engine, [GroupedChain(**start) for start in starts], climb.rng)[0]
