"""A `JointModel` against lme4's `glmer`, on a logistic model with a random intercept."""

import runpy

import numpy as np

from benchmarks.gallery import FOLDER
from benchmarks.harness import in_r, isolated, peak, ratio, seconds, table, timed

NEAR = 1e-3
# The fewest nodes whose log-likelihood is as near to the exact one as ours must be.
GLMER = """
library(lme4)
for (nodes in c(5, 7, 9, 11, 13, 15, 20, 25)) {
  time <- system.time(fit <- glmer(V1 ~ V2 + V3 + V4 + (1 | V5), rows, binomial, nAGQ = nodes))
  if (abs(logLik(fit) - exact) < near) break
}
cat(time[["elapsed"]], nodes, logLik(fit) - exact)
"""


def job(n_persons):
    script = runpy.run_path(FOLDER / "mixed_logistic.py")
    return script["MixedLogistic"](), *script["simulate"](np.random.default_rng(0), n_persons)


def ours(n_persons):
    import latentia as lt

    model, X, groups = job(n_persons)
    time, result = timed(lambda: lt.em(model, X, groups=groups, random_state=0))
    return time, result.log_likelihood, peak(lambda: lt.em(model, X, groups=groups))


def glmer(n_persons, exact):
    return in_r(f"exact <- {exact!r}; near <- {NEAR}; {GLMER}", np.column_stack(job(n_persons)[1:]))


def joint(options):
    def rows():
        for n in (500, 5000, 50_000):
            own = isolated(ours, n)
            peer = isolated(glmer, n, own[1]) if n <= 5000 else None
            nodes, difference = (f"{peer[1]:.0f}", f"{peer[2]:.0e}") if peer else "--"
            yield (
                f"{n:,}",
                seconds(own),
                f"{own[2] / 2**20:.0f}",
                ratio(peer, own),
                nodes,
                difference,
            )

    header = (
        "Persons, of 10 rows",
        "Seconds",
        "Peak MiB",
        "Times as fast",
        "Its nodes",
        "Its log-likelihood less ours",
    )
    table("A logistic mixed model from its density, against `glmer`", header, rows())
