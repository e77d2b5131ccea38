"""Builds a `Fit` from parameters alone, or from an earlier fit with other parameters."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from latentia.data.messages import check_choice
from latentia.data.schema import Column, Schema
from latentia.families.attributes import Axis
from latentia.families.catalogue import family_of, name_of
from latentia.families.profile import Profile
from latentia.fitting.attribute_trees import Path, Tree, branches, label_of
from latentia.fitting.column_families import with_cofactor
from latentia.fitting.declarations import checked_attributes, value_at
from latentia.fitting.definition import Attributes, Definition
from latentia.fitting.fit import Fit
from latentia.fitting.layout import Layout

NAMES = "feature_names_in_"


def accepted_names(definition: Definition) -> list[str]:
    return [*definition.attributes, *definition.extra_attributes, NAMES, "n_features_in_"]


def fit_from_attributes(definition: Definition, given: Attributes) -> Fit:
    """Build a fit from attributes alone. The columns' profile comes from the model's moments."""
    definition, given = definition.completed(given)
    for name in given:
        check_choice("attribute", name, accepted_names(definition))
    definition = _with_implied_size(definition, given)
    layout = definition.implied_layout(given) or _numeric_layout(definition, given)
    attributes = checked_attributes(definition, layout, given)
    mean, deviation, shares = definition.moments(layout, attributes)
    schema = with_cofactor(
        layout.schema,
        layout.families,
        definition.arcsinh_cofactor,
        is_density=definition.has_likelihood,
    )
    layout = replace(layout, schema=schema, profile=Profile.implied(mean, deviation))
    model, params = definition.restore(layout, attributes)
    if attributes.keys() < definition.attributes.keys():
        attributes = {**definition.export(layout, model, params), **attributes}
    return Fit(definition, layout, attributes, model.n_parameters, shares)


def with_attributes(fit: Fit, given: Attributes) -> Fit:
    """Replace a fit's attributes. Its training record is dropped if the number of components changes."""
    definition = _with_implied_size(fit.definition, given)
    attributes = checked_attributes(definition, fit.layout, given)
    if definition.k == fit.definition.k:
        training = fit.training and fit.training._replace(row_figures=None)
        return replace(fit, attributes=attributes, training=training)
    layout = replace(fit.layout, zeros={})
    n_parameters = definition.restore(layout, attributes)[0].n_parameters
    shares = definition.moments(layout, attributes).shares
    return Fit(definition, layout, attributes, n_parameters, shares, backend=fit.backend)


def length_along(tree: Tree, path: Path, axis: int, n_axes: int) -> int:
    """The length along `axis` of the array at `path`, which must have `n_axes` dimensions."""
    values = value_at(tree, path)
    try:
        shape = np.shape(values)
    except ValueError:  # lists of unequal lengths
        shape = ()
    if len(shape) != n_axes or 0 in shape:
        raise ValueError(
            f"{label_of(path)} must be an array of {n_axes} dimension(s), not of shape {shape}"
        )
    return int(shape[axis])


def _axis_length(definition: Definition, given: Attributes, axis: Axis) -> int | None:
    """The length of `axis` in the first required attribute that has it, or None if none has."""
    for name, declared in definition.attributes.items():
        path = Path([name])
        attribute = declared
        if Axis.FAMILY in declared.axes:
            family = next(iter(branches(value_at(given, path))), None)
            field, attribute = next(
                iter(family_of(family_named(definition, str(family))).attributes.items())
            )
            attribute = attribute.within(declared)
            path = name, str(family), field
            # Where each column has its array, take the first column's.
            path += (*branches(value_at(given, path)),)[:1]
        if axis in attribute.axes and not declared.is_optional:
            return length_along(given, path, attribute.axes.index(axis), len(attribute.axes))
    return None


def _with_implied_size(definition: Definition, given: Attributes) -> Definition:
    """The definition with as many components as the attributes have."""
    k = _axis_length(definition, given, Axis.COMPONENT)
    return definition.with_options({definition.size_option: k}) if k else definition


def column_names(given: Attributes, d: int) -> list[str]:
    names = [str(name) for name in given.get(NAMES, [f"x{a}" for a in range(d)])]
    if len(set(names)) != len(names) or len(names) != d:
        raise ValueError(f"{NAMES} must be {d} different names, one for each column")
    return names


def _numeric_layout(definition: Definition, given: Attributes) -> Layout:
    d = _axis_length(definition, given, Axis.COLUMN) or given.get("n_features_in_", 1)
    schema = Schema(tuple(map(Column, column_names(given, d))), NAMES in given)
    return Layout.neutral(schema, ("gaussian",) * d)


def family_named(definition: Definition, name: str) -> str:
    """Return `name`, tied to its class if the options hold a custom family of that name."""
    option = definition.options.get("families")
    chosen = option.values() if isinstance(option, Mapping) else [option]
    return name_of(next((kind for kind in chosen if getattr(kind, "name", None) == name), name))
