"""The information matrix of a regression's coefficients, and the Newton steps that it gives."""

import numpy as np

from latentia.data.types import Array
from latentia.families.design import Design, Matrix, newton_direction, shortened


class Information:
    """Operations on information that is stored dense, as (k, terms, terms)."""

    def of(self, matrix: Matrix, weights: Array) -> Array:
        """Return each component's information, from its (k, n) weights on the rows."""
        return matrix.products_by_component(weights)

    def times(self, information: Array, steps: Array) -> Array:
        return np.asarray((information @ steps[:, :, None])[:, :, 0])

    def newton(self, information: Array, gradients: Array, max_step: float) -> Array:
        return newton_direction(information, gradients, max_step)

    def matrices(self, information: Array) -> Array:
        """Return the information as dense (k, terms, terms) matrices."""
        return information


class ManyLevelsInformation(Information):
    """Operations on information that is stored compactly, for a category with many levels.

    No row has two levels of one category, so their block is diagonal until the terms are
    transformed. This stores only the columns of the other terms, and then that diagonal. A step
    solves for the other terms first, by the Schur complement, so its cost is not cubic in the
    levels.
    """

    def __init__(self, design: Design) -> None:
        columns = np.append(design.columns[design.kept], -1)
        is_level = columns == np.bincount(columns[:-1]).argmax()
        self._levels = np.flatnonzero(is_level)
        self._others = np.flatnonzero(~is_level)
        self._transform = design.sparse_transform()
        self._inverse_transform = np.linalg.inv(self._transform)

    def of(self, matrix: Matrix, weights: Array) -> Array:
        cells = matrix.cells
        others = matrix.cells[:, self._others]
        return np.stack(
            [np.column_stack([((cells.T * w) @ others).toarray(), w @ cells]) for w in weights]
        )

    def _blocks(self, information: Array) -> tuple[Array, Array, Array]:
        """Return the levels' diagonal, the block of levels by other terms, and that of the others."""
        levels = information[:, self._levels]
        return levels[..., -1], levels[..., :-1], information[:, self._others, :-1]

    def times(self, information: Array, steps: Array) -> Array:
        diagonal, cross, _ = self._blocks(information)
        raw = steps @ self._transform.T
        products = np.einsum("jab,jb->ja", information[..., :-1], raw[:, self._others])
        products[:, self._levels] += diagonal * raw[:, self._levels]
        products[:, self._others] += np.einsum("jab,ja->jb", cross, raw[:, self._levels])
        return np.asarray(products @ self._transform)

    def newton(self, information: Array, gradients: Array, max_step: float) -> Array:
        diagonal, cross, inner = self._blocks(information)
        raw = gradients @ self._inverse_transform
        # The ridge holds still a level that a component has not seen, despite the transform's rounding.
        diagonal = diagonal + 1e-12 * diagonal.max(axis=1, keepdims=True) + 1e-200
        multipliers = cross / diagonal[..., None]
        level_gradients = raw[:, self._levels]
        reduced = raw[:, self._others] - np.einsum("jab,ja->jb", multipliers, level_gradients)
        steps = np.empty(raw.shape)
        steps[:, self._others] = other_steps = newton_direction(
            inner - cross.mT @ multipliers, reduced, np.inf
        )
        steps[:, self._levels] = level_gradients / diagonal - np.einsum(
            "jab,jb->ja", multipliers, other_steps
        )
        return shortened(steps @ self._inverse_transform.T, max_step)

    def matrices(self, information: Array) -> Array:
        raw = np.zeros((len(information), *self._transform.shape))
        raw[:, :, self._others] = information[..., :-1]
        raw[:, self._others] = information[..., :-1].mT
        raw[:, self._levels, self._levels] = self._blocks(information)[0]
        return np.asarray(self._transform.T @ raw @ self._transform)


def information_for(design: Design) -> Information:
    return ManyLevelsInformation(design) if design.is_sparse else Information()


class SharedCoefficients:
    """The constraint that some linear combinations of the coefficients are equal in all components."""

    def __init__(self, functionals: Array) -> None:
        self.count = len(functionals)
        axes = np.linalg.qr(functionals.T, mode="complete")[0]
        self._shared, self._separate = axes[:, : self.count], axes[:, self.count :]

    def nearest(self, coefficients: Array) -> Array:
        """Project the (k, terms) coefficients onto the constraint."""
        return np.asarray(
            coefficients
            - (coefficients - coefficients.mean(axis=0)) @ self._shared @ self._shared.T
        )

    def information_from_others(self, matrices: Array) -> Array:
        """Return the information that the other components add to each, through shared coefficients.

        `matrices` may cover only the first coefficients.
        """
        shared = (self._shared @ self._shared.T)[: matrices.shape[1], : matrices.shape[1]]
        return np.asarray(shared @ (matrices.sum(axis=0) - matrices) @ shared)

    def newton(self, matrices: Array, gradients: Array, max_step: float) -> Array:
        """Return the constrained Newton steps of all components.

        Each component's separate part is eliminated, which leaves a small system for the shared
        one.
        """
        separate, shared = self._separate, self._shared
        cross = shared.T @ matrices @ separate
        right_sides = np.concatenate([cross, (gradients @ separate)[:, None]], axis=1)
        inner = separate.T @ matrices @ separate
        ridge = 1e-12 * np.einsum("jaa->j", inner) + 1e-200
        solved = np.linalg.solve(
            inner + ridge[:, None, None] * np.eye(separate.shape[1]), right_sides.mT
        )
        eliminated = (cross @ solved).sum(axis=0)
        schur_complement = shared.T @ matrices.sum(axis=0) @ shared - eliminated[:, :-1]
        common = newton_direction(
            schur_complement, gradients.sum(axis=0) @ shared - eliminated[:, -1], np.inf
        )
        steps = (solved[:, :, -1] - solved[:, :, :-1] @ common) @ separate.T + shared @ common
        return shortened(steps.ravel(), max_step).reshape(steps.shape)
