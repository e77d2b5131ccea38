"""Information criteria; lower is better."""

import math

CRITERIA = ("aic", "bic", "sabic", "caic", "icl")


def criteria(
    log_likelihood: float,
    n_parameters: int,
    weight: float,
    row_weight: float,
    doubt: float = 0.0,
    n: float | None = None,
) -> dict[str, float]:
    """`doubt` is minus the weighted sum of each row's largest log posterior.

    The totals are counted in rows, of `row_weight` each. `n` is the sample's size, if that is not the rows.
    """
    deviance = -2 * log_likelihood / row_weight
    n = n or weight / row_weight
    charges = {
        "aic": 2,
        "bic": math.log(n),
        "sabic": math.log((n + 2) / 24),
        "caic": math.log(n) + 1,
    }
    found = {name: deviance + charge * n_parameters for name, charge in charges.items()}
    return found | {"icl": found["bic"] + 2 * doubt / row_weight}
