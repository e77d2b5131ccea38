"""A category that follows from another is left out of the likelihood."""

import numpy as np
import pandas as pd
import pytest

import latentia as lt

RNG = np.random.default_rng(0)
TOWN = RNG.integers(9, size=600)
TOWNS = pd.DataFrame({"x": RNG.normal(size=600), "town": np.array(list("abcdefghi"))[TOWN]})
TABLE = TOWNS.assign(region=np.array(list("NSW"))[TOWN // 3])[["region", "x", "town"]]


@pytest.fixture(scope="module")
def model():
    with pytest.warns(UserWarning, match='"region" follows from "town"'):
        return lt.Mixture(2, random_state=0).fit(TABLE)


def test_the_fit_is_that_without_the_column(model, tmp_path):
    without = lt.Mixture(2, random_state=0).fit(TOWNS)
    assert model.n_parameters_ == without.n_parameters_
    assert model.log_likelihood_ == pytest.approx(without.log_likelihood_)
    chances = model.distributions_["categorical"].probabilities
    np.testing.assert_allclose(chances["region"], chances["town"].reshape(2, 3, 3).sum(axis=2))
    model.save(tmp_path / "model")
    assert lt.load(tmp_path / "model").score(TABLE) == model.score(TABLE)


def test_filled_and_drawn_rows_keep_the_relation(model):
    pairs = set(zip(TABLE.town, TABLE.region, strict=True))
    holes = TABLE.mask(np.random.default_rng(1).random(TABLE.shape) < 0.3).dropna(how="all")
    with pytest.warns(UserWarning, match="follows from"):
        drawn = lt.Mixture(2, random_state=0).fit(holes).impute(holes, draws=2)
    for rows in (model.impute(holes), model.sample(200)[0], *drawn):
        assert set(zip(rows.town, rows.region, strict=True)) == pairs


def test_a_row_that_breaks_the_relation_scores_low(model):
    rows = TABLE[TABLE.region == "N"]
    assert (model.score_samples(rows.assign(region="S")) < model.score_samples(rows) - 10).all()


@pytest.mark.parametrize(
    "table",
    [
        TABLE.assign(region=np.append("none", TABLE.region[1:]).tolist()),
        TABLE.assign(town=TABLE.town.where(np.arange(600) % 2 == 0)),
        TABLE[:12],
    ],
    ids=["one exception", "the source is often missing", "too few rows to tell"],
)
def test_other_pairs_are_kept(table, recwarn):
    lt.Mixture(1).fit(table)
    assert not [warning for warning in recwarn if "follows from" in str(warning.message)]
