"""Censored Weibull lifetimes, where the patients of a clinic share a lognormal frailty."""

import numpy as np

import latentia as lt


class Frailty(lt.JointModel):
    """The columns are a time, 1 if the life ended then, and 1 if the patient was treated."""

    hidden = lt.Normal(1)
    parameters = {"scale": "positive", "shape": "positive", "effect": "real", "sigma": "positive"}

    def start(self, X, rng):
        return {"scale": X[:, 0].mean(), "shape": 1.0, "effect": 0.0, "sigma": 1.0}

    def log_density(self, X, z, p):
        time, ended, treated = X.T
        log_risk = p.shape * np.log(time / p.scale) + p.effect * treated + p.sigma * z[:, 0]
        return ended * (log_risk + np.log(p.shape / time)) - np.exp(log_risk)


def simulate(rng, n_clinics=60):
    clinic = np.arange(n_clinics).repeat(8)
    treated = rng.integers(2, size=len(clinic))
    days = rng.exponential(700 * np.exp(0.5 * treated - rng.normal(0, 0.8, n_clinics)[clinic]))
    return np.column_stack([np.minimum(days, 1000), days < 1000, treated]), clinic


if __name__ == "__main__":
    X, groups = simulate(np.random.default_rng(0))
    result = lt.em(Frailty(), X, groups=groups, random_state=0)
    print(lt.summary(result, errors=lt.standard_errors(result, X, groups=groups)))
