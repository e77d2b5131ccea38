"""Switching regressions, covariates on transitions, stationary starts and mixtures in states."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from sklearn.metrics import adjusted_rand_score
from support import assert_rises

import latentia as lt

TRUTH = lt.SwitchingRegression.from_parameters(
    term_names_=["x"],
    covariate_names_=["u"],
    coef_=[[1.0], [-1.0]],
    intercept_=[0.0, 2.0],
    scale_=[0.5, 1.0],
    startprob_=[0.7, 0.3],
    transition_coef_=[[[0.0], [1.0]], [[-0.5], [0.0]]],
    transition_intercept_=[[0.0, -2.0], [-1.0, 0.0]],
    random_state=0,
)
TABLE = pd.DataFrame(np.random.default_rng(0).normal(size=(3000, 2)), columns=["x", "u"])
TABLE["run"] = TABLE.index // 5
TABLE["y"], STATES = TRUTH.sample(TABLE, sequences="run")


def paths(model, table):
    """Every path through one sequence, and its log joint."""
    every = np.array([*itertools.product(range(2), repeat=len(table))])
    moves = np.broadcast_to(model.transmat_, (len(table), 2, 2))
    if model.covariates:
        moves = special.softmax(
            model.transition_intercept_
            + model.transition_coef_[..., 0] * table.u.to_numpy()[:, None, None],
            axis=2,
        )
    first = (
        model.startprob_ if model.initial == "free" else np.linalg.matrix_power(moves[0], 999)[0]
    )
    means = model.intercept_ + table[model.term_names_].to_numpy() @ model.coef_.T
    logs, steps = (
        stats.norm.logpdf(table.y.to_numpy()[:, None], means, model.scale_),
        np.arange(len(table)),
    )
    return every, np.log(first[every[:, 0]]) + np.log(
        moves[steps[1:], every[:, :-1], every[:, 1:]]
    ).sum(axis=1) + logs[steps, every].sum(axis=1)


@pytest.fixture(
    scope="module", params=itertools.product([None, ["u"]], ["free", "stationary"]), ids=str
)
def model(request):
    covariates, initial = request.param
    return lt.SwitchingRegression(covariates=covariates, initial=initial, random_state=0).fit(
        TABLE, "y", sequences="run"
    )


def test_scores_posteriors_and_paths_are_those_of_every_path(model):
    for _, own in TABLE[:50].groupby("run"):
        every, joints = paths(model, own)
        assert model.score_samples(own, "y").sum() == pytest.approx(special.logsumexp(joints))
        assert_allclose(model.posterior(own, "y")[:, 1], special.softmax(joints) @ every, atol=1e-9)
        assert_array_equal(model.assign(own, "y"), every[joints.argmax()])
    assert_rises(model.trace_)


def test_no_nudge_to_the_transitions_gains(model):
    def total(**changed):
        names = ["coef_", "intercept_", "scale_", "term_names_", "startprob_", "transmat_"]
        names += ["transition_coef_", "transition_intercept_", "covariate_names_"] * bool(
            model.covariates
        )
        parts = {name: getattr(model, name) for name in names} | changed
        built = lt.SwitchingRegression.from_parameters(initial=model.initial, **parts)
        return built.score_samples(TABLE, "y", sequences="run").sum()

    for side, line in itertools.product([-1, 1], np.eye(2)):
        if model.covariates:
            nudged = total(
                transition_intercept_=model.transition_intercept_ + side * np.diag(line)[::-1] / 50
            )
        else:
            nudged = total(transmat_=model.transmat_ + side * np.outer(line, [1, -1]) / 300)
        assert nudged < total() + 1e-3


def test_the_truth_is_within_the_errors():
    model = lt.SwitchingRegression(covariates=["u"], random_state=0).fit(
        TABLE, "y", sequences="run"
    )
    errors = lt.standard_errors(model, TABLE, "y")
    for name in ("coef_", "transition_coef_", "transition_intercept_", "startprob_"):
        assert (abs(getattr(model, name) - getattr(TRUTH, name)) <= 3 * errors[name]).all()
    assert 0.05 < errors["transition_coef_"][0, 1, 0] < 0.2
    assert "state 0 to state 1" in str(lt.summary(model, errors))


def test_filtering_and_prediction_go_on_from_a_belief(model):
    rows = TABLE[:40].assign(run=0)
    whole = model.filter(rows, "y")
    assert_allclose(model.filter(rows[25:], "y", previous=whole[24]), whole[25:], atol=1e-12)
    both = model.filter(rows.iloc[[5, 6, 30]], "y", previous=whole[[4, 29]], lengths=[2, 1])
    assert_allclose(both, whole[[5, 6, 30]], atol=1e-12)
    grid = np.linspace(-15, 15, 601)
    last = rows.iloc[[25] * len(grid)].assign(y=grid)
    before = rows.iloc[:25]
    densities = np.exp(
        [
            model.score_samples(pd.concat([before, last[i : i + 1]]), "y")[-1]
            for i in range(0, 601, 4)
        ]
    )
    assert model.predict(rows[25:26], previous=whole[24])[0] == pytest.approx(
        grid[::4] @ densities / densities.sum()
    )
    with pytest.raises(ValueError, match="there are 2 sequences"):
        model.filter(rows, "y", previous=whole[4], lengths=[20, 20])


def test_latent_transitions_recover_a_covariates_effect_and_fill_cells():
    rng = np.random.default_rng(0)
    items = (
        pd.DataFrame(rng.random((3000, 5)) < np.where(STATES, 0.85, 0.1)[:, None])
        .add_prefix("q")
        .join(TABLE[["u", "run"]])
    )
    model = lt.HMM(2, covariates=["u"], random_state=0).fit(items, sequences="run")
    assert_allclose(model.transition_coef_, TRUTH.transition_coef_, atol=0.25)
    rows, states = model.sample(like=items)
    assert_array_equal(rows["u"], items["u"])
    assert (model.predict(rows, sequences=items["run"]) == states).mean() > 0.95
    with pytest.raises(ValueError, match="future values of"):
        model.forecast(items)
    with pytest.raises(ValueError, match=r'"u", row 7.*missing'):
        model.fit(items.assign(u=items.u.where(items.index != 7)))


def test_states_whose_parts_interleave_are_found():
    rng = np.random.default_rng(0)
    z = np.cumsum(rng.random(3000) < 0.03) % 2
    X = rng.normal(np.array([[0, 8], [4, 12]])[z, 1 * (rng.random(3000) < 0.3)], 0.6)[:, None]
    model = lt.HMM(2, n_mix=2, random_state=0).fit(X)
    assert adjusted_rand_score(z, model.predict(X)) > 0.98
    assert_allclose(model.mix_weights_, [[0.7, 0.3]] * 2, atol=0.04)
    assert model.n_parameters_ == 1 + 2 + 2 + 8
    gaussians = model.distributions_["gaussian"]
    flat = lt.HMM.from_parameters(
        startprob_=(model.startprob_[:, None] * model.mix_weights_).ravel(),
        transmat_=model.transmat_.repeat(2, 0).repeat(2, 1) * model.mix_weights_.ravel(),
        distributions_={"gaussian": gaussians},
    )
    assert_allclose(model.score_samples(X), flat.score_samples(X))
    assert_allclose(model.forecast(X, 3).values, flat.forecast(X, 3).values)
    rows, states = model.sample(2000)
    assert (model.predict(rows) == states).mean() > 0.98
