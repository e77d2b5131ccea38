"""An estimator and its `Fit`. The fitted attributes are the truth, and the `Fit` follows them."""

import contextlib
import copy
import pickle
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import NotFittedError

from latentia.fitting.attribute_trees import branches, leaves_of
from latentia.fitting.declarations import expanded
from latentia.fitting.definition import Definition
from latentia.fitting.fit import Fit
from latentia.fitting.from_parameters import accepted_names, assemble, revise
from latentia.fitting.saved_state import common_attributes

DEFINITIONS: dict[type, type[Definition]] = {}  # by estimator class

_KEY = "_kept"
_EAGER = 4096  # numbers in a model's parameters; a larger one shows each when it is first read
_CONTROLS = [option.name for option in fields(Definition)]  # a fitted model follows these at once


class _Kept(NamedTuple):
    fit: Fit
    shown: Mapping[str, object]  # a snapshot of each parameter that the user may hold


def definition_class(kind: type) -> type[Definition]:
    for parent in kind.__mro__:
        if parent in DEFINITIONS:
            return DEFINITIONS[parent]
    raise TypeError(f"{kind.__name__} is not a Latentia estimator")


def definition_of(estimator: Any) -> Definition:
    kind = definition_class(type(estimator))
    return kind(**{option.name: getattr(estimator, option.name) for option in fields(kind)})


def set_fit(estimator: Any, fit: Fit) -> None:
    """Make the fit the estimator's, in place of any other."""
    with unchanged_on_failure(estimator):
        state = vars(estimator)
        for name in [name for name in state if name.endswith("_")]:
            del state[name]
        state |= common_attributes(fit) | {_KEY: _Kept(fit, {})}
        growth = len(fit.layout.families) if fit.definition.keeps_diagonals else 1
        if growth * sum(leaf.size for _, leaf in leaves_of(fit.attributes)) <= _EAGER:
            for name, make in showable(estimator).items():
                show(estimator, name, make)


@contextlib.contextmanager
def unchanged_on_failure(estimator: Any) -> Iterator[None]:
    before = dict(vars(estimator))
    try:
        yield
    except BaseException:
        estimator.__dict__ = before
        raise


def showable(estimator: Any) -> dict[str, Callable[[], object]]:
    """How to make each of the parameters, and each attribute that follows from them."""
    if (kept := vars(estimator).get(_KEY)) is None:
        return {}
    own = {name: partial(_copy_of, kept.fit, name) for name in kept.fit.attributes}
    return {**own, **kept.fit.definition.derived(kept.fit)}


def _copy_of(fit: Fit, name: str) -> object:
    return expanded(fit.definition, fit.layout, {name: copy.deepcopy(fit.attributes[name])})[name]


def show(estimator: Any, name: str, make: Callable[[], object]) -> object:
    """What has not been shown cannot have been changed, so scoring need not compare it."""
    state = vars(estimator)
    fit, shown = state[_KEY]
    state[name] = value = make()
    if name in fit.attributes:
        state[_KEY] = _Kept(fit, {**shown, name: _snapshot(value)})
    return value


def is_fitted(estimator: Any) -> bool:
    return any(name == _KEY or name.endswith("_") for name in vars(estimator))


def fit_of(estimator: Any) -> Fit:
    """The kept fit, unless an attribute has been set, replaced or changed in place since."""
    definition_class(type(estimator))
    state = vars(estimator)
    if not is_fitted(estimator):
        raise NotFittedError(f"this {type(estimator).__name__} is not fitted yet; call fit first")
    before: _Kept | None = state.get(_KEY)
    names = before.fit.attributes if before else definition_of(estimator).attributes
    now = {name: _snapshot(state[name]) for name in names if name in state}
    if before is None:
        definition = definition_of(estimator)
        fit = assemble(
            definition, {name: state[name] for name in accepted_names(definition) if name in state}
        )
        state |= common_attributes(fit)
    elif now != before.shown:
        fit = revise(before.fit, {**before.fit.attributes, **{name: state[name] for name in now}})
        for name in fit.definition.derived(fit):
            state.pop(name, None)
    else:
        fit = before.fit
    if any(state[name] is not getattr(fit.definition, name) for name in _CONTROLS):
        fit = replace(
            fit, definition=fit.definition.with_options({name: state[name] for name in _CONTROLS})
        )
    if before is None or fit is not before.fit:
        state[_KEY] = _Kept(fit, now)
    return fit


def _snapshot(value: Any) -> object:
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype, value.tobytes()
    return {key: _snapshot(own) for key, own in branches(value).items()} or pickle.dumps(value)
