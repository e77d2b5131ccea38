"""Runs `latentia compile`, which fills the cache of kernels by fitting small made-up tables."""

import warnings
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import scipy

from latentia.cli.errors import Messages
from latentia.data.row_arguments import TARGET
from latentia.data.types import UserTable
from latentia.definitions.catalogue import commands
from latentia.engine.abilities import has
from latentia.fitting import prediction
from latentia.fitting.definition import Definition
from latentia.fitting.solving import fit_table
from latentia.models.abilities import HasGroups, HasPosterior

# Small, long and wide tables take different kernels.
_SHAPES = [(200, 4, 2), (20_000, 4, 3)]
_WIDE_SHAPES = [(100, 24, 4), (20_000, 48, 64)]
_STRUCTURES = "full", "diag", "tied", "VEE", "VVE", "VEV"


def _tables(model: type[Definition], n: int, d: int, k: int) -> Iterator[UserTable]:
    """A table in each form that the model takes."""
    rng = np.random.default_rng(0)
    X = rng.normal(4 * rng.normal(size=(k, d))[rng.integers(k, size=n // 10).repeat(10)])
    if model.only_family:
        yield np.digitize(X[:, :1] - X[:, 0].mean() + rng.normal(size=X.shape), [-1, 1])
        return
    yield from (X, X.astype(np.float32))
    if model.takes(TARGET) or k > 3:
        return
    yield np.where(rng.random(X.shape) < 0.05, np.nan, X)
    if model.takes_text:
        yield pa.table(
            {
                "x": X[:, 0],
                "amount": rng.lognormal(size=n),
                "level": np.where(X[:, 1] > 0, "a", "b"),
            }
        )
    if model.takes_sparse and not model.takes_text:
        yield scipy.sparse.csr_array(np.where(X > 0, X, 0.0))


def run(names: list[str], messages: Messages) -> None:
    """Fit and apply each of these models, to every usual kind of table."""
    for name in names:
        model = commands()[name]
        messages.say(f"Compiling the kernels of {name}.")
        options = model().options
        for n, d, k in _SHAPES + _WIDE_SHAPES * model.has_many_kernels:
            sized = model(random_state=0, max_iter=6, verbose=0).with_options(
                {model.size_option: min(k, model.default_max_size) if k <= 3 else k}
            )
            structures = (
                _STRUCTURES[: None if model.has_many_kernels and n < 1000 else 2]
                if "covariance_type" in options
                else ()
            )
            for X in _tables(model, n, d, k):
                for definition in [
                    sized.with_options({"covariance_type": one}) for one in structures
                ] or [sized]:
                    _fit_and_apply(definition, X)
    print("The kernels are compiled. They serve any processor with this one's instruction set.")


def _fit_and_apply(definition: Definition, X: UserTable) -> None:
    arguments = {TARGET.name: X[:, 0] * X[:, 1]} if definition.takes(TARGET) else {}
    with warnings.catch_warnings(action="ignore"):
        fit = fit_table(definition, X, arguments)
        prediction.for_each_row(fit, X, arguments, prediction.scores, float)
        if not arguments:  # a single wide row has a kernel of its own
            prediction.for_each_row(fit, X[:1], {}, prediction.scores, float)
        if has(fit.model, HasGroups):
            prediction.for_each_row(fit, X, arguments, prediction.labels, np.int64)
        if has(fit.model, HasPosterior):
            prediction.for_each_row(
                fit, X, arguments, prediction.probabilities, float, fit.n_groups
            )
