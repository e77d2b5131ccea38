"""The catalogue of all models, keyed by their names in saved files.

docs/new-model.md shows how to add one.
"""

import pkgutil

from latentia.fitting.definition import Definition

_DEFINITION_PATHS = (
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
    definition.name: definition
    for definition in (
        pkgutil.resolve_name(f"latentia.definitions.{path}") for path in _DEFINITION_PATHS
    )
}


def commands() -> dict[str, type[Definition]]:
    """The definitions, keyed by their value of `--model`. If two share one, the first is used."""
    by_command: dict[str, type[Definition]] = {}
    for definition in CATALOGUE.values():
        by_command.setdefault(definition.command, definition)
    return by_command
