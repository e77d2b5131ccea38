"""`HMM` against enumeration and closed forms, and on the inputs that break Baum-Welch."""

import itertools

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp
from scipy.stats import norm, poisson
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score as agreement
from support import assert_rises

import latentia as lt

QUICK = {"n_init": 1, "random_state": 0}
STICKY = np.array([[0.95, 0.05], [0.1, 0.9]])
FORWARD = {
    "startprob_": np.array([1.0, 0, 0]),
    "transmat_": np.array([[0.9, 0.1, 0], [0, 0.9, 0.1], [0, 0, 1]]),
}


def chain(transitions, n, seed=0):
    z, steps = [0], np.cumsum(transitions, axis=1)
    for draw in np.random.default_rng(seed).random(n - 1):
        z.append(np.searchsorted(steps[z[-1]], draw))
    return np.array(z)


def around(centres, z, seed=1):
    means = np.reshape(centres, (len(centres), -1))[z]
    return means + np.random.default_rng(seed).normal(size=means.shape)


def with_missing(table, share=0.15):
    return table.mask(np.random.default_rng(2).random(table.shape) < share)


def emitted(family):
    """Two columns that tell the states of Z apart."""
    rng, z = np.random.default_rng(3), np.column_stack([Z, Z])
    draws = {
        "gaussian": lambda: rng.normal(3 * z),
        "student": lambda: 4 * z + rng.standard_t(4, z.shape),
        "categorical": lambda: np.where(rng.random(z.shape) < 0.1 + 0.8 * z, "yes", "no"),
        "poisson": lambda: rng.poisson(2 + 6 * z),
        "negative_binomial": lambda: rng.negative_binomial(4, 0.7 - 0.5 * z),
        "gamma": lambda: rng.gamma(4, 1 + 3 * z),
        "multinomial": lambda: rng.multinomial(12, np.array([[0.8, 0.2], [0.3, 0.7]])[Z]),
    }
    return pd.DataFrame(draws[family](), columns=[f"{family}_a", f"{family}_b"])


Z = chain(STICKY, 400)
X = around([0, 3], Z)
LENGTHS = [1, 2, 146, 1, 250]
IDS = np.repeat(list("ebadc"), LENGTHS)
STAGES = np.tile(np.repeat([0, 1, 2], 8), 15)
FAMILIES = [
    *("gaussian", "student", "categorical", "poisson"),
    *("negative_binomial", "gamma", "multinomial"),
]
MIXED = pd.DataFrame(
    {
        "heat": X[:, 0],
        "faults": emitted("poisson").iloc[:, 0],
        "alarm": emitted("categorical").iloc[:, 0],
    }
)
SHORT = pd.DataFrame(
    {
        "heat": [0.2, np.nan, 1.4, np.nan, 1.7, 3.1, 1.5],
        "faults": [3, 5, np.nan, np.nan, 4, 6, 5],
        "alarm": ["no", "yes", "no", None, None, "yes", "no"],
    }
)


@pytest.fixture(scope="module")
def mixed():
    model = lt.HMM(families={"faults": "poisson"}, **QUICK)
    return model.fit(with_missing(MIXED), lengths=[20] * 20)


def every_path(fitted, table):
    """The paths through the rows of a table like MIXED, and the log of each one's joint density."""
    heat, faults, alarm = map(fitted.distributions_.get, ["gaussian", "poisson", "categorical"])
    by_level = dict(zip(alarm.levels["alarm"], alarm.probabilities["alarm"].T, strict=True))
    terms = [
        norm.logpdf(table[["heat"]], heat.means.ravel(), np.sqrt(heat.covariances.ravel())),
        poisson.logpmf(table[["faults"]], faults.rates.ravel()),
        np.log([by_level.get(level, np.ones(2)) for level in table.alarm]),
    ]
    paths = np.array(list(itertools.product([0, 1], repeat=len(table))))
    joint = np.nansum(terms, axis=0)[np.arange(len(table)), paths].sum(axis=1)
    joint += np.log(fitted.transmat_[paths[:, :-1], paths[:, 1:]]).sum(axis=1)
    return paths, joint + np.log(fitted.startprob_[paths[:, 0]])


def smoothed(paths, joint):
    ones = np.exp(joint - logsumexp(joint)) @ paths
    return np.column_stack([1 - ones, ones])


def assert_sound(fitted, table, **per_row):
    assert_rises(fitted.trace_)
    assert_allclose(fitted.transmat_.sum(axis=1), 1)
    assert_allclose(fitted.predict_proba(table, **per_row).sum(axis=1), 1)
    assert fitted.score(table, **per_row) * len(table) == pytest.approx(fitted.log_likelihood_)


# What a state emits


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_finds_the_states_through_missing_cells(family):
    table = with_missing(emitted(family))
    fitted = lt.HMM(families=family, **QUICK).fit(table, lengths=LENGTHS)
    assert fitted.converged_
    assert_sound(fitted, table, lengths=LENGTHS)
    assert agreement(Z, fitted.predict(table, lengths=LENGTHS)) > 0.7
    assert not fitted.impute(table, lengths=LENGTHS).isna().any(axis=None)

    drawn, ahead = fitted.sample(3000)[0], fitted.forecast(table, 300).values
    assert list(drawn) == list(ahead) == list(table)
    if family != "categorical":
        assert_allclose(drawn.mean(), table.mean(), rtol=0.3)
        assert_allclose(ahead.iloc[-1], table.mean(), rtol=0.3)


def test_all_the_families_fit_one_table():
    table = with_missing(pd.concat(map(emitted, FAMILIES), axis=1))
    families = {name: name[:-2] for name in table}
    fitted = lt.HMM(families=families, **QUICK).fit(table)
    assert fitted.families_ == families
    assert_sound(fitted, table)
    assert agreement(Z, fitted.predict(table)) > 0.98


@pytest.mark.parametrize("structure", [*lt.COVARIANCE_TYPES, "full", "tied", "diag", "spherical"])
def test_with_known_states_every_structure_is_that_of_a_mixture(structure):
    table = around([[0, 0, 0], [3, 2, 1]], Z) @ [[1, 0.5, 0], [0, 1, 0.3], [0, 0, 2]]
    hidden = lt.HMM(covariance_type=structure, **QUICK).fit(table)
    assert_sound(hidden, table)
    assert agreement(Z, hidden.predict(table)) > 0.8

    known = lt.HMM(covariance_type=structure, **QUICK).fit(table, labels=Z)
    mixture = lt.Mixture(2, covariance_type=structure, **QUICK).fit(table, labels=Z)
    for ours, theirs in zip(*(m.distributions_["gaussian"] for m in (known, mixture)), strict=True):
        assert_allclose(ours, theirs, atol=0.01)
    assert known.n_parameters_ == mixture.n_parameters_ + 2


# What a fitted chain says about rows


def test_score_path_and_posterior_are_those_of_enumeration(mixed):
    paths, joint = every_path(mixed, SHORT)
    assert mixed.score_samples(SHORT).sum() == pytest.approx(logsumexp(joint))
    assert_array_equal(mixed.predict(SHORT), paths[joint.argmax()])
    assert_allclose(mixed.predict_proba(SHORT), smoothed(paths, joint), atol=1e-9)


def test_the_filter_does_not_look_ahead(mixed):
    expected = [smoothed(*every_path(mixed, SHORT[: t + 1]))[t] for t in range(len(SHORT))]
    assert_allclose(mixed.filter(SHORT), expected, atol=1e-9)


def test_known_states_rule_out_the_other_paths(mixed):
    paths, joint = every_path(mixed, SHORT)
    joint[paths[:, 3] != 1] = -np.inf
    labels = [-1, -1, -1, 1, -1, -1, -1]
    assert_array_equal(mixed.predict(SHORT, labels=labels), paths[joint.argmax()])
    assert_allclose(mixed.predict_proba(SHORT, labels=labels), smoothed(paths, joint), atol=1e-9)


def test_a_forecast_is_the_posterior_of_empty_rows_after_each_sequence(mixed):
    forecast = mixed.forecast(SHORT, 3, lengths=[2, 5])
    padded = [
        part.reset_index(drop=True).reindex(range(len(part) + 3)) for part in (SHORT[:2], SHORT[2:])
    ]
    expected = np.vstack([smoothed(*every_path(mixed, part))[-3:] for part in padded])
    assert_allclose(forecast.probabilities, expected, atol=1e-9)
    assert_allclose(forecast.values[["heat"]], expected @ mixed.distributions_["gaussian"].means)
    assert_allclose(forecast.values[["faults"]], expected @ mixed.distributions_["poisson"].rates)
    assert set(forecast.values.alarm) <= {"yes", "no"}


def test_missing_cells_are_filled_from_the_rows_around_them(mixed):
    filled, q = mixed.impute(SHORT), smoothed(*every_path(mixed, SHORT))
    means = q @ mixed.distributions_["gaussian"].means.ravel()
    assert_allclose(filled.heat, SHORT.heat.fillna(pd.Series(means)))
    assert filled.alarm.isin(["yes", "no"]).all()


def test_a_sample_follows_the_chain(mixed):
    table, z = mixed.sample(lengths=[10] * 2000)
    runs = z.reshape(-1, 10)
    moves = pd.crosstab(runs[:, :-1].ravel(), runs[:, 1:].ravel(), normalize="index")
    assert_allclose(moves, mixed.transmat_, atol=0.01)
    assert runs[:, 0].mean() == pytest.approx(mixed.startprob_[1], abs=0.03)
    means = mixed.distributions_["gaussian"].means.ravel()
    assert_allclose(table.heat.groupby(z).mean(), means, atol=0.05)
    assert table.equals(mixed.sample(20_000, lengths=[10] * 2000)[0])


@pytest.mark.parametrize("lengths", [[np.inf], ["ten"], [0], 5])
def test_a_sample_checks_its_lengths(mixed, lengths):
    with pytest.raises(ValueError, match="whole number"):
        mixed.sample(lengths=lengths)


def test_the_summary_gives_transitions_stays_and_long_run_shares():
    start = {"transmat_": [[0.95, 0.05], [0.2, 0.8]], "means_": [[0], [3]]}
    text = str(lt.summary(lt.HMM(fixed=["transmat_"], **QUICK).fit(X, start=start)))
    first, second = (
        line.split()[2:6]
        for line in text.split("Transitions")[1].splitlines()
        if line.strip().startswith("state")
    )
    assert [float(cell.rstrip("%")) for cell in first + second] == [95, 5, 20, 80, 20, 80, 5, 20]


def test_a_saved_chain_comes_back_the_same(mixed, tmp_path):
    mixed.save(tmp_path / "chain.lt")
    loaded = lt.load(tmp_path / "chain.lt")
    assert_array_equal(loaded.predict_proba(SHORT), mixed.predict_proba(SHORT))
    assert loaded.forecast(SHORT, 2).values.equals(mixed.forecast(SHORT, 2).values)
    assert str(lt.summary(loaded)) == str(lt.summary(mixed))


# Sequences


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame({"x": X[:, 0], "id": IDS}),
        pd.DataFrame({"x": X[:, 0], "id": pd.Categorical(IDS)}),
        pd.DataFrame({"x": X[:, 0], "id": np.repeat([9.5, 2, 7, 0, 1], LENGTHS)}),
        pd.DataFrame({"x": X[:, 0], "id": np.repeat([9, 2, 7, 0, 1], LENGTHS).astype("M8[D]")}),
        pl.DataFrame({"x": X[:, 0], "id": pl.Series(IDS, dtype=pl.Enum(list("abcde")))}),
        pa.table({"x": X[:, 0], "id": pa.chunked_array([IDS[:100], IDS[100:]])}),
    ],
    ids=["text", "category", "floats", "dates", "enum", "chunks"],
)
def test_ids_of_any_type_say_what_lengths_say(table):
    expected = lt.HMM(**QUICK).fit(X, lengths=LENGTHS).log_likelihood_
    assert lt.HMM(**QUICK).fit(table, sequences="id").log_likelihood_ == expected
    assert lt.HMM(**QUICK).fit(X, sequences=table["id"]).log_likelihood_ == expected


def test_sequences_are_independent(mixed):
    apart = [mixed.predict_proba(part) for _, part in MIXED.groupby(IDS, sort=False)]
    assert_allclose(mixed.predict_proba(MIXED, sequences=IDS), np.vstack(apart), atol=1e-9)


def test_sequences_of_one_row_are_a_mixture():
    fitted, mixture = lt.HMM(**QUICK).fit(X, lengths=[1] * 400), lt.Mixture(2, **QUICK).fit(X)
    assert fitted.log_likelihood_ == pytest.approx(mixture.log_likelihood_, abs=0.01)


def test_a_file_is_read_as_its_table_is(mixed, tmp_path):
    table = MIXED.assign(id=IDS)
    table.to_parquet(tmp_path / "t.parquet")
    scan = lt.scan(tmp_path / "t.parquet")
    assert_allclose(mixed.filter(scan, sequences="id"), mixed.filter(table, sequences="id"))
    streamed, held = (mixed.forecast(source, 2, sequences="id") for source in (scan, table))
    assert_allclose(streamed.probabilities, held.probabilities)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"lengths": [100, 200]}, "add up to 300, but the table has 400 rows.*row 300"),
        ({"lengths": [300, 200, 5]}, r"lengths\[1\] runs past the end"),
        ({"lengths": [400, 0]}, r"lengths\[1\] is 0"),
        ({"lengths": [199.5, 200.5]}, r"lengths\[0\] is 199.5"),
        ({"lengths": [400, np.nan]}, r"lengths\[1\] is nan"),
        ({"lengths": 400}, "one for each sequence"),
        ({"lengths": [[200], [100, 100]]}, "one for each sequence"),
        ({"lengths": [400], "sequences": IDS}, "not both"),
        ({"sequences": [*"a" * 7, *"b" * 3, *"a" * 390]}, 'row 10: "a" comes back'),
        ({"sequences": [1.0] * 5 + [np.nan] * 395}, "row 5: the id is missing"),
        ({"sequences": [1, 2]}, "the table has 400 rows"),
        ({"y": [200, 200]}, "lengths="),
        ({"y": 400}, "lengths="),
        ({"y": "id"}, "sequences="),
        ({"lengths": [200, 200], "sample_weight": [1, 2, 3]}, "there are 2 sequences"),
        ({"lengths": [200, 200], "sample_weight": np.arange(400)}, "row 1: sample_weight changes"),
    ],
)
def test_an_error_in_the_sequences_names_the_place(arguments, message):
    with pytest.raises(ValueError, match=message):
        lt.HMM().fit(X, **arguments)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_weight_is_that_many_copies_of_a_sequence():
    options = {"tol": 0, "max_iter": 5, "solver": "plain"}
    start = {"startprob_": [0.5, 0.5], "transmat_": STICKY}
    start |= {"means_": [[0], [2]], "covariances_": np.ones((2, 1, 1))}
    weighted = lt.HMM(**options).fit(X, None, [2, 0, 1], lengths=[100, 50, 250], start=start)
    rows = np.r_[:100, :100, 150:400]
    copied = lt.HMM(**options).fit(X[rows], lengths=[100, 100, 250], start=start)
    assert weighted.log_likelihood_ == pytest.approx(copied.log_likelihood_)
    assert_allclose(weighted.transmat_, copied.transmat_)


def test_threads_change_no_bit():
    table, lengths = np.tile(X, (100, 1)), LENGTHS * 100
    one, three = (lt.HMM(n_jobs=n, **QUICK).fit(table, lengths=lengths) for n in (1, 3))
    assert_array_equal(one.trace_, three.trace_)


# What the user knows


def test_with_every_state_known_transitions_are_counts():
    fitted = lt.HMM(**QUICK).fit(X, labels=Z)
    assert_allclose(fitted.transmat_, pd.crosstab(Z[:-1], Z[1:], normalize="index"))


def test_a_few_labels_number_the_states():
    labels = np.where(np.arange(400) % 25, -1, 1 - Z)
    fitted = lt.HMM(random_state=0).fit(X, labels=labels)
    assert (fitted.predict(X) == 1 - Z).mean() > 0.95


def test_a_label_outranks_a_probability_that_was_fitted_to_zero():
    halves, labels = np.repeat([0, 1], 200), np.where(np.arange(400) % 25, -1, Z)
    fitted = lt.HMM().fit(X, lengths=[200, 200], labels=labels, start=halves)
    assert fitted.log_likelihood_ > -1000

    fitted = lt.HMM(prior=None, **QUICK).fit(X, labels=Z)
    assert_array_equal(fitted.startprob_, [1, 0])
    assert_array_equal(fitted.predict(X[:3], labels=[1, 0, 1]), [1, 0, 1])
    assert_allclose(fitted.predict_proba(X[:3], labels=[1, 0, 1])[:, 1], [1, 0, 1], atol=1e-12)


def test_a_warm_start_can_leave_a_fitted_zero():
    later = X[Z.argmax() :]  # begins in the other state
    warm = lt.HMM(warm_start=True, **QUICK).fit(X, labels=Z).fit(later)
    assert warm.log_likelihood_ == pytest.approx(
        lt.HMM(**QUICK).fit(later).log_likelihood_, abs=0.01
    )


def test_zeros_stay_zero_and_are_no_parameters(tmp_path):
    table, lengths = around([4, 0, 8], STAGES), [24] * 15
    fitted = lt.HMM(3, random_state=0).fit(table, lengths=lengths, start=FORWARD)
    assert (fitted.predict(table, lengths=lengths) == STAGES).mean() > 0.97
    assert (np.diff(fitted.sample(100)[1]) >= 0).all()
    assert (np.diff(fitted.predict([[400.0], [0], [8], [-400], [4]])) >= 0).all()
    assert "for good" in str(lt.summary(fitted))

    fitted.save(tmp_path / "chain.lt")
    again = lt.load(tmp_path / "chain.lt").set_params(warm_start=True).fit(table, lengths=lengths)
    for model in fitted, again:
        assert_array_equal(model.transmat_ == 0, FORWARD["transmat_"] == 0)
        assert_array_equal(model.startprob_, [1, 0, 0])
        assert model.n_parameters_ == 2 + 6


def test_labels_that_the_zeros_forbid_are_an_error_at_their_row():
    table, labels = around([0, 4, 8], STAGES), np.full(len(STAGES), -1)
    fitted = lt.HMM(3, **QUICK).fit(table, lengths=[24] * 15, start=FORWARD)
    labels[[5, 9]] = 1, 0
    with pytest.raises(ValueError, match=r"row 9: .* no way to reach state 0"):
        lt.HMM(3).fit(table, labels=labels, start=FORWARD)
    with pytest.raises(ValueError, match=r"row 9: .* no way to reach state 0"):
        fitted.predict_proba(table, labels=labels)
    with pytest.raises(ValueError, match=r"row 5: .* no way to reach state 1"):
        fitted.predict(table, labels=labels, lengths=[5, 355])
    assert_array_equal(fitted.predict(table, labels=labels, lengths=[4, 2, 354])[[5, 9]], [1, 0])


@pytest.mark.parametrize(
    ("name", "value", "count"),
    [
        ("startprob_", [0.3, 0.7], 1),
        ("transmat_", [[0.8, 0.2], [0.3, 0.7]], 2),
        ("means_", [[0.5], [2.5]], 2),
        ("covariances_", [[[2.0]], [[2.0]]], 2),
    ],
)
def test_a_fixed_part_keeps_its_value(name, value, count):
    fitted = lt.HMM(fixed=[name], **QUICK).fit(X, start={name: value})
    gaussian = fitted.distributions_["gaussian"]
    assert_allclose(getattr(gaussian, name[:-1], getattr(fitted, name, None)), value)
    assert fitted.n_parameters_ == 7 - count
    assert_sound(fitted, X)


def test_fixed_distributions_leave_only_the_chain_to_fit(mixed):
    model = lt.HMM(families={"faults": "poisson"}, fixed=["distributions_"], **QUICK)
    model.fit(MIXED, start={"distributions_": mixed.distributions_})
    assert_allclose(model.distributions_["poisson"].rates, mixed.distributions_["poisson"].rates)
    assert model.n_parameters_ == 3


# Hard cases


def test_a_state_that_is_never_visited_harms_no_other():
    start = {"startprob_": [0.4, 0.4, 0.2], "transmat_": np.full((3, 3), 1 / 3)}
    start |= {"means_": [[0], [3], [1e4]], "covariances_": np.ones((3, 1, 1))}
    with pytest.warns(ConvergenceWarning):
        fitted = lt.HMM(3, prior=None).fit(X, start=start)
    assert fitted.status_ == "degenerate"
    assert_sound(fitted, X)
    assert fitted.log_likelihood_ > lt.HMM(prior=None, **QUICK).fit(X).log_likelihood_ - 0.01
    assert "nan" not in str(lt.summary(fitted))


def test_a_state_that_is_never_left_still_has_transitions():
    z = np.tile([0, 0, 0, 1, 1, 1, 0, 2], 40)
    table, lengths = around([0, 6, 40], z), [8] * 40
    fitted = lt.HMM(3, random_state=0).fit(table, lengths=lengths)
    assert fitted.converged_
    assert_sound(fitted, table, lengths=lengths)
    assert_allclose(fitted.forecast(table, 5, lengths=lengths).probabilities.sum(axis=1), 1)


def test_a_stuck_sensor_is_not_called_converged():
    stuck = X.copy()
    stuck[100:250] = 1.5
    with pytest.warns(ConvergenceWarning, match="collapsed"):
        fitted = lt.HMM(3, random_state=0).fit(stuck, start=np.where(stuck[:, 0] == 1.5, 2, Z))
    assert (fitted.status_, fitted.converged_) == ("degenerate", False)
    assert_sound(fitted, stuck)


def test_the_search_prefers_a_sound_fit_to_a_stuck_sensor():
    stuck = X.copy()
    stuck[100:250] = 1.5
    fitted = lt.HMM(random_state=0).fit(stuck)
    assert fitted.converged_
    assert fitted.distributions_["gaussian"].covariances.min() > 0.1


def test_a_sensor_that_never_moves_changes_nothing():
    with pytest.warns(UserWarning, match="constant"):
        fitted = lt.HMM(**QUICK).fit(np.column_stack([X, np.full(400, 7.0)]))
    assert fitted.log_likelihood_ == pytest.approx(lt.HMM(**QUICK).fit(X).log_likelihood_)


@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1e9, 0), (1, 1e8)])
def test_the_unit_of_a_column_changes_nothing(scale, shift):
    table = around([[0, 0], [2, 1]], Z)
    plain, other = (lt.HMM(**QUICK).fit(t) for t in (table, table * [scale, 1] + [shift, 0]))
    assert other.log_likelihood_ + 400 * np.log(scale) == pytest.approx(plain.log_likelihood_)
    assert_allclose(other.transmat_, plain.transmat_, atol=1e-4)


def test_a_row_far_from_every_state_disturbs_only_itself(mixed):
    far = MIXED.copy()
    far.loc[200, "heat"] = 1e9
    assert np.isfinite(mixed.score_samples(far)).all()
    for method in mixed.predict_proba, mixed.filter, mixed.predict:
        assert_allclose(
            method(far)[np.r_[:180, 220:400]], method(MIXED)[np.r_[:180, 220:400]], atol=1e-6
        )


def test_a_far_row_in_the_fit_gives_no_nan():
    far = X.copy()
    far[200] = 1e3
    assert_sound(lt.HMM(covariance_type="tied", **QUICK).fit(far), far)


def test_rows_that_the_fit_never_saw_in_that_order_still_get_states():
    taught = pd.DataFrame({"step": list("aaabbb" * 10)})
    fitted = lt.HMM(**QUICK).fit(taught, lengths=[6] * 10, labels=[0, 0, 0, 1, 1, 1] * 10)
    backwards = pd.DataFrame({"step": list("bbaa")})
    for method in fitted.predict_proba, fitted.filter:
        assert_allclose(method(backwards).sum(axis=1), 1)
    assert set(fitted.predict(backwards)) <= {0, 1}
    assert fitted.score(backwards) < -10


def test_a_million_steps():
    z = np.tile(chain(STICKY, 10_000), 100)
    table = around([0, 3], z)
    fitted = lt.HMM(solver="plain", tol=1e-6).fit(table, start=z)
    assert fitted.converged_
    assert_rises(fitted.trace_)
    assert_allclose(np.diag(fitted.transmat_), np.diag(STICKY), atol=0.01)
    assert (fitted.predict(table) == z).mean() > 0.98


@pytest.mark.parametrize("seed", range(3))
def test_the_search_does_as_well_as_a_start_at_the_truth(seed):
    """One state is rare, and two differ only in spread."""
    moves = [
        [0.96, 0.02, 0.01, 0.01],
        [0.03, 0.95, 0.02, 0],
        [0.03, 0.02, 0.95, 0],
        [0.2, 0, 0, 0.8],
    ]
    z = chain(moves, 1000)
    table = np.random.default_rng(0).normal(np.take([0, 0, 2.5, 6], z), np.take([0.5, 2, 1, 1], z))
    best = lt.HMM(4).fit(table[:, None], start=z).log_likelihood_
    assert lt.HMM(4, random_state=seed).fit(table[:, None]).log_likelihood_ > best - 0.05


def test_bic_finds_the_number_of_states():
    chosen = lt.select(lt.HMM(**QUICK), X, grid={"n_components": [1, 2, 3]}, lengths=LENGTHS)
    assert chosen.best.n_components == 2
