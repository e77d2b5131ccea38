"""`standard_errors`: the observed information, carried to the user's units by the delta method."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from latentia.data.types import Array
from latentia.engine.climb import Climb
from latentia.engine.executor import Executor
from latentia.engine.model import Abilities
from latentia.engine.pool import Pool
from latentia.engine.result import Settings, Status
from latentia.estimators.likelihood import LikelihoodEstimator
from latentia.inference.information import NUDGE, Chart, spread_of

MAX_PARAMETERS = 1000  # the differences cost the square of this
_POLISH = Settings(tol=1e-15, max_iter=2000)  # flat directions show only very near the maximum
_ASTRAY = 0.5  # nats: a fit this far below the maximum is not the fit of these rows
_SHARES = ("weights_", "startprob_", "transmat_", "probabilities")
_AMOUNTS = ("rates", "noise_variance_")
_EDGE = 0.05  # standard errors from a boundary, within which an estimate is on it

BOUNDARY = "on the boundary of its range"
UNIDENTIFIED = "not identified by the data"
DEGENERATE = "the fit is degenerate"


class StandardErrors(dict[str, Any]):
    """By fitted attribute, in its shape. A constant of the model has 0.

    Attributes:
        reasons: Why each NaN is one, by its place, such as "weights_[2]".
    """

    reasons: dict[str, str]


def standard_errors(fitted: Any, X: Any, y: Any = None, **fit_params: Any) -> StandardErrors:
    """Standard errors of the fitted attributes, from the observed information.

    A parameter that is on a boundary or not identified gets NaN, a warning, and a reason in
    `.reasons`. The others' errors take it as known.

    Args:
        fitted: A fitted estimator with a likelihood.
        X: The table that it was fitted on.
        y: Its target, if it has one.
        **fit_params: Whatever else the fit took for each row, such as `sample_weight`.
    """
    if not isinstance(fitted, LikelihoodEstimator):
        raise ValueError(f"{type(fitted).__name__} has no likelihood, and so no standard errors")
    fit_params.pop("start", None)
    rows, (model, params) = fitted._all_rows(X, y, **fit_params), fitted._estimated()
    if model.n_parameters > MAX_PARAMETERS:
        raise ValueError(
            f"the model has {model.n_parameters:,} parameters; "
            f"the limit for standard errors is {MAX_PARAMETERS:,}"
        )
    shown = fitted._shown(model, params)
    places, values = zip(*leaves_of(shown), strict=True)
    sizes = [value.size for value in values]
    if fitted.status_ is Status.DEGENERATE:
        errors, reasons = np.zeros(sum(sizes)), np.full(sum(sizes), DEGENERATE, object)
    else:
        with Pool(fitted.n_jobs) as pool:
            climb = _at_maximum(
                model, params, Executor(fitted._sufficient(rows, pool), pool, model._cost)
            )
            kinds = [
                np.repeat([any(name in place for name in names) for place in places], sizes)
                for names in (_SHARES, _AMOUNTS)
            ]
            errors, reasons = _delta(
                climb, lambda params: _flat(fitted._shown(model, params)), kinds[0], kinds[1]
            )
    pieces = iter(np.split(np.where(reasons == "", errors, np.nan), np.cumsum(sizes)))
    result = StandardErrors(_rebuilt(shown, pieces))
    labels = [
        label_of(place, index)
        for place, value in zip(places, values, strict=True)
        for index in np.ndindex(value.shape)
    ]
    result.reasons = {
        label: reason for label, reason in zip(labels, reasons, strict=True) if reason
    }
    for reason in dict.fromkeys(result.reasons.values()):
        first, *others = (label for label in result.reasons if result.reasons[label] == reason)
        more = f" and {len(others)} more" if others else ""
        warnings.warn(f"no standard error for {first}{more}: {reason}", stacklevel=2)
    return result


def _at_maximum(model: Any, params: Any, executor: Executor) -> Climb:
    climb = Climb(Abilities(model), executor, _POLISH, params)
    before = climb.objective
    climb.run()
    if (gain := climb.objective - before) > _ASTRAY * climb.nat:
        raise ValueError(
            f"the fit is {gain:.3g} below a maximum of the likelihood for these rows. Pass the table, "
            "weights and labels that it was fitted on, and let it converge"
        )
    return climb


def _delta(
    climb: Climb, show: Callable[[Any], Array], is_share: Array, is_amount: Array
) -> tuple[Array, Array]:
    """The errors of what `show` gives, and for each the reason that it has none, or ""."""
    chart = Chart(climb.abilities.model, climb.point.params)
    values, spread = show(chart.params), spread_of(chart, climb)
    slopes = np.zeros((len(values), len(chart.free)))
    for a, (i, step) in enumerate(zip(chart.free.tolist(), spread.steps, strict=True)):
        slopes[:, a] = (show(chart.at({i: step})) - show(chart.at({i: -step}))) / 2
    errors = np.linalg.norm(slopes @ spread.root, axis=1)
    room = np.where(is_share, np.minimum(values, 1 - values), np.abs(values))
    on_edge = (is_share | is_amount) & (room < _EDGE * errors)
    for i in chart.held.tolist():
        for step in (NUDGE, -NUDGE):
            on_edge |= np.abs(
                show(chart.at({i: step})) - values
            ) > 0.3 * NUDGE * room + 1e-12 * np.abs(values)
    adrift = np.linalg.norm(slopes @ spread.flat, axis=1) > 0.01 * errors
    return errors, np.where(on_edge, BOUNDARY, np.where(adrift, UNIDENTIFIED, "")).astype(object)


def _branches(tree: Any) -> dict[str, Any] | None:
    return tree._asdict() if hasattr(tree, "_asdict") else tree if isinstance(tree, dict) else None


def leaves_of(tree: Any, place: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Array]]:
    if isinstance(tree, np.ndarray):
        yield place, tree
    for name, branch in (_branches(tree) or {}).items():
        yield from leaves_of(branch, (*place, name))


def _flat(tree: Any) -> Array:
    return np.concatenate([leaf.ravel() for _, leaf in leaves_of(tree)])


def _rebuilt(tree: Any, pieces: Iterator[Array]) -> Any:
    if isinstance(tree, np.ndarray):
        return next(pieces).reshape(tree.shape)
    if (branches := _branches(tree)) is None:
        return tree
    built = {name: _rebuilt(branch, pieces) for name, branch in branches.items()}
    return built if isinstance(tree, dict) else type(tree)(**built)


def label_of(place: tuple[str, ...], index: tuple[int, ...]) -> str:
    """As it would be typed: dicts and named tuples take turns."""
    return (
        place[0]
        + "".join(
            f".{name}" if depth % 2 else f'["{name}"]' for depth, name in enumerate(place[1:])
        )
        + str(list(index))
    )
