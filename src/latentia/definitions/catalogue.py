"""Every model, by its name in files. docs/new-model.md shows how to add one."""

import pkgutil

from latentia.fitting.definition import Definition

_HOMES = (
    "mixture:MixtureDefinition",
    "gaussian_mixture:GaussianMixtureDefinition",
    "kmeans:KMeansDefinition",
    "hmm:HMMDefinition",
    "factor_analysis:FactorAnalysisDefinition",
    "regression_mixture:RegressionMixtureDefinition",
    "switching_regression:SwitchingRegressionDefinition",
    "state_space:StateSpaceDefinition",
    "bayesian_mixture:BayesianGaussianMixtureDefinition",
    "factor_mixture:FactorMixtureDefinition",
    "item_response:ItemResponseDefinition",
)

CATALOGUE: dict[str, type[Definition]] = {
    kind.name: kind
    for kind in (pkgutil.resolve_name(f"latentia.definitions.{home}") for home in _HOMES)
}


def commands() -> dict[str, type[Definition]]:
    """By the word for `--model`. Of two models that share one, the command fits the first."""
    found: dict[str, type[Definition]] = {}
    for kind in CATALOGUE.values():
        found.setdefault(kind.command, kind)
    return found
