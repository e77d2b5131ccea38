"""Families that users write."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from support import assert_rises

import latentia as lt
from latentia.families.catalogue import FAMILIES

RNG = np.random.default_rng(0)
Z = np.arange(600) // 50 % 3 // 2
WAITS = RNG.exponential(np.array([[1.0, 2e6], [12.0, 1e5]])[Z])


class Bare(lt.Family):
    parameters = {"mean": "scale"}

    def log_density(self, x, p):
        return -x / p.mean - np.log(p.mean)


class Exponential(Bare):
    support = "above 0"

    def outside(self, x):
        return x <= 0

    def statistics(self, x, p):
        return {"x": x}

    def m_step(self, means, p):
        return {"mean": means["x"]}


class Normal(lt.Family):
    parameters = {"centre": "location", "width": "scale"}

    def log_density(self, x, p):
        return stats.norm.logpdf(x, p.centre, p.width)

    def log_survival(self, x, p):
        return stats.norm.logsf(x, p.centre, p.width)


@pytest.mark.parametrize("kind", [lt.Mixture, lt.HMM])
def test_newton_steps_end_where_the_users_own_do(kind):
    bare, own = (
        kind(2, families=family, random_state=0).fit(WAITS) for family in (Bare, Exponential)
    )
    assert bare.log_likelihood_ == pytest.approx(own.log_likelihood_, abs=0.01)
    assert_allclose(own.distributions_["exponential"].mean, [[1, 2e6], [12, 1e5]], rtol=0.2)
    assert_rises(bare.trace_)


def test_errors_are_those_of_the_same_built_in_family():
    X = RNG.normal(1e4 + 400 * Z, 100)[:, None]
    own, usual = (
        lt.Mixture(2, families=family, random_state=0).fit(X) for family in (Normal, "gaussian")
    )
    ours, theirs = (lt.standard_errors(model, X)["distributions_"] for model in (own, usual))
    assert_allclose(ours["normal"].centre, theirs["gaussian"].means, rtol=0.01)


def test_selection_imputation_and_sampling_need_nothing_more():
    table = pd.DataFrame({"wait": WAITS[:, 0], "x": RNG.normal(6 * Z)})
    model = lt.select(
        lt.Mixture(families={"wait": Bare}, random_state=0), table, grid={"n_components": [1, 2, 3]}
    ).best
    assert (model.n_components, model.families_) == (2, {"wait": "bare", "x": "gaussian"})
    filled = model.impute(pd.DataFrame({"wait": [np.nan], "x": [0.0]}))
    assert filled["wait"][0] == pytest.approx(1, rel=0.15)
    rows, z = model.sample(4000)
    assert rows["wait"][z == 0].mean() == pytest.approx(1, rel=0.15)


def test_a_file_opens_only_with_the_class(tmp_path):
    model = lt.Mixture(2, families={1: Exponential}, random_state=0).fit(WAITS)
    model.save(path := tmp_path / "m.lt")
    for given in ([], [Bare]):
        with pytest.raises(ValueError, match=r"'exponential'.*families="):
            lt.load(path, families=given)
    built = lt.Mixture.from_parameters(
        families=model.families,
        families_=model.families_,
        weights_=model.weights_,
        distributions_=model.distributions_,
    )
    for twin in (lt.load(path, families=[Exponential]), pickle.loads(pickle.dumps(model)), built):
        assert_allclose(twin.score_samples(WAITS), model.score_samples(WAITS), rtol=1e-12)
    assert lt.load(path, families=[Exponential]).families == {1: Exponential}


def test_bad_families_and_cells_are_named():
    with pytest.raises(ValueError, match="row 0: -1 is not above 0"):
        lt.Mixture(families=Exponential).fit([[-1.0], [2.0]])
    with pytest.raises(ValueError, match="needs parameters and a log_density"):
        lt.Mixture(families=type("Empty", (lt.Family,), {})).fit(WAITS)
    with pytest.raises(ValueError, match='"gamma" is taken'):
        lt.Mixture(families=type("Gamma", (Bare,), {})).fit(WAITS)
    with pytest.raises(ValueError, match='did you mean "positive"'):
        type("Slip", (lt.Family,), {"parameters": {"rate": "postive"}})


@pytest.mark.parametrize(
    ("name", "X"),
    [
        ("weibull", RNG.weibull(1.5, (800, 2)) * 40),
        ("lognormal", RNG.lognormal(3, 0.7, (800, 2))),
        ("zero_inflated_poisson", RNG.poisson(3, (800, 2)) * (RNG.random((800, 2)) > 0.3)),
        ("von_mises_fisher", RNG.normal(1, size=(800, 4))),
    ],
)
def test_the_built_in_families_pass_the_kit(name, X):
    assert lt.check_family(FAMILIES[name].kind, X) is None


@pytest.mark.parametrize(
    ("method", "slip", "fault"),
    [
        ("log_density", lambda self, x, p: -x / p.mean - np.log(p.mean) + 0.1, "adds up to"),
        ("m_step", lambda self, means, p: {"mean": 1.1 * means["x"]}, "m_step"),
        ("sample", lambda self, p, n, rng: rng.exponential(1.2 * p.mean, (n, 1)), "sample"),
        ("log_survival", lambda self, x, p: -x / p.mean / 2, "log_survival"),
        ("moments", lambda self, p: (2 * p.mean, p.mean), "moments"),
    ],
)
def test_the_kit_finds_a_slip(method, slip, fault):
    with pytest.raises(AssertionError, match=fault):
        lt.check_family(type("Slip", (Exponential,), {method: slip}), WAITS[Z == 0, 0])


TIMES, LIMITS = RNG.weibull(2, 400) * 50, RNG.uniform(10, 120, 400)
SEEN = pd.DataFrame({"time": np.minimum(TIMES, LIMITS), "lost": TIMES > LIMITS})


@pytest.mark.parametrize(
    ("family", "peer"),
    [
        ("weibull", stats.weibull_min),
        ("lognormal", stats.lognorm),
        ("gaussian", stats.norm),
        (Normal, stats.norm),
    ],
)
def test_censored_cells_give_scipys_fit(family, peer):
    cells = stats.CensoredData.right_censored(SEEN["time"], SEEN["lost"])
    theirs = peer(*peer.fit(cells, **({} if peer is stats.norm else {"floc": 0})))
    model = lt.Mixture(1, families=family).fit(SEEN, censored={"time": "lost"})
    each = np.where(SEEN["lost"], theirs.logsf(SEEN["time"]), theirs.logpdf(SEEN["time"]))
    assert model.log_likelihood_ == pytest.approx(each.sum(), abs=0.002)
    assert_allclose(model.score_samples(SEEN), each, atol=0.02)
    assert_array_equal(
        model.score_samples(SEEN[["time"]], censored=SEEN["lost"]), model.score_samples(SEEN)
    )


def test_bad_censoring_names_its_cause():
    both = SEEN.assign(x=RNG.normal(size=400))
    for options, X, censored, cause in [
        ({}, both, {"time": "lost"}, "diagonal covariance"),
        ({}, both, "lost", "which column"),
        ({"families": "gamma"}, SEEN, {"time": "lost"}, "cannot take censored"),
        (
            {"families": "weibull"},
            SEEN.assign(lost=True),
            "lost",
            'every cell of "time" is censored',
        ),
        ({"families": "weibull"}, SEEN.assign(lost=2), "lost", "neither true nor false"),
        ({"families": "weibull"}, SEEN.assign(time=0), "lost", "0 is not a time above 0"),
    ]:
        with pytest.raises(ValueError, match=cause):
            lt.Mixture(1, **options).fit(X, censored=censored)
    assert lt.select(lt.Mixture(), both, censored={"time": "lost"}).best.covariance_type.endswith(
        "I"
    )
