"""Information criteria; lower is better."""

import math

CRITERIA = ("aic", "bic", "sabic", "caic", "icl")


def criteria(
    log_likelihood: float,
    n_parameters: int,
    weight: float,
    row_weight: float,
    classification_loss: float = 0.0,
    n: float | None = None,
) -> dict[str, float]:
    """Compute each criterion in `CRITERIA`, by name.

    `classification_loss` is minus the weighted sum of each row's largest log posterior. The totals
    are counted in rows, of `row_weight` each. `n` is the sample size, if that is not the rows.
    """
    deviance = -2 * log_likelihood / row_weight
    n = n or weight / row_weight
    penalties = {
        "aic": 2,
        "bic": math.log(n),
        "sabic": math.log((n + 2) / 24),
        "caic": math.log(n) + 1,
    }
    values = {name: deviance + penalty * n_parameters for name, penalty in penalties.items()}
    return values | {"icl": values["bic"] + 2 * classification_loss / row_weight}
