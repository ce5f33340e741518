"""Bayesian nonparametrics: models that work out how many groups the data holds."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0.dev0"

# Names are imported on first use, so that `stickbreak --help` does not wait for NumPy.
_MODULES = {
    "base.estimator": "load",
    "data.columns": "ColumnSummary",
    "data.sentences": "embed",
    "engine.density_samplers": "MetropolisHastings SliceSampler",
    "engine.options": "EM Gibbs SliceGibbs Variational",
    "families.base": "Blocks Family FamilySpec Parametric Predictive Tabulated column_limits",
    "families.binomial": "Bernoulli Binomial",
    "families.categorical": "Categorical",
    "families.counts": "NegativeBinomial Poisson",
    "families.dirichlet_multinomial": "Multinomial",
    "families.fixed_covariance": "FixedCovarianceGaussian",
    "families.gaussian": "Gaussian",
    "families.non_conjugate": "NonConjugateGaussian",
    "families.product": "Product",
    "families.von_mises": "VonMises",
    "io.examples": "example",
    "models.dpmeans.estimators": "DPMeans HDPMeans",
    "models.features.bp_means": "BPMeans",
    "models.features.factorization": "IndianBuffetFactorization",
    "models.features.hierarchical_beta": "HierarchicalBetaProcess",
    "models.graphical.factor_graph": "FactorGraph",
    "models.graphical.ising": "Ising",
    "models.grouped.estimators": (
        "HierarchicalDirichletProcessMixture NestedDirichletProcessMixture"
    ),
    "models.mixture.estimators": (
        "DirichletProcessMixture FiniteMixture MixtureOfFiniteMixtures PitmanYorMixture"
    ),
    "models.networks.estimator": "NetworkCommunities",
    "models.regression.gp_classification": "GPClassifier",
    "models.regression.gp_regression": "GPRegressor",
    "models.regression.hierarchical_normal": "HierarchicalNormal",
    "models.regression.linear": "BayesianLinearRegression",
    "models.regression.linear_classifiers": "BayesianLogisticRegression BayesianProbitRegression",
    "models.regression.small_models": "fit_clutter fit_normal",
    "models.sequences.estimators": "BetaProcessHMM HDPHMM",
    "models.sequences.segmenter": "Segmenter",
    "models.species.estimator": "SpeciesSampling",
    "models.topics.embedded": "EmbeddedTopicModel",
    "models.topics.estimators": "HDPTopicModel NestedCRPTopicModel",
    "notebook": "Report report",
    "numerics.distributed": "use_cluster",
    "persistence.archive": "serializable",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}
__all__ = [*_HOMES, "kernels", "plot", "processes"]


def __getattr__(name: str) -> Any:
    if name in ("kernels", "plot", "processes"):
        return import_module(f"stickbreak.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'stickbreak' has no attribute {name!r}")
    return getattr(import_module(f"stickbreak.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
