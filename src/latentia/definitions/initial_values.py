"""A user's starting values for the components, complete or not."""

from collections.abc import Mapping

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

_SPREADS = "covariances", "scales"


class GivenComponents:
    """Fields of the families' distributions, by family."""

    def __init__(
        self, emissions: Emissions, fields: Mapping[str, Tree], *, is_compact: bool
    ) -> None:
        """`is_compact` says that two dimensions are known to be the components' diagonals."""
        self.emissions, self.fields, self.is_compact = emissions, fields, is_compact
        self.is_complete = self.is_anchored = False
        if self.fields:
            self._check({family.name: family.distribution._fields for family in emissions.families})

    def _check(self, known: Mapping[str, tuple[str, ...]]) -> None:
        for name, fields in self.fields.items():
            check_choice("family in start", name, known)
            for field in fields:
                check_choice(f"part of the {name} distribution", field, known[name])
        self.is_complete = all(
            {*known[name]} - {"levels"} <= {*self.fields.get(name, ())} for name in known
        )
        self.is_anchored = any({*fields} - {*_SPREADS, "df"} for fields in self.fields.values())

    def pin(self, components: Components) -> Components:
        pinned = []
        for family, own, free in zip(
            self.emissions.families, components, self.emissions.is_free, strict=True
        ):
            if fields := self.fields.get(family.name):
                shown = family.export(own)
                values = {
                    name: _like(
                        f"the starting {name}",
                        fields[name],
                        getattr(shown, name),
                        name in _SPREADS,
                        self.is_compact,
                    )
                    for name in fields
                }
                own = family.restore(shown._replace(**values))
                own = family.conform(own) if free else own
            pinned.append(own)
        return tuple(pinned)


def parts_of(name: str, value: Tree) -> dict[str, Tree]:
    parts = value._asdict() if hasattr(value, "_asdict") else value
    if not isinstance(parts, Mapping):
        raise ValueError(f"{name} must be a dict, not {type(value).__name__}")
    return dict(parts)


def _like(
    name: str, value: Tree, like: Tree, is_spread: bool = False, is_compact: bool = False
) -> Tree:
    if is_spread and like.ndim == 2:
        if np.shape(value) == like.shape[::-1] == like.shape != (1, 1) and not is_compact:
            raise ValueError(
                f"{name} may be one matrix or each component's diagonal; give k matrices"
            )
        return diagonals(name, value, *like.shape)
    if isinstance(like, dict):
        if not isinstance(value, Mapping) or set(value) != set(like):
            raise ValueError(
                f"{name} must be a dict with an entry for each of the family's columns"
            )
        return {
            column: _like(f'{name} of "{column}"', value[column], like[column]) for column in like
        }
    if isinstance(like, tuple) and tuple(value) != like:
        raise ValueError(f"{name} are {tuple(value)}, but the table has {like}")
    return like if isinstance(like, tuple) else checked_array(name, value, like.shape)


def from_assignment(model: ComponentModel[Params], groups: Executor) -> Params:
    """The M-step of a partition, which is in the batches' labels."""
    origin = model.pooled()

    def statistics(batch: Batch) -> Stats:
        return model.start_statistics(
            origin, batch, one_hot(np.asarray(batch.labels), model.k), smooth=False
        )

    return model.first_step(origin, groups.total(statistics))
