"""A `Fit` from parameters alone, or from an earlier one with other parameters."""

from dataclasses import replace

import numpy as np

from latentia.data.messages import check_choice
from latentia.data.schema import Column, Schema
from latentia.families.attributes import Axis
from latentia.families.catalogue import family_of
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


def assemble(definition: Definition, given: Attributes) -> Fit:
    """With no table, the columns' profile comes from the model's own moments."""
    definition, given = definition.completed(given)
    for name in given:
        check_choice("attribute", name, accepted_names(definition))
    definition = _sized(definition, given)
    layout = definition.implied_layout(given) or _numeric_layout(definition, given)
    attributes = checked_attributes(definition, layout, given)
    mean, deviation, shares = definition.moments(layout, attributes)
    schema = with_cofactor(layout.schema, layout.families, definition.arcsinh_cofactor)
    layout = replace(layout, schema=schema, profile=Profile.implied(mean, deviation))
    model, params = definition.restore(layout, attributes)
    if attributes.keys() < definition.attributes.keys():
        attributes = {**definition.export(layout, model, params), **attributes}
    return Fit(definition, layout, attributes, model.n_parameters, shares)


def revise(fit: Fit, given: Attributes) -> Fit:
    """The fit's table with other parameters. Its totals go if the components are not as many."""
    definition = _sized(fit.definition, given)
    attributes = checked_attributes(definition, fit.layout, given)
    if definition.k == fit.definition.k:
        return replace(fit, attributes=attributes)
    layout = replace(fit.layout, zeros={})
    size = definition.restore(layout, attributes)[0].n_parameters
    shares = definition.moments(layout, attributes).shares
    return Fit(definition, layout, attributes, size, shares, backend=fit.backend)


def length_along(tree: Tree, path: Path, axis: int, n_axes: int) -> int:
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


def _length(definition: Definition, given: Attributes, axis: Axis) -> int | None:
    """That of the first attribute with this axis."""
    for name, declared in definition.attributes.items():
        path = Path([name])
        own = declared
        if Axis.FAMILY in declared.axes:
            family = next(iter(branches(value_at(given, path))), None)
            field, own = next(
                iter(family_of(definition.family_named(str(family))).attributes.items())
            )
            own = own.within(declared)
            path = name, str(family), field
            path += (*branches(value_at(given, path)),)[:1]  # a column, if it has levels
        if axis in own.axes and not declared.is_optional:
            return length_along(given, path, own.axes.index(axis), len(own.axes))
    return None


def _sized(definition: Definition, given: Attributes) -> Definition:
    k = _length(definition, given, Axis.COMPONENT)
    return definition.with_options({definition.size_option: k}) if k else definition


def column_names(given: Attributes, d: int) -> list[str]:
    names = [str(name) for name in given.get(NAMES, [f"x{a}" for a in range(d)])]
    if len(set(names)) != len(names) or len(names) != d:
        raise ValueError(f"{NAMES} must be {d} different names, one for each column")
    return names


def _numeric_layout(definition: Definition, given: Attributes) -> Layout:
    d = _length(definition, given, Axis.COLUMN) or given.get("n_features_in_", 1)
    schema = Schema(tuple(map(Column, column_names(given, d))), NAMES in given)
    return Layout.neutral(schema, ("gaussian",) * d)
