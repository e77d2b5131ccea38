"""The information in a regression's coefficients, and the Newton steps that it gives."""

import numpy as np

from latentia.data.types import Array
from latentia.families.design import Design, Matrix, newton_direction, shortened


class Information:
    """A matrix for each component: (k, terms, terms)."""

    def of(self, matrix: Matrix, weights: Array) -> Array:
        return matrix.each_products(weights)

    def times(self, information: Array, steps: Array) -> Array:
        return np.asarray((information @ steps[:, :, None])[:, :, 0])

    def newton(self, information: Array, gradients: Array, longest: float) -> Array:
        return newton_direction(information, gradients, longest)

    def matrices(self, information: Array) -> Array:
        return information


class OfManyLevels(Information):
    """No row has two levels of one category, so their block is diagonal until the terms are turned.

    This keeps only the columns of the other terms, and then that diagonal. A step solves for the
    other terms first, by the Schur complement, and costs no cube of the levels.
    """

    def __init__(self, design: Design) -> None:
        columns = np.append(design.columns[design.kept], -1)
        is_level = columns == np.bincount(columns[:-1]).argmax()
        self._levels = np.flatnonzero(is_level)
        self._others = np.flatnonzero(~is_level)
        self._turn = design.turn()
        self._back = np.linalg.inv(self._turn)

    def of(self, matrix: Matrix, weights: Array) -> Array:
        cells = matrix.cells
        others = matrix.cells[:, self._others]
        return np.stack(
            [np.column_stack([((cells.T * w) @ others).toarray(), w @ cells]) for w in weights]
        )

    def _parts(self, information: Array) -> tuple[Array, Array, Array]:
        """The levels' diagonal, the levels by the others, and the others by themselves."""
        levels = information[:, self._levels]
        return levels[..., -1], levels[..., :-1], information[:, self._others, :-1]

    def times(self, information: Array, steps: Array) -> Array:
        diagonal, across, _ = self._parts(information)
        raw = steps @ self._turn.T
        found = np.einsum("jab,jb->ja", information[..., :-1], raw[:, self._others])
        found[:, self._levels] += diagonal * raw[:, self._levels]
        found[:, self._others] += np.einsum("jab,ja->jb", across, raw[:, self._levels])
        return np.asarray(found @ self._turn)

    def newton(self, information: Array, gradients: Array, longest: float) -> Array:
        diagonal, across, inner = self._parts(information)
        raw = gradients @ self._back
        # A level that a component has not seen stays where it is, though turning left it some rounding.
        diagonal = diagonal + 1e-12 * diagonal.max(axis=1, keepdims=True) + 1e-200
        shares = across / diagonal[..., None]
        own = raw[:, self._levels]
        left = raw[:, self._others] - np.einsum("jab,ja->jb", shares, own)
        steps = np.empty(raw.shape)
        steps[:, self._others] = first = newton_direction(inner - across.mT @ shares, left, np.inf)
        steps[:, self._levels] = own / diagonal - np.einsum("jab,jb->ja", shares, first)
        return shortened(steps @ self._back.T, longest)

    def matrices(self, information: Array) -> Array:
        raw = np.zeros((len(information), *self._turn.shape))
        raw[:, :, self._others] = information[..., :-1]
        raw[:, self._others] = information[..., :-1].mT
        raw[:, self._levels, self._levels] = self._parts(information)[0]
        return np.asarray(self._turn.T @ raw @ self._turn)


def information_for(design: Design) -> Information:
    return OfManyLevels(design) if design.is_sparse else Information()


class Ties:
    """Some combinations of the coefficients are the same in every component."""

    def __init__(self, functionals: Array) -> None:
        self.count = len(functionals)
        axes = np.linalg.qr(functionals.T, mode="complete")[0]
        self._shared, self._own = axes[:, : self.count], axes[:, self.count :]

    def nearest(self, coefficients: Array) -> Array:
        return np.asarray(
            coefficients
            - (coefficients - coefficients.mean(axis=0)) @ self._shared @ self._shared.T
        )

    def of_others(self, matrices: Array) -> Array:
        """What the other components add to each one's information, in these first coefficients."""
        shared = (self._shared @ self._shared.T)[: matrices.shape[1], : matrices.shape[1]]
        return np.asarray(shared @ (matrices.sum(axis=0) - matrices) @ shared)

    def newton(self, matrices: Array, gradients: Array, longest: float) -> Array:
        """Each component's own part is eliminated, which leaves a small system for the shared one."""
        own, shared = self._own, self._shared
        across = shared.T @ matrices @ own
        sides = np.concatenate([across, (gradients @ own)[:, None]], axis=1)
        inner = own.T @ matrices @ own
        ridge = 1e-12 * np.einsum("jaa->j", inner) + 1e-200
        solved = np.linalg.solve(inner + ridge[:, None, None] * np.eye(own.shape[1]), sides.mT)
        taken = (across @ solved).sum(axis=0)
        left = shared.T @ matrices.sum(axis=0) @ shared - taken[:, :-1]
        common = newton_direction(left, gradients.sum(axis=0) @ shared - taken[:, -1], np.inf)
        steps = (solved[:, :, -1] - solved[:, :, :-1] @ common) @ own.T + shared @ common
        return shortened(steps.ravel(), longest).reshape(steps.shape)
