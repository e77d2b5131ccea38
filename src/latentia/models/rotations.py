"""Turning factors so that each column loads on few of them. The likelihood does not change."""

import numpy as np

from latentia.data.types import Array

ROTATIONS = ("varimax", "oblimin")
_ROUNDS, _SETTLED = 2000, 1e-9  # a turn has settled well below what standard errors can feel
_STARTS = 5  # varimax has local maxima, and the principal axes can be a stationary point of it


def rotate(loadings: Array, noise: Array, name: str | None) -> tuple[Array, Array]:
    """(d, k) loadings of standardized columns, turned; and the factors' correlations.

    Unrotated factors are the principal axes of loadings / sqrt(noise). Rotated ones are in order
    of their sums of squares. Each factor's largest loading is positive.
    """
    k = loadings.shape[1]
    correlations = np.eye(k)
    axes = np.linalg.svd(loadings / np.sqrt(noise)[:, None], full_matrices=False)[2]
    loadings = loadings @ axes.T
    loadings = loadings * _signs(loadings)
    if name and k > 1:
        loadings = _varimax(loadings)
        if name == "oblimin":
            loadings, correlations = _quartimin(loadings)
        order = np.argsort(-(loadings**2).sum(axis=0), kind="stable")
        loadings = loadings[:, order]
        correlations = correlations[np.ix_(order, order)]
    signs = _signs(loadings)
    return loadings * signs, correlations * np.outer(signs, signs)


def _signs(loadings: Array) -> Array:
    largest = loadings[np.abs(loadings).argmax(axis=0), np.arange(loadings.shape[1])]
    return np.where(largest < 0, -1.0, 1.0)


def _varimax(loadings: Array) -> Array:
    """Kaiser (1958), with his normalization of the rows."""
    rows = loadings / np.maximum(np.linalg.norm(loadings, axis=1, keepdims=True), 1e-12)
    d, k = rows.shape
    turns = np.linalg.qr(np.random.default_rng(0).standard_normal((_STARTS, k, k)))[0]
    turns[0] = np.eye(k)
    for _ in range(_ROUNDS):
        turned = rows @ turns
        squares = turned**2
        gradients = rows.T @ (turned * (squares - squares.mean(axis=1, keepdims=True)))
        damping = 0.5 * d / k * turns  # without it, the steps can cycle
        left, _, right = np.linalg.svd(gradients + damping)
        turns, before = left @ right, turns
        if np.abs(turns - before).max() < _SETTLED:
            break
    values = squares.var(axis=1).sum(axis=1)
    return np.asarray(loadings @ turns[np.argmax(values > values.max() - _SETTLED)])


def _quartimin(loadings: Array) -> tuple[Array, Array]:
    """Direct oblimin with gamma 0, by gradient projection (Jennrich, 2002)."""

    def evaluate(turn: Array) -> tuple[float, Array, Array]:
        inverse = np.linalg.inv(turn)
        pattern = loadings @ inverse.T
        others = (pattern**2).sum(axis=1, keepdims=True) - pattern**2
        gradient = -(pattern.T @ (pattern * others) @ inverse).T
        slope = gradient - turn * (turn * gradient).sum(axis=0)
        return float((pattern**2 * others).sum() / 4), slope, pattern

    turn = np.eye(loadings.shape[1])
    step = 1.0
    value, slope, pattern = evaluate(turn)
    for _ in range(_ROUNDS):
        trial = turn - step * slope
        trial /= np.linalg.norm(trial, axis=0)
        found = evaluate(trial)
        if value - found[0] > 0.5 * step * (slope**2).sum():
            turn = trial
            value, slope, pattern = found
            step = 2 * step
        elif (step := step / 2) * np.abs(slope).max() < _SETTLED:
            break
    return pattern, turn.T @ turn
