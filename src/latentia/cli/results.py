"""A fit as JSON."""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from latentia.cli.models import name_of
from latentia.estimators.factor_analysis import FactorAnalysis
from latentia.estimators.kmeans import KMeans
from latentia.estimators.likelihood import criteria
from latentia.report import factors
from latentia.report.groups import groups_of

_ATTRIBUTES = (
    *("weights_", "distributions_", "means_", "covariances_", "startprob_", "transmat_"),
    *("covariate_names_", "covariate_coef_", "covariate_intercept_"),
    *("term_names_", "coef_", "intercept_", "scale_"),
    *("components_", "noise_variance_", "mean_", "factor_correlation_"),
)


def as_data(fitted: Any) -> dict[str, Any]:
    """The fields of `--json` that a saved model holds."""
    found: dict[str, Any] = {
        "model": str(name_of(fitted)),
        "n_rows": fitted._notes.get("n_rows", fitted._weight),
        "columns": fitted_families(fitted),
        "ignored": fitted._notes.get("ignored", {}),
        "n_components": fitted._k,
    }
    if isinstance(fitted, KMeans):
        found |= {
            "inertia": fitted.inertia_,
            "bic": None,
            "weights": groups_of(fitted).shares,
            "centres": fitted.cluster_centers_,
        }
    else:
        scores = criteria(fitted.log_likelihood_, fitted.n_parameters_, fitted._weight)
        found |= {
            "log_likelihood": fitted.log_likelihood_,
            "bic": scores["bic"],
            "aic": scores["aic"],
        }
        found["weights"] = (
            factors.shares(fitted) if isinstance(fitted, FactorAnalysis) else fitted._shares
        )
        found |= {name[:-1]: getattr(fitted, name) for name in _ATTRIBUTES if hasattr(fitted, name)}
        found |= (
            {"covariance": fitted.covariance_type} if hasattr(fitted, "covariance_type") else {}
        )
    found |= {
        "n_parameters": fitted.n_parameters_,
        "status": str(fitted.status_),
        "n_iter": fitted.n_iter_,
    }
    return found | {"classes": fitted._classes, "search": fitted.search_}


def fitted_families(fitted: Any) -> dict[str, str]:
    """K-means and factor analysis are Gaussian models too."""
    if not hasattr(fitted, "_layout"):
        return dict.fromkeys(fitted._schema.names, "gaussian")
    families = dict(zip(fitted._schema.names, fitted._layout.families, strict=True))
    target = fitted._notes.get("roles", {}).get("target")
    return families | ({target: fitted.family} if target else {})


def print_json(data: Mapping[str, Any]) -> None:
    print(json.dumps(_plain_data(data), allow_nan=False))


def _plain_data(value: Any) -> Any:
    value = value._asdict() if hasattr(value, "_asdict") else value
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    if isinstance(value, Mapping):
        return {key: _plain_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain_data(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
