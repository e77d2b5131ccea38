"""Gives names to the columns of a fit that had none, for display."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any

from latentia.data.schema import Column
from latentia.fitting.fit import Fit


def renamed(fit: Fit, names: Sequence[str]) -> Fit:
    """The fit with these names in place of x0, x1 and so on. Tables still match it by position."""
    old = fit.layout.schema.of_table.names
    if len(set(names)) != len(old):
        return fit
    new = dict(zip(old, names, strict=True))
    return replace(
        fit,
        definition=fit.definition.with_options(_renamed(fit.definition.options, new)),
        layout=_renamed(fit.layout, new),
        attributes=_renamed(fit.attributes, new),
    )


def _renamed(value: Any, new: Mapping[str, str]) -> Any:
    """A copy of any part of a fit, with the columns' names replaced wherever they occur."""
    if isinstance(value, str):
        return new.get(value, value)
    if isinstance(value, Column):
        return value._replace(name=new.get(value.name, value.name))
    if isinstance(value, dict):
        return {_renamed(key, new): _renamed(part, new) for key, part in value.items()}
    if isinstance(value, tuple | list):
        parts = [_renamed(part, new) for part in value]
        return type(value)(*parts) if hasattr(value, "_fields") else type(value)(parts)
    if is_dataclass(value) and not isinstance(value, type):
        return replace(
            value,
            **{f.name: _renamed(getattr(value, f.name), new) for f in fields(value) if f.init},
        )
    return value
