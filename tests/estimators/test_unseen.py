"""A fit is not too sure of what it has not seen, and does not pass off a wrong answer as sound."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from support import groups

import latentia as lt

PARTS = np.random.default_rng(0).normal(size=(500, 2))
RULES = {"constant": np.zeros(500), "sum": PARTS.sum(axis=1)}

pytestmark = pytest.mark.filterwarnings("ignore:.*left out of the likelihood")


@pytest.mark.parametrize(
    "model", [lt.GaussianMixture(2), lt.Mixture(2, families="student")], ids=repr
)
@pytest.mark.parametrize("rule", RULES)
def test_a_row_that_breaks_a_rule_is_very_unusual(model, rule):
    X = np.column_stack([PARTS, RULES[rule]])
    usual = model.set_params(random_state=0).fit(PARTS).score_samples(PARTS)
    assert_allclose(model.fit(X).score_samples(X), usual)
    near, far, blank = model.score_samples([[0, 0, 3], [0, 0, 1e3], [0, 0, np.nan]])
    assert -np.inf < far < near < usual.min() < blank


def test_factors_notice_a_constant_that_moves():
    X = np.column_stack([PARTS @ np.ones((2, 4)) + groups([[0] * 4], 500)[0], RULES["constant"]])
    model = lt.FactorAnalysis().fit(X)
    assert -np.inf < model.score_samples([[0, 0, 0, 0, 1]])[0] < model.score_samples(X).min()


def test_rounding_breaks_no_rule_but_a_second_tick_does():
    model = lt.GaussianMixture().fit(PARTS.round(2)[:, [0, 1, 1]])
    assert np.ptp(model.score_samples([[0, 1, 1], [0, 1, 1.009]])) == 0
    ticks = np.eye(4)[np.arange(500) % 4]
    model.fit(ticks)
    assert model.score_samples([[1, 0, 0, 1]])[0] < model.score_samples(ticks).min() - 20


def test_a_later_batch_takes_up_a_column_that_was_constant():
    X, z = groups([[0, 0], [8, 0]], 1000)
    X = X[np.random.default_rng(0).permutation(len(z))]
    model = lt.GaussianMixture(2, random_state=0).partial_fit(X[:200] * [1, 0])
    for batch in np.split(X[200:], 9):
        model.partial_fit(batch)
    assert (model.covariances_[:, 1, 1] > 0.7).all()
    assert model.score(X) > lt.GaussianMixture(2, random_state=0).fit(X).score(X) - 0.05


@pytest.mark.parametrize(("prior", "group"), [("auto", 0), (None, 1)])
def test_one_unseen_word_does_not_outweigh_a_document(prior, group):
    X = np.array([[5, 5, 1, 0]] * 10 + [[1, 1, 8, 1]] * 10)
    model = lt.Mixture(2, families="multinomial", prior=prior).fit(X, labels=np.repeat([0, 1], 10))
    assert model.predict([[20, 20, 4, 1]]) == [group]


def test_a_new_sequence_may_begin_in_any_state():
    z = np.arange(400) // 20 % 2
    X = np.random.default_rng(0).normal(6.0 * z)[:, None]
    model = lt.HMM(2, random_state=0).fit(X)
    assert_allclose(np.sort(model.startprob_), [1 / 3, 2 / 3], atol=1e-3)
    assert "starting state" in " ".join(str(lt.summary(model)).split())
    assert model.fit(X, lengths=[20] * 20).prior_ == 0


def test_a_background_does_not_take_sharp_counts():
    rng = np.random.default_rng(0)
    X = rng.multinomial(50_000, rng.dirichlet(np.ones(12), 4).repeat(30, axis=0))
    model = lt.Mixture(4, families="multinomial", random_state=0)
    without = model.fit(X).log_likelihood_
    assert model.set_params(outliers=True).fit(X).log_likelihood_ > without - 2


def test_classes_that_copy_each_other_are_degenerate_and_lose():
    rows = pd.DataFrame([list("yyyyyy")] * 8 + [list("nnnnnn")] * 6, columns=list("abcdef"))
    with pytest.warns(ConvergenceWarning, match="copies"):
        assert lt.Mixture(3, random_state=0).fit(rows).status_ == "degenerate"
    table = lt.select(lt.Mixture(random_state=0), rows, grid={"n_components": [1, 2, 3]}).table
    assert [row["n_components"] for row in table] == [2, 1, 3]


def test_an_empty_row_scores_zero_with_a_warning():
    with pytest.warns(UserWarning, match="no cell at all"):
        scores = lt.GaussianMixture().fit(PARTS).score_samples([[np.nan, np.nan]])
    assert scores == pytest.approx([0])


@pytest.mark.parametrize("model", [lt.GaussianMixture(3), lt.Mixture(3), lt.HMM(3)], ids=repr)
def test_whole_number_labels_come_back_as_they_were_given(model, tmp_path):
    X, z = groups([[0, 0], [9, 0], [0, 9]], 60)
    labels = pd.Series(np.array([7, 1, np.nan])[z]).where(np.arange(180) % 3 == 0)
    model.set_params(random_state=0).fit(X, labels=labels).save(tmp_path / "model.lt")
    for fitted in model, lt.load(tmp_path / "model.lt"):
        assert fitted.classes_.tolist() == [1, 7, 8]
        assert_array_equal(fitted.predict(X), np.array([7, 1, 8])[z])
        assert_array_equal(
            fitted.classes_[fitted.predict_proba(X).argmax(axis=1)], fitted.predict(X)
        )
        assert set(fitted.sample(500)[1]) <= {1, 7, 8}


def test_a_class_that_lends_its_name_is_degenerate():
    X = groups([[0, 0], [0, 3], [9, 9]], 1000, spread=0.5)[0][np.r_[:1030, 2000:3000]]
    known = np.full(len(X), None)
    known[:50], known[1000:1005] = "common", "rare"
    start = {"means_": [[0, 0], [9, 9]], "covariances_": [np.eye(2)] * 2, "weights_": [0.5, 0.5]}
    with pytest.warns(ConvergenceWarning, match='"rare" has lent its name'):
        assert lt.Mixture(2).fit(X, labels=known, start=start).status_ == "degenerate"
    assert lt.Mixture(3, random_state=0).fit(X, labels=known).converged_
