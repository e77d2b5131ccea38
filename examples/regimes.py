"""Find the calm and the stormy spells in simulated daily returns, and look ahead."""

import numpy as np
import pandas as pd

import latentia as lt

rng = np.random.default_rng(0)
is_stormy = np.repeat([False, True] * 10, rng.geometric([1 / 60, 1 / 25] * 10))
days = pd.DataFrame({"return": rng.normal(0, np.where(is_stormy, 2.5, 0.8))})
days[rng.random(len(days)) < 0.03] = np.nan  # a day with no record is still a step

model = lt.HMM(2, random_state=0).fit(days)
print(lt.summary(model))

storm = model.distributions_["gaussian"].covariances.argmax()
in_hindsight = model.predict(days) == storm
at_the_time = model.filter(days)[:, storm] > 0.5
print(f"\nDays named rightly in hindsight: {np.mean(in_hindsight == is_stormy):.0%}")
print(f"Days named rightly at the time: {np.mean(at_the_time == is_stormy):.0%}")

chances = model.forecast(days, steps=60).probabilities[:, storm]
for ahead in 1, 10, 60:
    print(f"Chance that day +{ahead} is stormy: {chances[ahead - 1]:.0%}")
