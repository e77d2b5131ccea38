"""Converts a `Fit` to and from named values: the public attributes, and the rest that a file holds."""

from collections.abc import Mapping

import numpy as np

from latentia.data.checks import checked_array
from latentia.data.messages import check_choice
from latentia.data.row_arguments import LABELS, Remembered
from latentia.data.schema import Level
from latentia.data.types import Array
from latentia.engine.result import History, SearchReport, Stage, Status
from latentia.fitting.attribute_trees import Tree
from latentia.fitting.criteria import SampleSize
from latentia.fitting.declarations import checked_attributes
from latentia.fitting.definition import Definition
from latentia.fitting.fit import Fit, Notes, Notice, Training
from latentia.fitting.prediction import as_user_labels
from latentia.fitting.row_figures import RowFigures, measured_columns

_BACKENDS = ("pandas", "polars", "pyarrow", "modin", "cudf")


def common_attributes(fit: Fit) -> dict[str, object]:
    """The fitted attributes that every model has, besides those that hold its parameters."""
    schema = fit.layout.schema.of_table
    training = fit.training
    attributes: dict[str, object] = {
        "n_features_in_": len(schema.columns),
        "n_parameters_": fit.n_parameters,
    }
    if schema.named:
        attributes["feature_names_in_"] = np.array(schema.names, dtype=object)
    if "prior" in fit.definition.options:
        attributes["prior_"] = fit.layout.prior.strength
    if fit.definition.takes(LABELS):
        is_text = fit.classes and fit.codes is None
        labels = (
            [*(fit.classes or ()), *fit.names[len(fit.classes or ()) :]] if is_text else fit.codes
        )
        attributes["classes_"] = np.array(labels or range(fit.k), object if is_text else None)
    if fit.component_groups is not None:
        attributes["groups_"] = as_user_labels(fit, fit.component_groups).copy()
    if training is None:
        return attributes
    attributes |= {"trace_": training.trace, "status_": training.status, "search_": training.search}
    attributes |= {"converged_": training.status is Status.CONVERGED}
    attributes |= {"n_iter_": len(training.trace), "n_passes_": training.n_passes}
    if fit.definition.has_likelihood:
        attributes["log_likelihood_"] = training.objective
    return attributes | (
        {} if training.labels is None else {"labels_": as_user_labels(fit, training.labels)}
    )


def state_of(fit: Fit) -> dict[str, object]:
    """All that is saved of a fit besides its options. The keys are part of the file format."""
    state = common_attributes(fit) | {**fit.attributes}
    for name in ("classes_", "groups_"):
        state.pop(name, None)
    state |= {"_layout": fit.layout, "_shares": fit.shares, "_classes": fit.classes}
    state |= {
        "_backend": fit.backend,
        "_unions": fit.component_groups,
        "_notes": fit.notes._asdict(),
        "_arguments": fit.arguments,
    }
    state["_warnings"] = [list(notice) for notice in fit.warnings]
    if training := fit.training:
        state |= {"_weight": training.weight, "_objective": training.objective}
        state |= {"_mean_trace": training.mean_trace, "_assignments": training.assignment_totals}
        state |= {
            "_row_weight": training.row_weight,
            "_objection": training.objection,
            "_flaw": training.degeneracy_reason,
            "_sample_size": training.size and list(training.size),
            "_stages": [list(stage) for stage in training.history.stages],
            "_other_starts": list(training.history.others),
            "_persons": training.n_units,
            "_n_persons": training.n_persons,
            "_unscored": training.unscored,
            "_row_figures": training.row_figures and list(training.row_figures),
        }
        # Labels are saved as the components' numbers, not as the user's codes.
        state |= {} if training.labels is None else {"labels_": training.labels}
    return state


def fit_from(definition: Definition, state: Mapping[str, Tree]) -> Fit:
    """Rebuild a fit from its saved state. Raise if the parts disagree, since a file may be damaged."""
    layout = state["_layout"]
    size = definition.n_groups
    classes = state["_classes"]
    layout.check()
    if (backend := state.get("_backend")) is not None:
        check_choice("kind of frame", backend, _BACKENDS)
    if classes is not None and not (isinstance(classes, list) and len(classes) <= size):
        raise ValueError("there are more classes than components")
    if not all(isinstance(name, Level) for name in classes or ()):
        raise ValueError("a class has no name")
    component_groups = state.get("_unions")
    if component_groups is not None and (
        component_groups.shape != (definition.k,)
        or {*component_groups.tolist()} != {*range(len({*component_groups.tolist()}))}
    ):
        raise ValueError("the groups are not unions of the components")
    n_groups = (
        size if component_groups is None else size - definition.k + int(component_groups.max()) + 1
    )
    notes = Notes(**state["_notes"])
    shares = state.get("_shares")
    fit = Fit(
        definition,
        layout,
        checked_attributes(definition, layout, state),
        int(state["n_parameters_"]),
        None if shares is None else checked_array("the shares", shares, (size,)),
        _training(state, n_groups, n_groups - size + definition.k) if "status_" in state else None,
        classes,
        backend,
        notes._replace(
            ignored=dict(notes.ignored),
            flag=tuple(map(float, notes.flag)),
            time=notes.time and str(notes.time),
            missing=tuple((str(name), str(code)) for name, code in notes.missing),
            not_missing=tuple((str(name), str(code)) for name, code in notes.not_missing),
            compensate=bool(notes.compensate),
        ),
        tuple(Notice(str(message), bool(kind)) for message, kind in state["_warnings"]),
        component_groups,
        arguments=_checked_arguments(state["_arguments"]),
    )
    definition.restore(layout, fit.attributes)
    return fit


def _checked_arguments(arguments: Tree) -> Remembered:
    for columns in arguments.values():
        names = columns.values() if isinstance(columns, dict) else [columns]
        if not all(isinstance(name, str | None) for name in names):
            raise ValueError("a row argument's column has no name")
    return dict(arguments)


def _training(state: Mapping[str, Tree], n_groups: int, k: int) -> Training:
    totals = [state[key] for key in ("_weight", "_row_weight", "_objective")]
    weight, row_weight, objective = checked_array("the totals", totals, (3,))
    if not min(weight, row_weight) > 0:
        raise ValueError("the table has no weight")
    traces = (
        checked_array("the trace", state[key], (state["n_iter_"],))
        for key in ("trace_", "_mean_trace")
    )
    assignment_totals = state.get("_assignments")
    return Training(
        float(weight),
        float(objective),
        next(traces),
        next(traces),
        Status(state["status_"]),
        int(state["n_passes_"]),
        SearchReport(*map(int, state["search_"])),
        None
        if assignment_totals is None
        else checked_array("the assignments", assignment_totals, (4, n_groups)),
        state.get("labels_"),
        float(row_weight),
        str(state["_objection"]),
        str(state["_flaw"]),
        _sample_size(state),
        state.get("_persons") and float(state["_persons"]),
        state.get("_n_persons") and float(state["_n_persons"]),
        _row_figures(state, k),
        float(state.get("_unscored", 0.0)),
        _history(state),
    )


def _sample_size(state: Mapping[str, Tree]) -> SampleSize | None:
    if not (saved := state.get("_sample_size")):
        return None
    size = SampleSize(*checked_array("the sample size", saved, (2,)).tolist())
    if not min(size) > 0:
        raise ValueError("the sample has no size")
    return size


def _history(state: Mapping[str, Tree]) -> History:
    def checked(objectives: Tree) -> Array:
        return checked_array("a climb", objectives, (max(1, len(objectives)),))

    stages = [
        Stage(checked(objectives), *map(bool, flags))
        for objectives, *flags in state.get("_stages", ())
    ]
    return History(stages, [checked(objectives) for objectives in state.get("_other_starts", ())])


def _row_figures(state: Mapping[str, Tree], k: int) -> RowFigures | None:
    if not (saved := state.get("_row_figures")):
        return None
    n_sampled, *by_group, explained = saved
    d = len(measured_columns(state["_layout"]))
    if np.shape(by_group) != (5, k + 1, d):
        raise ValueError("the figures of the rows are not of the groups and the columns")
    explained = checked_array("the explained shares", explained, (d,))
    return RowFigures._make([int(n_sampled), *np.array(by_group, np.float64), explained])
