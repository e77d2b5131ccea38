"""Formats a fit as the JSON that `--json` prints."""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from latentia.fitting.fit import Fit
from latentia.fitting.merged_groups import describe
from latentia.report.columns import fitted_families
from latentia.report.overview import prior_in_words


def as_data(fit: Fit) -> dict[str, object]:
    """The fields of `--json` that a saved model holds."""
    definition = fit.definition
    training = fit.training
    described = describe(fit)
    fields: dict[str, object] = {
        "model": definition.command,
        "n_rows": fit.notes.n_rows or (training and training.weight),
        "columns": fitted_families(fit),
        "ignored": fit.notes.ignored,
        "n_components": definition.k,
    }
    if training and described.loss:
        fields |= {described.loss.name: -training.objective, "bic": None}
    elif training:
        scores = fit.criteria
        fields |= {"log_likelihood": training.objective, "bic": scores["bic"], "aic": scores["aic"]}
    if "prior" in definition.options:
        fields |= {"prior": fit.layout.prior.strength, "prior_reason": prior_in_words(fit)}
    fields["weights"] = fit.shares
    fields |= {
        attribute.json_key or name[:-1]: fit.attributes[name]
        for name, attribute in definition.attributes.items()
        if name in fit.attributes
    }
    if fit.notes.flag:
        fields |= dict(zip(("flag_rate", "threshold"), fit.notes.flag, strict=True))
    if fit.component_groups is not None:
        fields |= {"n_groups": fit.k, "groups": fit.component_groups}
    fields |= {**described.fields, "n_parameters": fit.n_parameters, "classes": fit.classes}
    if training:
        fields |= {
            "status": str(training.status),
            "n_iter": len(training.trace),
            "search": training.search,
        }
    return fields


def print_json(data: Mapping[str, Any]) -> None:
    print(json.dumps(_plain_data(data), allow_nan=False))


def _plain_data(value: Any) -> Any:
    """Convert arrays, tables and named tuples to lists and dicts, and non-finite floats to None."""
    value = value._asdict() if hasattr(value, "_asdict") else value
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    value = value.to_pylist() if hasattr(value, "to_pylist") else value
    if isinstance(value, Mapping):
        return {key: _plain_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain_data(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
