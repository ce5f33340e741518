"""Bayesian nonparametrics: models that work out how many groups the data holds."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stickbreak.estimators.loading import load as load
    from stickbreak.estimators.mixture import DirichletProcessMixture as DirichletProcessMixture
    from stickbreak.families.gaussian import Gaussian as Gaussian
    from stickbreak.inference.variational import Variational as Variational

__version__ = "0.1.0.dev0"

# Names are imported on first use, so that `stickbreak --help` does not wait for NumPy.
_HOMES = {
    "DirichletProcessMixture": "estimators.mixture",
    "DPMeans": "estimators.dp_means",
    "HDPMeans": "estimators.hdp_means",
    "BPMeans": "estimators.bp_means",
    "IndianBuffetFactorization": "estimators.buffet",
    "HierarchicalBetaProcess": "estimators.hierarchical_beta",
    "Gaussian": "families.gaussian",
    "Variational": "inference.variational",
    "load": "estimators.loading",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'stickbreak' has no attribute {name!r}")
    return getattr(import_module(f"stickbreak.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
