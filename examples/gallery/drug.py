"""A drug's concentration after one oral dose, with random rates of absorption and clearance."""

import numpy as np
from scipy.stats import norm

import latentia as lt


def concentration(hours, absorption, clearance, volume, dose=300):
    decay = clearance / volume
    return (
        dose
        * absorption
        * (np.exp(-decay * hours) - np.exp(-absorption * hours))
        / (volume * (absorption - decay))
    )


class Drug(lt.JointModel):
    """The columns are the hours since the dose, and the concentration then."""

    hidden = lt.Normal(2)
    parameters = dict.fromkeys(
        ["absorption", "clearance", "volume", "spreads", "noise"], "positive"
    )

    def start(self, X, rng):
        return {"absorption": 1, "clearance": 1, "volume": 20, "spreads": [0.5, 0.5], "noise": 1}

    def log_density(self, X, z, p):
        absorption, clearance = ([p.absorption, p.clearance] * np.exp(p.spreads * z)).T
        return norm.logpdf(
            X[:, 1], concentration(X[:, 0], absorption, clearance, p.volume), p.noise
        )


def simulate(rng, n_patients=24):
    patient, hours = (
        np.arange(n_patients).repeat(8),
        np.tile([0.25, 0.5, 1, 2, 4, 8, 12, 24], n_patients),
    )
    absorption, clearance = rng.lognormal(np.log([1.5, 2.8]), [0.5, 0.25], (n_patients, 2))[
        patient
    ].T
    return np.column_stack(
        [hours, rng.normal(concentration(hours, absorption, clearance, 32), 0.4)]
    ), patient


if __name__ == "__main__":
    X, groups = simulate(np.random.default_rng(0))
    result = lt.em(Drug(), X, groups=groups, random_state=0)
    print(lt.summary(result, errors=lt.standard_errors(result, X, groups=groups)))
