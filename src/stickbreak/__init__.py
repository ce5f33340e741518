"""Bayesian nonparametrics: models that work out how many groups the data holds."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0.dev0"

# Names are imported on first use, so that `stickbreak --help` does not wait for NumPy.
_MODULES = {
    "estimators.beta_hmm": ["BetaProcessHMM"],
    "estimators.bp_means": ["BPMeans"],
    "estimators.buffet": ["IndianBuffetFactorization"],
    "estimators.dp_means": ["DPMeans"],
    "estimators.factor_graph": ["FactorGraph"],
    "estimators.gp_classifier": ["GPClassifier"],
    "estimators.gp_regressor": ["GPRegressor"],
    "estimators.grouped": ["HierarchicalDirichletProcessMixture"],
    "estimators.hdp_hmm": ["HDPHMM"],
    "estimators.hdp_means": ["HDPMeans"],
    "estimators.hierarchical_beta": ["HierarchicalBetaProcess"],
    "estimators.hierarchical_normal": ["HierarchicalNormal"],
    "estimators.ising": ["Ising"],
    "estimators.linear_classifiers": ["BayesianLogisticRegression", "BayesianProbitRegression"],
    "estimators.linear_regression": ["BayesianLinearRegression"],
    "estimators.loading": ["load"],
    "estimators.mixtures": [
        "DirichletProcessMixture",
        "FiniteMixture",
        "MixtureOfFiniteMixtures",
        "PitmanYorMixture",
    ],
    "estimators.nested": ["NestedDirichletProcessMixture"],
    "estimators.samplers": ["MetropolisHastings", "SliceSampler"],
    "estimators.small_models": ["fit_clutter", "fit_normal"],
    "estimators.topic_tree": ["NestedCRPTopicModel"],
    "estimators.topics": ["HDPTopicModel"],
    "families.stated.counts": ["NegativeBinomial", "Poisson"],
    "families.stated.discrete": ["Bernoulli", "Binomial", "Categorical", "Multinomial"],
    "families.stated.gaussian": ["Gaussian"],
    "families.stated.other_gaussians": ["FixedCovarianceGaussian", "NonConjugateGaussian"],
    "families.stated.product": ["Product"],
    "families.stated.von_mises": ["VonMises"],
    "inference.em": ["EM"],
    "inference.sampling.engines": ["Gibbs", "SliceGibbs"],
    "inference.variational": ["Variational"],
    "numerics.cluster": ["use_cluster"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = [*_HOMES, "kernels", "plot", "processes"]


def __getattr__(name: str) -> Any:
    if name in ("kernels", "plot", "processes"):
        return import_module(f"stickbreak.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'stickbreak' has no attribute {name!r}")
    return getattr(import_module(f"stickbreak.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
