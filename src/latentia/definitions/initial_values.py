"""Turns the user's starting values, or an assignment of the rows, into initial parameters."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from latentia.data.batch import Batch
from latentia.data.checks import checked_array
from latentia.data.messages import check_choice
from latentia.data.types import Params, Stats
from latentia.engine.executor import Executor
from latentia.families.emissions import Components, Emissions
from latentia.fitting.attribute_trees import Tree
from latentia.fitting.declarations import diagonals
from latentia.models.components import ComponentModel, one_hot

_COVARIANCE_FIELDS = "covariances", "scales"


class GivenComponents:
    """The starting values that the user gave for the fields of each family's distribution.

    Attributes:
        is_compact: Whether a 2-d covariance is known to hold each component's diagonal.
        is_complete: Whether every field of every family was given.
        is_anchored: Whether any given field says where the components are, as their means do.
    """

    def __init__(
        self, emissions: Emissions, fields: Mapping[str, Tree], *, is_compact: bool
    ) -> None:
        self.emissions = emissions
        self.fields = fields
        self.is_compact = is_compact
        self.is_complete = self.is_anchored = False
        if self.fields:
            self._check({name: kind._fields for name, kind in emissions.distribution_types.items()})

    def _check(self, valid_fields: Mapping[str, tuple[str, ...]]) -> None:
        for name, fields in self.fields.items():
            check_choice("family in start", name, valid_fields)
            for field in fields:
                check_choice(f"part of the {name} distribution", field, valid_fields[name])
        self.is_complete = all(
            {*valid_fields[name]} - {"levels", "columns", "shifts"} <= {*self.fields.get(name, ())}
            for name in valid_fields
        )
        self.is_anchored = any(
            {*fields} - {*_COVARIANCE_FIELDS, "df"} for fields in self.fields.values()
        )

    def pin(self, components: Components) -> Components:
        """Return these parameters with the user's values in place of the matching fields."""
        current = self.emissions.export(components) if self.fields else {}
        given = self.emissions.by_family(
            {
                name: self._with_fields(current[name], fields)
                for name, fields in self.fields.items()
                if fields
            }
        )
        pinned = []
        for family, params, is_free in zip(
            self.emissions.families, components, self.emissions.is_free, strict=True
        ):
            if family.name in given:
                params = family.restore(given[family.name])
                params = family.conform(params) if is_free else params
            pinned.append(params)
        return tuple(pinned)

    def _with_fields(self, distribution: Any, fields: Mapping[str, Tree]) -> Any:
        values = {
            name: _checked_field(
                f"the starting {name}",
                fields[name],
                getattr(distribution, name),
                name in _COVARIANCE_FIELDS,
                self.is_compact,
            )
            for name in fields.keys() - {"columns", "shifts"}  # those follow from the table
        }
        return distribution._replace(**values)


def as_dict(name: str, value: Tree) -> dict[str, Tree]:
    """Convert a named tuple or a mapping to a dict. `name` is for the error message."""
    parts = value._asdict() if hasattr(value, "_asdict") else value
    if not isinstance(parts, Mapping):
        raise ValueError(f"{name} must be a dict, not {type(value).__name__}")
    return dict(parts)


def _checked_field(
    name: str, value: Tree, template: Tree, is_covariance: bool = False, is_compact: bool = False
) -> Tree:
    """Check a starting value against the `template` that it replaces, and give it that form."""
    if is_covariance and template.ndim == 2:
        if np.shape(value) == template.shape[::-1] == template.shape != (1, 1) and not is_compact:
            raise ValueError(
                f"{name} may be one matrix or each component's diagonal; give k matrices"
            )
        return diagonals(name, value, *template.shape)
    if isinstance(template, dict):
        if not isinstance(value, Mapping) or set(value) != set(template):
            raise ValueError(
                f"{name} must be a dict with an entry for each of the family's columns"
            )
        return {
            column: _checked_field(f'{name} of "{column}"', value[column], template[column])
            for column in template
        }
    if isinstance(template, tuple) and tuple(value) != template:
        raise ValueError(f"{name} are {tuple(value)}, but the table has {template}")
    return template if isinstance(template, tuple) else checked_array(name, value, template.shape)


def from_assignment(model: ComponentModel[Params], assigned_rows: Executor) -> Params:
    """The parameters from one M-step on an assignment, which the batches hold as their labels."""
    origin = model.pooled()

    def statistics(batch: Batch) -> Stats:
        return model.start_statistics(
            origin, batch, one_hot(np.asarray(batch.labels), model.k), smooth=False
        )

    params = model.first_step(origin, assigned_rows.total(statistics))
    for _ in range(model.steps_on_assignment):
        params = model.m_step(params, assigned_rows.total(partial(model.e_step, params))[0])
    return params
