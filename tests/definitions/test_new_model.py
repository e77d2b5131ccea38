"""A model that is defined here alone gets everything that the built-in ones have."""

import json
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp
from scipy.stats import poisson
from typer.testing import CliRunner

import latentia as lt
from latentia.cli.app import make_app
from latentia.data.row_arguments import COMMON, RowArgument
from latentia.definitions.catalogue import CATALOGUE
from latentia.estimators.base import Estimator
from latentia.estimators.mixins import Clustering, Likelihood
from latentia.families.attributes import BY_COLUMN, Attribute, Axis, Range
from latentia.fitting.definition import Definition
from latentia.fitting.description import Description, Figure
from latentia.fitting.flags import Flag
from latentia.fitting.group_profiles import ColumnProfile, Groups
from latentia.models.abilities import HasBound, HasGroups, HasPosterior


class Params(NamedTuple):
    shares: np.ndarray
    rates: np.ndarray


class RatesModel(HasGroups, HasPosterior, HasBound):
    """Counts over an exposure that each row brings."""

    def __init__(self, k, d, unit):
        self.k, self.unit, self.n_parameters = k, unit, k * d + k - 1

    def initialize(self, sample, rng):
        usual = sample.X.sum(axis=0) / sample.per_row["exposure"].sum() * self.unit
        return Params(
            np.full(self.k, 1 / self.k), usual * rng.uniform(0.3, 2, (self.k, len(usual)))
        )

    def posterior(self, params, batch):
        means = params.rates[:, None] * batch.per_row["exposure"][:, None] / self.unit
        joint = np.log(params.shares)[:, None] + np.nansum(poisson.logpmf(batch.X, means), axis=2)
        scores = logsumexp(joint, axis=0)
        return np.exp(joint - scores), scores

    def e_step(self, params, batch):
        q, scores = self.posterior(params, batch)
        q = q * batch.weights
        return (
            q.sum(axis=1),
            q @ batch.X,
            q @ batch.per_row["exposure"] / self.unit,
        ), scores @ batch.weights

    def m_step(self, params, stats):
        return Params(stats[0] / stats[0].sum(), stats[1] / stats[2][:, None])

    def row_scores(self, params, batch):
        return self.posterior(params, batch)[1]

    def to_coordinates(self, params):
        return np.log(np.concatenate(params, axis=None))

    def from_coordinates(self, vector, like):
        shares, rates = np.split(np.exp(vector), [self.k])
        return Params(shares / shares.sum(), rates.reshape(like.rates.shape))

    def bound(self, params, about, stats):
        counts = stats[1] * np.log(params.rates) - stats[2][:, None] * params.rates
        return stats[0] @ np.log(params.shares) + counts.sum()

    def assign(self, params, batch):
        return self.posterior(params, batch)[0].argmax(axis=0)

    def masses(self, stats):
        return stats[0]

    def ranking(self, params, shares):
        return shares

    def reordered(self, params, order):
        return Params(params.shares[order], params.rates[order])


@dataclass(frozen=True, kw_only=True, eq=False)
class RatesDefinition(Definition):
    name, command, default_max_size = "Rates", "rates", 3
    row_arguments = (
        *COMMON,
        RowArgument("exposure", "exposure", "How long each row was watched.", default=1),
    )
    flags = (Flag("per", "per", "The exposure that a rate is for.", "N", parse=float),)
    attributes = {
        "weights_": Attribute("share", Range.PROBABILITY, (Axis.COMPONENT,)),
        "rates_": Attribute("rate", Range.RATE, BY_COLUMN),
    }

    n_components: int = 1
    per: float = 1.0

    def model(self, layout):
        return RatesModel(self.k, len(layout.families), self.per)

    def export(self, layout, model, params):
        return dict(zip(self.attributes, params, strict=True))

    def restore(self, layout, attributes):
        return self.model(layout), Params(attributes["weights_"], attributes["rates_"])

    def describe(self, fit, errors=None):
        columns = zip(fit.layout.schema.names, fit.array("rates_").T, strict=True)
        traits = [
            ColumnProfile(name, a, rates, None, None, rates.mean(), "rate")
            for a, (name, rates) in enumerate(columns)
        ]
        groups = Groups(fit.array("weights_"), traits)
        return Description(
            f"{self.k} kinds of rate", "Rates differ.", groups=groups, figures=[Figure.SCATTER]
        )


@dataclass(repr=False, eq=False)
class Rates(Clustering, Likelihood, Estimator, definition=RatesDefinition):
    n_components: int = 1
    _: KW_ONLY
    per: float = 1.0

    def fit(self, X, y=None, sample_weight=None, *, exposure=None, start=None):
        return self._fit(X, y, sample_weight=sample_weight, exposure=exposure, start=start)


RATES, Z = np.array([[1.0, 6.0], [5.0, 0.5]]), (np.arange(600) % 3 == 0).astype(int)
DAYS = np.random.default_rng(0).uniform(2, 9, len(Z))
TABLE = pd.DataFrame(
    np.random.default_rng(1).poisson(RATES[Z] * DAYS[:, None]), columns=["calls", "mails"]
).assign(days=DAYS)


@pytest.fixture(autouse=True)
def _listed(monkeypatch, tmp_path):
    monkeypatch.setitem(CATALOGUE, "Rates", RatesDefinition)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def fitted():
    return Rates(2, random_state=0).fit(TABLE, exposure="days")


def test_it_is_fitted(fitted):
    np.testing.assert_allclose(fitted.rates_, RATES, rtol=0.1)
    assert (fitted.predict(TABLE, exposure="days") == Z).mean() > 0.99
    assert fitted.score(TABLE, exposure="days") == pytest.approx(fitted.log_likelihood_ / len(Z))


def test_its_per_row_argument_travels_with_the_rows_of_any_table(fitted):
    TABLE.to_parquet("t.parquet", row_group_size=100)
    for table in (lt.scan("t.parquet"), dd.from_pandas(TABLE, npartitions=3)):
        found = Rates(2, n_init=2, random_state=0).fit(table, exposure="days")
        assert found.log_likelihood_ == pytest.approx(fitted.log_likelihood_, abs=0.01)


def test_it_is_selected_on_its_default_grid():
    chosen = lt.select(Rates(random_state=0), TABLE, exposure="days")
    assert (chosen.best.n_components, len(chosen.table)) == (2, 3)


def test_it_is_saved_built_and_started(fitted):
    fitted.save("m.lt")
    parts = {"weights_": fitted.weights_, "rates_": fitted.rates_}
    built = Rates.from_parameters(**parts, feature_names_in_=["calls", "mails"])
    started = Rates(2, max_iter=0).fit(TABLE, exposure="days", start=parts)
    for model in (lt.load("m.lt"), built, started):
        assert model.bic(TABLE, exposure="days") == fitted.bic(TABLE, exposure="days")


def test_its_errors_are_those_of_poisson_counts(fitted):
    errors = lt.standard_errors(fitted, TABLE, exposure="days")
    watched = np.bincount(Z, DAYS)[:, None]
    np.testing.assert_allclose(errors["rates_"], np.sqrt(fitted.rates_ / watched), rtol=0.01)
    text = str(lt.summary(fitted, errors))
    assert "2 kinds of rate, on 600 rows" in text
    assert "group 1: rate of mails" in text


def test_it_has_a_report(fitted, tmp_path):
    lt.write_report(fitted, TABLE, exposure="days", path="r.html")
    page = (tmp_path / "r.html").read_text()
    assert "Rates differ." in page
    assert "Each mark is a row." in page
    assert "The most unusual rows" in page


def test_the_command_fits_it_with_its_own_flags(fitted):
    def run(line, status=0):
        done = CliRunner().invoke(make_app(), line.split(), catch_exceptions=False)
        assert done.exit_code == status, done.output
        return done.stdout

    TABLE.to_csv("t.csv", index=False)
    flags = "--model rates --exposure days --per 7 --standard-errors --save m.lt --report r.html"
    found = json.loads(run(f"fit t.csv {flags} --json"))
    np.testing.assert_allclose(found["rates"], 7 * fitted.rates_, rtol=1e-3)
    assert np.shape(found["standard_errors"]["rates"]) == (2, 2)
    run("predict m.lt t.csv --output o.csv")
    assert (pd.read_csv("o.csv")["cluster"] == Z).mean() > 0.99
    assert "2 kinds of rate" in run("show m.lt")
    assert "How long each row was watched." in run("fit --help")
    run("fit t.csv --per 7", status=2)
    run("fit t.csv --model rates --per week", status=2)
