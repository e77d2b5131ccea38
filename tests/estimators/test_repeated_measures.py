import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats
from sklearn.metrics import adjusted_rand_score
from support import assert_rises

import latentia as lt


def panel(n=150, spread=1.0, seed=0):
    rng = np.random.default_rng(seed)
    person = np.arange(n).repeat(rng.integers(1, 9, n))
    table = pd.DataFrame(
        {
            "id": person,
            "age": rng.uniform(10, 20, len(person)),
            "dose": rng.normal(size=len(person)),
        }
    )
    z, own = (rng.random(n) < 0.35)[person], spread * rng.normal(size=(n, 2))[person] * [1, 0.2]
    table["y"] = (
        np.where(z, 9, 0)
        + (np.where(z, -1, 1) + own[:, 1]) * (table.age - 15)
        + own[:, 0]
        + 2 * table.dose
        + rng.normal(0, 0.7, len(z))
    )
    return table, z


TABLE, Z = panel()
GROWTH = {"random_effects": ["intercept", "age"], "random_state": 0}


def joints(model, table):
    """(persons, k), from SciPy's normal density."""
    found = []
    for _, own in table.groupby("id"):
        terms, means = (
            np.column_stack([np.ones(len(own)), own.age]),
            own[["age", "dose"]].to_numpy() @ model.coef_.T + model.intercept_,
        )
        spreads = getattr(model, "random_covariance_", np.zeros((len(model.coef_), 2, 2)))
        found.append(
            [
                stats.multivariate_normal.logpdf(
                    own.y, mean, terms @ spread @ terms.T + scale**2 * np.eye(len(own))
                )
                for mean, spread, scale in zip(means.T, spreads, model.scale_, strict=True)
            ]
        )
    return np.log(model.weights_) + found


@pytest.mark.parametrize(
    ("options", "size"),
    [
        ({"random_state": 0}, 9),
        (GROWTH, 15),
        (GROWTH | {"shared": ["dose"], "shared_variance": True}, 10),
    ],
)
def test_the_likelihood_is_that_of_whole_persons(options, size):
    model = lt.RegressionMixture(2, **options).fit(TABLE, "y", groups="id")
    joint = joints(model, TABLE)
    assert model.log_likelihood_ == pytest.approx(special.logsumexp(joint, axis=1).sum())
    assert_allclose(
        model.posterior(TABLE, "y"), special.softmax(joint, axis=1)[TABLE.id], atol=1e-9
    )
    assert_allclose(model.weights_, special.softmax(joint, axis=1).mean(axis=0), atol=1e-3)
    assert adjusted_rand_score(Z, model.assign(TABLE, "y")) > 0.95
    assert model.n_parameters_ == size
    assert_rises(model.trace_)


def test_rows_may_come_in_any_order():
    order = np.random.default_rng(1).permutation(len(TABLE))
    mixed = TABLE.iloc[order].assign(id=lambda t: "p" + t.id.astype(str))
    usual, other = (
        lt.RegressionMixture(2, **GROWTH).fit(own, "y", groups="id") for own in (TABLE, mixed)
    )
    assert other.log_likelihood_ == pytest.approx(usual.log_likelihood_, abs=0.01)
    for method in (usual.effects, usual.posterior, usual.score_samples):
        assert_allclose(method(mixed, "y"), method(TABLE, "y")[order], atol=1e-9)
    outcome = Z + np.random.default_rng(0).normal(size=len(Z))
    steps = [
        lt.three_step(usual, t, y="y", outcome=o).estimates
        for t, o in ((TABLE, outcome), (mixed, outcome[order]))
    ]
    assert_allclose(*steps)


def test_a_scan_must_have_a_persons_rows_together(tmp_path):
    TABLE.sample(frac=1, random_state=0).to_parquet(tmp_path / "t.parquet", index=False)
    with pytest.raises(ValueError, match="sort the rows"):
        lt.RegressionMixture().fit(lt.scan(tmp_path / "t.parquet"), "y", groups="id")


def test_predicted_effects_and_errors_are_those_of_the_mixed_model():
    table = TABLE[~Z]
    model = lt.RegressionMixture(1, **GROWTH).fit(table, "y", groups="id")
    effects, information = [], 0
    for _, own in table.groupby("id"):
        terms = np.column_stack([np.ones(len(own)), own.age, own.dose])
        precision = np.linalg.inv(
            terms[:, :2] @ model.random_covariance_[0] @ terms[:, :2].T
            + model.scale_**2 * np.eye(len(own))
        )
        effects += [
            model.random_covariance_[0] @ terms[:, :2].T @ precision @ (own.y - model.predict(own))
        ] * len(own)
        information += terms.T @ precision @ terms
    assert_allclose(model.effects(table, "y"), effects, atol=1e-8)
    errors = lt.standard_errors(model, table, "y")
    assert_allclose(errors["coef_"][0], np.sqrt(np.diag(np.linalg.inv(information)))[1:], rtol=0.03)


def test_new_targets_give_the_model_back():
    table = panel(1500)[0]
    model = lt.RegressionMixture(2, shared_variance=True, **GROWTH).fit(table, "y", groups="id")
    y, z = model.sample(table)
    assert (pd.Series(z).groupby(table.id).nunique() == 1).all()
    again = lt.RegressionMixture(2, shared_variance=True, **GROWTH).fit(
        table.assign(y=y), "y", groups="id"
    )
    assert_allclose(again.random_covariance_, model.random_covariance_, rtol=0.25)


def test_an_effect_that_does_not_vary_converges_and_says_so():
    table, z = panel(spread=0.0, seed=1)
    with pytest.warns(UserWarning, match="hardly varies"):
        model = lt.RegressionMixture(1, **GROWTH).fit(table[~z], "y", groups="id")
    assert model.converged_


def test_selection_counts_persons_and_finds_two():
    chosen = lt.select(
        lt.RegressionMixture(shared_variance=True, **GROWTH),
        TABLE,
        "y",
        groups="id",
        count="persons",
    )
    assert chosen.best.n_components == 2
    assert "150 persons" in str(lt.summary(chosen))


@pytest.mark.parametrize("family", ["gaussian", "poisson", "binomial", "zero_inflated_poisson"])
def test_an_offset_is_a_term_whose_coefficient_is_one(family):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 2))
    y = rng.poisson(np.exp(X[:, 0] / 2)) * (rng.random(500) < 0.7)
    y = np.minimum(y, 1) if family == "binomial" else y
    plain, moved = (
        lt.RegressionMixture(1, family=family).fit(X, y, offset=own) for own in (None, 3 + X[:, 1])
    )
    assert_allclose(moved.coef_, plain.coef_ - [0, 1], atol=0.01)
    assert_allclose(moved.predict(X, offset=3 + X[:, 1]), plain.predict(X), atol=0.02)


def test_a_zero_inflated_regression_is_at_the_maximum_with_its_errors():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(800, 2)), columns=["a", "b"])
    y = rng.poisson(np.exp(1 + X.a / 2)) * (rng.logistic(size=800) > X.b - 1)

    def loss(v):
        rates, sure = (
            np.exp(v[0] + X.to_numpy() @ v[1:3]),
            special.expit(v[3] + v[4] * X.b.to_numpy()),
        )
        return -np.log(sure * (y == 0) + (1 - sure) * stats.poisson.pmf(y, rates) + 1e-300).sum()

    model = lt.RegressionMixture(1, family="zero_inflated_poisson", zero_covariates=["b"]).fit(X, y)
    best = optimize.minimize(loss, [1, 0.5, 0, -1, 1])
    assert model.log_likelihood_ == pytest.approx(-best.fun, abs=1e-3)
    moves = 1e-3 * np.eye(5)
    hessian = [
        [
            (
                loss(best.x + a + b)
                - loss(best.x + a - b)
                - loss(best.x - a + b)
                + loss(best.x - a - b)
            )
            / 4e-6
            for a in moves
        ]
        for b in moves
    ]
    errors = lt.standard_errors(model, X, y)
    assert_allclose(errors["zero_coef_"][0, 0], np.sqrt(np.linalg.inv(hessian)[4, 4]), rtol=0.005)
    assert (model.sample(X)[0] == 0).mean() == pytest.approx((y == 0).mean(), abs=0.06)


def test_shared_slopes_are_equal_and_a_weight_is_copies_of_a_person():
    weights = 1 + TABLE.id % 2
    twice = pd.concat([TABLE, TABLE[weights == 2].assign(id=lambda t: -t.id)])
    model = lt.RegressionMixture(2, shared=["dose"], random_state=0)
    copied = model.fit(twice, "y", groups="id").log_likelihood_
    assert model.fit(TABLE, "y", weights, groups="id").log_likelihood_ == pytest.approx(
        copied, abs=0.01
    )
    assert_array_equal(*model.coef_[:, 1].round(9))


@pytest.mark.parametrize(
    ("options", "per_row", "cause"),
    [
        (
            {"random_effects": ["agee"]},
            {"groups": "id"},
            'random_effects "agee"; did you mean "age"',
        ),
        (GROWTH, {"groups": np.arange(len(TABLE))}, "every person has one row"),
        (GROWTH, {}, "groups="),
        (GROWTH | {"family": "poisson"}, {"groups": "id"}, "gaussian"),
        ({}, {"groups": TABLE.id.where(TABLE.index != 3)}, "row 3: the id is missing"),
        ({}, {"groups": "id", "sample_weight": TABLE.age}, "changes within a group"),
        ({}, {"groups": "id", "labels": TABLE.index % 2}, "another class"),
    ],
)
def test_bad_input_names_its_cause(options, per_row, cause):
    with pytest.raises(ValueError, match=cause):
        lt.RegressionMixture(**options).fit(TABLE, "y", **per_row)
