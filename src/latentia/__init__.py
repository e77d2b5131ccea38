"""Latentia fits models with hidden variables by expectation-maximization."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from latentia.data.batch import Batch
    from latentia.data.files.reader import read
    from latentia.data.files.scan import scan
    from latentia.engine.api import em
    from latentia.engine.checking import check_model
    from latentia.engine.discrete import Bound, DiscreteModel, elbo
    from latentia.engine.model import Model
    from latentia.engine.result import ObjectiveDecreased, Result, Status
    from latentia.estimators.factor_analysis import FactorAnalysis
    from latentia.estimators.gaussian_mixture import GaussianMixture
    from latentia.estimators.hmm import HMM
    from latentia.estimators.kmeans import KMeans
    from latentia.estimators.mixture import Mixture
    from latentia.estimators.regression_mixture import RegressionMixture
    from latentia.estimators.saving import load
    from latentia.families.structures import COVARIANCE_TYPES
    from latentia.inference.bootstrap import likelihood_ratio_test
    from latentia.inference.errors import standard_errors
    from latentia.inference.selection import Selection, select
    from latentia.report.summary import summary

__version__ = "0.1.0"

__all__ = [
    "COVARIANCE_TYPES",
    "HMM",
    "Batch",
    "Bound",
    "DiscreteModel",
    "FactorAnalysis",
    "GaussianMixture",
    "KMeans",
    "Mixture",
    "Model",
    "ObjectiveDecreased",
    "RegressionMixture",
    "Result",
    "Selection",
    "Status",
    "check_model",
    "elbo",
    "em",
    "likelihood_ratio_test",
    "load",
    "read",
    "scan",
    "select",
    "standard_errors",
    "summary",
]

# Names are imported on first use, so that `latentia --help` loads neither Numba nor scikit-learn.
_HOMES = {
    "data.batch": ["Batch"],
    "data.files.reader": ["read"],
    "data.files.scan": ["scan"],
    "engine.api": ["em"],
    "engine.checking": ["check_model"],
    "engine.discrete": ["Bound", "DiscreteModel", "elbo"],
    "engine.model": ["Model"],
    "engine.result": ["ObjectiveDecreased", "Result", "Status"],
    "estimators.gaussian_mixture": ["GaussianMixture"],
    "estimators.kmeans": ["KMeans"],
    "estimators.mixture": ["Mixture"],
    "estimators.hmm": ["HMM"],
    "estimators.factor_analysis": ["FactorAnalysis"],
    "estimators.regression_mixture": ["RegressionMixture"],
    "estimators.saving": ["load"],
    "families.structures": ["COVARIANCE_TYPES"],
    "inference.bootstrap": ["likelihood_ratio_test"],
    "inference.errors": ["standard_errors"],
    "inference.selection": ["Selection", "select"],
    "report.summary": ["summary"],
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"latentia.{module}"), name)
    raise AttributeError(f"module 'latentia' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
