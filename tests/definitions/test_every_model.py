"""One kit, over the whole catalogue. A new model needs only an entry in `CASES`."""

import copy
import inspect
import pickle
import warnings

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from support import MEASURES, assert_rises, assert_score_is_the_gradient, penguins

import latentia as lt
from latentia.data.to_user_table import with_missing_filled
from latentia.definitions.catalogue import CATALOGUE
from latentia.engine import abilities as engine_abilities
from latentia.engine.abilities import has
from latentia.estimators.attributes import fit_of
from latentia.fitting import prediction
from latentia.fitting.attribute_trees import leaves_of, to_vector
from latentia.fitting.declarations import declarations, value_at
from latentia.fitting.reading import new_rows, table_of
from latentia.models import abilities as model_abilities

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

BIRDS = penguins().dropna().iloc[::2].reset_index(drop=True)
MIXED = ["bill_length_mm", "sex", "body_mass_g", "bill_depth_mm"]
BIRDS = BIRDS.join((BIRDS[MEASURES].rank(pct=True) * 2.9).astype(int).add_prefix("rank of "))
LENGTHS, MASS = {"lengths": [100, len(BIRDS) - 100]}, {"y": BIRDS["body_mass_g"]}
PERSONS = {"groups": np.arange(len(BIRDS)) // 4}
# The options, the columns, and the per-row arguments.
CASES = {
    "KMeans": [({"n_clusters": 3}, MEASURES, {})],
    "GaussianMixture": [
        ({"n_components": 3, "covariance_type": kind}, MEASURES, {})
        for kind in ("full", "tied", "diag", "spherical", "VEE")
    ],
    "Mixture": [
        ({"n_components": 2, "families": {"body_mass_g": "gamma"}}, MIXED, {}),
        ({"n_components": 2, "covariates": ["body_mass_g"]}, MIXED, {}),
        (
            {
                "n_components": 2,
                "families": {"body_mass_g": "weibull", "bill_depth_mm": "lognormal"},
            },
            MIXED,
            {"censored": {"body_mass_g": BIRDS["body_mass_g"] > 5500}},
        ),
        ({"n_components": 2, "families": "von_mises_fisher"}, MEASURES[:3], {}),
    ],
    "HMM": [
        ({"n_components": 2} | options, MIXED, LENGTHS)
        for options in ({}, {"n_mix": 2, "initial": "stationary"}, {"covariates": ["body_mass_g"]})
    ],
    "FactorAnalysis": [
        ({"n_components": 2, "noise_type": "isotropic", "rotation": "oblimin"}, MEASURES[:3], {})
    ],
    "RegressionMixture": [
        ({"n_components": 2}, MEASURES[:2], MASS),
        ({"n_components": 2, "shared": MEASURES[:1]}, MEASURES[:2], MASS | PERSONS),
        ({"n_components": 1, "random_effects": ["intercept"]}, MEASURES[:2], MASS | PERSONS),
        (
            {"n_components": 1, "family": "zero_inflated_poisson", "zero_covariates": MEASURES[:1]},
            MEASURES[:2],
            {"y": BIRDS["body_mass_g"] // 500 * (BIRDS["sex"] == "male")},
        ),
    ],
    "SwitchingRegression": [
        (options, MEASURES[:2], MASS | LENGTHS)
        for options in (
            {"shared_variance": True},
            {"covariates": MEASURES[:1], "initial": "stationary"},
        )
    ],
    "StateSpace": [
        ({"noise_type": "full"}, MEASURES[:3], LENGTHS),
        ({"initial": "diffuse"}, MEASURES[:1], LENGTHS),
    ],
    "BayesianGaussianMixture": [
        ({"n_components": 5, "covariance_type": kind}, MEASURES, {})
        for kind in ("full", "tied", "diag", "spherical")
    ],
    "FactorMixture": [
        ({"n_components": 2, "shared_noise": shared}, MEASURES, {}) for shared in (True, False)
    ],
    "ItemResponse": [({}, [f"rank of {name}" for name in MEASURES], {})],
}
PROTOCOLS = [
    member
    for module in (engine_abilities, model_abilities)
    for name, member in vars(module).items()
    if getattr(member, "_is_protocol", False)
    and member.__module__ == module.__name__
    and name != "Fittable"
]
NAMES = (
    "feature_names_in_",
    "families_",
    "covariate_names_",
    "term_names_",
    "zero_names_",
    "random_names_",
)


@pytest.fixture(
    scope="module", params=[(name, i) for name in CASES for i in range(len(CASES[name]))], ids=str
)
def fitted_case(request):
    options, columns, per_row = CASES[request.param[0]][request.param[1]]
    estimator = getattr(lt, request.param[0])(n_init=2, random_state=0, **options)
    return estimator.fit(BIRDS[columns], **per_row), BIRDS[columns], per_row


@pytest.fixture
def case(fitted_case):
    return copy.deepcopy(fitted_case[0]), *fitted_case[1:]


def slack(model):
    """A diffuse start is a large variance, in units that a model built by hand does not share."""
    return 1e-5 * (getattr(model, "initial", "") == "diffuse")


def scores(model, X, per_row):
    return prediction.for_each_row(fit_of(model), X, per_row, prediction.scores, float)


def arguments_for_rows(per_row, rows):
    """The row arguments of some of the rows, which are whole units."""

    def taken(values):
        if isinstance(values, dict):
            return {key: taken(column) for key, column in values.items()}
        return np.asarray(values)[rows]

    arguments = {name: taken(values) for name, values in per_row.items() if name != "lengths"}
    if "lengths" in per_row:
        begins = np.isin(rows, np.cumsum([0, *per_row["lengths"]]))
        arguments["lengths"] = np.diff(np.flatnonzero(begins), append=len(rows))
    return arguments


def parts_of(model):
    names = [*fit_of(model).attributes, *(name for name in NAMES if hasattr(model, name))]
    return {name: copy.deepcopy(getattr(model, name)) for name in names}


def built_like(model, parts):
    options = {
        name: getattr(model, name) for name in ("noise_type", "initial") if hasattr(model, name)
    }
    return type(model).from_parameters(**parts, **options)


def test_the_kit_covers_the_catalogue():
    assert CASES.keys() == CATALOGUE.keys()


@pytest.mark.parametrize("name", CATALOGUE)
def test_an_estimator_has_its_definitions_options(name):
    assert getattr(lt, name)().get_params() == CATALOGUE[name]().options


def test_the_attributes_are_as_declared(case):
    fit = fit_of(case[0])
    declared = declarations(fit.definition, fit.layout)
    shown = {name: getattr(case[0], name) for name in fit.attributes}
    assert fit.definition.attributes.keys() - shown.keys() <= {"transition_rates_"}
    assert {path: leaf.shape for path, leaf in leaves_of(shown)} == {
        path: own.shape for path, own in declared.items() if path[0] in shown
    }
    assert_rises(case[0].trace_)


def test_the_units_scores_add_up_to_the_objective(case):
    model, X, per_row = case
    fit = fit_of(model)
    values, weights = prediction.unit_scores(fit, new_rows(fit, X, per_row))
    assert values @ weights == pytest.approx(fit.training.objective)
    lengths = per_row.get("lengths", np.bincount(per_row.get("groups", range(len(X)))))
    assert len(values) == len(lengths)
    first = arguments_for_rows(per_row, np.arange(lengths[0]))
    assert values[0] == pytest.approx(scores(model, X[: lengths[0]], first).sum())


def test_saving_and_pickling_change_no_bit(case, tmp_path):
    model, X, per_row = case
    model.save(tmp_path / "m.lt")
    for twin in (lt.load(tmp_path / "m.lt"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(scores(twin, X, per_row), scores(model, X, per_row))
        assert dir(twin) == dir(model)
        assert str(lt.summary(twin)) == str(lt.summary(model))


def test_it_is_built_from_its_parameters(case, tmp_path):
    model, X, per_row = case
    built_like(model, parts_of(model)).save(tmp_path / "m.lt")
    built = lt.load(tmp_path / "m.lt")
    np.testing.assert_allclose(
        scores(built, X[X.columns[::-1]], per_row), scores(model, X, per_row), atol=slack(model)
    )
    assert not hasattr(built, "n_iter_")
    assert "not fitted to a table" in str(lt.summary(built))
    lt.write_report(built, X, path=tmp_path / "r.html", **per_row)
    warm = built.set_params(warm_start=True).fit(X, **per_row)
    after, before = (getattr(m, "elbo_", fit_of(m).training.objective) for m in (warm, model))
    assert after >= before - 1e-6


def test_a_built_model_has_the_tables_moments(case):
    """At a maximum of the likelihood, a model's means are those of the table."""
    model = case[0]
    if "lengths" in case[2] and (getattr(model, "covariates", None) or model.initial == "diffuse"):
        pytest.skip("such a series has no long run of its own")
    ours, theirs = (fit_of(m).layout for m in (built_like(model, parts_of(model)), model))
    own = np.isin(theirs.families, ["gaussian", "gamma"])
    assert (abs(ours.profile.mean - theirs.profile.mean) < 0.5 * theirs.profile.deviation)[
        own
    ].all()


def test_a_wrong_shape_or_value_is_refused_by_name(case):
    model = case[0]
    for path, _ in leaves_of(fit_of(model).attributes):
        parts = parts_of(model)
        value_at(parts, path)[...] = np.nan
        with pytest.raises(ValueError, match=path[-1]):
            built_like(model, parts)
        if len(path) == 1:
            with pytest.raises(ValueError, match=r"_ must|_ may be"):
                built_like(
                    model, parts_of(model) | {path[0]: value_at(parts_of(model), path)[None, None]}
                )
    with pytest.raises(ValueError, match="unknown attribute"):
        built_like(model, parts_of(model) | {"meens_": 1})


def test_attributes_set_on_an_unfitted_estimator_work(case):
    model, X, per_row = case
    blank = clone(model)
    with pytest.raises(NotFittedError):
        scores(blank, X, per_row)
    for name, value in parts_of(model).items():
        setattr(blank, name, value)
    np.testing.assert_allclose(
        scores(blank, X, per_row), scores(model, X, per_row), atol=slack(model)
    )


def test_the_model_is_kept_until_an_attribute_changes(case):
    model, X, per_row = case
    before, kept = scores(model, X, per_row), fit_of(model).model
    to_vector(parts_of(model))
    assert fit_of(model).model is kept
    leaves = leaves_of({name: getattr(model, name) for name in fit_of(model).attributes})
    leaf = next(
        leaf
        for path, leaf in leaves
        if path[-1].startswith(
            ("mean", "cluster", "coef", "observation_off", "slope", "median", "concentr")
        )
    )
    leaf += 1
    assert not np.allclose(scores(model, X, per_row), before)
    assert fit_of(model).model is fit_of(model).model is not kept
    leaf -= 1
    np.testing.assert_allclose(scores(model, X, per_row), before)


def test_errors_have_the_attributes_shapes(case):
    model, X, per_row = case
    if not fit_of(model).definition.has_likelihood or fit_of(model).definition.why_no_errors:
        pytest.skip("it has no errors")
    errors = lt.standard_errors(model, X, **per_row)
    shapes = [
        [(path, leaf.shape) for path, leaf in leaves_of(t)]
        for t in (errors, fit_of(model).attributes)
    ]
    assert shapes[0] == shapes[1]
    assert "Standard errors" in str(lt.summary(model, errors))


def test_a_model_names_every_protocol_whose_members_it_has(case):
    """One that it left out of its bases would be dropped in silence."""
    model = fit_of(case[0]).model
    for protocol in PROTOCOLS:
        scopes = [vars(parent) for parent in protocol.__mro__ if parent in PROTOCOLS]
        members = {name for scope in scopes for name in scope if name[0] != "_"}
        members |= set(inspect.get_annotations(protocol))
        if all(hasattr(model, name) for name in members):
            assert protocol in type(model).__mro__, protocol.__name__


def test_a_misspelt_method_of_a_protocol_fails():
    class Misspelt(model_abilities.Imputes):
        def imputes(self, params, batch):
            return batch.X

    with pytest.raises(TypeError, match="impute"):
        Misspelt()


def test_weights_are_copies_of_units(case):
    """One step from the same parameters gives the same fit, on weighted units and on repeated ones."""
    model, X, per_row = case
    units = new_rows(fit_of(model), X, per_row).units
    weights = np.random.default_rng(0).integers(3, size=units.count)
    weights[:2] = 1, 3
    copies = [np.flatnonzero(weights[units.index] > turn) for turn in range(weights.max())]
    rows = np.concatenate(copies)
    repeated = arguments_for_rows(per_row, rows)
    if "groups" in repeated:
        repeated["groups"] += np.repeat(len(X) * np.arange(len(copies)), list(map(len, copies)))
    model.set_params(warm_start=True, max_iter=2, tol=0, solver="plain")
    weighted = copy.deepcopy(model).fit(X, sample_weight=weights[units.index], **per_row)
    model.fit(X.iloc[rows], **repeated)
    expected = to_vector(fit_of(model).attributes)
    np.testing.assert_allclose(to_vector(fit_of(weighted).attributes), expected, 1e-4, 1e-6)
    assert fit_of(weighted).training.objective == pytest.approx(fit_of(model).training.objective)


def with_holes(model, X):
    """The table with a tenth of its modelled cells emptied, and the mask of those."""
    is_modelled = np.array(fit_of(model).layout.families) != "predictor"
    is_hole = (np.random.default_rng(0).random(X.shape) < 0.1) & is_modelled
    if (
        not prediction.can_impute(fit_of(model))
        or "von_mises_fisher" in fit_of(model).layout.blocks
    ):
        pytest.skip("it fills no single cells")
    if (
        getattr(model, "covariance_type", "") == "spherical"
        or getattr(model, "noise_type", "") == "isotropic"
    ):
        pytest.skip("it gives one variance to columns in grams and in millimetres")
    return X.mask(is_hole), is_hole


def mistakes(filled, X, is_hole):
    """The mean squared error of the filled cells in standard deviations. A wrong level counts as 2."""
    errors = [
        ((filled[name] - X[name]) / X[name].std()) ** 2
        if X[name].dtype.kind in "if"
        else 2.0 * (filled[name] != X[name])
        for name in X
    ]
    return np.column_stack(errors).astype(float)[is_hole].mean()


def test_imputed_cells_follow_the_rest_of_their_row(case):
    model, X, per_row = case
    holed, is_hole = with_holes(model, X)
    filled = prediction.impute(fit_of(model), holed, per_row)
    assert filled.mask(is_hole).equals(holed.astype(filled.dtypes))
    assert mistakes(filled, X, is_hole) < 0.9  # a column's mean would give 1


def test_drawn_cells_vary_and_follow_the_rest_of_their_row(case):
    model, X, per_row = case
    holed, is_hole = with_holes(model, X)
    if not has(fit_of(model).model, model_abilities.DrawsMissing):
        pytest.skip("it has no distribution to draw from")
    fit, rng = fit_of(model), np.random.default_rng(0)
    rows, table = new_rows(fit, holed, per_row), table_of(fit.definition, holed)
    tables = [
        with_missing_filled(table, fit.layout.schema, fit.model.draw_missing(fit.params, rows, rng))
        for _ in range(20)
    ]
    expected = mistakes(prediction.impute(fit, holed, per_row), X, is_hole)
    drawn = np.mean([mistakes(filled, X, is_hole) for filled in tables])
    assert 1.15 * expected < drawn < 1.7  # a draw from the column would give 2


def test_columns_that_repeat_each_other_never_give_a_sound_fit_in_silence(case):
    model, X, per_row = case
    if (
        not fit_of(model).layout.blocks.keys() & {"gaussian", "categorical"}
        or not hasattr(model, "prior")
        or getattr(model, "noise_type", "") == "isotropic"
    ):
        pytest.skip("its likelihood is bounded")
    name = X.columns[0]
    doubled = X.assign(twin=X[name], triplet=X[name])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.set_params(prior=None).fit(doubled, **per_row)
    assert model.status_ == "degenerate" or any("twin" in str(w.message) for w in caught)


def test_an_argument_that_the_fit_had_is_needed_again(case, tmp_path):
    model, X, per_row = case
    model.save(tmp_path / "m.lt")
    for name in per_row.keys() - {"lengths"}:
        others = {key: values for key, values in per_row.items() if key != name}
        with pytest.raises(ValueError, match=f"the fit had {name}="):
            scores(lt.load(tmp_path / "m.lt"), X, others)
    with pytest.raises(TypeError, match="start means nothing"):
        scores(model, X, per_row | {"start": np.zeros(len(X))})


def test_the_score_is_the_gradient_of_the_objective(case):
    model, X, per_row = case
    assert_score_is_the_gradient(
        fit_of(model.set_params(prior=1.0, max_iter=1).fit(X, **per_row))
        if hasattr(model, "prior")
        else fit_of(model),
        X,
        per_row,
    )


def first_entries(model):
    """For each array that can be held: its path, and its first entry that is neither constant nor tied."""
    fit = fit_of(model)
    for path, leaf in leaves_of({name: getattr(model, name) for name in fit.attributes}):
        if path[0] in fit.definition.fixable and (is_free := ~np.isin(leaf, (0, 1))).any():
            yield path, leaf, np.unravel_index(is_free.argmax(), leaf.shape)


def holding(model, path, leaf, index, value, **options):
    held = np.full(leaf.shape, np.nan)
    held[index] = value
    for key in reversed(path):
        held = {key: held}
    return copy.deepcopy(model).set_params(fixed=held, **options)


def test_any_entry_can_be_held(case):
    """Or else it is refused, as one that the model ties to others."""
    model, X, per_row = case
    free = fit_of(model)
    refused = []
    for path, leaf, index in first_entries(model):
        try:
            same, moved = (
                holding(
                    model, path, leaf, index, leaf[index] * factor, warm_start=factor == 1, n_init=1
                ).fit(X, **per_row)
                for factor in (1, 0.9)
            )
        except ValueError as error:
            refused.append(path[-1])
            assert "cannot be held" in str(error)  # noqa: PT017
            continue
        assert value_at(parts_of(moved), path)[index] == leaf[index] * 0.9
        assert_rises(moved.trace_)
        assert moved.n_parameters_ == model.n_parameters_ - 1 or path[0] in (
            "components_",
            "observation_matrix_",
        )
        objective = free.training.objective
        assert fit_of(same).training.objective == pytest.approx(objective, abs=0.05), path
    assert {*refused} <= TIED


TIED = {
    "covariances_",
    "covariances",
    "scale_",
    "coef_",
    "noise_variance_",
    "components_",
    "directions",
}
