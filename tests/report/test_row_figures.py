"""What a summary shows of each group is true of its rows."""

import re

import numpy as np
import pandas as pd
import pytest

import latentia as lt
from latentia.estimators.attributes import fit_of
from latentia.fitting.merged_groups import describe

RNG = np.random.default_rng(0)
N = 900
KIND = RNG.integers(3, size=N)
ANSWERS = ["never", "rarely", "often", "always"]
TABLE = pd.DataFrame(
    {
        "spend": np.exp(RNG.normal(4, 0.8, N) + 3 * KIND).round(2),
        "loan": np.exp(RNG.normal(7, 1, N)).round() * (RNG.random(N) < 0.3 + 0.3 * KIND),
        "ratio": np.where(RNG.random(N) < 0.1, np.nan, RNG.random(N)),
        "visits": pd.Categorical.from_codes(KIND + RNG.integers(2, size=N), ANSWERS, ordered=True),
        "shop": (KIND == 1) * 1 + (KIND != 1) * RNG.choice([0, 2], N),
    }
)


def fitted(k=3, **options):
    options = {"families": {"shop": "categorical"}, "random_state": 0} | options
    return lt.Mixture(k, **options).fit(TABLE)


def line(model, name):
    """The numbers on the summary's line of this name, without the share that is explained."""
    text = re.findall(rf"^  {name}  +(.*)$", str(lt.summary(model)), re.M)[-1]
    return [float(cell.replace(",", "")) for cell in re.findall(r"\d[\d,.]*", text)]


@pytest.mark.parametrize("merges", [False, True])
def test_the_profiles_are_those_of_the_assigned_rows(merges, tmp_path):
    model = lt.merge(fitted(4), TABLE, n_groups=2) if merges else fitted(covariance_type="VEE")
    model.save(tmp_path / "model")
    labels = model.predict(TABLE)
    parts = [*(part for _, part in TABLE.groupby(labels)), TABLE]
    model = lt.load(tmp_path / "model")
    expected = [(part.ratio.mean(), part.ratio.std(ddof=0)) for part in parts]
    assert line(model, "ratio")[:-1] == pytest.approx(np.ravel(expected), abs=6e-4)
    medians = [part.spend.median() for part in parts]
    assert line(model, "spend, median")[:-1] == pytest.approx(medians, rel=0.006)
    assert line(model, "loan = 0") == pytest.approx(
        [100 * (p.loan == 0).mean() for p in parts], abs=0.6
    )
    between = (
        TABLE.ratio.groupby(labels).transform("mean")[TABLE.ratio.notna()].var() / TABLE.ratio.var()
    )
    assert line(model, "ratio")[-1] == pytest.approx(100 * between, abs=0.06)


def test_ordered_answers_get_a_mean_score_and_codes_do_not():
    model = fitted()
    scores = (TABLE.visits.cat.codes + 1).groupby(model.predict(TABLE)).mean()
    assert line(model, "visits, score")[:6:2] == pytest.approx(scores, abs=0.03)
    text = str(lt.summary(model))
    assert 'from 1 for "never" to 4 for "always"' in " ".join(text.split())
    assert "shop = 1" in text
    assert "shop, score" not in text


def test_a_sample_is_said_to_be_one():
    X = np.random.default_rng(0).normal(size=(9000, 40))
    assert "2,048 drawn at random" in " ".join(str(lt.summary(lt.GaussianMixture().fit(X))).split())
    assert "drawn at random" not in " ".join(str(lt.summary(fitted())).split())


def test_a_direction_explains_its_true_share():
    X = np.random.default_rng(0).normal(size=(N, 30)) + 1.5 * np.eye(30)[KIND]
    model = lt.Mixture(3, families="von_mises_fisher", random_state=0).fit(X)
    units = pd.Series(X[:, 0] / np.linalg.norm(X, axis=1))
    share = units.groupby(model.predict(X)).transform("mean").var() / units.var()
    assert line(model, "x0")[-1] == pytest.approx(100 * share, abs=0.6)


def test_no_two_groups_are_described_alike():
    X = (
        np.random.default_rng(0).normal(size=(N, 1))
        + np.array([[0], [8], [16], [24], [32], [40]])[np.arange(N) % 6]
    )
    fit = fit_of(lt.GaussianMixture(6, random_state=0).fit(X))
    descriptions = describe(fit).groups.distinctions(fit.titles)
    assert len({tuple(one.words for one in several) for several in descriptions}) == 6


def test_amounts_are_drawn_on_log_axes():
    ax = lt.plot.scatter(fitted(), TABLE, columns=["spend", "loan"])
    assert (ax.get_xscale(), ax.get_yscale()) == ("log", "symlog")
    ring = ax.lines[0].get_xdata()
    inside = TABLE.spend[fitted().predict(TABLE) == 0].between(ring.min(), ring.max())
    assert 0.95 < inside.mean() < 1
