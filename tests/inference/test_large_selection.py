"""The number of groups in a large table is chosen on a sample."""

import numpy as np
import pytest

import latentia as lt
from latentia.inference import selection


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(selection, "_LARGE_TABLE", 4000)
    monkeypatch.setattr(selection, "_FIRST_SAMPLE_ROWS", 500)


def test_clear_groups_are_counted_on_the_first_sample_and_fitted_to_all_the_rows():
    rng = np.random.default_rng(0)
    X = rng.normal(9 * np.eye(3)[rng.choice(3, 9000, p=[0.2, 0.5, 0.3])])
    choice = lt.select(lt.Mixture(random_state=0), X)
    alone = lt.Mixture(**choice.best.get_params()).fit(X)
    assert (choice.best.n_components, choice.n_sampled) == (3, 500)
    assert choice.best.log_likelihood_ == pytest.approx(alone.log_likelihood_, abs=0.05)
    assert choice.best.weights_ == pytest.approx([0.5, 0.3, 0.2], abs=0.02)
    assert "sample of 500 rows" in " ".join(str(lt.summary(choice)).split())


def test_the_sample_grows_before_it_finds_no_groups_and_bic_takes_every_row():
    X = np.random.default_rng(0).normal(size=(9000, 2))
    choice = lt.select(lt.Mixture(random_state=0), X)
    assert (choice.best.n_components, choice.n_sampled) == (1, 2000)
    assert lt.select(lt.Mixture(random_state=0), X, grid={"n_components": [1, 2]}).n_sampled == 0
