"""Recover two correlated traits from a simulated questionnaire with skipped answers."""

import numpy as np
import pandas as pd

import latentia as lt

LOADINGS = {
    "plans ahead": (0.8, 0),
    "keeps lists": (0.7, 0),
    "is on time": (0.6, 0),
    "loses things": (-0.6, 0),
    "likes parties": (0, 0.8),
    "talks to strangers": (0, 0.7),
    "prefers quiet": (0, -0.6),
}

rng = np.random.default_rng(0)
traits = rng.multivariate_normal([0, 0], [[1, 0.4], [0.4, 1]], 600)
answers = pd.DataFrame({item: rng.normal(3 + traits @ own, 0.6) for item, own in LOADINGS.items()})
skipped = rng.random(answers.shape) < 0.1
seen = answers.mask(skipped)

estimator = lt.FactorAnalysis(rotation="oblimin", random_state=0)
model = lt.select(estimator, seen, grid={"n_components": [1, 2, 3]}).best
print(lt.summary(model))

print("\nTypical error in a skipped answer")
for name, filled in ("the factors", model.impute(seen)), ("the mean", seen.fillna(seen.mean())):
    print(f"  filled from {name}: {(filled - answers).to_numpy()[skipped].std():.2f}")
