"""Keeps an estimator's fitted attributes and its `Fit` in step.

The attributes are the source of truth: if the user changes one, the `Fit` is rebuilt.
"""

import contextlib
import copy
import pickle
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import NotFittedError

from latentia.fitting.attribute_trees import branches, leaves_of
from latentia.fitting.declarations import expanded
from latentia.fitting.definition import Definition
from latentia.fitting.fit import Fit
from latentia.fitting.from_parameters import accepted_names, fit_from_attributes, with_attributes
from latentia.fitting.saved_state import common_attributes

DEFINITIONS: dict[type, type[Definition]] = {}  # by estimator class

_FIT_KEY = "_kept"  # where an estimator's `__dict__` holds its `_Kept`
# A model whose parameters hold more numbers than this sets each attribute when it is first read.
_MAX_EAGER_SIZE = 4096
# Changes to these options, such as `n_jobs`, apply to a fitted model without another fit.
_RUN_OPTIONS = [option.name for option in fields(Definition)]


class _Kept(NamedTuple):
    """What a fitted estimator stores besides its public attributes."""

    fit: Fit
    snapshots: Mapping[str, object]  # of each parameter attribute that the user may have changed


def definition_class(estimator_class: type) -> type[Definition]:
    for parent in estimator_class.__mro__:
        if parent in DEFINITIONS:
            return DEFINITIONS[parent]
    raise TypeError(f"{estimator_class.__name__} is not a Latentia estimator")


def definition_of(estimator: object) -> Definition:
    definition_type = definition_class(type(estimator))
    return definition_type(
        **{option.name: getattr(estimator, option.name) for option in fields(definition_type)}
    )


def set_fit(estimator: object, fit: Fit) -> None:
    """Store the fit on the estimator, and replace any fitted attributes that it had."""
    with unchanged_on_failure(estimator):
        state = vars(estimator)
        for name in [name for name in state if name.endswith("_")]:
            del state[name]
        state |= common_attributes(fit) | {_FIT_KEY: _Kept(fit, {})}
        expansion = len(fit.layout.families) if fit.definition.keeps_diagonals else 1
        if expansion * sum(leaf.size for _, leaf in leaves_of(fit.attributes)) <= _MAX_EAGER_SIZE:
            for name, getter in attribute_getters(estimator).items():
                set_attribute(estimator, name, getter)


@contextlib.contextmanager
def unchanged_on_failure(estimator: object) -> Iterator[None]:
    """Restore the estimator's state if the block raises."""
    before = dict(vars(estimator))
    try:
        yield
    except BaseException:
        estimator.__dict__ = before
        raise


def attribute_getters(estimator: object) -> dict[str, Callable[[], object]]:
    """The functions that compute the parameter attributes and the derived ones, by name."""
    if (kept := vars(estimator).get(_FIT_KEY)) is None:
        return {}
    getters = {name: partial(_copy_of, kept.fit, name) for name in kept.fit.attributes}
    return {**getters, **kept.fit.definition.derived(kept.fit)}


def _copy_of(fit: Fit, name: str) -> object:
    """A copy of one parameter attribute, in the shape that users see."""
    return expanded(fit.definition, fit.layout, {name: copy.deepcopy(fit.attributes[name])})[name]


def set_attribute(estimator: object, name: str, getter: Callable[[], object]) -> object:
    """Compute a fitted attribute, set it on the estimator, and take a snapshot of a parameter.

    An attribute that was never set cannot have been changed, so `fit_of` need not compare it.
    """
    state = vars(estimator)
    fit, snapshots = state[_FIT_KEY]
    state[name] = value = getter()
    if name in fit.attributes:
        state[_FIT_KEY] = _Kept(fit, {**snapshots, name: _snapshot(value)})
    return value


def is_fitted(estimator: object) -> bool:
    return _FIT_KEY in vars(estimator) or any(name.endswith("_") for name in vars(estimator))


def fit_of(estimator: object) -> Fit:
    """The estimator's `Fit`, rebuilt first if an attribute was set, replaced or changed in place."""
    definition_class(type(estimator))
    state = vars(estimator)
    if not is_fitted(estimator):
        raise NotFittedError(f"this {type(estimator).__name__} is not fitted yet; call fit first")
    before: _Kept | None = state.get(_FIT_KEY)
    names = before.fit.attributes if before else definition_of(estimator).attributes
    snapshots = {name: _snapshot(state[name]) for name in names if name in state}
    if before is None:
        definition = definition_of(estimator)
        fit = fit_from_attributes(
            definition, {name: state[name] for name in accepted_names(definition) if name in state}
        )
        state |= common_attributes(fit)
    elif snapshots != before.snapshots:
        fit = with_attributes(
            before.fit, {**before.fit.attributes, **{name: state[name] for name in snapshots}}
        )
        for name in fit.definition.derived(fit):
            state.pop(name, None)
    else:
        fit = before.fit
    if any(state[name] is not getattr(fit.definition, name) for name in _RUN_OPTIONS):
        fit = replace(
            fit,
            definition=fit.definition.with_options({name: state[name] for name in _RUN_OPTIONS}),
        )
    if before is None or fit is not before.fit:
        state[_FIT_KEY] = _Kept(fit, snapshots)
    return fit


def _snapshot(value: object) -> object:
    """A record of a value, which can be compared with `==` to detect a change."""
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype, value.tobytes()
    return {key: _snapshot(child) for key, child in branches(value).items()} or pickle.dumps(value)
