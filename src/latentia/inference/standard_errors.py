"""Standard errors: the observed information or a sandwich, in the user's units by the delta method."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import scipy

from latentia.data.partitioned.row_sets import Rows, head
from latentia.data.row_arguments import SITES, Arguments, Call
from latentia.data.types import Array, Params, UserTable
from latentia.engine.abilities import Abilities, HasCoordinates, has
from latentia.engine.climb import Climb
from latentia.engine.coordinates import COORDINATE_STEP, LocalCoordinates
from latentia.engine.executor import Executor
from latentia.engine.result import Settings, Status
from latentia.engine.thread_pool import Pool
from latentia.families.attributes import Range
from latentia.fitting import held_entries
from latentia.fitting.attribute_trees import Tree, from_vector, label_of, leaves_of, to_vector
from latentia.fitting.declarations import DeclaredArray, declarations, expanded
from latentia.fitting.definition import Attributes, HasAveragedAttributes
from latentia.fitting.fit import Fit, Notice
from latentia.fitting.held_entries import abilities_for
from latentia.fitting.prediction import check_same_rows
from latentia.fitting.reading import counted_rows, dataset_of, has_survey_weights
from latentia.inference.information import principal_axes, runaway_coordinates
from latentia.inference.sandwich import score_changes, sum_score_products
from latentia.models.abilities import HasOptionalGradient, require

Z = 1.96  # standard errors on each side of a 95% interval
MAX_PARAMETERS = 1000  # the cost of the finite differences grows with the square of this
_POLISH = Settings(tol=1e-15, max_iter=2000)  # flat directions show only very near the maximum
MAX_GAIN_LEFT = 2.0  # nats: a fit with this much left to gain is not at a maximum
EDGE = 0.05  # an estimate within this many standard errors of a boundary counts as on it
_NEGLIGIBLE = 1e-10  # a share or a mean count under this is on its way to zero
_MAX_DRIFT = 3e-3  # a value is unidentified if a flat direction moves it by this share of its error
_SCORE_COST = 300  # added to a row's cost for each of its scores that a batch holds in memory

_SCALES = Range.POSITIVE, Range.VARIANCE, Range.RATE, Range.COVARIANCE  # are bounded by 0

BOUNDARY = "on the boundary of its range"
UNIDENTIFIED = "not identified by the data"
COLLINEAR = "constant, or collinear with earlier predictors"
DEGENERATE = "the fit is degenerate"


class StandardErrors(dict[str, Tree]):
    """The standard errors of each fitted attribute, in its shape. A constant of the model has 0.

    Attributes:
        reasons: Why each missing (NaN) error is missing, by a label such as "weights_[2]".
        labels: The labels of the estimates that have an error.
        method: How the errors were found, in words.
        df: The degrees of freedom of intervals and tests: one less than the number of sites
            (the values of `cluster=`), or infinity.
        design_effect: For a sandwich, the mean factor by which it multiplies the variances.
    """

    reasons: dict[str, str]
    labels: list[str]
    method = "the observed information"
    df = math.inf
    design_effect = 1.0
    root: Array  # (labels, directions): a square root of `covariance`

    @property
    def covariance(self) -> Array:
        """The covariance matrix of the estimates in `labels`."""
        return np.asarray(self.root @ self.root.T)

    @property
    def reach(self) -> float:
        """The number of standard errors on each side of a 95% interval."""
        return Z if math.isinf(self.df) else float(scipy.special.stdtrit(self.df, 0.975))

    def name_sandwich(self, n_sites: int | None, *, is_sampled: bool = False) -> None:
        """Record that the errors are a sandwich, over so many sites if the rows have any."""
        self.method = "a sandwich for sampling weights" if is_sampled else "a sandwich"
        if n_sites:
            self.method += f", over {n_sites:,} clusters"
            self.df = n_sites - 1


def check_size(n_parameters: int) -> None:
    if n_parameters > MAX_PARAMETERS:
        raise ValueError(
            f"the model has {n_parameters:,} parameters; "
            f"the limit for standard errors is {MAX_PARAMETERS:,}"
        )


def standard_errors(
    fit: Fit, X: UserTable, arguments: Arguments, *, robust: bool = False
) -> StandardErrors:
    rows = counted_rows(fit, X, arguments, Call.ERRORS)
    return standard_errors_from_rows(
        fit, rows, robust=robust, is_sampled=has_survey_weights(fit, X, arguments)
    )


def standard_errors_from_rows(
    fit: Fit, rows: Rows, *, robust: bool = False, is_sampled: bool = False
) -> StandardErrors:
    """The standard errors of a fit, from its rows once they are read.

    They are a sandwich if `robust`, if the rows have sampling weights (`is_sampled`), or if they
    have sites. Otherwise they come from the observed information.
    """
    definition = fit.definition
    layout = fit.layout
    if definition.why_no_errors:
        raise ValueError(f"{definition.name} has no standard errors: {definition.why_no_errors}")
    model, params = definition.restore(layout, fit.attributes)
    if has(model, HasOptionalGradient):
        model.enable_gradient()
    check_size(model.n_parameters)
    data = dataset_of(fit, rows)
    abilities = abilities_for(replace(definition, effort="thorough"), layout, model)
    result = StandardErrors()
    abilities.nat = nat = data.row_weight
    with Pool(definition.n_jobs) as pool:
        executor = Executor(definition.training_rows(data, layout, pool), pool, abilities.cost)

        def export(params: Params) -> Attributes:
            attributes = expanded(
                definition, layout, held_entries.export(definition, layout, model, params)
            )
            if not has(definition, HasAveragedAttributes):
                return attributes
            return {**attributes, **definition.averages(model, params, executor)}

        def score_products(pairs: list[tuple[Params, Params]], deviations: Array) -> Array | None:
            if not (robust or is_sampled or SITES.name in head(rows).per_row):
                return None
            # A higher cost makes the batches smaller, which bounds the memory of their scores.
            cost = abilities.cost._replace(row=abilities.cost.row + _SCORE_COST * len(pairs))
            unit_executor = Executor(data.counted, pool, cost)
            are_copies = nat == 1 and not is_sampled
            products, n_sites = sum_score_products(
                partial(score_changes, model, pairs), unit_executor, nat, are_copies=are_copies
            )
            result.name_sandwich(n_sites, is_sampled=is_sampled)
            products = products * np.outer(deviations, deviations)
            result.design_effect = float(products.diagonal().mean())
            return np.asarray(products)

        attributes = export(params)
        declared_by_path = declarations(definition, layout)
        declared = [declared_by_path[path] for path, _ in leaves_of(attributes)]
        root: Any = scipy.sparse.csr_array((len(to_vector(attributes)), 1))
        reasons = np.full(root.shape[0], DEGENERATE, object)
        if not fit.training or fit.training.status is not Status.DEGENERATE:
            climb = _at_maximum(fit, abilities, params, executor)
            if not climb.is_degenerate():
                root, reasons = _delta_method(climb, export, declared, score_products)
                reasons[_collinear(fit, attributes)] = COLLINEAR
    errors = np.where(reasons == "", _row_norms(root), np.nan)
    result.update(from_vector(attributes, errors))
    result.root = root[errors > 0].toarray()
    result.labels = [*_labels(attributes, errors > 0)]
    result.reasons = dict(
        zip(_labels(attributes, reasons != ""), reasons[reasons != ""], strict=True)
    )
    return result


def _labels(attributes: Attributes, flags: Array) -> Iterator[str]:
    """The labels, such as "weights_[2]", of the values that are flagged."""
    for path, leaf in leaves_of(from_vector(attributes, flags)):
        yield from (label_of(path, tuple(index)) for index in np.argwhere(leaf).tolist())


def _row_norms(root: Any) -> Array:
    """The norm of each row of a sparse matrix. Rows are scaled first, since squares could overflow."""
    scales = abs(root).max(axis=1).toarray().ravel()
    scaled = root / np.where(scales > 0, scales, 1.0)[:, None]
    return np.asarray(scales * np.sqrt(scaled.power(2).sum(axis=1)))


def warnings_about(reasons: Mapping[str, str]) -> Iterator[Notice]:
    """One warning for each reason that some standard errors are missing."""
    for reason in dict.fromkeys(reasons.values()):
        first, *others = (label for label, cause in reasons.items() if cause == reason)
        more = f" and {len(others)} more" if others else ""
        yield Notice(f"no standard error for {first}{more}: {reason}")


def interval(within: Range, value: float, error: float, errors: float = Z) -> Array:
    """A 95% interval that stays within the parameter's range.

    `Range.COVARIANCE` is treated as a variance, so it suits only the diagonal of a covariance matrix.
    """
    offsets = np.array([-errors, errors]) * error
    if within is Range.CORRELATION and abs(value) < 1:
        return np.asarray(np.tanh(np.arctanh(value) + offsets / (1 - value**2)))
    if within in (Range.PROBABILITY, Range.CHANCE) and 0 < value < 1:
        return np.asarray(
            scipy.special.expit(scipy.special.logit(value) + offsets / (value * (1 - value)))
        )
    if (within in _SCALES and value > 0) or (within is Range.INTENSITY and value):
        with np.errstate(over="ignore"):
            return np.asarray(value * np.exp(offsets / value))
    return np.asarray(value + offsets)


def _at_maximum(fit: Fit, abilities: Abilities, params: Params, executor: Executor) -> Climb:
    """Climb from the fit to the exact maximum, and check that the fit was already close to it."""
    check_same_rows(fit, executor.for_one_start().total(partial(fit.model.e_step, fit.params))[1])
    # A Newton finish is precise already, and more of it would drive a variance of 0 below all digits.
    climb = Climb(abilities, executor, Settings() if abilities.crawls(params) else _POLISH, params)
    before = climb.objective
    climb.run()
    _check_gain(climb, climb.objective - before)
    return climb


def _check_gain(climb: Climb, gain: float) -> None:
    if gain > MAX_GAIN_LEFT * climb.nat:
        advice = 'tol="auto" and a larger max_iter' if climb.abilities.rises else "reg_covar=0"
        raise ValueError(
            f"the fit is {gain:.3g} below a maximum of the log-likelihood, and standard errors "
            f"hold only there; fit it with {advice}"
        )


def _delta_method(
    climb: Climb,
    export: Callable[[Params], Attributes],
    declared: list[DeclaredArray],
    score_products: Callable[[list[tuple[Params, Params]], Array], Array | None],
) -> tuple[Any, Array]:
    """Carry the errors of the parameters over to the attributes, by the delta method.

    Returns a sparse square root of the covariance of the values that `export` gives; and for each
    value, the reason that it has no error, or "".
    """
    coordinates = LocalCoordinates(
        require(climb.abilities.coordinates, HasCoordinates), climb.point.params
    )
    values = to_vector(export(coordinates.at(np.zeros(len(coordinates.centre)))))
    axes = principal_axes(coordinates, climb)
    _check_gain(climb, axes.gain * climb.nat)

    def change(move: Array) -> Array:
        moved = to_vector(export(coordinates.at(move))) - values
        return np.where(np.abs(moved) > 4 * np.spacing(np.abs(values)), moved, 0.0)

    runaway = runaway_coordinates(coordinates, climb, axes)
    drift, bend, free_change, held_change = np.zeros((4, len(values)))
    runs_off = np.zeros(len(values), bool)
    root_rows = [scipy.sparse.csr_array((0, len(values)))]
    for move, deviation, is_flat in zip(axes.moves, axes.deviations, axes.is_flat, strict=True):
        ahead, behind = change(move), change(-move)
        slope = (ahead - behind) / 2
        bend += 0.0 if is_flat else np.abs(ahead + behind) / 2 * deviation**2
        free_change = np.maximum(free_change, np.abs(slope))
        if is_flat and np.linalg.norm(runaway @ move) > 0.9 * np.linalg.norm(move):
            runs_off |= np.abs(slope) > np.abs(move).max() * np.abs(values) / 100
        elif is_flat:
            np.hypot(drift, slope * deviation, out=drift)
        else:
            root_rows.append(scipy.sparse.csr_array(slope[None] * deviation))
    root = scipy.sparse.vstack([*root_rows, scipy.sparse.csr_array((1, len(values)))]).T.tocsr()
    errors = _row_norms(root)
    deviations = axes.deviations[~axes.is_flat]
    pairs = [(coordinates.at(move), coordinates.at(-move)) for move in axes.moves[~axes.is_flat]]
    if pairs and (products := score_products(pairs, deviations)) is not None:
        eigenvalues, eigenvectors = np.linalg.eigh(products)
        root = root[:, :-1] @ scipy.sparse.csr_array(
            eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))
        )
    for move in [
        *COORDINATE_STEP * coordinates.at_boundary,
        *-COORDINATE_STEP * coordinates.at_boundary,
    ]:
        held_change = np.maximum(held_change, np.abs(change(move)))

    distance, negligible = _distance_to_boundary(values, declared)
    is_near_edge = (distance < np.maximum(EDGE * errors, negligible)) & (free_change > 0)
    is_near_edge |= distance < (2 * EDGE) ** 2 * bend  # at 0, a square has no slope
    reasons = np.full(len(values), "", object)
    reasons[runs_off | (drift > _MAX_DRIFT * errors)] = UNIDENTIFIED
    for axis in runaway:
        shrinks = np.abs(change(COORDINATE_STEP * axis)) > COORDINATE_STEP * np.abs(values) / 2
        is_near_edge |= shrinks & _per_value(
            [d.attribute.range in _SCALES for d in declared], declared
        )
    reasons[_with_covariances(is_near_edge, declared) | (held_change > free_change)] = BOUNDARY
    return root, reasons


def _per_value(by_array: list[Any], declared: list[DeclaredArray]) -> Array:
    return np.repeat(np.array(by_array), [math.prod(d.shape) for d in declared])


def _is_covariance(declared: DeclaredArray) -> bool:
    return declared.attribute.range is Range.COVARIANCE


def _with_covariances(flags: Array, declared: list[DeclaredArray]) -> Array:
    """The flags, and also one for each covariance of a variable whose variance is flagged."""
    flags = flags.copy()
    for part, array in zip(
        np.split(flags, np.cumsum([math.prod(d.shape) for d in declared])), declared, strict=False
    ):
        if _is_covariance(array):
            matrices = part.reshape(array.shape)
            diagonals = np.diagonal(matrices, axis1=-2, axis2=-1)
            matrices |= diagonals[..., None] | diagonals[..., None, :]
    return flags


def _distance_to_boundary(values: Array, declared: list[DeclaredArray]) -> tuple[Array, Array]:
    """Each value's distance from the nearest end of its range, and the distance that counts as zero."""
    ranges = _per_value([d.attribute.range for d in declared], declared)
    is_share = (ranges == Range.PROBABILITY) | (ranges == Range.CHANCE)
    is_rate = ranges == Range.RATE
    distance = np.where(
        is_rate | (ranges == Range.VARIANCE) | (ranges == Range.INTENSITY), np.abs(values), np.inf
    )
    is_variance = np.concatenate(
        [
            np.broadcast_to(
                np.eye(d.shape[-1], dtype=bool) if _is_covariance(d) else False, d.shape
            ).ravel()
            for d in declared
        ]
    )
    distance[is_variance] = values[is_variance]
    distance[is_share] = np.minimum(values, 1 - values)[is_share]
    return distance, _NEGLIGIBLE * (is_share | is_rate)


def _collinear(fit: Fit, attributes: Attributes) -> Array:
    """Which values are coefficients that the fit left at 0, because other terms stand for them."""
    is_collinear = from_vector(attributes, np.zeros(len(to_vector(attributes)), bool))
    for name, declared in fit.definition.attributes.items():
        for axis, design in fit.layout.designs.items():
            if axis in declared.axes and name not in fit.definition.held:
                is_collinear[name][int(declared.has_reference) :, ..., design.dropped] = True
    return to_vector(is_collinear)
