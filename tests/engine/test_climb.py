import numpy as np
import pytest
from engine.models import ANIMALS, NOTICES, NOTICES_BEST, NOTICES_START, Linkage, Poissons, offering
from numpy.testing import assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from support import assert_rises

import latentia as lt

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


def slow_fit(data=NOTICES, **settings):
    return lt.em(Poissons(), data, start=NOTICES_START, **settings)


@pytest.mark.parametrize("solver", ["plain", "squarem"])
def test_the_callback_the_trace_and_the_result_belong_together(solver):
    steps = []
    result = slow_fit(solver=solver, tol=1e-8, callback=steps.append)
    assert [step.n_iter for step in steps] == list(range(1, result.n_iter + 1))
    assert_array_equal([step.objective for step in steps], result.trace)
    for state in (*steps, result):
        assert state.objective == pytest.approx(
            Poissons().e_step(state.params, NOTICES)[1], abs=1e-9
        )
    assert result.objective == result.trace[-1]


@pytest.mark.parametrize("solver", ["plain", "squarem"])
def test_every_pass_is_counted(solver):
    calls = []
    model = offering(Linkage(), e_step=lambda *given: calls.append(0) or Linkage().e_step(*given))
    assert lt.em(model, ANIMALS, start=0.01, solver=solver, tol=1e-14).n_passes == len(calls)


def test_the_default_stop_leaves_a_thousandth_although_gains_are_far_smaller():
    result = slow_fit(solver="plain", max_iter=5000)
    assert result.status is lt.Status.CONVERGED
    assert 5e-4 < NOTICES_BEST - result.objective < 2e-3
    assert np.diff(result.trace)[-1] < 2e-5


def test_weights_that_are_shares_are_fitted_as_closely_as_counts():
    result = slow_fit(lt.Batch(NOTICES.X, NOTICES.weights * 1e-9))
    assert NOTICES_BEST - result.objective * 1e9 < 0.2


def test_a_numeric_tolerance_is_the_gain_for_each_unit_of_weight():
    gains = np.diff(slow_fit(solver="plain", tol=1e-7).trace) / NOTICES.weights.sum()
    assert gains[-1] < 1e-7 <= gains[:-1].min()


@pytest.mark.parametrize("solver", ["plain", "squarem"])
def test_a_tolerance_of_zero_runs_out_of_steps_and_warns(solver):
    with pytest.warns(ConvergenceWarning, match="after 60 steps") as caught:
        result = lt.em(Linkage(), ANIMALS, start=0.5, solver=solver, tol=0, max_iter=60)
    assert (result.status, result.n_iter) == ("max_iter", 60)
    assert caught[0].filename == __file__


def test_no_steps_evaluate_the_start():
    result = lt.em(Linkage(), ANIMALS, start=0.5, max_iter=0)
    assert (result.params, result.n_iter, result.n_passes) == (0.5, 0, 1)
    assert result.objective == pytest.approx(125 * np.log(5 / 8) + 72 * np.log(1 / 8))


def test_a_start_at_the_optimum_converges_at_once():
    result = lt.em(Linkage(), ANIMALS, start=(15 + np.sqrt(53809)) / 394)
    assert (result.status, result.n_iter) == ("converged", 1)


@pytest.mark.parametrize("settings", [{"start": 0.5}, {"n_init": 3}, {"n_init": "auto"}])
def test_a_falling_objective_is_an_error(settings):
    model = offering(Linkage(), m_step=lambda t, _: t / 2)
    with pytest.raises(lt.ObjectiveDecreased, match=r"fell from -\d+.* at step \d"):
        lt.em(model, ANIMALS, random_state=0, **settings)


def test_an_objective_that_is_not_finite_is_an_error():
    with pytest.raises(ValueError, match="nan at the starting parameters"):
        lt.em(Linkage(), ANIMALS, start=np.nan)
    with pytest.raises(ValueError, match="to nan at step 1"):
        lt.em(offering(Linkage(), m_step=lambda *_: np.nan), ANIMALS, start=0.5)


def test_a_log_prior_is_added_once_however_many_batches_there_are():
    def log_prior(t):
        return 5000 * np.log(t * (1 - t))

    def m_step(_, stats):
        return (stats[0] + 5000) / (sum(stats) + 10_000)

    rows = ANIMALS.X.repeat(50 * ANIMALS.weights, axis=0)
    model = offering(Linkage(), log_prior=log_prior, m_step=m_step)
    result, grid = lt.em(model, rows, start=0.9), np.linspace(0.5, 0.6, 2001)
    best = max(50 * Linkage().e_step(t, ANIMALS)[1] + log_prior(t) for t in grid)
    assert result.objective == pytest.approx(best, abs=1e-3)


class Newton:
    """The log of a Poisson rate by Newton's method, which overshoots from below."""

    def initialize(self, sample, rng):
        return 0.0

    def e_step(self, log_rate, batch):
        observed = batch.weights @ batch.X[:, 0]
        expected = batch.weights.sum() * np.exp(min(log_rate, 600))
        return (observed - expected, expected), observed * log_rate - expected

    def m_step(self, log_rate, stats):
        return log_rate + stats[0] / stats[1]

    def shorten(self, before, proposal, fraction):
        return before + fraction * (proposal - before)


@pytest.mark.parametrize("start", [-3.0, -10.0])
def test_a_step_that_overshoots_is_shortened(start):
    result = lt.em(Newton(), [[4], [6]], start=start)
    assert result.params == pytest.approx(np.log(5), abs=0.01)
    assert result.n_passes > result.n_iter + 1
    assert_rises(result.trace)
    with pytest.raises(lt.ObjectiveDecreased):
        lt.em(offering(Newton(), shorten=None), [[4], [6]], start=start)


def test_a_model_may_have_its_own_stop():
    model = offering(
        Linkage(), has_converged=lambda before, after: after.params - before.params < 0.02
    )
    result = lt.em(model, ANIMALS, start=0.5, tol=1e-12)
    assert (result.status, result.n_iter) == ("converged", 2)


def test_a_degenerate_fit_is_returned_with_a_warning():
    with pytest.warns(ConvergenceWarning, match="degenerate"):
        result = lt.em(offering(Linkage(), is_degenerate=lambda t, _: t > 0.6), ANIMALS, start=0.5)
    assert result.status is lt.Status.DEGENERATE


def test_a_collapse_that_uses_up_the_digits_ends_at_the_last_finite_step():
    model = offering(
        Linkage(),
        m_step=lambda t, _: 0.61 if t < 0.6 else np.nan,
        is_degenerate=lambda t, _: t > 0.6,
    )
    with pytest.warns(ConvergenceWarning, match="degenerate"):
        result = lt.em(model, ANIMALS, start=0.5)
    assert result.params == 0.61
    assert np.isfinite(result.trace).all()


def test_a_collapse_within_one_step_is_degenerate_too():
    """A variance often goes from small to exactly zero, and the objective from finite to NaN."""
    model = offering(Linkage(), m_step=lambda *_: 0.0, is_degenerate=lambda t, _: t < 1e-8)
    with np.errstate(divide="ignore"), pytest.warns(ConvergenceWarning, match="degenerate"):
        result = lt.em(model, ANIMALS, start=0.5)
    assert (result.status, result.params) == ("degenerate", 0.5)
