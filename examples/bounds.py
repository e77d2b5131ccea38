"""Draw successive EM bounds under a likelihood curve.

Usage: python examples/bounds.py [bounds.png]
"""

import sys

import numpy as np
from matplotlib.figure import Figure
from scipy.special import softmax
from scipy.stats import norm

import latentia as lt

START = -0.5
COLOURS = ["#0072b2", "#d55e00", "#009e73"]  # one for each step


class Shifted(lt.DiscreteModel):
    """Half of the rows are N(0, 1) and half are N(theta, 1)."""

    def initialize(self, sample, rng):
        return rng.choice(sample.X[:, 0])

    def log_joint(self, theta, X):
        return np.log(0.5) + norm.logpdf(X, [0.0, theta])

    def statistics(self, X, q):
        return q[:, 1].sum(), q[:, 1] @ X[:, 0]

    def m_step(self, theta, stats):
        return stats[1] / stats[0]


def draw(path):
    rng, model = np.random.default_rng(0), Shifted()
    X = rng.normal(np.repeat([0.0, 2.0], 100))[:, None]
    steps = []
    lt.em(model, X, start=START, solver="plain", callback=steps.append)
    thetas = [START, *(step.params for step in steps)]

    figure = Figure(figsize=(7.5, 4.4), layout="constrained")
    axes, grid = figure.subplots(), np.linspace(-1.2, 3.2, 150)
    for t, colour in enumerate(COLOURS):
        q = softmax(model.log_joint(thetas[t], X), axis=1)
        curve = [lt.elbo(model, theta, X, q) for theta in grid]
        here, there = (lt.elbo(model, theta, X, q) for theta in thetas[t : t + 2])
        label = rf"$\mathrm{{ELBO}}(Q_{t}, \theta)$"
        axes.plot(grid, [bound.elbo for bound in curve], color=colour, label=label)
        axes.plot(thetas[t], here.elbo, "o", color=colour, zorder=4)
        axes.plot([thetas[t + 1]] * 2, [there.elbo, there.log_likelihood], ":", color=colour)
        axes.plot(thetas[t + 1], there.elbo, "o", color=colour, markerfacecolor="white", zorder=3)
    likelihood = [bound.log_likelihood for bound in curve]
    axes.plot(grid, likelihood, color="black", linewidth=2, label=r"$\ell(\theta)$")
    axes.set_xticks(thetas[:4], [rf"$\theta_{t}$" for t in range(4)])
    axes.set(ylim=(min(likelihood) - 15, max(likelihood) + 10), ylabel="log-likelihood")
    axes.margins(x=0)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper left")
    figure.savefig(path, dpi=130)


if __name__ == "__main__":
    draw(sys.argv[1] if len(sys.argv) > 1 else "bounds.png")
