import numpy as np
import pytest
from engine.models import ANIMALS, HardMeans, Linkage, Means, offering, two_groups
from sklearn.exceptions import ConvergenceWarning
from support import assert_rises, groups

import latentia as lt

CENTRES = np.array([[0.0], [10.0], [20.0], [40.0], [50.0]])
X = groups(CENTRES, 20)[0]
BEST = lt.em(Means(5), X, start=CENTRES).objective


def watched(model, samples):
    initialize = model.initialize
    return offering(
        model, initialize=lambda rows, rng: samples.append(rows) or initialize(rows, rng)
    )


def test_a_count_runs_that_many_starts_and_keeps_the_best():
    samples, steps = [], []
    result = lt.em(watched(Means(5), samples), X, n_init=12, random_state=0, callback=steps.append)
    assert len(samples) == result.search.n_starts == 12
    assert result.objective == pytest.approx(max(step.objective for step in steps), abs=1e-9)
    assert 1 <= result.search.n_agreeing < 12


def test_a_start_from_the_user_is_run_alone():
    samples = []
    result = lt.em(watched(Means(5), samples), X, start=CENTRES, n_init="auto")
    assert (samples, result.search) == ([], (1, 1))


def test_moves_that_return_to_the_best_fit_are_not_agreeing_starts():
    poor = np.array([[0.0], [0.1], [0.2], [0.3], [45.0]])
    starts = iter([CENTRES])
    model = offering(
        Means(5),
        initialize=lambda rows, rng: next(starts, poor),
        moves=lambda point, context: [lambda: CENTRES] * 5,
    )
    search = lt.em(model, X, n_init="auto", random_state=0, n_jobs=1).search
    assert search.n_starts > search.n_agreeing == 1


@pytest.mark.parametrize("model", [Means, HardMeans])
def test_the_search_finds_what_single_starts_miss(model):
    def found(n_init):
        fits = [lt.em(model(5), X, n_init=n_init, random_state=seed) for seed in range(6)]
        return [fit.objective == pytest.approx(BEST, abs=2e-3) for fit in fits]

    assert all(found("auto"))
    assert not all(found(1))


def test_an_easy_search_stops_early():
    easy = lt.em(Linkage(), ANIMALS, n_init="auto", random_state=0).search
    hard = lt.em(Means(5), X, n_init="auto", random_state=0).search
    assert easy.n_agreeing == easy.n_starts < hard.n_starts


@pytest.mark.parametrize("n_init", [1, "auto"])
def test_a_users_model_starts_and_ends_on_every_row(n_init):
    samples, rows = [], two_groups(6000)
    result = lt.em(watched(Means(), samples), rows, n_init=n_init, random_state=0)
    assert len(samples[0]) == len(rows)
    assert result.objective == pytest.approx(Means().e_step(result.params, lt.Batch(rows))[1])
    assert result.status == "converged"
    assert_rises(result.trace)


@pytest.mark.parametrize("n_init", [12, "auto"])
def test_a_sound_fit_beats_a_likelier_degenerate_one(n_init):
    model = offering(Means(5), is_degenerate=lambda _, stats: np.ptp(stats[0]) < 1)
    result = lt.em(model, X, n_init=n_init, random_state=0)
    assert result.status == "converged"
    assert result.objective < BEST - 10


@pytest.mark.parametrize("n_init", [12, "auto"])
def test_when_every_start_is_degenerate_the_best_is_returned(n_init):
    with pytest.warns(ConvergenceWarning, match="degenerate"):
        result = lt.em(
            offering(Means(5), is_degenerate=lambda *_: True), X, n_init=n_init, random_state=0
        )
    assert result.status == "degenerate"
    assert result.objective == pytest.approx(BEST, abs=2e-3)


@pytest.mark.parametrize("n_init", [12, "auto"])
def test_failed_starts_are_dropped_unless_all_fail(n_init):
    model = offering(Linkage(), initialize=lambda _, rng: rng.choice([np.nan, 0.5]))
    result = lt.em(model, ANIMALS, n_init=n_init, random_state=0)
    assert result.params == pytest.approx(0.6268, abs=1e-3)
    assert result.search.n_agreeing < result.search.n_starts
    with pytest.raises(ValueError, match="nan at the starting parameters"):
        lt.em(offering(Linkage(), initialize=lambda *_: np.nan), ANIMALS, n_init=n_init)


def test_finalists_keep_their_parameters_when_near_ties_form_a_chain():
    """-1.12 ties with -1.05, which ties with -1; a large table sends the finalists on."""
    heights = iter([-1.05, -1.12])
    model = offering(
        Linkage(),
        initialize=lambda *_: next(heights, -1.0),
        e_step=lambda height, batch: (0.0, height * len(batch) / 4096),
        m_step=lambda height, _: height,
    )
    assert lt.em(model, np.zeros((10_000, 1)), n_init="auto", n_jobs=1).params == -1
