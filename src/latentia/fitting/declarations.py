"""A definition's attributes for one table: each array with its shape, its range and its names."""

import contextlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple, cast

import numpy as np

from latentia.data.checks import checked_array
from latentia.data.messages import check_choice
from latentia.data.types import Array
from latentia.families.attributes import Attribute, Axis, Range
from latentia.families.catalogue import family_of
from latentia.fitting.attribute_trees import Path, Tree, branches, label_of, map_arrays
from latentia.fitting.definition import Attributes, Definition
from latentia.fitting.layout import Layout

Names = Mapping[Axis, Sequence[str]]


class Declared(NamedTuple):
    attribute: Attribute
    shape: tuple[int, ...]
    across: Names  # along its axes, but those of the components


def declarations(definition: Definition, layout: Layout) -> dict[Path, Declared]:
    sizes = {Axis.COMPONENT: definition.k, Axis.GROUP: definition.n_groups}
    names = {axis: design.names for axis, design in layout.designs.items()}
    known = {Axis.COLUMN: layout.schema.names, **names, **definition.axis_names(layout)}
    return {
        path: Declared(
            own, tuple(sizes.get(axis) or len(across[axis]) for axis in own.axes), across
        )
        for name, declared in definition.attributes.items()
        for path, own, across in _arrays(name, declared, layout, known)
    }


def _arrays(
    name: str, declared: Attribute, layout: Layout, known: Names
) -> Iterator[tuple[Path, Attribute, Names]]:
    if Axis.FAMILY not in declared.axes:
        yield (name,), declared, known
        return
    for family, positions in layout.blocks.items():
        columns = [layout.schema.columns[a] for a in positions]
        for field, own in family_of(family).attributes.items():
            own = own.within(declared)
            if Axis.LEVEL not in own.axes:
                yield (name, family, field), own, {**known, Axis.COLUMN: [c.name for c in columns]}
                continue
            for column, levels in columns:
                answers = [f"{column} = {level}" for level in levels or ()]
                yield (name, family, field, column), own, {**known, Axis.LEVEL: answers}


def value_at(tree: Tree, path: Path) -> Tree:
    for depth, key in enumerate(path):
        if key not in (parts := branches(tree)):
            raise ValueError(f"{label_of(path[: depth + 1])} is needed, and was not given")
        tree = parts[key]
    return tree


def checked_attributes(definition: Definition, layout: Layout, given: Attributes) -> Attributes:
    """Copies of the declared attributes, as a fit would give them. Kernels trust their shapes."""
    tree: dict[str, Tree] = {}
    for path, declared in declarations(definition, layout).items():
        if path[0] in given or not definition.attributes[path[0]].is_optional:
            branch = tree
            for key in path[:-1]:
                branch = branch.setdefault(key, {})
            label = label_of(path)
            value = value_at(given, path)
            if _is_diagonal(definition, declared):
                value = diagonals(label, value, *declared.shape[:2])
                declared = Declared(
                    declared.attribute._replace(range=Range.VARIANCE), value.shape, {}
                )
            branch[path[-1]] = _checked(label, value, declared)
    for name, attribute in definition.attributes.items():
        if Axis.FAMILY in attribute.axes:
            _check_no_others("family", given[name], tree[name])
            tree[name] = {
                family: _distribution(family, fields, given[name][family], layout)
                for family, fields in tree[name].items()
            }
    return tree


def _is_diagonal(definition: Definition, declared: Declared) -> bool:
    return (
        declared.attribute.range is Range.COVARIANCE
        and len(declared.shape) == 3
        and definition.keeps_diagonals
    )


def diagonals(name: str, value: Tree, k: int, d: int) -> Array:
    """From matrices, or from the diagonals themselves."""
    with contextlib.suppress(ValueError):
        if np.ndim(value) == 2:
            return checked_array(name, value, (k, d))
    return checked_array(name, value, (k, d, d)).diagonal(axis1=1, axis2=2).copy()


def expanded(definition: Definition, layout: Layout, attributes: Attributes) -> Attributes:
    """In the declared shapes, as users see them."""
    if not definition.keeps_diagonals:
        return attributes
    known = declarations(definition, layout)

    def whole(path: Path, leaf: Array) -> Array:
        if not _is_diagonal(definition, known[path]):
            return leaf
        redundancy = layout.redundancies[path[1] if len(path) > 1 else "gaussian"]
        return redundancy.matrices(leaf[:, redundancy.kept])

    return cast(Attributes, map_arrays(whole, dict(attributes)))


def _distribution(family: str, fields: dict[str, Tree], given: Tree, layout: Layout) -> Tree:
    kind = family_of(family).distribution
    _check_no_others(f"part of the {family} distribution", given, kind._fields)
    columns = (layout.schema.columns[a] for a in layout.blocks[family])
    return kind(**fields, **({"levels": dict(columns)} if "levels" in kind._fields else {}))


def _check_no_others(kind: str, given: Tree, known: Collection[str]) -> None:
    for key in branches(given):
        check_choice(kind, key, known)


def _checked(name: str, value: Tree, declared: Declared) -> Array:
    array = checked_array(name, value, declared.shape)
    match declared.attribute.range:
        case Range.POSITIVE if (array <= 0).any():
            raise ValueError(f"{name} must be positive")
        case Range.VARIANCE | Range.RATE if (array < 0).any():
            raise ValueError(f"{name} cannot be negative")
        case Range.CHANCE if ((array < 0) | (array > 1)).any():
            raise ValueError(f"{name} must be from 0 to 1")
        case Range.PROBABILITY if (array < 0).any() or not np.allclose(array.sum(axis=-1), 1):
            raise ValueError(f"{name} must be probabilities that add up to 1")
        case Range.COVARIANCE if (np.einsum("...aa->...a", array) < 0).any():
            raise ValueError(f"{name} has a negative variance")
        case Range.CORRELATION if not _is_correlation(array):
            raise ValueError(
                f"{name} must be symmetric and positive definite, with a diagonal of 1"
            )
    return array.astype(np.float32) if getattr(value, "dtype", None) == np.float32 else array


def _is_correlation(matrix: Array) -> bool:
    is_symmetric = np.allclose(matrix, matrix.T) and np.allclose(np.diag(matrix), 1)
    return bool(is_symmetric and np.linalg.eigvalsh(matrix).min() > 0)
