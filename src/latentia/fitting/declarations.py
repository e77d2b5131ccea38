"""Works out the shape, range and labels of each fitted array for one table, and checks values."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple, cast

import numpy as np

from latentia.data.checks import checked_array, checked_rates
from latentia.data.messages import check_choice
from latentia.data.types import Array
from latentia.families.attributes import Attribute, Axis, Range
from latentia.families.catalogue import family_of
from latentia.families.redundancy import Redundancy
from latentia.fitting.attribute_trees import Path, Tree, branches, label_of, map_arrays
from latentia.fitting.column_families import AMOUNT
from latentia.fitting.definition import Attributes, Definition
from latentia.fitting.layout import Layout

Names = Mapping[Axis, Sequence[str]]


class DeclaredArray(NamedTuple):
    """One fitted array's declaration, with its shape and its labels for one table."""

    attribute: Attribute
    shape: tuple[int, ...]
    axis_labels: Names  # the labels along each axis, except the axes of components and groups


def declarations(definition: Definition, layout: Layout) -> dict[Path, DeclaredArray]:
    """The declaration of every array in the definition's attributes, by its path."""
    sizes = {Axis.COMPONENT: definition.k, Axis.GROUP: definition.n_groups}
    names = {axis: design.names for axis, design in layout.designs.items()}
    axis_labels = {Axis.COLUMN: layout.schema.names, **names, **definition.axis_names(layout)}
    return {
        path: DeclaredArray(
            attribute,
            tuple(sizes.get(axis) or len(labels[axis]) for axis in attribute.axes),
            labels,
        )
        for name, declared in definition.attributes.items()
        for path, attribute, labels in _arrays_in(name, declared, layout, axis_labels)
    }


def _arrays_in(
    name: str, declared: Attribute, layout: Layout, axis_labels: Names
) -> Iterator[tuple[Path, Attribute, Names]]:
    """Yield the path, the declaration and the axis labels of each array in one attribute."""
    if Axis.FAMILY not in declared.axes:
        yield (name,), declared, axis_labels
        return
    for family, positions in layout.blocks.items():
        columns = [layout.schema.columns[a] for a in positions]
        names = layout.given_fields(family).get("columns", [column.name for column in columns])
        for field, attribute in family_of(family).attributes.items():
            attribute = attribute.within(declared)
            if Axis.LEVEL not in attribute.axes:
                yield (
                    (name, family, field),
                    attribute,
                    {**axis_labels, Axis.COLUMN: names},
                )
                continue
            for column, levels in columns:
                level_labels = [f"{column} = {level}" for level in levels or ()]
                yield (
                    (name, family, field, column),
                    attribute,
                    {**axis_labels, Axis.LEVEL: level_labels},
                )


def value_at(tree: Tree, path: Path) -> Tree:
    for depth, key in enumerate(path):
        if key not in (parts := branches(tree)):
            raise ValueError(f"{label_of(path[: depth + 1])} is needed, and was not given")
        tree = parts[key]
    return tree


def checked_attributes(definition: Definition, layout: Layout, values: Attributes) -> Attributes:
    """Check and copy the declared attributes, in the form that a fit has. Kernels trust their shapes."""
    tree: dict[str, Tree] = {}
    for path, declared in declarations(definition, layout).items():
        if path[0] in values or not definition.attributes[path[0]].is_optional:
            branch = tree
            for key in path[:-1]:
                branch = branch.setdefault(key, {})
            label = label_of(path)
            value = value_at(values, path)
            if _is_diagonal(definition, declared):
                value = diagonals(label, value, *declared.shape[:2])
                declared = DeclaredArray(
                    declared.attribute._replace(range=Range.VARIANCE), value.shape, {}
                )
            branch[path[-1]] = _checked(label, value, declared)
    for name, attribute in definition.attributes.items():
        if Axis.FAMILY in attribute.axes:
            _check_no_others("family", values[name], tree[name])
            tree[name] = {
                family: _distribution(family, fields, values[name][family], layout)
                for family, fields in tree[name].items()
            }
    return tree


def _is_diagonal(definition: Definition, declared: DeclaredArray) -> bool:
    return (
        declared.attribute.range is Range.COVARIANCE
        and len(declared.shape) == 3
        and definition.keeps_diagonals
    )


def diagonals(name: str, value: Tree, k: int, d: int) -> Array:
    """The (k, d) diagonals of `value`, which holds k matrices or the diagonals themselves."""
    if np.asarray(value, object).shape == (k, d):
        return checked_array(name, value, (k, d))
    return checked_array(name, value, (k, d, d)).diagonal(axis1=1, axis2=2).copy()


def expanded(definition: Definition, layout: Layout, attributes: Attributes) -> Attributes:
    """The attributes as users see them, with covariances that are held as diagonals made matrices."""
    if not definition.keeps_diagonals:
        return attributes
    declared = declarations(definition, layout)

    def as_matrices(path: Path, leaf: Array) -> Array:
        if not _is_diagonal(definition, declared[path]):
            return leaf
        family = path[1] if len(path) > 1 else "gaussian"
        redundancy = (
            Redundancy.none(leaf.shape[1]) if family == AMOUNT else layout.redundancies[family]
        )
        return redundancy.matrices(leaf[:, redundancy.kept])

    return cast(Attributes, map_arrays(as_matrices, dict(attributes)))


def _distribution(family: str, fields: dict[str, Tree], original: Tree, layout: Layout) -> Tree:
    """Build a family's distribution tuple from checked `fields`. Raise if `original` has unknown ones."""
    distribution_type = family_of(family).distribution
    _check_no_others(f"part of the {family} distribution", original, distribution_type._fields)
    return distribution_type(**fields, **layout.given_fields(family))


def _check_no_others(kind: str, tree: Tree, known: Collection[str]) -> None:
    for key in branches(tree):
        check_choice(kind, key, known)


def _checked(name: str, value: Tree, declared: DeclaredArray) -> Array:
    """A copy of `value` as an array. Raise unless it has the declared shape and range."""
    array = checked_array(name, value, declared.shape)
    match declared.attribute.range:
        case Range.POSITIVE if (array <= 0).any():
            raise ValueError(f"{name} must be positive")
        case Range.VARIANCE | Range.RATE if (array < 0).any():
            raise ValueError(f"{name} cannot be negative")
        case Range.INTENSITY:
            array = checked_rates(name, array, len(array))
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
