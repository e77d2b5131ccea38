"""A model that is defined here alone takes a value for each cell and a time, from every kind of table."""

import json
from dataclasses import dataclass

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from typer.testing import CliRunner

import latentia as lt
from latentia.cli.app import make_app
from latentia.data.files import chunks
from latentia.data.row_arguments import COMMON, SERIES, RowArgument, Shape
from latentia.definitions.catalogue import CATALOGUE
from latentia.estimators.base import Estimator
from latentia.estimators.mixins import Likelihood
from latentia.families.attributes import Attribute, Axis, Range
from latentia.fitting.definition import Definition
from latentia.fitting.description import Description

ERRORS = RowArgument("errors", "errors", "The standard deviation of each cell's step.", Shape.CELL)


class DriftModel:
    """Each column moves by its own speed times the time that passed, plus a step of known spread."""

    def __init__(self, d):
        self.n_parameters = d

    def steps(self, batch):
        """Each row's change, the time that it took, and whether it has a row before it."""
        moves, gaps = (
            np.diff(values, axis=0, prepend=0) for values in (batch.X, batch.units.times)
        )
        return moves, gaps[:, None], ~batch.heads

    def initialize(self, sample, rng):
        return np.zeros(self.n_parameters)

    def row_scores(self, speeds, batch):
        moves, gaps, has_before = self.steps(batch)
        return has_before * norm.logpdf(moves, speeds * gaps, batch.per_row["errors"]).sum(axis=1)

    def e_step(self, speeds, batch):
        moves, gaps, has_before = self.steps(batch)
        weights = (has_before * batch.weights)[:, None] * gaps / batch.per_row["errors"] ** 2
        sums = (weights * moves).sum(axis=0), (weights * gaps).sum(axis=0)
        return sums, self.row_scores(speeds, batch) @ batch.weights

    def m_step(self, speeds, stats):
        return stats[0] / stats[1]


@dataclass(frozen=True, kw_only=True, eq=False)
class DriftDefinition(Definition):
    name, command, default_max_size = "Drift", "drift", 1
    row_arguments = *COMMON, *SERIES, ERRORS
    attributes = {"speeds_": Attribute("speed", Range.FREE, (Axis.COLUMN,))}

    n_components: int = 1

    def model(self, layout):
        return DriftModel(len(layout.families))

    def export(self, layout, model, params):
        return {"speeds_": params}

    def restore(self, layout, attributes):
        return self.model(layout), attributes["speeds_"]

    def describe(self, fit, errors=None):
        return Description("Drift", "The columns drift.")


@dataclass(repr=False, eq=False)
class Drift(Likelihood, Estimator, definition=DriftDefinition):
    n_components: int = 1

    def fit(self, X, y=None, **per_row):
        return self._fit(X, y, **per_row)


def walks():
    """Thirty walks of ten uneven steps. Within a walk, the rows are out of order."""
    rng = np.random.default_rng(0)
    gaps, errors = rng.uniform(0.5, 3, (30, 10, 1)), rng.uniform(0.05, 2, (30, 10, 2))
    moves = gaps * [2, -1] + errors * rng.normal(size=errors.shape)
    cells = np.dstack([moves.cumsum(axis=1), errors, gaps.cumsum(axis=1)]).reshape(-1, 5)
    table = pd.DataFrame(cells, columns=["a", "b", "ea", "eb", "day"]).assign(
        id=np.arange(300) // 10
    )
    weights = (gaps / errors**2)[:, 1:]
    speeds = (weights * moves[:, 1:]).sum(axis=(0, 1)) / (weights * gaps[:, 1:]).sum(axis=(0, 1))
    scores = norm.logpdf(moves, speeds * gaps, errors).sum(axis=2) * (np.arange(10) > 0)
    order = np.lexsort((rng.random(300), table["id"]))
    return table.iloc[order].reset_index(drop=True), speeds, scores.ravel()[order]


TABLE, SPEEDS, SCORES = walks()
BY_NAME = {"errors": {"a": "ea", "b": "eb"}, "time": "day", "sequences": "id"}
BY_VALUE = {
    "errors": TABLE[["ea", "eb"]].to_numpy(),
    "time": TABLE["day"].to_numpy(),
    "sequences": TABLE["id"].to_numpy(),
}


@pytest.fixture(autouse=True)
def _listed(monkeypatch, tmp_path):
    monkeypatch.setitem(CATALOGUE, "Drift", DriftDefinition)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(chunks, "CELLS", 400)


def as_kind(kind, table):
    table.to_csv("t.csv", index=False)
    return {
        "memory": table,
        "scan": lt.scan("t.csv"),
        "dask": dd.from_pandas(table, npartitions=7),
    }[kind]


@pytest.mark.parametrize("kind", ["memory", "scan", "dask"])
def test_arguments_that_are_columns_are_read_and_remembered(kind):
    table = as_kind(kind, TABLE)
    Drift().fit(table, **BY_NAME).save("m.lt")
    model = lt.load("m.lt")
    np.testing.assert_allclose(model.speeds_, SPEEDS)
    np.testing.assert_allclose(np.asarray(model.score_samples(table)), SCORES)
    with pytest.raises(ValueError, match='errors= for "b" from the column "eb"'):
        model.score(as_kind(kind, TABLE.drop(columns="eb")))


@pytest.mark.parametrize("kind", ["memory", "scan", "dask"])
def test_arguments_that_are_arrays_are_cut_with_the_rows(kind):
    table = as_kind(kind, TABLE[["a", "b"]])
    model = Drift().fit(table, **BY_VALUE)
    np.testing.assert_allclose(model.speeds_, SPEEDS)
    np.testing.assert_allclose(np.asarray(model.score_samples(table, **BY_VALUE)), SCORES)
    with pytest.raises(ValueError, match="the fit had time="):
        model.score(table, **BY_VALUE | {"time": None})


def test_arguments_may_be_dask_collections():
    frame = dd.from_pandas(TABLE, npartitions=7)
    series = {
        "errors": {"a": frame["ea"], "b": frame["eb"]},
        "time": frame["day"],
        "sequences": frame["id"],
    }
    np.testing.assert_allclose(Drift().fit(frame[["a", "b"]], **series).speeds_, SPEEDS)
    arrays = {name: da.from_array(values, chunks=45) for name, values in BY_VALUE.items()}
    cells = da.from_array(TABLE[["a", "b"]].to_numpy(), chunks=70)
    np.testing.assert_allclose(Drift().fit(cells, **arrays).speeds_, SPEEDS)


def test_in_memory_the_rows_may_come_in_any_order():
    shuffled = TABLE.sample(frac=1, random_state=0)
    model = Drift().fit(shuffled, **BY_NAME)
    np.testing.assert_allclose(model.speeds_, SPEEDS)
    np.testing.assert_allclose(model.score_samples(shuffled), SCORES[shuffled.index])


def test_the_command_has_a_flag_for_each():
    def run(line, status=0):
        done = CliRunner().invoke(make_app(), line.split(), catch_exceptions=False)
        assert done.exit_code == status, done.output
        return done.stdout if status == 0 else done.stderr

    TABLE.to_csv("t.csv", index=False)
    flags = "--model drift --errors a=ea,b=eb --time day --sequence id --save m.lt"
    np.testing.assert_allclose(json.loads(run(f"fit t.csv {flags} --json"))["speeds"], SPEEDS)
    TABLE.rename(columns={"eb": "other"}).to_csv("u.csv", index=False)
    assert '"eb", which the fit used for --errors' in run("predict m.lt u.csv", status=1)
    for files in ("t.csv", "u.csv --errors a=ea,b=other"):
        run(f"predict m.lt {files} --output o.csv --force")
        np.testing.assert_allclose(pd.read_csv("o.csv")["log_likelihood"], SCORES, atol=1e-6)
