import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special
from support import assert_rises

import latentia as lt

LEVELS = {"a": (0, 1), "b": (1, 2, 3, 4), "c": ("no", "yes"), "d": (0, 1, 2), "e": (0, 1)}
TRUTH = lt.ItemResponse.from_parameters(
    levels_=LEVELS,
    slopes_=[1.0, 2.0, 1.5, 0.7, 1.2],
    intercepts_=[0.5, 2.0, 0.0, -1.5, -1.0, 1.0, -0.5, 0.0],
    random_state=0,
)
TABLE = pd.DataFrame(TRUTH.sample(3000)[0], columns=[*LEVELS]).infer_objects()
TABLE = TABLE.mask(np.random.default_rng(0).random(TABLE.shape) < 0.1)
GRID = np.linspace(-9, 9, 1801)


def joints(model, table):
    """(rows, grid)."""
    found, intercepts = (
        np.tile(special.softmax(-(GRID**2) / 2), (len(table), 1)),
        iter(model.intercepts_),
    )
    for slope, (name, levels) in zip(model.slopes_, model.levels_.items(), strict=True):
        above = [
            GRID * 0 + 1,
            *(special.expit(slope * GRID + next(intercepts)) for _ in levels[1:]),
            GRID * 0,
        ]
        for level, chances in zip(levels, -np.diff(above, axis=0), strict=True):
            found[table[name] == level] *= chances
    return found


@pytest.mark.parametrize(("equal_slopes", "size"), [(False, 13), (True, 9)])
def test_scores_and_traits_are_the_integrals(equal_slopes, size):
    model = lt.ItemResponse(equal_slopes=equal_slopes).fit(TABLE)
    joint = joints(model, TABLE)
    q = joint / joint.sum(axis=1, keepdims=True)
    assert model.log_likelihood_ == pytest.approx(np.log(joint.sum(axis=1)).sum(), abs=1e-3)
    assert_allclose(model.transform(TABLE)[:, 0], q @ GRID, atol=1e-4)
    assert_allclose(model.trait_errors(TABLE), np.sqrt(q @ GRID**2 - (q @ GRID) ** 2), atol=1e-4)
    assert (model.n_parameters_, np.ptp(model.slopes_) < 1e-9) == (size, equal_slopes)
    assert_rises(model.trace_)


def test_the_truth_is_within_the_errors_and_the_model_fits():
    model = lt.select(lt.ItemResponse(), TABLE).best
    errors = lt.standard_errors(model, TABLE)
    for name in ("slopes_", "intercepts_"):
        assert (abs(getattr(model, name) - getattr(TRUTH, name)) < 3 * errors[name]).all()
        assert errors[name].max() < 0.25
    assert "b >= 3" in lt.tidy(model, errors)["term"].to_pylist()
    assert lt.diagnose(model, TABLE).p_value > 0.01
    assert not model.impute(TABLE).isna().any(axis=None)


def test_a_long_test_has_nodes_enough():
    truth = lt.ItemResponse.from_parameters(
        slopes_=np.full(200, 2.0), intercepts_=np.linspace(-2, 2, 200), random_state=0
    )
    table = pd.DataFrame(truth.sample(30)[0], columns=[*truth.levels_])
    assert_allclose(truth.score_samples(table), np.log(joints(truth, table).sum(axis=1)), atol=1e-3)


def test_a_repeated_item_keeps_the_prior():
    model = lt.ItemResponse().fit(TABLE[:150].assign(f=TABLE["a"]))
    assert model.prior_ == 1
    assert abs(model.slopes_).max() < 12


def test_words_need_their_order():
    words = ["crawls", "walks", "jogs", "sprints"]
    text = TABLE["b"].map(dict(zip(LEVELS["b"], words, strict=True)))
    with pytest.raises(ValueError, match=r'"b", .* are text in no known order'):
        lt.ItemResponse().fit(TABLE.assign(b=text))
    ordered = lt.ItemResponse().fit(TABLE.assign(b=pd.Categorical(text, words, ordered=True)))
    assert_allclose(ordered.slopes_, lt.ItemResponse().fit(TABLE).slopes_)
    with pytest.raises(ValueError, match='everyone answers "e" alike'):
        lt.ItemResponse().fit(TABLE.assign(e=1))
